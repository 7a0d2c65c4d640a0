"""Models of the parent fraction and of the plasma-to-blood ratio, chosen by the data."""

from dataclasses import dataclass

import numpy as np

from petbayes.blood.fitting import Curve, TwoTerms, fit_two_terms, monotone_cubic
from petbayes.core.arrays import Bools, Floats

_HALF_TIMES = (20.0, 1e5)

PARENT_MODELS = {
    "Hill": TwoTerms(lambda t, half, n: (1 / (1 + (t / half) ** n), 1.0), _HALF_TIMES, (0.3, 8)),
    "sigmoid": TwoTerms(lambda t, t0, c: ((1 + (t / t0) ** 3) ** -c, 1.0), _HALF_TIMES, (0.02, 5)),
    "exponential": TwoTerms(
        lambda t, fast, slow: (np.exp(-t / fast), np.exp(-t / slow)), (20.0, 2e4), (200.0, 1e8)
    ),
}
"""Each falls from at most 1, stays above 0, and has four parameters."""

_PARAMETERS = 4
_SHOWS_THE_START = 150.0
"""Seconds. If the first sample comes later, the fraction is taken to start from 1."""
_MAX_FITTED = 200
"""More samples than this are a curve that someone has modelled already."""
_MAX_RATIOS = 40
_RATIO_LENGTH = 1.5
"""In ln time: the ratio changes over a factor of several in time."""
_SIGNAL_TO_NOISE = np.append(0.0, np.geomspace(0.1, 1e5, 19))
_OUTLYING, _LEAST_OUTLIER = 4.0, np.log(1.15)


@dataclass(frozen=True)
class Model:
    """A fitted curve and the name of its form."""

    name: str
    curve: Curve


def constant(value: float, name: str = "constant") -> Model:
    """A level curve."""
    return Model(name, lambda at: np.full(np.shape(at), value))


def fit_parent_fraction(time: Floats, values: Floats) -> Model:
    """The model with the least weighted residuals, for samples in order of time after 0.

    The samples are joined instead where that predicts a left-out sample better than the best model
    fits them: they are then precise, and of a shape that no model has.
    """
    if np.ptp(values) == 0 and (len(values) > 1 or values[0] == 1):
        return constant(values[0])
    if time[0] > _SHOWS_THE_START:
        time, values = np.append(0.0, time), np.append(1.0, values)
    sd = np.sqrt(np.maximum(values, 0.05))  # as for counts
    some = np.unique(np.geomspace(1, len(time), _MAX_FITTED).round().astype(int) - 1)
    some = some if len(time) > _MAX_FITTED else np.arange(len(time))
    names = list(PARENT_MODELS) if len(time) > _PARAMETERS else ["exponential"]
    curves = [
        fit_two_terms(PARENT_MODELS[name], time[some], values[some], sd[some], at_most_one=True)
        for name in names
    ]
    squares = [np.square((curve(time) - values) / sd).sum() for curve in curves]
    best = Model(names[np.argmin(squares)], curves[np.argmin(squares)])
    if len(time) <= _PARAMETERS or (np.diff(values) > 0).any():
        return best
    precise = _joining_error(time, values, sd) < min(squares) / (len(time) - _PARAMETERS)
    return _joined(time, values, best.curve) if precise else best


def _joining_error(time: Floats, values: Floats, sd: Floats) -> float:
    """The mean squared error of inner samples, each predicted by joining the others."""
    inner = np.arange(1, len(time) - 1)
    errors = []
    for left_out in (inner[0::3], inner[1::3], inner[2::3]):
        joined = monotone_cubic(np.delete(time, left_out), np.delete(values, left_out), time)
        errors.append(((joined - values) / sd)[left_out])
    return float(np.square(np.concatenate(errors)).mean())


def _joined(time: Floats, values: Floats, model: Curve) -> Model:
    """Through the samples, and on from the last in proportion to the model."""
    scale = values[-1] / max(model(time[-1:])[0], 1e-12)
    return Model(
        "interpolated",
        lambda at: np.where(at > time[-1], scale * model(at), monotone_cubic(time, values, at)),
    )


def fit_ratio(time: Floats, ratio: Floats) -> tuple[Model, Bools]:
    """The plasma-to-blood ratio, and which samples it rests on.

    The ratio may fall while the tracer enters blood cells, and rise again with metabolites, so it
    gets no fixed form. ln ratio is smoothed over ln time by a Gaussian process, whose marginal
    likelihood decides how far it strays from a constant. It is level outside the samples.
    """
    x, y = np.log(time), np.log(ratio)
    if len(x) < 3:
        return Model("interpolated", lambda at: np.interp(at, time, ratio)), np.ones(len(x), bool)
    # An autosampler's many readings are pooled.
    group = np.arange(len(x))
    if len(x) > _MAX_RATIOS:
        group = np.unique((_MAX_RATIOS * (x - x[0]) / np.ptp(x)).round(), return_inverse=True)[1]
        x, y = (np.bincount(group, z) / np.bincount(group) for z in (x, y))
    used = np.ones(len(x), bool)
    smooth, errors = _smooth(x, y)
    for _ in range(len(x) // 5):
        # The first sample is spared: it may be the only one to show the early fall.
        others = used.copy()
        others[worst := np.flatnonzero(used)[1 + errors[1:].argmax()]] = False
        trial, trial_errors = _smooth(x[others], y[others])
        usual = np.sqrt(np.square(trial_errors[1:]).mean())
        if abs(y[worst] - trial(x)[worst]) <= max(_OUTLYING * usual, _LEAST_OUTLIER):
            break
        used, smooth, errors = others, trial, trial_errors
    first, last = np.exp(x[used][[0, -1]])
    model = Model("smooth", lambda at: np.exp(smooth(np.log(np.clip(at, first, last)))))
    return model, used[group]


def _covariance(x: Floats, others: Floats) -> Floats:
    """Matérn's, with ν = 3/2."""
    distance = np.abs(x[:, None] - others) / _RATIO_LENGTH
    return (1 + distance) * np.exp(-distance)


def _smooth(x: Floats, y: Floats) -> tuple[Curve, Floats]:
    """The posterior mean, and each sample's distance from what the others predict for it."""
    spectrum, vectors = np.linalg.eigh(_covariance(x, x))
    variances = 1 + _SIGNAL_TO_NOISE[:, None] * spectrum.clip(0)
    ones, rotated = vectors.sum(axis=0), y @ vectors
    precisions = (ones**2 / variances).sum(axis=1)
    means = (ones * rotated / variances).sum(axis=1) / precisions
    squares = ((rotated - means[:, None] * ones) ** 2 / variances).sum(axis=1) + 1e-20
    deviances = (len(x) - 1) * np.log(squares) + np.log(variances).sum(axis=1) + np.log(precisions)
    best = deviances.argmin()
    weights = vectors @ ((rotated - means[best] * ones) / variances[best])
    errors = np.abs(weights) / (vectors**2 @ (1 / variances[best]))
    return lambda at: means[best] + _SIGNAL_TO_NOISE[best] * _covariance(at, x) @ weights, errors
