"""The global search that starts a nonlinear fit: every combination of rates on a coarse grid."""

from itertools import combinations, product

import numpy as np

from petbayes.core.arrays import Floats, Ints
from petbayes.core.jit import kernel

_GRID_SIZES = {1: 32, 2: 18, 3: 12}  # rates searched, by the number of exponentials
_LANES = 512  # curves per pass, over which the loops vectorise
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
        rows = np.arange(int(bounds[0]), int(bounds[1]) + count + 1)
        self.rows = rows[_spaced_by_shape(table[rows], _GRID_SIZES[count])]
        self.columns = np.vstack([table[self.rows], fixed])
        candidates, kept = self._list_candidates()

        gram = self.columns @ self.columns.T
        pairs = kept[:, :, None] * kept[:, None, :]
        ridge = 1e-12 * np.diag(gram)[candidates] + (1 - kept) + np.finfo(float).tiny
        grams = gram[candidates[:, :, None], candidates[:, None, :]] * pairs
        self.inverses = np.linalg.inv(grams + ridge[:, :, None] * np.eye(kept.shape[1])) * pairs
        self.candidates = candidates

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
        shape = (1 if self.count == 1 else _ZONES, len(weighted))
        starts, misfits = np.zeros(shape, np.int64), np.full(shape, np.inf)
        products = self.columns @ weighted.T
        _best_starts(products, self.candidates, self.inverses, self.signed, starts, misfits)
        misfits += (1 - _GRID_LOSS) * np.einsum("ij,ij->i", weighted, weighted)
        rows = self.rows[self.candidates[:, : self.count]].astype(float)
        return rows.take(starts.T, axis=0), misfits.T.copy()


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
    """Per zone of the list and per curve: the best candidate, and minus the energy it explains."""
    total, linear = candidates.shape
    amplitude, misfit = np.zeros(_LANES), np.zeros(_LANES)
    least = -np.inf if signed else 0.0
    for first in range(0, products.shape[1], _LANES):
        lanes = min(_LANES, products.shape[1] - first)
        for c in range(total):
            for a in range(linear):
                if inverses[c, a, a] == 0:
                    continue
                for b in range(linear):
                    entry, column = inverses[c, a, b], products[candidates[c, b], first:]
                    for v in range(lanes):
                        amplitude[v] += entry * column[v]
                column = products[candidates[c, a], first:]
                for v in range(lanes):
                    misfit[v] -= amplitude[v] * column[v] if amplitude[v] >= least else -np.inf
                    amplitude[v] = 0.0
            zone = c * len(starts) // total
            best, lowest = starts[zone, first:], misfits[zone, first:]
            for v in range(lanes):
                best[v] = c if misfit[v] < lowest[v] else best[v]
                lowest[v], misfit[v] = min(lowest[v], misfit[v]), 0.0
