import importlib.util

import numpy as np
import pytest

from petbayes.core.frames import Frames
from petbayes.core.inputs import PlasmaInput, ReferenceInput
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.options import Options
from petbayes.kinetics.result import Status
from petbayes.kinetics.sbl import SparseBayes
from petbayes.kinetics.scan import choose_model, default_weights
from petbayes.simulation import curves as simulated

FRAMES, BLOOD = simulated.standard_frames(), simulated.bolus_input()
DRIVE = Drive.of(FRAMES, BLOOD)
CONSTANTS = (0.3, 0.2, 0.2, 0.06)
CURVE = simulated.two_tissue_curves(DRIVE, CONSTANTS, 0.05)
WEIGHTS = default_weights(FRAMES, CURVE, simulated.CARBON_11)


def noisy(level, count, seed=0):
    curves = np.tile(CURVE, (count, 1))
    return simulated.add_noise(np.random.default_rng(seed), FRAMES, curves, level)


def plain_search(columns, curve):
    """Tipping and Faul's steps, each from a fresh inverse. Returns the fitted curve."""
    gram, b, energy = columns.T @ columns, columns.T @ curve, curve @ curve
    gram += 3e-7 * np.eye(len(gram))
    a = {}
    while True:
        active = list(a)
        inverse = np.linalg.inv(gram[np.ix_(active, active)] + np.diag(list(a.values())))
        mu, h = inverse @ b[active], np.diag(inverse)
        if (mu < 0).any():
            del a[active[np.argmax(mu < 0)]]
            continue
        beta = len(curve) / (energy - mu @ b[active])
        s = np.diag(gram) - np.einsum("ia,ab,ib->i", gram[:, active], inverse, gram[:, active])
        q, held = b - gram[:, active] @ mu, np.zeros(len(b))
        s[active], q[active] = 1 / h - list(a.values()), mu / h
        held[active] = beta * q[active] ** 2 * h + np.log(h * list(a.values()))
        x = np.maximum(beta * np.maximum(q, 0) ** 2 / s, 1)
        gain = x - 1 - np.log(x) - held
        for i in active:
            gain[i] = max(gain[i], 0.02) if x[i] == 1 else gain[i] * (gain[i] > 0.1)
        if gain[best := gain.argmax()] < 0.01:
            return columns[:, active] @ mu
        if x[best] > 1:
            a[best] = s[best] / (x[best] - 1)
        else:
            del a[best]


def test_the_rank_one_updates_follow_the_plain_algorithm():
    model, curves, root = SparseBayes(DRIVE, WEIGHTS), noisy(0.1, 30), np.sqrt(WEIGHTS)
    columns = np.column_stack([DRIVE.blood, DRIVE.convolve(model.rates)]) * root[:, None]
    columns /= np.linalg.norm(columns, axis=0)
    expected = np.array([plain_search(columns, curve * root) / root for curve in curves])
    distance = np.abs(model.fit(curves, detail=True).curve.value - expected).max(axis=1)
    assert np.mean(distance < 1e-5 * CURVE.max()) > 0.85  # the rest hit the limit of 8 columns


def test_a_noise_free_curve_gives_its_parameters_and_impulse_response():
    fit = SparseBayes(DRIVE, WEIGHTS).fit(CURVE, detail=True)
    found = [fit[name].value for name in ("VT", "K1", "vB")]
    np.testing.assert_allclose(found, [6.5, 0.3, 0.05], rtol=0.02)
    assert fit.status == Status.OK
    seconds = np.linspace(0, 40_000, 40_001)
    response = fit.spectrum.impulse_response(seconds)
    assert response[0] == pytest.approx(fit["K1"].value)
    assert np.trapezoid(response, seconds / 60) == pytest.approx(fit["VT"].value, rel=1e-3)


def test_noise_free_curves_against_a_reference_do_not_blow_up():
    constants = simulated.random_constants(np.random.default_rng(0), 3000)
    reference = ReferenceInput(simulated.two_tissue_curves(DRIVE, (0.3, 0.2, 0.3, 0.3)))
    model = SparseBayes(Drive.of(FRAMES, reference), WEIGHTS)
    fit = model.fit(simulated.two_tissue_curves(DRIVE, constants))
    assert (fit.status == Status.OK).all()
    truth = simulated.distribution_volume(constants) / 3
    errors = np.abs((fit["BPND"].value + 1) / truth - 1)
    assert np.median(errors) < 0.002
    assert errors.max() < 0.1


def test_the_noise_variance_and_the_curves_band_are_calibrated():
    weights = np.append(0, simulated.noise_sd(FRAMES, CURVE, 0.03)[1:] ** -2.0)  # none has arrived
    fit = SparseBayes(DRIVE, 4 * weights).fit(noisy(0.03, 1000), detail=True)
    assert fit.noise_variance.mean() == pytest.approx(4, rel=0.05)
    assert 0.9 < np.mean((fit.curve.lo <= CURVE) & (fit.curve.hi >= CURVE)) < 0.995


def test_a_given_blood_volume_is_taken_off_and_not_fitted():
    fit = SparseBayes(DRIVE, WEIGHTS, Options(vb=0.05)).fit(noisy(0.002, 3), detail=True)
    assert list(fit.parameters) == ["VT", "K1"]
    np.testing.assert_allclose(fit["VT"].value, 6.5, rtol=0.01)
    np.testing.assert_allclose(fit.curve.value[0], CURVE, atol=0.01 * CURVE.max())


def test_curves_of_any_shape_and_any_content_get_a_status():
    curves = np.array([CURVE, 0 * CURVE, -CURVE, CURVE * np.nan, DRIVE.blood, 1e-12 * CURVE])
    fit = SparseBayes(DRIVE, WEIGHTS).fit(curves.reshape(2, 3, -1))
    expected = ["ok", "no_signal", "no_signal", "not_finite", "failed", "ok"]
    assert [Status(code).text for code in fit.status.ravel()] == expected
    assert np.isfinite(fit["VT"].hi).tolist() == [[True, False, False], [False, False, True]]


@pytest.mark.parametrize("method", ["sbl", "bma"])
@pytest.mark.parametrize("source", ["blood", "reference"])
@pytest.mark.parametrize(("level", "count"), [(0.01, 200), (0.1, 3000)], ids=["regions", "voxels"])
def test_intervals_cover_on_random_kinetics(method, source, level, count):
    rng = np.random.default_rng(1)
    constants = simulated.random_constants(rng, count)
    truth, vb, given = simulated.distribution_volume(constants), 0.04, BLOOD
    if source == "reference":
        given = ReferenceInput(simulated.two_tissue_curves(DRIVE, (0.3, 0.15, 0, 1)))
        truth, vb = truth / 2 - 1, 0.0
    curves = simulated.add_noise(
        rng, FRAMES, simulated.two_tissue_curves(DRIVE, constants, vb), level
    )
    model = choose_model(method, FRAMES, given, curves, decay_constant=simulated.CARBON_11)
    estimate = model.fit(curves).main
    assert 0.9 <= np.mean((estimate.lo < truth) & (truth < estimate.hi)) <= 0.99


@pytest.mark.parametrize("level", [0, 4, 7, 9])
def test_the_error_on_the_papers_protocol_is_no_more_than_the_papers(data, level):
    specification = importlib.util.spec_from_file_location(
        "protocol", data.parent / "paper_protocol.py"
    )
    paper = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(paper)
    protocol, frames = paper.Protocol(), Frames(paper.EDGES[:-1], paper.EDGES[1:])
    time, decay = np.r_[0:300:0.25, 300:5900:2.0], frames.mean_decay(paper.DECAY)
    plasma = protocol.plasma(time) * np.exp(paper.DECAY * time)
    curves = paper.add_noise(protocol.tac(), paper.LEVELS[level], 5000) / decay
    for source, truth, published in (
        (PlasmaInput(time, plasma, plasma), 10, paper.PAPER_VT_MSE),
        (ReferenceInput(protocol.tac(paper.REFERENCE) / decay), 4, paper.PAPER_BP_MSE),
    ):
        model = choose_model("sbl", frames, source, curves, decay_constant=paper.DECAY)
        error = np.mean((model.fit(curves).main.value - truth) ** 2)
        assert error < (1.1 if level < 5 else 1) * published["sbl"][level]
