"""An activity between its samples, and after the last."""

import numpy as np

from petbayes.blood.fitting import Curve, TwoTerms, fit_two_terms, monotone_cubic
from petbayes.core.arrays import Floats

TAIL_MODEL = "two exponentials"
_TAIL = TwoTerms(
    lambda t, fast, slow: (np.exp(-t / fast), np.exp(-t / slow)), (0.02, 0.5), (0.3, 1e4)
)
"""Time is in units of the last sample's."""
_TAIL_FROM = 0.1
_TAIL_BINS = 24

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


def through_samples(time: Floats, values: Floats) -> Curve:
    """Straight lines up to the peak, a smooth curve after it, and a fitted tail past the end.

    Straight lines between late samples would lie above a falling curve, and make V_T too low. So
    the logarithm is interpolated there, by a cubic that does not overshoot.
    """
    peak, tail = values.argmax(), fit_tail(time, values)

    def curve(at: Floats) -> Floats:
        result = np.interp(at, time, values)
        falling = (at > time[peak]) & (at < time[-1])
        positive = values[peak:] > 0
        smooth = falling & (np.interp(at, time[peak:], positive) == 1)
        logs = monotone_cubic(time[peak:][positive], np.log(values[peak:][positive]), at[smooth])
        result[smooth] = np.exp(logs)
        return np.where(at > time[-1] + 1e-3, tail(at), result)

    return curve


def fit_tail(time: Floats, values: Floats) -> Curve:
    """Two decaying exponentials through the samples after the peak and a tenth of the last time.

    With fewer than five samples there, the last two set one exponential. It never rises.
    """
    last = time[-1]
    late = time >= max(_TAIL_FROM * last, time[values.argmax()])
    # Averaging an autosampler's readings keeps their number from outweighing the manual samples.
    bins = np.unique((np.log(time[late] / last) * _TAIL_BINS).round(), return_inverse=True)[1]
    t, y = (np.bincount(bins, x[late]) / np.bincount(bins) for x in (time / last, values))
    t, y = t[y > 0], y[y > 0]
    if not len(t):
        return np.zeros_like
    if len(t) < 5:
        rate = max(np.log(y[-2] / y[-1]) / (t[-1] - t[-2]), 0) if len(t) > 1 else 0
        return lambda at: y[-1] * np.exp(-rate * np.maximum(at / last - t[-1], 0))
    fitted = fit_two_terms(_TAIL, t, y / y[-1], y / y[-1] / np.sqrt(t))
    return lambda at: y[-1] * fitted(at / last)
