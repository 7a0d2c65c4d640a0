"""From a model's unknowns and their errors to those of its parameters, by the delta method."""

from collections.abc import Callable

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.kinetics.result import Estimate, student_quantile

_NUDGE = 1e-6  # standard deviations, for derivatives by differences

SKEWED = {"VT": 0.0, "BPND": -1.0, "K1": 0.0, "k2": 0.0, "k2a": 0.0, "k2prime": 0.0, "k4": 0.0}
"""Parameters that are ratios or rates, with their lower limit. Their errors are symmetric in the
logarithm of the distance from it."""

CANNOT_BE_NEGATIVE = ("vB", "k3")


def propagate(
    function: Callable[[Floats], dict[str, Floats]],
    unknowns: Floats,
    spread: Floats,
    freedom: float,
) -> dict[str, Estimate]:
    """The parameters that `function` makes of (p, ...) unknowns, with sd and 95% interval.

    `spread` is (p, directions, ...), and its product with its own transpose is their covariance.
    """
    quantile = student_quantile(freedom)
    with np.errstate(all="ignore"):
        values = function(unknowns)
        nudged = function(unknowns[:, None] + _NUDGE * spread)
        estimates = {}
        for name, value in values.items():
            change = nudged[name] - value
            sd = np.sqrt(np.einsum("i...,i...->...", change, change)) / _NUDGE
            estimates[name] = Estimate(value, sd, *_interval(name, value, quantile * sd))
    return estimates


def _interval(name: str, value: Floats, half: Floats) -> tuple[Floats, Floats]:
    lo, hi = value - half, value + half
    if name in CANNOT_BE_NEGATIVE:
        return np.maximum(lo, 0), hi
    if name not in SKEWED:
        return lo, hi
    distance = value - SKEWED[name]
    # Past a factor of 1,000 the interval says only that the data leave the parameter open.
    stretch = np.exp(np.minimum(half / distance, np.log(1e3)))
    np.copyto(lo, SKEWED[name] + distance / stretch, where=distance > 0)
    np.copyto(hi, SKEWED[name] + distance * stretch, where=distance > 0)
    return lo, hi
