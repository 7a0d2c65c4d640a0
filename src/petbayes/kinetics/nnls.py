"""Non-negative least squares by Lawson and Hanson's active sets, in terms of the Gram matrix."""

import numpy as np

from petbayes.core.arrays import Floats, Ints
from petbayes.core.jit import kernel
from petbayes.kinetics.dictionary import Sparse
from petbayes.kinetics.linalg import factor_row, solve_upper
from petbayes.kinetics.result import Status

_SLOTS = 16  # rounding lets no more exponentials than this be told apart
_LEAST_SLOPE = 1e-11  # of the curve's norm
_MOST_STEPS = 400
_INDEX_BITS = 4095
_NOT_CONVERGED = int(Status.NOT_CONVERGED)


def nonnegative(gram: Floats, projections: Floats, energy: Floats, penalty: float = 0.0) -> Sparse:
    """Minimise ‖y − Φw‖² + penalty·‖y‖·Σw over w ≥ 0, given ΦᵀΦ, (n, columns) Φᵀy and (n,) yᵀy."""
    found = Sparse.zeros(len(energy), _SLOTS)
    _active_set(gram, projections, energy, float(penalty), *found)
    return found


@kernel
def _active_set(
    gram: Floats,
    projections: Floats,
    energy: Floats,
    penalty: float,
    supports: Ints,
    amplitudes: Floats,
    sizes: Ints,
    residual: Floats,
    status: Ints,
) -> None:
    """Add the column of steepest descent, and drop any that turn negative, until none descends."""
    columns = len(gram)
    slope, lower = np.empty(columns), np.empty((_SLOTS, _SLOTS))
    slope_bits = slope.view(np.int64)
    support = np.empty(_SLOTS, np.uint64)
    current, halfway, target = np.empty(_SLOTS), np.empty(_SLOTS), np.empty(_SLOTS)
    for row in range(len(energy)):
        norm = np.sqrt(energy[row])
        size, toll = 0, penalty * norm / 2
        for step in range(_MOST_STEPS + 1):
            for i in range(columns):
                slope[i] = projections[row, i] - toll
            for a in range(size):
                column, amplitude = support[a], current[a]
                for i in range(columns):
                    slope[i] -= amplitude * gram[column, i]
            # Positive floats order as their bits do: with the index in the last, argmax vectorises.
            best = 0
            for i in range(columns):
                best = max(best, (slope_bits[i] & ~_INDEX_BITS) | i)
            best &= _INDEX_BITS
            if not slope[best] > _LEAST_SLOPE * norm:
                break
            if size == _SLOTS or step == _MOST_STEPS:
                status[row] = _NOT_CONVERGED
                break
            support[size], current[size] = best, 0.0
            dropped, size = size, size + 1

            while dropped >= 0:
                for a in range(dropped, size):  # the factor's earlier rows still hold
                    for b in range(a + 1):
                        lower[a, b] = gram[support[a], support[b]]
                    factor_row(lower, a)
                    entry = projections[row, support[a]] - toll
                    for b in range(a):
                        entry -= lower[a, b] * halfway[b]
                    halfway[a] = entry * lower[a, a]
                for a in range(size):
                    target[a] = halfway[a]
                solve_upper(lower, target, size)
                reach, dropped = 1.0, -1
                for a in range(size):
                    if target[a] <= 0 and current[a] <= reach * (current[a] - target[a]):
                        reach, dropped = current[a] / (current[a] - target[a]), a
                for a in range(size):
                    current[a] += reach * (target[a] - current[a])
                if dropped >= 0:
                    size -= 1
                    for a in range(dropped, size):
                        support[a], current[a] = support[a + 1], current[a + 1]

        misfit = energy[row]
        for a in range(size):
            supports[row, a], amplitudes[row, a] = support[a], current[a]
            misfit -= current[a] * (projections[row, support[a]] + toll)
        sizes[row], residual[row] = size, max(misfit, 1e-12 * energy[row])
