"""Least squares for a sum of convolved exponentials whose rates are unknown.

    curve = Σ_k amplitude_k·φ(ν_k) + Σ_q amplitude_q·fixed_q

Every compartment model has this form. A search over a grid of rates finds the basin of the best
fit, and Levenberg-Marquardt steps in ln ν reach its bottom. The amplitudes are solved for at every
step (variable projection). φ is interpolated in a table, so that no step convolves anything.
"""

from dataclasses import dataclass

import numpy as np

from petbayes.core.arrays import Bools, Floats, Ints
from petbayes.core.jit import borrowing, kernel
from petbayes.kinetics.drive import TABLE_SIZE, TABLE_START, TABLE_STEP
from petbayes.kinetics.linalg import factor, solve_lower, solve_upper
from petbayes.kinetics.rate_grid import RateGrid

_CLEARLY_BETTER = 15.0  # in χ²
_TOLERANCE = 1e-5  # of the residual sum: a step of 0.02 standard deviations
_MOST_STEPS = 100
_FROZEN = 1e200  # on the diagonal of the normal equations, it holds an unknown at zero
_JITTER = 1e-11  # keeps the amplitudes finite where two rates meet
_LOG_RATE_VARIANCE = 4.0  # a prior that keeps the errors finite where the data leave a rate open


@dataclass(frozen=True, eq=False)
class Solution:
    """The best fits of n curves.

    Attributes
    ----------
    unknowns
        (p, n) the exponentials' amplitudes, the fixed columns' amplitudes, then the rates in 1/s.
    spread
        (p, p, n) a root of their covariance, as `propagation.propagate` takes it.
    residual_sum
        (n,) weighted squares.
    bound
        (exponentials, n) −1 where a rate is the slowest allowed, 1 the fastest, else 0.
    """

    unknowns: Floats
    spread: Floats
    residual_sum: Floats
    bound: Ints
    converged: Bools


class ExponentialSum:
    """The fit of `count` exponentials and some fixed columns to curves that share their weights.

    Parameters
    ----------
    table
        (TABLE_SIZE, frames) φ at the rates of `Drive.table`.
    fixed
        (columns, frames) such as whole blood.
    rate_range
        The bounds of every rate, in 1/s.
    signed
        Whether amplitudes may be negative.
    """

    def __init__(
        self,
        table: Floats,
        fixed: Floats,
        weights: Floats,
        *,
        count: int,
        rate_range: tuple[float, float],
        signed: bool,
    ) -> None:
        self.scale, self.count, self.signed = np.sqrt(weights), count, signed
        self.table, self.fixed = table * self.scale, fixed * self.scale
        self.freedom = int(np.count_nonzero(weights)) - 2 * count - len(fixed)
        self.bounds = np.clip(_row_of(np.array(rate_range)), 1, TABLE_SIZE - 4)
        self.grid = RateGrid(self.table, self.fixed, self.bounds, count, signed)

    def fit(self, curves: Floats, start: Floats | None = None) -> Solution:
        """Fit (n, frames) curves.

        Given `start` rates in 1/s, the optimum next to them stands unless another is clearly
        better: where the data barely hold one of the exponentials, the best fit spends it on noise.
        """
        weighted, size = curves * self.scale, 2 * self.count + len(self.fixed)
        (positions, misfits), margin = self.grid.search(weighted), 1.0
        if start is not None:
            positions = np.insert(positions, 0, _row_of(start), axis=1)
            misfits = np.insert(misfits, 0, -np.inf, axis=1)
            margin = 1 / (1 + _CLEARLY_BETTER / self.freedom)
        positions = np.clip(positions, *self.bounds)

        unknowns, spread = np.empty((size, len(curves))), np.empty((size, size, len(curves)))
        residual_sum, converged = np.empty(len(curves)), np.zeros(len(curves), bool)
        _polish(
            weighted, self.table, self.fixed, self.signed, self.bounds, self.freedom,
            positions, misfits, margin, unknowns, spread, residual_sum, converged,
        )  # fmt: skip
        rates = unknowns[-self.count :]
        bound = (rates >= self.bounds[1]).astype(np.int8) - (rates <= self.bounds[0])
        rates[:] = np.exp(TABLE_START + TABLE_STEP * rates)
        spread[-self.count :] *= TABLE_STEP * rates[:, None]
        return Solution(unknowns, spread, residual_sum, bound, converged)


def _row_of(rates: Floats) -> Floats:
    return (np.log(rates) - TABLE_START) / TABLE_STEP


@borrowing
def _solve(gram: Floats, ridge: Floats, size: int, lower: Floats, answer: Floats) -> None:
    """Solve the leading normal equations plus a ridge. Gram's last row is their right side."""
    for a in range(size):
        for b in range(a + 1):
            lower[a, b] = gram[a, b]
        lower[a, a] += ridge[a] + _JITTER * gram[a, a]
        answer[a] = gram[len(gram) - 1, a]
    factor(lower, size)
    solve_lower(lower, answer, size)
    solve_upper(lower, answer, size)


@borrowing
def _evaluate(
    table: Floats,
    signed: bool,
    position: Floats,
    design: Floats,
    gram: Floats,
    amplitudes: Floats,
    ridge: Floats,
    lower: Floats,
) -> float:
    """The residual sum with rates at these fractional rows of the table.

    `design` holds the exponentials, the fixed columns, the exponentials' slopes and the curve.
    This fills in the first and third, their `gram` and the best `amplitudes`.
    """
    count, linear, frames = len(position), len(amplitudes), design.shape[1]
    for k in range(count):
        row = min(int(position[k]), len(table) - 3)
        u = position[k] - row
        for j in range(frames):
            before, at, after = table[row - 1, j], table[row, j], table[row + 1, j]
            cubic = (table[row + 2, j] - before) / 6 + (at - after) / 2
            square = (before + after) / 2 - at
            slope = (after - before) / 2 - cubic
            design[k, j] = at + u * (slope + u * (square + u * cubic))
            design[linear + k, j] = slope + u * (2 * square + 3 * u * cubic)
    for a in range(len(design)):
        ridge[a] = 0.0
        for b in range(a + 1):
            total = 0.0
            for j in range(frames):
                total += design[a, j] * design[b, j]
            gram[a, b] = total
    for _ in range(linear + 1):  # drop the most negative column until none is left
        _solve(gram, ridge, linear, lower, amplitudes)
        worst, depth = -1, 0.0
        for a in range(linear):
            if ridge[a]:
                amplitudes[a] = 0.0
            elif not signed and amplitudes[a] * abs(amplitudes[a]) * gram[a, a] < depth:
                worst, depth = a, amplitudes[a] * abs(amplitudes[a]) * gram[a, a]
        if worst < 0:
            break
        ridge[worst] = _FROZEN
    last = len(design) - 1
    total = gram[last, last]
    for a in range(linear):
        total -= 2 * amplitudes[a] * gram[last, a] - amplitudes[a] ** 2 * gram[a, a]
        for b in range(a):
            total += 2 * amplitudes[a] * amplitudes[b] * gram[a, b]
    return total


@borrowing
def _hold_rates(amplitudes: Floats, count: int, stiffness: float, ridge: Floats) -> None:
    """A ridge that costs `stiffness`·(Δ ln ν)², and freezes exponentials without amplitude.

    In the linearised fit a slope's coefficient is its amplitude × the step in rows of the table.
    """
    for a in range(len(amplitudes)):
        ridge[a] = 0.0 if amplitudes[a] else _FROZEN
    for k in range(count):
        held = stiffness * (TABLE_STEP / amplitudes[k]) ** 2 if amplitudes[k] else _FROZEN
        ridge[len(amplitudes) + k] = held


@kernel
def _polish(
    curves: Floats,
    table: Floats,
    fixed: Floats,
    signed: bool,
    bounds: Floats,
    freedom: int,
    starts: Floats,
    least_misfits: Floats,
    margin: float,
    unknowns: Floats,
    spread: Floats,
    residual_sum: Floats,
    converged: Bools,
) -> None:
    """Descend from each of the (n, zones, exponentials) `starts` that may lead to a better fit.

    The likeliest goes first, and a later one must end below `margin` × its residual sum.
    """
    frames, zones, count = curves.shape[1], starts.shape[1], starts.shape[2]
    linear, size = count + len(fixed), 2 * count + len(fixed)
    design, lower = np.empty((size + 1, frames)), np.empty((size, size))
    ridge, step = np.empty(size + 1), np.empty(size)
    # Three points, whose roles change: the best yet, where a descent stands, and its next trial.
    position, amplitudes = np.zeros((3, count)), np.zeros((3, linear))
    gram = np.zeros((3, size + 1, size + 1))
    for q in range(len(fixed)):
        for j in range(frames):
            design[count + q, j] = fixed[q, j]

    for curve in range(len(curves)):
        for j in range(frames):
            design[size, j] = curves[curve, j]
        best, here, trial, lowest, bar = 0, 1, 2, np.inf, np.inf
        for attempt in range(zones):
            zone = 0
            for z in range(zones):
                if least_misfits[curve, z] < least_misfits[curve, zone]:
                    zone = z
            if least_misfits[curve, zone] >= bar:
                break
            least_misfits[curve, zone] = np.inf
            for k in range(count):
                position[trial, k] = starts[curve, zone, k]

            misfit, gain, damping, settled = np.inf, 0.0, 0.01, False
            for _ in range(_MOST_STEPS):
                reached = _evaluate(
                    table,
                    signed,
                    position[trial],
                    design,
                    gram[trial],
                    amplitudes[trial],
                    ridge,
                    lower,
                )
                if not misfit - reached > gain / 4:  # the fall was well short of its promise
                    damping = max(4 * damping, 0.003)
                elif misfit - reached > gain * 3 / 4:
                    damping /= 4
                if reached < misfit:
                    here, trial, misfit = trial, here, reached
                scale = max(misfit, 1e-12 * gram[here, size, size])
                _hold_rates(amplitudes[here], count, damping * scale, ridge)
                gain = _propose(
                    gram[here],
                    amplitudes[here],
                    position[here],
                    bounds,
                    ridge,
                    lower,
                    step,
                    position[trial],
                )
                if not gain > _TOLERANCE * scale:
                    settled = True
                    break
            if misfit < bar:
                best, here, lowest, converged[curve] = here, best, misfit, settled
                bar = misfit if attempt else margin * misfit

        residual_sum[curve] = max(lowest, 0.0)
        variance = residual_sum[curve] / freedom
        _hold_rates(amplitudes[best], count, variance / _LOG_RATE_VARIANCE, ridge)
        for q in range(count, linear):
            ridge[q] = 0.0  # a blood volume of zero is no more certain than any other
        _solve(gram[best], ridge, size, lower, step)
        for a in range(size):
            unknowns[a, curve] = amplitudes[best, a] if a < linear else position[best, a - linear]
            for b in range(size):
                step[b] = np.sqrt(variance) if a == b else 0.0
            solve_upper(lower, step, size)
            for b in range(size):
                amplitude = 1.0 if b < linear else amplitudes[best, b - linear]
                spread[b, a, curve] = step[b] / amplitude if amplitude else 0.0


@borrowing
def _propose(
    gram: Floats,
    amplitudes: Floats,
    position: Floats,
    bounds: Floats,
    ridge: Floats,
    lower: Floats,
    step: Floats,
    trial: Floats,
) -> float:
    """Put the damped Gauss-Newton step's end in `trial`. Returns the fall that it promises."""
    count, linear, size = len(position), len(amplitudes), len(step)
    for _ in range(count + 1):  # hold a rate that pushes on its bound, and solve again
        _solve(gram, ridge, size, lower, step)
        longest, blocked = 1 / TABLE_STEP, False
        for k in range(count):
            move = step[linear + k] / amplitudes[k] if ridge[linear + k] < _FROZEN else 0.0
            trial[k], longest = move, max(longest, abs(move))
            if (move < 0 and position[k] <= bounds[0]) or (move > 0 and position[k] >= bounds[1]):
                ridge[linear + k], blocked = _FROZEN, True
        if not blocked:
            break
    gain = 0.0
    for k in range(count):
        move = trial[k] / (longest * TABLE_STEP)  # no rate changes by more than a factor e
        trial[k] = min(max(position[k] + move, bounds[0]), bounds[1])
        pull = gram[size, linear + k]  # the slope's product with the residual
        for a in range(linear):
            pull -= amplitudes[a] * gram[linear + k, a]
        gain += step[linear + k] * pull
    return gain
