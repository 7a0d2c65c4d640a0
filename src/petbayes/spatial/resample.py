"""Images from one grid onto another, through their affines.

A voxel is a box. A target voxel takes the mean of the source over its box, found by looking the
source up at a lattice of points within it. Aligned grids are so resampled without any blur.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petbayes.core.arrays import Floats
from petbayes.core.errors import InputError
from petbayes.core.image import Grid, Image
from petbayes.core.jit import inlined, kernel
from petbayes.core.threads import blocks, map_threads

BLOCK = 16384
"""Target voxels per piece of threaded work."""

_LEAST_OVERLAP = 0.5
_MOST_POINTS_PER_AXIS = 16


@dataclass(frozen=True, eq=False)
class Lattice:
    """Where to look a source up for each voxel of a target grid.

    Attributes
    ----------
    to_source
        (3, 4) from a target index to a source index.
    offsets
        (points, 3) the points within a target voxel, in source indices from its centre.
    """

    to_source: Floats
    offsets: Floats


def lattice(source: Image, grid: Grid, transform: Floats | None = None) -> Lattice:
    """The lookup points of `grid` in `source`. An image that barely overlaps it is refused.

    `transform` is (4, 4) and takes a point of the grid's world to the source's, as ITK's do.
    """
    to_world = grid.affine if transform is None else transform @ grid.affine
    to_source = np.linalg.solve(source.grid.affine, to_world)
    _check_overlap(source, grid, np.linalg.inv(to_source))
    to_source = to_source[:3].copy()
    if grid.shape[2] == 1 and source.grid.shape[2] == 1:
        to_source[2] = 0  # two slices that overlap are the same slice, whatever their thickness

    # Two points per source voxel are exact for the usual offsets of 0 and ½. A slice affords more,
    # which registration needs: it cannot resolve a step finer than the points.
    density = 8 if grid.shape[2] == 1 else 2
    ratios = np.linalg.norm(to_source[:, :3], axis=0)
    counts = np.clip(density * np.ceil(ratios - 1e-6), 1, _MOST_POINTS_PER_AXIS).astype(int)
    whole = np.maximum(ratios.round(), 1)
    corner = to_source @ [*(0.5 / whole - 0.5), 1]
    exact = np.column_stack([to_source[:, :3] / whole, corner])
    if (
        np.allclose(exact, exact.round(), atol=1e-4)
        and np.abs(exact[:, :3]).sum(axis=0).max() < 1.5
    ):
        counts = whole.astype(int)  # each voxel is made of whole source voxels
    points = itertools.product(*((np.arange(count) + 0.5) / count - 0.5 for count in counts))
    return Lattice(to_source, np.array(list(points)) @ to_source[:, :3].T)


def resample(image: Image, grid: Grid, transform: Floats | None = None) -> Image:
    """The mean of a 3D image over each voxel of `grid`, taking it as 0 beyond its edges."""
    points = lattice(image, grid, transform)
    return Image(_box_means(image.values, grid, points), grid)


def resample_labels(labels: Image, grid: Grid, transform: Floats | None = None) -> Image:
    """The label at the centre of each voxel of `grid`, and 0 beyond the labels' edges."""
    centres = Lattice(lattice(labels, grid, transform).to_source, np.zeros((1, 3)))
    values, codes = np.unique(np.append(labels.values, 0), return_inverse=True)
    outside = codes[-1]
    found = _box_means((codes[:-1] - outside).reshape(labels.grid.shape), grid, centres)
    return Image(values[found.astype(int) + outside], grid)


@inlined
def voxel_centre(voxel: int, shape: tuple[int, int, int], to_source: Floats, axis: int) -> float:
    """One source coordinate of the centre of the target voxel with flat index `voxel`."""
    i, j, k = voxel // (shape[1] * shape[2]), voxel // shape[2] % shape[1], voxel % shape[2]
    return (
        to_source[axis, 0] * i
        + to_source[axis, 1] * j
        + to_source[axis, 2] * k
        + to_source[axis, 3]
    )


@inlined
def nearest(source: NDArray[Any], x: float, y: float, z: float) -> Any:
    """The source's voxel that holds the point, or 0 beyond its edges."""
    i, j, k = int(np.floor(x + 0.5)), int(np.floor(y + 0.5)), int(np.floor(z + 0.5))
    if 0 <= i < source.shape[0] and 0 <= j < source.shape[1] and 0 <= k < source.shape[2]:
        return source[i, j, k]
    return 0


def _box_means(values: NDArray[Any], grid: Grid, points: Lattice) -> Floats:
    source = np.array(values, dtype=np.float32, order="C")
    means = np.empty(grid.size, np.float32)
    map_threads(
        lambda block: _average(
            source, grid.shape, points.to_source, points.offsets, block.start, means[block]
        ),
        blocks(grid.size, BLOCK),
    )
    return means.reshape(grid.shape)


@kernel
def _average(
    source: Floats,
    shape: tuple[int, int, int],
    to_source: Floats,
    offsets: Floats,
    first: int,
    means: Floats,
) -> None:
    for row in range(len(means)):
        x = voxel_centre(first + row, shape, to_source, 0)
        y = voxel_centre(first + row, shape, to_source, 1)
        z = voxel_centre(first + row, shape, to_source, 2)
        total = 0.0
        for p in range(len(offsets)):
            total += nearest(source, x + offsets[p, 0], y + offsets[p, 1], z + offsets[p, 2])
        means[row] = total / len(offsets)


def _check_overlap(source: Image, grid: Grid, to_target: Floats) -> None:
    """Along each axis, the source's content and the grid must share half of the shorter one."""
    filled = source.values != 0
    spans = [np.flatnonzero(filled.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    if not spans[0].size:
        return
    corners = np.array(list(itertools.product(*((s[0] - 0.5, s[-1] + 0.5) for s in spans))))
    corners = corners @ to_target[:3, :3].T + to_target[:3, 3] + 0.5
    low, high = corners.min(axis=0), corners.max(axis=0)
    shared = np.minimum(high, grid.shape) - np.maximum(low, 0)
    if (shared < (_LEAST_OVERLAP - 1e-6) * np.minimum(high - low, grid.shape)).any():
        distance = np.linalg.norm(((low + high) - grid.shape) / 2 * grid.voxel_size)
        raise InputError(
            f"It barely overlaps the PET image: their centres are {distance:.0f} mm apart.",
            "Register it to the PET image, and check the position in its header.",
        )
