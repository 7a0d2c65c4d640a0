"""Sparse Bayesian learning of a curve's spectrum, by Tipping and Faul's (2003) greedy steps.

The model is Peng et al.'s (2008): y = Φμ + noise of precision β, with a Gaussian prior of
precision β·aᵢ on each μᵢ. From an empty support, each step adds, re-estimates or deletes the one
column that raises the marginal likelihood most.
"""

import math

import numpy as np

from petbayes.core.arrays import Floats, Ints
from petbayes.core.jit import borrowing, inlined, kernel
from petbayes.kinetics.dictionary import Sparse, SparseModel
from petbayes.kinetics.result import Status

LEAST_GAIN = 0.01
"""Of twice the log marginal likelihood: the search stops when no step gains this much."""

SLOTS = 8
"""The most columns in a support."""

_MOST_STEPS = 200
# Added to G's diagonal. Without it, a precise curve that no basis quite fits is chased with huge
# amplitudes that cancel, and the updates lose all their digits.
_RIDGE = 3e-7
_LEAST_MISFIT = 1e-7  # of a curve's squared norm: what the interpolated basis itself leaves
_INDEX_BITS = 1023
_NOT_CONVERGED = int(Status.NOT_CONVERGED)


class SparseBayes(SparseModel):
    """Fast SBL. Its intervals allow for the uncertainty of the rates as well as the amplitudes."""

    def solve(self, tissue: Floats) -> Sparse:
        """Search for each curve's support."""
        gram = self.dictionary.gram + _RIDGE * np.eye(len(self.dictionary.gram))
        projections, energy = self.dictionary.project(tissue)
        found = Sparse.zeros(len(tissue), SLOTS)
        _search(gram, self.frame_count, self.drive.is_reference, projections, energy, *found)
        return found


@kernel
def _search(
    gram: Floats,
    frames: int,
    signed: bool,
    projections: Floats,
    energy: Floats,
    supports: Ints,
    amplitudes: Floats,
    sizes: Ints,
    residual: Floats,
    status: Ints,
) -> None:
    """Fill in each curve's support, amplitudes μ and residual sum of squares.

    With G = ΦᵀΦ, b = Φᵀy and Σ = (G_SS + diag a)⁻¹, a column outside the support S has
    s = 1 − G_iS Σ G_Si and q = b_i − G_iS μ. Every step changes Σ, μ, s and q by a term of rank
    one, so nothing is ever factorised. Columns within S have s = ∞, which keeps them from being
    added twice.
    """
    columns, room = len(gram), min(SLOTS, frames - 3)
    s, q, change = np.empty(columns), np.empty(columns), np.empty(columns)
    covariance, a, u = np.zeros((SLOTS, SLOTS)), np.empty(SLOTS), np.zeros(SLOTS)
    mu, support = np.empty(SLOTS), np.zeros(SLOTS, np.int64)
    least_q = -np.inf if signed else 0.0
    for row in range(len(energy)):
        best = 0
        for i in range(columns):
            s[i], q[i] = 1 + _RIDGE, projections[row, i]
            best = max(best, _ranked(q[i], 1.0, least_q, i))
        size, misfit = 0, energy[row]  # yᵀy − μᵀb, and β = frames / misfit
        for step in range(_MOST_STEPS + SLOTS + 1):
            beta, column = frames / misfit, best & _INDEX_BITS
            ratio = beta * q[column] ** 2 / s[column] if best > 0 and size < room else 0.0
            slot, ratio = _best_step(covariance, mu, a, size, beta, ratio, least_q)
            if slot < 0:
                break
            if step >= _MOST_STEPS and ratio > 0:
                status[row] = _NOT_CONVERGED
                break

            # Σ ← Σ − κ·uuᵀ and μ ← μ − pull·u, with u = Σ's column for the slot, up to a factor.
            if slot == size:
                own_s, own_q, s[column] = s[column], q[column], np.inf
                _open_slot(gram, support, covariance, mu, u, size, column)
                a[slot] = own_s / (ratio - 1)
                kappa = -1 / (a[slot] + own_s)
                pull, size = -kappa * own_q, size + 1
            else:
                h = covariance[slot, slot]
                own_s, own_q, kappa = 1 / h - a[slot], mu[slot] / h, 1 / h
                if ratio > 0:
                    new_a = own_s / (beta * own_q**2 / own_s - 1)
                    kappa, a[slot] = 1 / (h + 1 / (new_a - a[slot])), new_a
                pull = kappa * mu[slot]
                for j in range(size):
                    u[j] = covariance[slot, j]
            misfit += pull * pull / kappa
            for j in range(size):
                mu[j] -= pull * u[j]
                for k in range(size):
                    covariance[j, k] -= kappa * u[j] * u[k]
            best = _update(gram, support, u, size, kappa, pull, least_q, s, q, change)
            if ratio == 0:
                s[support[slot]], q[support[slot]], size = own_s, own_q, size - 1
                _close_slot(support, covariance, mu, a, size, slot)

        for j in range(size):
            supports[row, j], amplitudes[row, j] = support[j], mu[j]
            misfit -= (a[j] + _RIDGE) * mu[j] ** 2
        sizes[row], residual[row] = size, max(misfit, _LEAST_MISFIT * energy[row])


@borrowing
def _open_slot(
    gram: Floats, support: Ints, covariance: Floats, mu: Floats, u: Floats, size: int, column: int
) -> None:
    """Append `column` to the support, as yet without effect, and set u = [Σ G_Si, −1]."""
    for j in range(size):
        total = 0.0
        for k in range(size):
            total += covariance[j, k] * gram[column, support[k]]
        u[j] = total
        covariance[j, size] = covariance[size, j] = 0.0
    u[size], mu[size], covariance[size, size], support[size] = -1.0, 0.0, 0.0, column


@borrowing
def _close_slot(
    support: Ints, covariance: Floats, mu: Floats, a: Floats, last: int, slot: int
) -> None:
    """Move the `last` slot into one that a deletion has emptied."""
    support[slot], a[slot], mu[slot] = support[last], a[last], mu[last]
    for j in range(last + 1):
        covariance[slot, j] = covariance[last, j]
    for j in range(last):
        covariance[j, slot] = covariance[j, last]


@inlined
def _ranked(q: float, s: float, least_q: float, index: int) -> int:
    """q²/s as an integer of like order that ends in `index`: an argmax that vectorises."""
    bits = int(np.float64(max(q, least_q) ** 2 / s).view(np.int64))
    return (bits & ~_INDEX_BITS) | index if bits > _INDEX_BITS else 0


@borrowing
def _best_step(
    covariance: Floats, mu: Floats, a: Floats, size: int, beta: float, ratio: float, least_q: float
) -> tuple[int, float]:
    """The slot to change (`size` to add, −1 to stop), and its ratio r (0 to delete).

    Adding or re-estimating a column gains r − 1 − ln r. For the best new column r = βq²/s, which
    is `ratio`, and within the support r = βaμ²/(1 − aΣᵢᵢ).
    """
    best_slot, best_ratio, best_gain = -1, 0.0, LEAST_GAIN
    if ratio > 1.148:  # no less can gain LEAST_GAIN
        best_slot, best_ratio, best_gain = size, ratio, ratio - 1 - math.log(ratio)
    for slot in range(size):
        if mu[slot] < least_q:
            return slot, 0.0
        shrinkage = a[slot] * covariance[slot, slot]
        r = beta * a[slot] * mu[slot] ** 2 / (1 - shrinkage)
        if r <= shrinkage:
            r, gain = 0.0, max(r - r / shrinkage - math.log(shrinkage), 2 * LEAST_GAIN)
        elif not 0.617 < r < 1.516:  # it gains over 0.1; finer steps cost time and no accuracy
            gain = r - 1 - math.log(r)
        else:
            continue
        if gain > best_gain:
            best_slot, best_ratio, best_gain = slot, r, gain
    return best_slot, best_ratio


@borrowing
def _update(
    gram: Floats,
    support: Ints,
    u: Floats,
    size: int,
    kappa: float,
    pull: float,
    least_q: float,
    s: Floats,
    q: Floats,
    change: Floats,
) -> int:
    """Carry a step over to every column's s and q. Returns the best one's `_ranked` value."""
    for j in range(size, SLOTS):
        u[j] = 0.0
    first, second, third, fourth = support[0], support[1], support[2], support[3]
    u0, u1, u2, u3 = u[0], u[1], u[2], u[3]
    for i in range(len(s)):
        change[i] = (
            u0 * gram[first, i] + u1 * gram[second, i] + u2 * gram[third, i] + u3 * gram[fourth, i]
        )
    for j in range(4, size):
        factor, column = u[j], support[j]
        for i in range(len(s)):
            change[i] += factor * gram[column, i]
    best = 0
    for i in range(len(s)):
        s[i] += kappa * change[i] ** 2
        q[i] += pull * change[i]
        best = max(best, _ranked(q[i], s[i], least_q, i))
    return best
