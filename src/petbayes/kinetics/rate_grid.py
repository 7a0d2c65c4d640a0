"""The global search that starts a nonlinear fit: every combination of rates on a coarse grid."""

from itertools import combinations, product

import numpy as np

from petbayes.core.arrays import Floats, Ints
from petbayes.core.jit import kernel

_GRID_SIZES = {1: 32, 2: 18, 3: 12}  # rates searched, by the number of exponentials
_ZONES = 6  # ranges of the slowest rate, each of which offers a start
_GRID_LOSS = 3e-4  # the share of a curve's energy that the grid's coarseness may leave unexplained


class RateGrid:
    """Starts for a fit of `count` exponentials, between two fractional rows of `table`.

    `table` (rates, frames) and `fixed` (columns, frames) are already weighted.
    """

    def __init__(
        self, table: Floats, fixed: Floats, bounds: Floats, count: int, signed: bool
    ) -> None:
        self.count, self.signed = count, signed
        rows = np.arange(int(bounds[0]), int(bounds[1]) + count)
        self.rows = rows[_spaced_by_shape(table[rows], _GRID_SIZES[count])]
        self.columns = np.vstack([table[self.rows], fixed])
        candidates, kept = self._list_candidates()

        gram = self.columns @ self.columns.T
        pairs = kept[:, :, None] * kept[:, None, :]
        ridge = 1e-12 * np.diag(gram)[candidates] + (1 - kept) + np.finfo(float).tiny
        grams = gram[candidates[:, :, None], candidates[:, None, :]] * pairs
        inverses = np.linalg.inv(grams + ridge[:, :, None] * np.eye(kept.shape[1])) * pairs
        self.candidates = candidates.T.astype(np.uint64, order="C")
        self.inverses = inverses.transpose(1, 2, 0).copy()

    def _list_candidates(self) -> tuple[Ints, Floats]:
        """(starts, columns) each start's columns, slowest first, and 1 for those that it keeps.

        Where amplitudes cannot be negative, a start also appears without some of its columns.
        """
        rates = np.array(list(combinations(range(len(self.rows)), self.count)))
        fixed = np.arange(len(self.rows), len(self.columns))
        whole = np.hstack([rates, np.tile(fixed, (len(rates), 1))])
        patterns = list(product([1.0] if self.signed else [1.0, 0.0], repeat=whole.shape[1]))
        candidates, kept = (
            np.repeat(whole, len(patterns), axis=0),
            np.tile(patterns, (len(whole), 1)),
        )
        # A start that lacks an exponential is the same at any rate of it, and is listed once.
        keys = (kept * (candidates + 1)) @ (len(self.columns) + 1.0) ** np.arange(whole.shape[1])
        first = np.sort(np.unique(keys, return_index=True)[1])
        return candidates[first], kept[first]

    def search(self, weighted: Floats) -> tuple[Floats, Floats]:
        """(n, zones, count) rows to start from, and the least misfit that each may lead to."""
        shape = (len(weighted), 1 if self.count == 1 else _ZONES)
        starts, misfits = np.empty(shape, np.int64), np.empty(shape)
        products = weighted @ self.columns.T
        _best_starts(products, self.candidates, self.inverses, self.signed, starts, misfits)
        misfits += (1 - _GRID_LOSS) * np.einsum("ij,ij->i", weighted, weighted)[:, None]
        return self.rows[self.candidates[: self.count].T].astype(float)[starts], misfits


def _spaced_by_shape(curves: Floats, size: int) -> Ints:
    """The places of about `size` of a family of curves, closest where its shape changes fastest."""
    shapes = curves / np.maximum(np.linalg.norm(curves, axis=1, keepdims=True), 1e-300)
    turns = np.linalg.norm(np.diff(shapes, axis=0), axis=1)
    length = np.append(0, np.cumsum(turns + turns.mean() / 2 + 1e-12))
    return np.unique(np.searchsorted(length, np.linspace(0, length[-1], size)))


@kernel
def _best_starts(
    products: Floats,
    candidates: Ints,
    inverses: Floats,
    signed: bool,
    starts: Ints,
    misfits: Floats,
) -> None:
    """The best candidate in each zone of the list, and minus the energy that it explains."""
    linear, total = candidates.shape
    zones = starts.shape[1]
    gathered, amplitude, misfit = np.empty((linear, total)), np.empty(total), np.empty(total)
    least = -np.inf if signed else 0.0
    for curve in range(len(products)):
        for a in range(linear):
            for c in range(total):
                gathered[a, c] = products[curve, candidates[a, c]]
                misfit[c] = amplitude[c] = 0.0
        for a in range(linear):
            for b in range(linear):
                for c in range(total):
                    amplitude[c] += inverses[a, b, c] * gathered[b, c]
            for c in range(total):
                misfit[c] -= amplitude[c] * gathered[a, c] if amplitude[c] >= least else -np.inf
                amplitude[c] = 0.0
        for zone in range(zones):
            best, lowest = 0, np.inf
            for c in range(zone * total // zones, (zone + 1) * total // zones):
                if misfit[c] < lowest:
                    best, lowest = c, misfit[c]
            starts[curve, zone], misfits[curve, zone] = best, lowest
