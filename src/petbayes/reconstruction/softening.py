"""Softer versions of (voxels, K) tissue fractions, for labels that are sharper than the counts."""

import itertools

import numpy as np
from scipy import ndimage, sparse

from petbayes.core.arrays import Ints
from petbayes.core.image import Grid
from petbayes.projection.blur import Blur

_NEGLIGIBLE = 0.01


def blurred(fractions: sparse.csr_array, grid: Grid, fwhm: float) -> sparse.csr_array:
    """Blurred by a Gaussian of `fwhm` mm."""
    result, identity = fractions, np.ones(1, np.float32)
    for axis, taps in enumerate(Blur.gaussian(grid, fwhm).taps):
        along = Blur(grid, tuple(taps if other == axis else identity for other in range(3)))
        result = along.matrix() @ result
    return _normalised(result, fractions)


def smooth_contours(fractions: sparse.csr_array, grid: Grid) -> sparse.csr_array:
    """Half of each voxel from its neighbours along the borders, which turns steps into slopes.

    A direction runs along the borders if few labels nearby change along it. Blurring across them
    as well would wash out sulci that are thinner than a voxel.
    """
    labels = largest(fractions)
    index = np.pad(np.arange(grid.size, dtype=np.int32).reshape(grid.shape), 1, mode="edge")
    moves = list(itertools.product(*((-1, 0, 1) if size > 1 else (0,) for size in grid.shape)))
    total, weights = 0 * fractions, np.zeros(grid.size, np.float32)
    for move in np.array(moves[: len(moves) // 2], int):
        ends = [
            np.roll(index, sign * move, (0, 1, 2))[1:-1, 1:-1, 1:-1].ravel() for sign in (1, -1)
        ]
        changes = np.mean([labels[end] != labels for end in ends], axis=0, dtype=np.float32)
        weight = (ndimage.gaussian_filter(changes.reshape(grid.shape), 1.5).ravel() + 0.02) ** -3
        total += sparse.diags_array(weight / 2) @ (fractions[ends[0]] + fractions[ends[1]])
        weights += weight
    along = sparse.diags_array(1 / np.maximum(weights, 1e-30)) @ total
    return _normalised((fractions + along) / 2, fractions)


def largest(fractions: sparse.csr_array) -> Ints:
    """(voxels,) the tissue that fills most of each."""
    entries = fractions.tocoo()
    rising = np.argsort(entries.data, kind="stable")
    main = np.zeros(fractions.shape[0], np.int32)
    main[entries.row[rising]] = entries.col[rising]
    return main


def _normalised(soft: sparse.csr_array, original: sparse.csr_array) -> sparse.csr_array:
    """Without its negligible entries, and with the row sums of the original."""
    soft = sparse.csr_array(soft.multiply((soft > _NEGLIGIBLE) + (original > 0)))
    scale = original.sum(axis=1) / np.maximum(soft.sum(axis=1), 1e-30)
    result = sparse.csr_array(sparse.diags_array(scale) @ soft, dtype=np.float32)
    result.eliminate_zeros()
    return result
