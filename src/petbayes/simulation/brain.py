"""A brain whose kinetics are known, on a grid finer than the scanner's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from petbayes.core.arrays import Bools, Floats
from petbayes.core.image import Grid, Image
from petbayes.kinetics.drive import Drive
from petbayes.simulation.tracers import macro_parameter, voxel_curves
from petbayes.spatial.resample import resample


@dataclass(frozen=True, eq=False)
class Brain:
    """Rate constants in every voxel, and the input that drives them.

    Attributes
    ----------
    constants
        (i, j, k, 4) K1 to k4, with K1 = 0 where there is no tissue.
    """

    constants: Image
    drive: Drive
    blood_volume: float

    @cached_property
    def _tissue(self) -> Bools:
        return self.constants.values[..., 0] > 0

    @cached_property
    def _curves(self) -> Floats:
        return voxel_curves(self.drive, self.constants.values[self._tissue], self.blood_volume)

    def frame(self, index: int) -> Image:
        """One frame's mean activity, decay-corrected, in the input's unit."""
        return self._placed(self._curves[:, index])

    def frames_on(self, grid: Grid) -> Image:
        """(i, j, k, frames) averaged over the voxels of `grid`."""
        frames = [
            resample(self.frame(index), grid).values for index in range(len(self.drive.frames))
        ]
        return Image(np.stack(frames, axis=-1), grid)

    def truth_on(self, grid: Grid) -> tuple[str, Image]:
        """`VT` or `Ki`, and the value that a fit of each voxel of `grid` should find.

        A voxel that is partly tissue has less blood too, and a fit divides by 1 − vB.
        """
        name, values = macro_parameter(self.constants.values[self._tissue])
        mixed, share = (resample(self._placed(x), grid).values for x in (values, 1.0))
        return name, Image(mixed * (1 - self.blood_volume) / (1 - self.blood_volume * share), grid)

    def _placed(self, values: Floats | float) -> Image:
        volume = np.zeros(self._tissue.shape, np.float32)
        volume[self._tissue] = values
        return Image(volume, self.constants.grid)
