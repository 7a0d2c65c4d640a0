"""Curves through blood samples.

The fit and the interpolant are NumPy, since importing SciPy's takes longer than the whole model.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from petbayes.core.arrays import Floats

Curve = Callable[[Floats], Floats]
"""From seconds since injection to values."""

_GRID = 24
_DAMPINGS = 10.0 ** np.arange(-9.0, 4.0)
_MAX_STEPS = 60
_STEP = 1e-6


@dataclass(frozen=True)
class Model:
    """A fitted curve and the name of its form."""

    name: str
    curve: Curve


def constant(value: float, name: str = "constant") -> Model:
    """A level curve."""
    return Model(name, lambda at: np.full(np.shape(at), value))


@dataclass(frozen=True)
class TwoTerms:
    """A model u·f(t; a, b) + v·g(t; a, b), with u and v not negative.

    Attributes
    ----------
    terms
        From t, a and b, which broadcast, to f and g.
    a, b
        The range of each shape parameter; both are positive.
    """

    terms: Callable[[Floats, Floats, Floats], tuple[Floats, Floats | float]]
    a: tuple[float, float]
    b: tuple[float, float]


def fit_two_terms(
    model: TwoTerms, time: Floats, values: Floats, sd: Floats, *, at_most_one: bool = False
) -> Curve:
    """Weighted least squares, with u + v ≤ 1 if asked.

    The amplitudes are solved exactly for each shape. The shape comes from a grid, which avoids
    local optima, and then from Levenberg–Marquardt steps in ln a and ln b.
    """
    low, high = np.log([model.a, model.b]).T

    def solve(shapes: Floats) -> tuple[Floats, Floats]:
        f, g = model.terms(time, *np.exp(shapes.T)[:, :, None])
        f, g = np.broadcast_arrays(f / sd, g / sd)
        return _amplitudes(f, g, values / sd, at_most_one)

    def best_of(shapes: Floats) -> tuple[Floats, float]:
        costs = np.square(solve(shapes)[1]).sum(axis=1)
        return shapes[costs.argmin()], float(costs.min())

    grid = np.meshgrid(*np.linspace(low, high, _GRID).T)
    shape, cost = best_of(np.reshape(grid, (2, -1)).T)
    for _ in range(_MAX_STEPS):
        here, *near = solve(shape + _STEP * np.eye(3, 2, k=-1))[1]
        jacobian = (np.array(near) - here) / _STEP
        gram = jacobian @ jacobian.T
        damped = gram + (_DAMPINGS * np.trace(gram) + 1e-30)[:, None, None] * np.eye(2)
        trials = np.clip(shape - np.linalg.solve(damped, jacobian @ here), low, high)
        trial, trial_cost = best_of(trials)
        if trial_cost >= cost * (1 - 1e-7):
            break
        shape, cost = trial, trial_cost
    u, v = solve(shape[None])[0][0]

    def curve(at: Floats) -> Floats:
        f, g = model.terms(at, *np.exp(shape))
        return u * f + v * g

    return curve


def _amplitudes(f: Floats, g: Floats, y: Floats, at_most_one: bool) -> tuple[Floats, Floats]:
    """Per row, the best (u, v) and its residuals: it is free, or lies on an edge of its region."""
    ff, fg, gg, fy, gy = (f * f).sum(1), (f * g).sum(1), (g * g).sum(1), f @ y, g @ y
    top, zero = 1.0 if at_most_one else np.inf, np.zeros(len(f))
    with np.errstate(all="ignore"):
        determinant = np.where(ff * gg - fg**2 > 1e-10 * ff * gg, ff * gg - fg**2, np.nan)
        options = [
            ((gg * fy - fg * gy) / determinant, (ff * gy - fg * fy) / determinant),
            (np.clip(fy / ff, 0, top), zero),
            (zero, np.clip(gy / gg, 0, top)),
            (zero, zero),
        ]
        if at_most_one:
            share = np.clip((fy - gy - fg + gg) / (ff - 2 * fg + gg), 0, 1)
            options.append((share, 1 - share))
        u, v = np.array(options).transpose(1, 0, 2)
        costs = u * (u * ff + 2 * v * fg - 2 * fy) + v * (v * gg - 2 * gy)
        allowed = (u >= 0) & (v >= 0) & (u + v <= top + 1e-12) & np.isfinite(costs)
    best = np.where(allowed, costs, np.inf).argmin(axis=0), np.arange(len(f))
    return np.column_stack([u[best], v[best]]), u[best][:, None] * f + v[best][:, None] * g - y


def monotone_cubic(x: Floats, y: Floats, at: Floats) -> Floats:
    """Fritsch and Butland's interpolant, which never overshoots. It is level outside `x`."""
    if len(x) < 3:
        return np.interp(at, x, y)
    width = np.diff(x)
    secant = np.diff(y) / width
    before, after = 2 * width[1:] + width[:-1], width[1:] + 2 * width[:-1]
    product = secant[:-1] * secant[1:]
    inner = np.divide(
        (before + after) * product,
        before * secant[1:] + after * secant[:-1],
        out=np.zeros_like(product),
        where=product > 0,
    )
    # At each end, the slope that leaves the curve no bend there.
    ends = np.clip((3 * secant[[0, -1]] - inner[[0, -1]]) / 2 * np.sign(secant[[0, -1]]), 0, None)
    first, last = ends * np.sign(secant[[0, -1]])
    slope = np.concatenate([[first], inner, [last]])
    piece = np.clip(np.searchsorted(x, at, side="right") - 1, 0, len(width) - 1)
    s = np.clip((at - x[piece]) / width[piece], 0, 1)
    bend = (1 - s) * (slope[piece] - secant[piece]) - s * (slope[piece + 1] - secant[piece])
    return y[piece] + width[piece] * s * (secant[piece] + (1 - s) * bend)
