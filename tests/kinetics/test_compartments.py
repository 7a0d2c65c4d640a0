import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

from benchmarks.fit.tissues import FRAMES, PLASMA, REFERENCE, tissue
from petbayes.core.errors import InputError
from petbayes.kinetics.compartments import (
    Exponentials,
    OneTissue,
    Srtm,
    Srtm2,
    TwoTissue,
    TwoTissueIrreversible,
)
from petbayes.kinetics.model import Survey
from petbayes.kinetics.options import Options
from petbayes.kinetics.result import Status
from petbayes.simulation.curves import add_noise, two_tissue_curves

WEIGHTS = tissue("two tissues", 100).weights


def by_differential_equations(k1, k2, k3, k4, vb):
    def slopes(time, state):
        free, bound, _ = state
        plasma = np.interp(time, PLASMA.time, PLASMA.values)
        exchange = k3 * free - k4 * bound
        return (k1 * plasma - k2 * free - exchange) / 60, exchange / 60, free + bound

    edges = np.append(0, FRAMES.end)
    area = solve_ivp(slopes, edges[[0, -1]], [0, 0, 0], t_eval=edges, max_step=3, rtol=1e-6).y[2]
    return (1 - vb) * np.diff(area) / FRAMES.duration + vb * PLASMA.blood


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (OneTissue, {"VT": 0.6, "K1": 0.9, "k2": 1.5}),
        (TwoTissue, {"VT": 7.0, "K1": 0.3, "k2": 0.15, "k3": 0.1, "k4": 0.04}),
        (TwoTissueIrreversible, {"Ki": 0.03, "K1": 0.1, "k2": 0.14, "k3": 0.06}),
    ],
)
@pytest.mark.parametrize("vb", [None, 0.07])
def test_rate_constants_are_those_of_the_differential_equations(model, truth, vb):
    curve = by_differential_equations(*(truth.get(k, 0) for k in ("K1", "k2", "k3", "k4")), 0.07)
    fit = model(PLASMA, WEIGHTS, Options(vb=vb)).fit(curve, detail=True)
    expected = truth if vb else truth | {"vB": 0.07}
    assert list(fit.parameters) == [*expected, "AIC"]
    assert {name: fit[name].value for name in expected} == pytest.approx(expected, rel=2e-3)
    assert fit.status == Status.OK
    assert fit.curve.value == pytest.approx(curve, abs=1e-4 * curve.max())
    assert fit.spectrum.impulse_response(np.zeros(1)) == pytest.approx(truth["K1"], rel=2e-3)


def test_optimum_errors_and_aic_match_scipy():
    scan = tissue("two tissues", 5, level=0.02)
    fit = TwoTissue(PLASMA, WEIGHTS).fit(scan.curves)
    for row, curve in enumerate(scan.curves):
        best = least_squares(
            lambda k, y=curve: np.sqrt(WEIGHTS) * (two_tissue_curves(PLASMA, k[:4], k[4]) - y),
            [0.3, 0.15, 0.1, 0.06, 0.04],
        )
        covariance = np.linalg.inv(best.jac.T @ best.jac) * 2 * best.cost / (32 - 5)
        for name, value, variance in zip(
            ("K1", "k2", "k3", "k4", "vB"), best.x, np.diag(covariance), strict=True
        ):
            assert fit[name].value[row] == pytest.approx(value, abs=0.05 * np.sqrt(variance))
            assert fit[name].sd[row] == pytest.approx(np.sqrt(variance), rel=0.03)
        assert fit["AIC"].value[row] == pytest.approx(32 * np.log(best.cost / 16) + 10, abs=0.01)


def test_the_start_is_global():
    """Whatever the kinetics, the best fit is at least as close to the data as the truth is."""
    rng = np.random.default_rng(1)
    constants = np.array([0.3, 0.15, 0.05, 0.03]) * 4 ** rng.uniform(-1, 1, (500, 4))
    clean = two_tissue_curves(PLASMA, constants, 0.04)
    noisy = add_noise(rng, FRAMES, clean, 0.01)
    fit = TwoTissue(PLASMA, WEIGHTS).fit(noisy, detail=True)
    fitted = fit.status < Status.FAILED
    ours, truths = (((noisy - each) ** 2 @ WEIGHTS)[fitted] for each in (fit.curve.value, clean))
    assert fitted.mean() > 0.98
    assert np.all(ours <= truths)


def test_a_trapped_tracer_gets_no_volume_of_distribution():
    fit = TwoTissue(PLASMA, WEIGHTS).fit(two_tissue_curves(PLASMA, (0.1, 0.13, 0.06, 0), 0.04))
    assert fit.status == Status.FAILED
    assert np.isnan(fit["VT"].value)


def test_a_reversible_tracer_gets_a_ki_of_zero_with_a_bound():
    curve = two_tissue_curves(PLASMA, (0.3, 0.06, 0, 0)) * np.where(FRAMES.start > 4000, 0.9, 1)
    fit = TwoTissueIrreversible(PLASMA, WEIGHTS).fit(curve)
    assert (fit["Ki"].value, fit["k3"].value, fit.status) == (0, 0, Status.AT_BOUND)
    assert fit["Ki"].hi > 0


def test_srtm_on_uneven_frames_and_its_k2prime():
    curves = two_tissue_curves(PLASMA, [(0.36, 0.06, 0, 0), (0.24, 0.1, 0, 0)])
    truth = {"BPND": [2, 0.2], "R1": [1.2, 0.8], "k2": [0.18, 0.12], "k2a": [0.06, 0.1]}
    # The reference itself fits any k2′, and must have no say in it.
    means = np.vstack([curves, *[REFERENCE.mean] * 3])
    survey = Survey(REFERENCE, means.mean(axis=0), WEIGHTS, means, np.full(5, 0.2), means)
    options = Srtm2.choose(survey, Options())
    assert options.k2prime == pytest.approx(0.15, rel=1e-3)
    for model in (Srtm(REFERENCE, WEIGHTS), Srtm2(REFERENCE, WEIGHTS, options)):
        fit = model.fit(curves, detail=True)
        for name, values in truth.items():
            assert fit[name].value == pytest.approx(values, rel=2e-3)
        assert fit.curve.value == pytest.approx(curves, abs=1e-3 * curves.max())
        assert model.fit(REFERENCE.mean)["BPND"].value == pytest.approx(0, abs=1e-5)


def test_k2prime_is_asked_for_where_no_region_shows_it():
    only = REFERENCE.mean[None]
    with pytest.raises(InputError, match=r"--k2prime.*differs"):
        Srtm2.choose(Survey(REFERENCE, only[0], WEIGHTS, only, np.ones(1), only), Options())


def test_nlls_leaves_its_start_for_a_clearly_better_fit():
    curve = two_tissue_curves(PLASMA, (0.3, 0.15, 0.1, 0.04))
    fit = Exponentials(PLASMA, WEIGHTS, Options(start_rates=(1.7, 1.8))).fit(curve)
    assert fit["VT"].value == pytest.approx(7, rel=1e-4)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_a_range_of_rates_may_be_as_narrow_as_one_rate(order):
    options = Options(order=order, slowest_rate=0.06, fastest_rate=0.06001)
    fit = Exponentials(PLASMA, WEIGHTS, options).fit(two_tissue_curves(PLASMA, (0.3, 0.06, 0, 0)))
    assert fit["VT"].value == pytest.approx(5, rel=1e-3)


def test_more_unknowns_than_frames_are_refused():
    weights = np.where(np.arange(32) % 5 == 1, 1.0, 0.0)
    with pytest.raises(InputError, match="needs 8"):
        Exponentials(PLASMA, weights, Options(order=3))
