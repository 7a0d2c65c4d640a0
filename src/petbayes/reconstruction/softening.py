"""Softer versions of (voxels, K) tissue fractions, for labels that are sharper than the counts."""

import numpy as np
from scipy import ndimage, sparse

from petbayes.core.arrays import Bools, Floats
from petbayes.core.image import Grid
from petbayes.core.threads import map_threads
from petbayes.projection.blur import Blur

_NEGLIGIBLE = 0.01
_MARGIN, _STEEPNESS, _STEPS, _REACH = 0.25, 10.0, 20, 3


def is_whole(fractions: sparse.csr_array) -> bool:
    """Whether voxels belong wholly to one tissue, as when labels are no finer than the grid."""
    return bool(np.mean(fractions.data < 0.99) < 0.005)


def blurred(fractions: sparse.csr_array, grid: Grid, fwhm: float) -> sparse.csr_array:
    """Blurred by a Gaussian of `fwhm` mm."""
    result, identity = fractions, np.ones(1, np.float32)
    for axis, taps in enumerate(Blur.gaussian(grid, fwhm).taps):
        along = Blur(grid, tuple(taps if other == axis else identity for other in range(3)))
        result = along.matrix() @ result
    return normalised(result, fractions)


def smooth_contours(fractions: sparse.csr_array, grid: Grid) -> sparse.csr_array:
    """The fractions within smooth outlines that leave each voxel's centre in its tissue."""
    by_tissue = sparse.csc_array(fractions)

    def column(tissue: int) -> sparse.csc_array:
        entries = slice(*by_tissue.indptr[tissue : tissue + 2])
        index = np.array(np.unravel_index(by_tissue.indices[entries], grid.shape))
        first = np.maximum(index.min(axis=1, keepdims=True) - _REACH, 0)
        box = np.minimum(index.max(axis=1) + _REACH + 1, grid.shape) - first[:, 0]
        mask = np.zeros(box, bool)
        mask[tuple(index - first)] = by_tissue.data[entries] > 0.5
        shares = _shares_within_outline(mask)
        kept = shares > _NEGLIGIBLE
        rows = np.ravel_multi_index(tuple(np.nonzero(kept) + first), grid.shape)
        return sparse.csc_array((shares[kept], rows, [0, len(rows)]), (grid.size, 1))

    columns = map_threads(column, range(fractions.shape[1]))
    return normalised(sparse.csr_array(sparse.hstack(columns) + 1e-3 * fractions), fractions)


def normalised(soft: sparse.csr_array, original: sparse.csr_array) -> sparse.csr_array:
    """Without its negligible entries, and with the row sums of the original."""
    soft = sparse.csr_array(soft.multiply((soft > _NEGLIGIBLE) + (original > 0)))
    scale = original.sum(axis=1) / np.maximum(soft.sum(axis=1), 1e-30)
    result = sparse.csr_array(sparse.diags_array(scale) @ soft, dtype=np.float32)
    result.eliminate_zeros()
    return result


def _shares_within_outline(mask: Bools) -> Floats:
    """Bend a function with the mask's signs as little as possible (Lempitsky 2010), and cut it."""
    axes = [axis for axis, size in enumerate(mask.shape) if size > 1]
    sign = np.where(mask, np.float32(1), np.float32(-1))
    level = ndimage.uniform_filter(sign, 3) + sign / 2
    for _ in range(_STEPS):
        bending = sum(ndimage.correlate1d(level, [1, -4, 6, -4, 1], axis) for axis in axes)
        level = sign * np.maximum(sign * (level - bending / (10 * max(len(axes), 1))), _MARGIN)
    corners = [level]  # the function at the middle of each half, quarter or eighth of a voxel
    for axis in axes:
        halves = [0.25, 0.75, 0], [0, 0.75, 0.25]
        corners = [ndimage.correlate1d(corner, half, axis) for corner in corners for half in halves]
    return np.mean([(1 + np.tanh(_STEEPNESS / 2 * corner)) / 2 for corner in corners], axis=0)
