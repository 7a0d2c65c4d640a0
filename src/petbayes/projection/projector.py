"""Line integrals through an image, for any cylindrical scanner."""

import math
from copy import copy
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from petbayes.core.errors import InputError
from petbayes.core.image import Grid
from petbayes.core.scanner import Geometry
from petbayes.core.simd import LANES, NARROW, WIDE, aligned_zeros
from petbayes.core.threads import blocks, map_threads, thread_count
from petbayes.projection import kernels
from petbayes.projection.lattice import Lattice
from petbayes.projection.rays import tabulate_rays, tabulate_views

if TYPE_CHECKING:
    from scipy import sparse

MAX_ENTRIES = 400_000_000
"""The most entries of a stored matrix: 3.2 GB, and twice that while it is built."""

_WORK_PER_THREAD = 200_000  # steps of rays: with fewer, waking a thread costs more than it saves


class Projector:
    """A·x = the integral of x along each line of response, in mm, divided by `scale`.

    It stores no matrix, `adjoint` is its exact transpose, and neither depends on the number of
    threads. See `Operator` for the methods.

    Parameters
    ----------
    grid
        Any grid whose axes are the scanner's, in any order and direction.
    scale
        mm. By default the voxels' size along x, as in STIR. Pass the coarse grid's to a projector
        on a refined grid, and images keep their values.
    rays
        Rays averaged across each bin. By default about one per voxel.
    radius
        mm from the axis beyond which the image is known to be empty, which saves time.
    """

    def __init__(
        self,
        geometry: Geometry,
        grid: Grid,
        *,
        scale: float | None = None,
        rays: int | None = None,
        radius: float = math.inf,
    ) -> None:
        self.geometry, self.grid = geometry, grid
        self._lattice = Lattice.of(grid, geometry)
        step = self._lattice.axes.step
        self.scale = float(step[0]) if scale is None else scale
        self.rays = rays or max(1, round(geometry.central_bin_size / step[:2].min()))
        self._rays = tabulate_rays(geometry, self.rays, radius + 2 * step[:2].max())
        self._views = tabulate_views(
            geometry.angles, self._lattice.axes, 1 / (self.scale * self.rays)
        )
        planes = geometry.scanner.planes
        self._is_2d = planes == 1 and not geometry.tof_mashing
        self._width = WIDE if planes > 2 * LANES else NARROW
        self._depth = _round_up(planes, LANES * len(self._width))
        overshoot = (np.abs(self._rays.rise) - self._rays.first_z).max()
        self._margin = _round_up(max(overshoot, 0) + 3, LANES)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """(views, bins, TOF bins, planes)."""
        return len(self._views), *self.geometry.shape[1:]

    def subset(self, index: int, count: int) -> "Projector":
        """The projector of the views `index::count`."""
        part = copy(self)
        part._views = self._views[index::count].copy()
        return part

    def forward(self, image: NDArray[Any]) -> NDArray[np.float32]:
        """(i, j, k[, frames]) to (views, bins, TOF bins, planes[, frames])."""
        frames = _with_frames(image, self.grid.shape)
        parts = map_threads(
            lambda group: self._forward(frames[..., group]), self._groups(frames.shape[-1])
        )
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
        return np.ascontiguousarray(joined).reshape(self.shape + image.shape[3:])

    def adjoint(self, sinogram: NDArray[Any]) -> NDArray[np.float32]:
        """(views, bins, TOF bins, planes[, frames]) to (i, j, k[, frames])."""
        return self._back(sinogram, squared=False)

    def diagonal(self, weights: NDArray[Any]) -> NDArray[np.float32]:
        """(A∘A)ᵀ·weights. It leaves out the products of two rays of a bin, or of two planes."""
        return self._back(weights, squared=True)

    def matrix(self) -> "sparse.csr_array":
        """(bins, voxels) A in float32, between arrays flattened in C order."""
        from scipy import sparse

        packing = self._lattice.matrix()
        ends = np.zeros(math.prod(self.shape) + 1, np.int64)
        arguments = (self._lattice.planes, self._views, self._rays, ends)
        kernels.list_entries(*arguments, np.empty(0, np.int32), np.empty(0, np.float32))
        if ends[-1] > MAX_ENTRIES:
            raise InputError(
                f"The system matrix would hold {ends[-1]:,} entries, and {MAX_ENTRIES:,} is the "
                "most.",
                "Choose a method that stores no matrix, or a coarser grid.",
            )
        indices, values = np.empty(ends[-1], np.int32), np.empty(ends[-1], np.float32)
        kernels.list_entries(*arguments, indices, values)
        shape = (len(ends) - 1, packing.shape[0])
        matrix = sparse.csr_array((values, indices, ends.astype(np.int32)), shape=shape) @ packing
        matrix.sort_indices()
        return matrix

    def _groups(self, frames: int) -> list[slice]:
        """The frames that one pass serves."""
        return blocks(frames, LANES if self._is_2d else 1)

    def _threads(self) -> int:
        views, bins, tof_bins, _ = self.shape
        steps = views * bins * self.rays * max(self._lattice.axes.shape[:2])
        work = steps * tof_bins * len(self.geometry.segments) * self._depth // LANES
        return max(1, min(thread_count(), work // _WORK_PER_THREAD))

    def _forward(self, frames: NDArray[Any]) -> NDArray[np.float32]:
        image = self._lattice.pack(frames, self._depth).ravel()
        out = np.zeros((*self.shape, LANES if self._is_2d else 1), np.float32)

        def project(views: slice) -> None:
            if self._is_2d:
                kernels.forward_2d(image, self._views[views], self._rays, out[views].ravel())
                return
            columns = aligned_zeros((kernels.CHUNK + 2) * (self._depth + self._margin))
            layout = self._depth, self._margin, self._width
            lines = out[views].reshape(-1, *self.shape[1:])
            kernels.forward_3d(image, *layout, self._views[views], self._rays, columns, lines)

        map_threads(project, _parts(self.shape[0], self._threads()))
        return out[..., : frames.shape[-1]]

    def _back(self, sinogram: NDArray[Any], *, squared: bool) -> NDArray[np.float32]:
        frames = _with_frames(sinogram, self.shape)
        image = np.empty((*self.grid.shape, frames.shape[-1]), np.float32)
        map_threads(
            lambda group: self._back_group(frames[..., group], squared, image[..., group]),
            self._groups(frames.shape[-1]),
        )
        return image.reshape(self.grid.shape + sinogram.shape[4:])

    def _back_group(self, frames: NDArray[Any], squared: bool, image: NDArray[Any]) -> None:
        packed = self._lattice.empty(self._depth)
        if self._is_2d and frames.shape[-1] < LANES:
            lines = np.zeros((*self.shape, LANES), np.float32)
            lines[..., : frames.shape[-1]] = frames
        else:
            lines = np.require(frames, np.float32, ["C", "W"])

        def project(slab: tuple[int, int, int]) -> None:
            rest = self._views, self._rays, slab, squared, packed.ravel()
            if self._is_2d:
                kernels.back_2d(lines.ravel(), *rest)
            else:
                layout = self._depth, self._margin, self._width
                kernels.back_3d(lines.reshape(self.shape), *layout, *rest)

        for axis in (0, 1):
            slabs = _parts(self._lattice.axes.shape[axis], self._threads())
            map_threads(project, [(axis, steps.start, steps.stop) for steps in slabs])
        self._lattice.unpack(packed, image, 2 if squared else 1)


def _round_up(size: float, unit: int) -> int:
    return unit * math.ceil(size / unit)


def _parts(total: int, threads: int) -> list[slice]:
    """Slices of `range(total)`. Two halves are equal work; more threads need spare parts."""
    count = min(total, threads if threads <= 2 else 2 * threads)
    return [slice(*ends) for ends in pairwise(total * n // count for n in range(count + 1))]


def _with_frames(values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    if values.shape[: len(shape)] != shape or values.ndim > len(shape) + 1:
        raise ValueError(f"Expected shape {shape}, perhaps with frames, and got {values.shape}.")
    return values if values.ndim > len(shape) else values[..., None]
