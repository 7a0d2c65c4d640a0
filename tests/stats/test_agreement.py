from dataclasses import asdict

import numpy as np
import pytest
from scipy import stats

from petbayes.stats.agreement import agreement


def test_matches_scipy_and_a_plain_analysis_of_variance():
    rng = np.random.default_rng(0)
    table = 5 + rng.normal(size=(9, 1)) + rng.normal([0, 0.3], 0.5, (9, 2))
    first, second = table.T
    found = agreement(first, second)

    things = 2 * table.mean(axis=1).var(ddof=1)
    occasions = 9 * table.mean(axis=0).var(ddof=1)
    residual = (table.var() * table.size - 8 * things - occasions) / 8
    icc = (things - residual) / (things + residual + 2 * (occasions - residual) / 9)
    assert found.icc == pytest.approx(icc)
    assert (found.bias_lo, found.bias_hi) == pytest.approx(
        tuple(stats.ttest_rel(second, first).confidence_interval())
    )
    assert found.correlation == pytest.approx(stats.pearsonr(first, second).statistic)
    assert found.variability == pytest.approx(np.mean(2 * abs(first - second) / (first + second)))


def test_relative_differences_are_fractions_of_the_pairs_mean():
    found = agreement(np.array([9.0, 90]), np.array([11.0, 110]), relative=True)
    assert (found.bias, found.rmse, found.mean) == pytest.approx((0.2, 0.2, 55))


def test_intervals_cover_with_eight_pairs():
    rng = np.random.default_rng(1)
    shape = (4000, 8)
    things, occasions = rng.normal(10, 1, shape), rng.normal(0, 0.1, (2, 4000, 1))
    first, second = things + occasions + rng.normal(0, 0.6, (2, *shape))
    found = agreement(first, second)
    icc = 1 / (1 + 0.1**2 + 0.6**2)
    new = np.diff(occasions, axis=0).ravel() + rng.normal(0, 0.6 * np.sqrt(2), 4000)
    assert np.mean((found.icc_lo < icc) & (icc < found.icc_hi)) == pytest.approx(0.95, abs=0.015)
    assert np.mean((found.limit_lo < new) & (new < found.limit_hi)) == pytest.approx(0.95, abs=0.01)


def test_broken_pairs_are_left_out():
    first, second = np.array([1, 2, np.nan, 4, 7]), np.array([1.5, 2, 3, np.inf, 6])
    whole = [0, 1, 4]
    assert asdict(agreement(first, second)) == pytest.approx(
        asdict(agreement(first[whole], second[whole]))
    )


def test_too_few_pairs_give_nan_and_equal_values_agree():
    single = agreement(np.array([1.0]), np.array([3.0]))
    assert single.variability == 1
    assert np.isnan([single.icc, single.limit_hi]).all()
    assert np.isnan(agreement(np.array([]), np.array([])).bias)
    same = agreement(np.arange(4.0), np.arange(4.0))
    assert (same.icc_lo, same.icc, same.icc_hi, same.variability) == (1, 1, 1, 0)
