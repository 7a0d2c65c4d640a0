import numpy as np
import pytest
from scipy.special import gammaln, softmax

from petbayes.kinetics.bma import Averaging
from petbayes.kinetics.candidates import Candidates
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.options import Options
from petbayes.kinetics.sbl import SparseBayes
from petbayes.kinetics.scan import default_weights
from petbayes.simulation import curves as simulated

FRAMES = simulated.standard_frames()
DRIVE = Drive.of(FRAMES, simulated.bolus_input())


def scan(constants, level, vb=0.0):
    clean = simulated.two_tissue_curves(DRIVE, constants, vb)
    weights = default_weights(FRAMES, clean.mean(axis=0), simulated.CARBON_11)
    return simulated.add_noise(np.random.default_rng(0), FRAMES, clean, level), weights


def enumerate_models(columns, readout, mass, curve):
    """The posterior mean and variance of a readout, from least squares on every support."""
    m, rows = len(curve), []
    for i, j in zip(*np.triu_indices(len(mass)), strict=True):
        support = sorted({i, j})
        k, basis = len(support), columns[:, support]
        amplitudes, (rss,), *_ = np.linalg.lstsq(basis, curve)
        if (amplitudes > 0).all():
            gram, c = basis.T @ basis, readout[support]
            prior = mass[i] * (0.5 if k == 1 else 2 * mass[j] + 0.5 * (j == i + 1))
            log_weight = np.log(prior * (np.pi / (curve @ curve)) ** (k / 2))
            log_weight += (
                gammaln((m - k) / 2) - (np.linalg.slogdet(gram)[1] + (m - k) * np.log(rss)) / 2
            )
            rows.append(
                [log_weight, c @ amplitudes, rss / (m - k - 2) * c @ np.linalg.solve(gram, c)]
            )
    log_weights, values, variances = np.transpose(rows)
    weights = softmax(log_weights)
    return weights @ values, weights @ (variances + (values - weights @ values) ** 2)


def test_the_kernel_matches_an_enumeration_of_the_models():
    curves, weights = scan(simulated.random_constants(np.random.default_rng(0), 6), 0.2)
    rates, mass = np.geomspace(3e-4, 0.02, 24), np.full(24, 1 / 24)
    candidates = Candidates.of(Averaging(DRIVE, weights, Options(vb=0)), rates, mass, 0.0)
    found = candidates.posterior(curves, curves**2 @ weights, detail=False)
    columns = DRIVE.convolve(rates) * np.sqrt(weights)[:, None]
    norms = np.linalg.norm(columns, axis=0)
    problem = (columns / norms, 1 / rates / norms, mass)
    mean, variance = np.transpose(
        [enumerate_models(*problem, y) for y in curves * np.sqrt(weights)]
    )
    assert np.abs((found.mean[0] - mean) / np.sqrt(variance)).max() < 0.02
    np.testing.assert_allclose(found.variance[0], variance, rtol=0.05)


@pytest.mark.parametrize(("k3", "order"), [(0.0, 1), (0.1, 2)])
def test_the_true_order_is_the_probable_one(k3, order):
    curves, weights = scan(np.tile([0.3, 0.15, k3, 0.05], (300, 1)), 0.03, vb=0.04)
    fit = Averaging(DRIVE, weights, Options(usual_vb=0.04)).fit(curves)
    assert fit[f"P_order{order}"].value.mean() > 0.8
    assert np.mean(fit.order == order) > 0.9
    np.testing.assert_allclose(fit["P_order1"].value + fit["P_order2"].value, 1, rtol=1e-6)


def test_averaging_beats_sbl_at_voxel_noise():
    constants = simulated.random_constants(np.random.default_rng(1), 2000)
    curves, weights = scan(constants, 0.1, vb=0.04)
    fits = (
        method(DRIVE, weights, Options(usual_vb=0.04)).fit(curves)
        for method in (Averaging, SparseBayes)
    )
    ours, sbl = (
        np.mean((fit.main.value / simulated.distribution_volume(constants) - 1) ** 2)
        for fit in fits
    )
    assert ours < 0.8 * sbl


def test_the_mean_curve_and_spectrum_agree_with_the_estimates():
    constants = np.tile([0.3, 0.15, 0.1, 0.05], (50, 1))
    curves, weights = scan(constants, 0.02, vb=0.05)
    fit = Averaging(DRIVE, weights, Options(usual_vb=0.03)).fit(curves, detail=True)
    area = (fit.spectrum.amplitudes / np.maximum(fit.spectrum.rates, 1e-9)).sum(axis=1)
    np.testing.assert_allclose(area, fit["VT"].value, rtol=1e-4)
    clean = simulated.two_tissue_curves(DRIVE, constants, 0.05)
    assert 0.88 < np.mean((fit.curve.lo <= clean) & (clean <= fit.curve.hi)) < 0.995
    assert fit["vB"].value.mean() == pytest.approx(0.05, abs=0.004)
