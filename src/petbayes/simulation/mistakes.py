"""Labels that are wrong in the ways that real ones are."""

import numpy as np
from scipy import ndimage

from petbayes.core.image import Grid, Image
from petbayes.simulation.phantom import CORTEX, WHITE
from petbayes.spatial.rigid import Motion

_WARP_FWHM_MM = 10.0


def moved(labels: Image, mm: float, degrees: float) -> Image:
    """The labels shifted obliquely within the axial plane, and turned about their middle."""
    grid = labels.grid
    middle = grid.to_world((np.array(grid.shape) - 1) / 2)
    motion = Motion(middle, mm * np.array([0.6, -0.8, 0]), np.radians([0, 0, degrees]))
    return Image(labels.values, Grid(grid.shape, motion.matrix @ grid.affine))


def shifted_border(labels: Image, mm: float) -> Image:
    """The phantom's grey matter grown into the white by `mm`, or shrunk where it is negative."""
    grey, white = labels.values >= CORTEX, labels.values == WHITE
    growing, yielding = (grey, white) if mm > 0 else (white, grey)
    distance, nearest = ndimage.distance_transform_edt(
        ~growing, labels.grid.voxel_size, return_indices=True
    )
    taken = yielding & (distance <= abs(mm) + 1e-6)
    return Image(np.where(taken, labels.values[tuple(nearest)], labels.values), labels.grid)


def warped(labels: Image, mm: float, rng: np.random.Generator) -> Image:
    """The labels under a smooth random displacement whose root mean square is `mm`."""
    grid = labels.grid
    axes = [axis for axis, size in enumerate(grid.shape) if size > 1]
    index = np.indices(grid.shape, dtype=float)
    width = _WARP_FWHM_MM / np.sqrt(8 * np.log(2)) / grid.voxel_size
    for axis in axes:
        field = ndimage.gaussian_filter(rng.standard_normal(grid.shape), width)
        index[axis] += field * mm / (field.std() * np.sqrt(len(axes)) * grid.voxel_size[axis])
    return Image(ndimage.map_coordinates(labels.values, index, order=0, mode="nearest"), grid)
