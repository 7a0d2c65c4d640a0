import numpy as np
import pytest
from scipy import stats
from scipy.linalg import block_diag

from petbayes.group.contrast import fit_contrast


def two_groups(first, second):
    return np.column_stack([np.repeat([0.0, 1], [first, second]), np.ones(first + second)])


def test_one_region_is_the_paired_t_test():
    changes = np.random.default_rng(0).normal(0.1, 0.1, (7, 1))
    effect = fit_contrast(changes, np.full((7, 1), 1e-3), np.ones((7, 1))).effect
    expected = stats.ttest_1samp(changes[:, 0], 0)
    assert effect.p[1] == pytest.approx(expected.pvalue)
    assert np.array(effect.interval)[:, 1] == pytest.approx(tuple(expected.confidence_interval()))


def test_two_groups_have_welchs_error():
    values = np.random.default_rng(1).normal(0, np.repeat([0.3, 0.1], [5, 12]))[:, None]
    effect = fit_contrast(values, np.full((17, 1), 1e-3), two_groups(5, 12)).effect
    expected = stats.ttest_ind(values[5:, 0], values[:5, 0], equal_var=False)
    assert effect.value[0] / effect.sd[0] == pytest.approx(expected.statistic)


def test_effects_are_those_of_dense_generalised_least_squares():
    rng = np.random.default_rng(2)
    design = np.column_stack([two_groups(6, 7), rng.normal(size=13)])
    variances = rng.uniform(0.01, 0.2, (13, 5)) ** 2
    values = rng.normal(0, 0.2, (13, 1)) + rng.normal(0, np.sqrt(variances + 0.05**2))
    values[[0, 3, 9], [1, 1, 4]] = np.nan
    found = fit_contrast(values, variances, design)

    seen = np.isfinite(values).ravel()
    blocks = [found.shared**2 + np.diag(row + found.regional**2) for row in variances]
    precision = np.linalg.inv(block_diag(*blocks)[np.ix_(seen, seen)])
    x = np.kron(design, np.eye(5))[seen]
    expected = np.linalg.solve(x.T @ precision @ x, x.T @ precision @ values.ravel()[seen])[:5]
    assert found.effect.value == pytest.approx([expected.mean(), *expected])
    assert found.people.tolist() == [13, 13, 11, 13, 13, 12]


def test_the_variances_are_recovered_and_an_uncertain_outlier_is_ignored():
    rng = np.random.default_rng(3)
    variances = np.full((200, 20), 0.03**2)
    values = rng.normal(0, 0.15, (200, 1)) + rng.normal(0, 0.05, (200, 20))
    values[0, 0], variances[0, 0] = 50, 40**2
    found = fit_contrast(values, variances, np.ones((200, 1)))
    assert (found.shared, found.regional) == pytest.approx((0.15, 0.04), rel=0.1)
    assert abs(found.relative.value[1]) < 0.01


def test_null_effects_stay_null_with_unequal_groups_regions_and_gaps():
    rng = np.random.default_rng(4)
    design = two_groups(6, 14)
    spread = np.where(design[:, :1], 0.1, 0.2)
    p = []
    for _ in range(200):
        sds = rng.uniform(0.01, 0.08, (20, 8))
        values = rng.normal(0, spread) + rng.normal(0, np.hypot(sds, np.geomspace(0.01, 0.15, 8)))
        values[rng.choice(20, 3, replace=False), rng.choice(8, 3)] = np.nan
        found = fit_contrast(values, sds**2, design)
        p.append([found.effect.p[1:], found.relative.p[1:]])
    assert np.mean(np.array(p) < 0.05, axis=(0, 2)) == pytest.approx(0.05, abs=0.025)


def test_a_region_needs_two_people_in_each_group():
    values = np.array([[1, 1, 1], [2, np.nan, 2], [3, 3, np.nan], [5, 5, np.nan]])
    assert fit_contrast(values, np.ones((4, 3)), two_groups(2, 2)).regions.tolist() == [1, 0, 0]
    assert fit_contrast(values, np.ones((4, 3)), two_groups(1, 3)) is None
