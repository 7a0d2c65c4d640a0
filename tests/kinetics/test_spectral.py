import numpy as np
import pytest
from scipy.optimize import nnls

from benchmarks.fit.tissues import PLASMA, tissue
from petbayes.kinetics.model import Survey
from petbayes.kinetics.options import Options
from petbayes.kinetics.spectral import PENALTIES, Depict, Spectral


def weighted_basis(model):
    direct = model.drive.mean if model.drive.is_reference else model.drive.blood
    basis = np.column_stack([direct, model.drive.convolve(model.rates)])
    basis *= np.sqrt(model.weights)[:, None]
    return basis / np.linalg.norm(basis, axis=0)


@pytest.mark.parametrize("level", [0.001, 0.01, 0.1, 1])
@pytest.mark.parametrize("bases", [100, 1000])
def test_spectral_analysis_reaches_scipys_residual(level, bases):
    scan = tissue("two tissues", 40, level, spread=2)
    model = Spectral(PLASMA, scan.weights, Options(bases=bases))
    fit = model.fit(scan.curves, detail=True)
    ours = np.sqrt((scan.curves - fit.curve.value) ** 2 @ scan.weights)
    basis = weighted_basis(model)
    theirs = [nnls(basis, curve)[1] for curve in scan.curves * np.sqrt(scan.weights)]
    assert ours == pytest.approx(theirs, rel=1e-4)
    assert fit.spectrum.amplitudes.min() >= 0
    assert not fit.status.any()


@pytest.mark.parametrize("penalty", [1e-4, 0.02])
def test_depict_meets_the_conditions_for_the_minimum(penalty):
    """|2φᵀr| ≤ λ for every column, and 2rᵀΦw = λ‖w‖₁."""
    scan = tissue("reference", 40)
    model = Depict(scan.drive, scan.weights, Options(penalty=penalty))
    fit, basis = model.fit(scan.curves, detail=True), weighted_basis(model)
    curves, fitted = (each * np.sqrt(scan.weights) for each in (scan.curves, fit.curve.value))
    bound = penalty * np.linalg.norm(curves, axis=1)
    assert np.abs(2 * (curves - fitted) @ basis).max(axis=1) == pytest.approx(bound, rel=1e-3)
    amplitudes = model.solve(scan.curves).amplitudes
    gain = 2 * np.sum((curves - fitted) * fitted, axis=1)
    assert gain == pytest.approx(bound * np.abs(amplitudes).sum(axis=1), rel=1e-4)


def test_cross_validation_predicts_frames_that_the_fit_has_not_seen():
    scan, frame = tissue("two tissues", 3), 20
    only = np.where(np.arange(32) == frame, 1.0, 0.0)
    model = Depict(PLASMA, scan.weights)
    spiked = scan.curves + 1e3 * scan.curves.max() * only
    # A frame's own value cannot leak into its prediction, so a spike costs all of its square.
    least = scan.weights[frame] * 3 * (1e3 * scan.curves.max()) ** 2
    assert model.leave_one_out(spiked).min() > 0.99 * least


def test_the_penalty_grows_with_the_noise():
    def chosen(level):
        scan = tissue("two tissues", 30, level, spread=1)
        mean = scan.curves.mean(axis=0)
        survey = Survey(PLASMA, mean, scan.weights, mean[None], np.ones(1), scan.curves)
        return Depict.choose(survey, Options()).penalty

    assert PENALTIES[0] < chosen(0.003) < chosen(0.1) / 5 < PENALTIES[-1] / 5
