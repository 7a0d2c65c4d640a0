"""Agreement between two measurements of the same things: Bland–Altman, ICC and variability."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import fdtri, stdtrit

from petbayes.core.arrays import Floats, Ints

UPPER = 0.975
"""The upper quantile of a 95% interval."""


@dataclass(frozen=True, eq=False)
class Agreement:
    """How a second measurement agrees with a first. What too few pairs cannot give is NaN.

    Attributes
    ----------
    pairs
        The pairs in which both values are finite. The others are left out.
    mean
        The mean of both measurements.
    bias, bias_lo, bias_hi
        The mean of second − first, with its 95% interval.
    limit_lo, limit_hi
        The limits of agreement, within which the difference of a new pair falls 95% of the
        time: bias ± t·sd·√(1 + 1/pairs), which is bias ± 1.96 sd for many pairs.
    rmse
        The root of the mean squared difference.
    correlation
        Pearson's r.
    icc, icc_lo, icc_hi
        The two-way intraclass correlation for the absolute agreement of single measurements,
        McGraw and Wong's ICC(A,1), with its 95% interval.
    variability
        The mean of |second − first| over the pair's mean, as a fraction.
    median_relative_difference
        The median of that ratio.
    """

    pairs: Ints
    mean: Floats
    bias: Floats
    bias_lo: Floats
    bias_hi: Floats
    limit_lo: Floats
    limit_hi: Floats
    rmse: Floats
    correlation: Floats
    icc: Floats
    icc_lo: Floats
    icc_hi: Floats
    variability: Floats
    median_relative_difference: Floats


def agreement(first: Floats, second: Floats, *, relative: bool = False) -> Agreement:
    """Compare (..., pairs) values along the last axis.

    With `relative`, the bias, its limits and the RMSE are fractions of each pair's mean.
    """
    whole = np.isfinite(first) & np.isfinite(second)
    first, second = (np.where(whole, values, np.nan).astype(float) for values in (first, second))
    pairs = whole.sum(axis=-1)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # too few pairs
        middle, gap = (first + second) / 2, second - first
        ratio = np.where(gap == 0, 0.0, gap / np.abs(middle))
        difference = ratio if relative else gap
        bias = np.nanmean(difference, axis=-1)
        reach = stdtrit(pairs - 1, UPPER) * np.sqrt(_covariance(difference, difference))
        to_bias, to_limit = reach / np.sqrt(pairs), reach * np.sqrt(1 + 1 / pairs)
        spreads = _covariance(first, first) * _covariance(second, second)
        return Agreement(
            pairs,
            np.nanmean(middle, axis=-1),
            bias,
            bias - to_bias,
            bias + to_bias,
            bias - to_limit,
            bias + to_limit,
            np.sqrt(np.nanmean(difference**2, axis=-1)),
            _covariance(first, second) / np.sqrt(spreads),
            *_icc(middle, gap, pairs),
            np.nanmean(np.abs(ratio), axis=-1),
            np.nanmedian(np.abs(ratio), axis=-1),
        )


def _covariance(x: Floats, y: Floats) -> Floats:
    x, y = (values - np.nanmean(values, axis=-1, keepdims=True) for values in (x, y))
    count = np.isfinite(x).sum(axis=-1)
    return np.nanmean(x * y, axis=-1) * count / (count - 1)


def _icc(middle: Floats, gap: Floats, n: Ints) -> tuple[Floats, Floats, Floats]:
    """ICC(A,1) of two occasions, from the mean squares of things, occasions and their residual."""
    things = 2 * _covariance(middle, middle)
    occasions = n * np.nanmean(gap, axis=-1) ** 2 / 2
    residual = _covariance(gap, gap) / 2
    others = (2 * occasions + (n - 2) * residual) / n

    def icc_at(f: Floats | float) -> Floats:
        return (things / f - residual) / (things / f + others)

    icc = icc_at(1.0)
    # Satterthwaite's degrees of freedom for the blend of the two error terms.
    a, b = 2 * icc * occasions, (n + (n - 2) * icc) * residual
    dof = np.where(others > 0, (a + b) ** 2 / (a**2 + b**2 / (n - 1)), 1.0)
    return icc, icc_at(fdtri(n - 1, dof, UPPER)), icc_at(fdtri(n - 1, dof, 1 - UPPER))
