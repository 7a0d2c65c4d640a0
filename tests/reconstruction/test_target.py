from dataclasses import replace

import numpy as np
import pytest

from benchmarks.reconstruction.slices import simulate
from petbayes.projection.system import system_model
from petbayes.reconstruction.priors import make_prior
from petbayes.reconstruction.stored import StoredLikelihood
from petbayes.reconstruction.target import PosteriorTarget


@pytest.fixture(scope="module")
def scan():
    return simulate(4, scanner="small", counts=3e4, background=0.05)


@pytest.mark.parametrize("psf", [None, 6.0])
def test_the_stored_likelihood_is_the_models(scan, psf):
    rng = np.random.default_rng(0)
    operator = system_model(scan.model.operator.geometry, scan.grid, psf=psf)
    mult = scan.model.mult * (rng.random(scan.model.mult.shape) > 0.1)
    model = replace(scan.model, operator=operator, mult=mult)
    prior = make_prior("fields", model, fractions=scan.fractions, rng=rng)
    stored = StoredLikelihood(model, prior)
    theta = prior.start[:, None] + rng.random((prior.size, 16), np.float32)
    gradient, values = stored.gradient(theta), stored.value(theta)
    (first, expected), (last, _) = (
        model.value_and_gradient(prior.image(theta[:, n])) for n in (0, 15)
    )
    np.testing.assert_allclose(gradient[:, 0], prior.pull_back(expected), rtol=1e-3, atol=1e-3)
    assert values[0] - values[15] == pytest.approx(first - last, abs=0.05)


@pytest.mark.parametrize("name", ["fields", "membrane", "rdp"])
def test_the_gradient_is_the_energys(scan, name):
    rng = np.random.default_rng(0)
    prior = make_prior(name, scan.model, fractions=scan.fractions, rng=rng)
    target = PosteriorTarget(StoredLikelihood(scan.model, prior), prior)
    start = target.start()
    position, _ = target.adapted(start, target.moments(target.point(start)), rng)
    position += 0.3 * rng.standard_normal(position.shape, np.float32)
    gradient = target.gradient(position)
    parts = slice(prior.coarse), slice(prior.coarse, prior.size), slice(prior.size, None)
    for part in parts:
        direction = np.zeros_like(position)
        direction[part] = np.sign(gradient[part]) * rng.random(gradient[part].shape)
        up, down = (target.point(position + h * direction).energy for h in (0.01, -0.01))
        slope = np.sum(gradient * direction, axis=0)
        np.testing.assert_allclose((up - down) / 0.02, slope, rtol=0.02, atol=0.2)
