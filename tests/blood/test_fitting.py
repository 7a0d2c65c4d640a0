import numpy as np
import pytest
from scipy.interpolate import PchipInterpolator
from scipy.optimize import least_squares

from petbayes.blood.fitting import fit_two_terms, monotone_cubic
from petbayes.blood.parent import PARENT_MODELS, fit_parent_fraction
from petbayes.blood.ratio import fit_ratio

TIME = np.array([60.0, 180, 300, 600, 1200, 2400, 3600, 5400])
FINE = np.linspace(0, 9000, 500)
TRUTHS = {
    "Hill": lambda t: 0.1 + 0.87 / (1 + (t / 800) ** 2.2),
    "sigmoid": lambda t: 0.05 + 0.95 * (1 + (t / 400) ** 3) ** -0.3,
    "exponential": lambda t: 0.6 * np.exp(-t / 300) + 0.4 * np.exp(-t / 5000),
}


def test_the_cubic_is_scipys_between_inner_samples():
    values, at = np.random.default_rng(0).random(8), np.linspace(180, 3600, 200)
    expected = PchipInterpolator(TIME, values)(at)
    np.testing.assert_allclose(monotone_cubic(TIME, values, at), expected)


@pytest.mark.parametrize("name", PARENT_MODELS)
def test_the_fit_is_as_good_as_scipys(name):
    rng, model = np.random.default_rng(1), PARENT_MODELS[name]
    values = 0.9 * TRUTHS[name](TIME) + rng.normal(0, 0.01, 8)

    def residuals(x):
        f, g = model.terms(TIME, *np.exp(x[2:]))
        return x[0] * f + x[1] * g - values

    low, high = np.concatenate([[[0, 1], [0, 1]], np.log([model.a, model.b])]).T
    starts = rng.uniform(low, high, (6, 4))
    best = min(2 * least_squares(residuals, x, bounds=(low, high)).cost for x in starts)
    ours = fit_two_terms(model, TIME, values, np.ones(8))
    assert np.square(ours(TIME) - values).sum() <= 1.001 * best


@pytest.mark.parametrize("name", TRUTHS)
def test_the_data_choose_their_own_model(name):
    model = fit_parent_fraction(TIME, TRUTHS[name](TIME))
    assert model.name == name
    np.testing.assert_allclose(model.curve(FINE), TRUTHS[name](FINE), atol=1e-4)


def test_precise_samples_of_another_shape_are_joined():
    time = np.linspace(30, 5400, 40)
    values = 1 - 0.3 / (1 + (600 / time) ** 6) - 0.5 / (1 + (3500 / time) ** 12)
    model = fit_parent_fraction(time, values)
    assert model.name == "interpolated"
    np.testing.assert_allclose(model.curve(time), values)


@pytest.mark.parametrize("count", range(1, 9))
def test_any_samples_give_a_falling_fraction_within_0_and_1(count):
    rng = np.random.default_rng(count)
    for _ in range(5):
        time = np.sort(rng.choice(TIME, count, replace=False))
        fraction = fit_parent_fraction(time, rng.random(count)).curve(FINE)
        assert 0 <= fraction.min() <= fraction.max() <= 1 + 1e-9
        assert np.diff(fraction).max() <= 1e-12


def test_the_ratio_follows_a_dip_and_drops_an_outlier():
    time = np.geomspace(40, 5400, 16)
    truth = 1 + 0.5 * np.exp(-time / 90) + 0.5 * -np.expm1(-time / 2000)
    measured = truth * np.random.default_rng(0).normal(1, 0.015, 16)
    measured[9] *= 1.6
    model, used = fit_ratio(time, measured)
    assert np.flatnonzero(~used).tolist() == [9]
    np.testing.assert_allclose(model.curve(time), truth, rtol=0.035)


def test_a_level_ratio_is_averaged():
    time, rng = np.geomspace(40, 5400, 16), np.random.default_rng(0)
    errors = [fit_ratio(time, rng.normal(1, 0.05, 16))[0].curve(time) - 1 for _ in range(30)]
    assert np.std(errors) < 0.025
