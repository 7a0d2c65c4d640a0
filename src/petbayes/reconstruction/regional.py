"""From draws of regional means to their intervals, ratios and threshold probabilities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from petbayes.core.arrays import Bools, Floats
from petbayes.core.errors import InputError


def summarise_regions(
    draws: Floats,
    empty: Bools,
    *,
    reference: Floats | None = None,
    threshold: float | None = None,
) -> dict[str, NDArray[Any]]:
    """(R,) columns for a table, from (chains, draws, R) draws.

    They are `mean`, `sd`, `lo`, `hi` and `upper_limit`. Where that is true, the region is `empty`
    and its 95% interval runs from 0.

    Parameters
    ----------
    reference
        (R,) the weight of each region in the reference, such as its volume. It adds `ratio` (the
        SUVR) with `ratio_sd`, `ratio_lo` and `ratio_hi`, taken draw by draw.
    threshold
        Adds `p_above`: the probability that the ratio, or else the mean, exceeds it.
    """
    values = draws.reshape(draws.shape[0] * draws.shape[1], -1).astype(float)
    columns = dict(zip(("mean", "sd", "lo", "hi"), _summary(values, empty), strict=True))
    columns["upper_limit"] = empty
    if reference is not None:
        if empty[reference > 0].all():
            raise InputError(
                "The reference region's activity cannot be told from none.",
                "Choose a region with activity.",
                "--reference",
            )
        values = values / np.average(values, axis=1, weights=reference)[:, None]
        names = "ratio", "ratio_sd", "ratio_lo", "ratio_hi"
        columns |= zip(names, _summary(values, empty), strict=True)
    if threshold is not None:
        columns["p_above"] = np.mean(values > threshold, axis=0)
    return columns


def _summary(values: Floats, empty: Bools) -> list[NDArray[Any]]:
    # Weibull's positions cover 95% on average, however few the draws.
    lo, limit, hi = np.quantile(values, [0.025, 0.95, 0.975], axis=0, method="weibull")
    interval = [np.where(empty, 0, lo), np.where(empty, limit, hi)]
    return [values.mean(axis=0), values.std(axis=0, ddof=1), *interval]
