"""The frames' posterior against dense linear algebra, on a problem small enough to invert."""

import numpy as np
import pytest

from petbayes.core.frames import Frames
from petbayes.core.scanner import cylinder
from petbayes.direct.frame_counts import FrameCounts, summed
from petbayes.direct.routes import ROUTES
from petbayes.projection.system import system_model
from petbayes.reconstruction.likelihood import count_model
from petbayes.reconstruction.pilot import Pilot
from petbayes.reconstruction.priors import make_prior

EXPOSURES = np.array([0.001, 1.0, 3.0, 8.0, 20.0, 6.0])
LEVELS = np.array([0.1, 9.0, 6.0, 3.0, 2.0, 1.0])


@pytest.fixture(scope="module")
def scan():
    geometry = cylinder(24, 16, 8.0)
    operator = system_model(geometry, geometry.grid(13))
    rng = np.random.default_rng(0)
    inside = geometry.field_of_view(operator.grid)
    truth = (inside * rng.uniform(0.8, 1.2, inside.shape))[..., None] * LEVELS
    mult = rng.uniform(0.5, 1, operator.shape).astype(np.float32)
    mult[3, 5] = 0
    additive = np.broadcast_to(EXPOSURES * LEVELS, (*operator.shape, 6)).astype(np.float32)
    means = mult[..., None] * (EXPOSURES * operator.forward(truth) + additive)
    return operator, truth, mult, additive, means.astype(np.float32)


def frame_counts(scan, prompts):
    operator, _, mult, additive, _ = scan
    model = count_model(operator, prompts.astype(np.float32), mult, additive)
    return FrameCounts.of(
        model, Frames.from_durations(EXPOSURES), EXPOSURES, Pilot.of(summed(model, EXPOSURES))
    )


def test_mean_counts_pull_exactly_towards_the_truth(scan):
    counts = frame_counts(scan, scan[4])
    expected = counts.pilot.hessian((scan[1] * counts.gains).astype(np.float32))
    np.testing.assert_allclose(counts.pulls, expected, rtol=1e-3)


def test_every_frames_noise_has_the_shared_curvature(scan):
    rng, exact = np.random.default_rng(1), frame_counts(scan, scan[4])
    errors = []
    for _ in range(40):
        counts = frame_counts(scan, rng.poisson(scan[4]))
        truth = counts.pilot.hessian((scan[1] * counts.gains).astype(np.float32))
        errors.append((counts.pulls - truth)[exact.pilot.model.support])
    ratios = np.mean(np.square(errors), axis=0).T / exact.pilot.curvature[exact.pilot.model.support]
    np.testing.assert_allclose(ratios.mean(axis=1)[1:], 1, atol=0.2)


@pytest.mark.parametrize("route", ROUTES)
def test_the_mean_and_the_draws_are_those_of_the_gaussian(scan, route):
    rng = np.random.default_rng(2)
    counts = frame_counts(scan, rng.poisson(scan[4]))
    prior = make_prior("quadratic", counts.pilot, rng=rng)
    series = ROUTES[route](counts, prior, rng)
    index, support = 1, counts.pilot.model.support.ravel()
    prior, mixture = series.priors[index], series.basis[:, index] * counts.gains

    shown, matrix = prior.image_matrix().toarray(), scan[0].matrix().toarray()
    weighted = matrix.T * counts.pilot.weights.ravel()
    stiffness = np.array([prior.value_and_gradient(unit)[1] for unit in np.eye(prior.size)])
    covariance = shown @ np.linalg.inv(shown.T @ weighted @ matrix @ shown + stiffness) @ shown.T
    mean = covariance @ (counts.pulls @ series.basis[:, index]).ravel()
    sd = np.sqrt(np.diag(covariance))[support]
    assert np.abs((series.mean @ mixture - mean)[support] / sd).max() < 0.05

    draws = np.array([frames @ mixture for frames in series.draws(320, 0)])[:, support]
    assert np.mean(draws.std(axis=0) / sd) == pytest.approx(1, abs=0.05)
    total = np.sqrt(covariance[np.ix_(support, support)].sum())
    assert draws.sum(axis=1).std() == pytest.approx(total, rel=0.15)
