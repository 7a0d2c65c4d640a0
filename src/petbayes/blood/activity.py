"""An activity between its samples, and after the last."""

import numpy as np

from petbayes.blood.fitting import TwoTerms, fit_two_terms, monotone_cubic
from petbayes.blood.samples import Points, near
from petbayes.core.arrays import Floats

TAIL_MODEL = "two exponentials"
_TAIL = TwoTerms(
    lambda t, fast, slow: (np.exp(-t / fast), np.exp(-t / slow)), (0.02, 0.5), (0.3, 1e4)
)
"""Time is in units of the last sample's."""
_TAIL_FROM = 0.1
_RUN = 0.88
"""A run of readings starts at this share of the time at which it ends."""

_STEP_SHARE, _LEAST_STEP = 0.03, 2.0
"""The input's time steps are at most 3% of the time since injection, or 2 s."""


def time_grid(samples: Floats, end: float) -> Floats:
    """The sample times up to `end`, and enough others that straight lines follow the curve."""
    knee = _LEAST_STEP / _STEP_SHARE
    last = max(end, knee)
    count = int(np.log(last / knee) / _STEP_SHARE) + 2
    filler = np.append(np.arange(0, knee, _LEAST_STEP), np.geomspace(knee, last, count)).round()
    step = np.maximum(_LEAST_STEP, _STEP_SHARE * filler)
    apart = np.searchsorted(samples, filler + step / 2) == np.searchsorted(
        samples, filler - step / 2
    )
    time = np.unique(np.concatenate([[0.0, end], samples, filler[apart]]).round(3))
    return time[time <= round(end, 3)]


def through_samples(points: Points, at: Floats, *, straight: bool = False) -> Floats:
    """Straight lines up to the peak, a smooth curve after it, and a fitted tail past the end.

    Straight lines between late samples would lie above a falling curve, and make V_T too low. So,
    unless they are asked for, a cubic that does not overshoot joins the logarithms there.
    """
    result = np.interp(at, points.time, points.values)
    falling = points.where(np.arange(len(points.time)) >= points.values.argmax())
    time, values = _knots(falling)
    if not straight and len(time):
        inside = (at > time[0]) & (at < time[-1]) & ~near(at, falling.time, 1e-3)
        inside &= np.interp(at, falling.time, falling.values > 0) == 1
        result[inside] = np.exp(monotone_cubic(time, np.log(values), at[inside]))
    if (beyond := at > points.time[-1] + 1e-3).any():
        result[beyond] = _tail(time, values, at[beyond]) if len(time) and time[-1] > 0 else 0
    return result


def _knots(points: Points) -> tuple[Floats, Floats]:
    """The positive samples, with an autosampler's readings averaged in runs.

    The noise of its last reading would otherwise span the gap to the next manual sample.
    """
    time, starts = points.time, [len(points.time)]
    alone = np.maximum.accumulate(np.where(points.continuous, 0, np.arange(len(time)) + 1))
    while (last := starts[-1] - 1) >= 0:
        starts.append(min(max(np.searchsorted(time, _RUN * time[last]), alone[last]), last))
    starts.reverse()
    t, y = (np.add.reduceat(x, starts[:-1]) / np.diff(starts) for x in (time, points.values))
    return t[y > 0], y[y > 0]


def _tail(time: Floats, values: Floats, at: Floats) -> Floats:
    """Two decaying exponentials through the samples after a tenth of the last one's time.

    With fewer than five samples there, the last two set one exponential. It never rises.
    """
    late = time >= _TAIL_FROM * time[-1]
    t, y = time[late] / time[-1], values[late] / values[-1]
    if len(t) >= 5:
        return values[-1] * fit_two_terms(_TAIL, t, y, y / np.sqrt(t))(at / time[-1])
    rate = max(np.log(values[-2] / values[-1]), 0) / (time[-1] - time[-2]) if len(t) > 1 else 0
    return values[-1] * np.exp(-rate * (at - time[-1]))
