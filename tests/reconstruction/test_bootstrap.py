import pickle

import numpy as np
import pytest
from scipy import sparse

from benchmarks.reconstruction.slices import simulate
from petbayes.core.errors import InputError
from petbayes.core.scanner import cylinder
from petbayes.core.threads import using_threads
from petbayes.projection.system import system_model
from petbayes.reconstruction.bootstrap import bootstrap
from petbayes.reconstruction.likelihood import count_model
from petbayes.reconstruction.posterior import sample_posterior
from petbayes.reconstruction.priors import make_prior


@pytest.fixture(scope="module")
def problem():
    """Far from zero, with enough counts for a Gaussian posterior, and a prior as strong as they."""
    geometry = cylinder(12, 10, 8.0, rings=2, ring_spacing=16.0)
    operator, rng = system_model(geometry, geometry.grid(9)), np.random.default_rng(0)
    truth = 20.0 * geometry.field_of_view(operator.grid)
    additive = np.full(geometry.shape, 5, np.float32)
    prompts = rng.poisson(operator.forward(truth) + additive).astype(np.float32)
    model = count_model(operator, prompts, None, additive)
    return model, make_prior("quadratic", model, beta=0.02, rng=rng)


def test_the_draws_have_the_spread_of_the_gaussian_posterior(problem):
    model, prior = problem
    half = (np.indices(model.image_shape)[0] < 4) & model.support
    regions = sparse.csr_array(half.reshape(1, -1) / half.sum())
    posterior = bootstrap(model, prior, regions=regions, rng=np.random.default_rng(1), draws=300)

    system = (model.operator.matrix() @ prior.image_matrix()).toarray()
    hessian = system.T @ (system / model.mean(posterior.mean).reshape(-1, 1))
    covariance = np.linalg.inv(hessian + prior.betas[0] * prior.voxels.hessian())
    ratio = posterior.sd[model.support] / np.sqrt(np.diag(covariance))
    weights = (regions @ prior.image_matrix()).toarray()[0]
    assert posterior.converged
    assert ratio.mean() == pytest.approx(1, abs=0.03)
    assert np.abs(ratio - 1).max() < 4 / np.sqrt(2 * 300)
    regional = posterior.region_draws.std() / np.sqrt(weights @ covariance @ weights)
    assert regional == pytest.approx(1, abs=3 / np.sqrt(2 * 300))
    assert np.mean(((posterior.lo < 20) & (posterior.hi > 20))[model.support]) > 0.9


def test_beta_rises_towards_the_samplers_where_many_voxels_are_empty():
    model, rng = simulate(0, scanner="small", counts=1e5).model, np.random.default_rng(0)
    prior = make_prior("quadratic", model, rng=rng)
    sampled = sample_posterior(model, prior, rng=rng, most_draws=32).beta_draws.mean()
    drawn = bootstrap(model, prior, rng=rng, draws=20)
    assert 1.5 * prior.betas[0] < drawn.beta_draws.mean() < 1.2 * sampled


def test_one_seed_gives_one_result_wherever_the_draws_run(problem):
    def elsewhere(function, numbers):
        return [pickle.loads(pickle.dumps(function))(number) for number in numbers]

    results = []
    for threads, mapper in ((1, None), (2, None), (2, elsewhere)):
        with using_threads(threads):
            results.append(bootstrap(*problem, rng=np.random.default_rng(2), draws=20, map=mapper))
    assert all(np.array_equal(result.sd, results[0].sd) for result in results)


def test_scaled_counts_and_too_few_draws_are_refused(problem):
    (model, prior), rng = problem, np.random.default_rng(0)
    with pytest.raises(InputError, match="not Poisson"):
        bootstrap(model.with_prompts(1.37 * model.prompts), prior, rng=rng)
    with pytest.raises(InputError, match="3 draws"):
        bootstrap(model, prior, rng=rng, draws=3)
