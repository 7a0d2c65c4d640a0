"""A brain slice of 128 × 128 voxels of 2 mm, with 192 × 192 bins simulated from a 1 mm grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from petbayes.core.image import Image
from petbayes.projection.system import system_model
from petbayes.reconstruction.em import mlem
from petbayes.reconstruction.likelihood import CountModel, count_model
from petbayes.simulation.counts import SCANNERS, finer, head_attenuation, simulate_counts
from petbayes.simulation.phantom import brain_activity, brain_labels
from petbayes.spatial.fractions import tissue_fractions
from petbayes.spatial.resample import resample


@dataclass(frozen=True, eq=False)
class Slice:
    """Counts, with the labels and the activity on the finer grid that gave them."""

    model: CountModel
    labels: Image
    activity: Image

    @property
    def grid(self):
        return self.model.operator.grid

    @cached_property
    def truth(self):
        return resample(self.activity, self.grid).values

    @cached_property
    def fractions(self):
        return tissue_fractions(self.labels, self.grid)

    @cached_property
    def brain(self):
        return self.fractions.inside() > 0.5

    def rmse(self, image):
        """Over the brain."""
        return float(np.sqrt(np.mean((image - self.truth)[self.brain] ** 2)))

    @cached_property
    def mlem_errors(self):
        """The RMSE of 50 iterations, and the least after Gaussian smoothing of any width."""
        image = mlem(self.model, 50)
        widths = np.arange(0, 2.05, 0.05)
        return self.rmse(image), min(self.rmse(ndimage.gaussian_filter(image, w)) for w in widths)


def simulate(
    seed, *, variation=0.15, counts=1e6, background=0.0, psf=None, scanner="slice", labels=None
):
    """The seed draws the folds, the variation within tissues and the counts.

    A scan with a `background`, as a share of the prompts, is attenuated too.
    """
    geometry, size = SCANNERS[scanner]
    grid = geometry.grid(size)
    labels = brain_labels(finer(grid), seed) if labels is None else labels
    activity = brain_activity(labels, variation, seed)
    scan = simulate_counts(
        [activity],
        np.ones(1),
        geometry,
        scale=grid.voxel_size[0],
        counts=counts,
        rng=np.random.default_rng([seed, 7]),
        mu_map=head_attenuation(labels) if background else None,
        background=background,
        psf=psf,
    )
    terms = scan.prompts[..., 0], scan.mult, scan.additive[..., 0]
    return Slice(count_model(system_model(geometry, grid), *terms), labels, activity)
