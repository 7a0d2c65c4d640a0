import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import kl_div

from petbayes.core.scanner import cylinder
from petbayes.core.threads import using_threads
from petbayes.projection.system import system_model
from petbayes.reconstruction.conjugate import map_fletcher_reeves, ml
from petbayes.reconstruction.em import mlem
from petbayes.reconstruction.likelihood import count_model
from petbayes.reconstruction.priors import make_prior
from petbayes.reconstruction.solve import solve_map


def scan(rings=1, background=0.0, unit=1.0):
    """A disk with a hot and a cold spot, in air."""
    geometry = cylinder(36, 16, 8.0, rings=rings, ring_spacing=16.0)
    operator = system_model(geometry, geometry.grid(15))
    x, y, _ = np.indices(operator.grid.shape) - 7
    truth = 1.0 * (np.hypot(x, y) < 5) + 3 * (np.hypot(x - 2, y) < 2) - (np.hypot(x + 2, y) < 2)
    prompts = np.random.default_rng(0).poisson(2 * (operator.forward(truth) + background))
    mult, additive = (np.full(prompts.shape, v, np.float32) for v in (2 / unit, background * unit))
    return count_model(operator, prompts.astype(np.float32), mult, additive)


def scipys_mode(model, prior):
    prompts, mult, additive = (term.ravel().astype(float) for term in model.terms())
    system = (model.operator.matrix() @ prior.image_matrix()).astype(float) * mult[:, None]

    def objective(theta):
        mean = system @ theta + mult * additive + 1e-12
        penalty, gradient = prior.value_and_gradient(theta)
        return kl_div(prompts, mean).sum() + penalty, system.T @ (1 - prompts / mean) + gradient

    options = {"ftol": 1e-14, "gtol": 1e-7}
    bounds = [(1e-9, None)] * prior.size
    return minimize(objective, prior.start, jac=True, bounds=bounds, options=options)


@pytest.mark.parametrize("background", [0.0, 1.0])
@pytest.mark.parametrize(("name", "rings"), [("quadratic", 1), ("rdp", 1), ("rdp", 3)])
def test_every_optimiser_finds_scipys_mode(name, rings, background):
    model = scan(rings, background)
    prior = make_prior(name, model, beta=1.0, rng=np.random.default_rng(0))
    mode = scipys_mode(model, prior)
    estimates = solve_map(model, prior), solve_map(model, prior, subsets=4)
    for estimate in (*estimates, map_fletcher_reeves(model, prior, 150)):
        assert estimate.converged
        assert (np.diff(estimate.objective) <= 1e-3).all()
        assert estimate.objective[-1] == pytest.approx(mode.fun, abs=1e-4 * prior.size)
        assert estimate.theta == pytest.approx(mode.x, abs=0.02)


def test_subsets_come_nearer_in_few_passes_and_a_short_run_says_so():
    model = scan(3, 1.0)
    prior = make_prior("rdp", model, beta=0.3, rng=np.random.default_rng(0))
    short, whole = (solve_map(model, prior, 6, subsets) for subsets in (6, 1))
    assert short.passes[-1] == whole.passes[-1] == 6
    assert short.objective[-1] < whole.objective[-1]
    assert not short.converged
    assert "had not converged after 6" in short.warnings[0]


def test_the_mode_depends_on_neither_the_unit_nor_the_threads():
    images = []
    for unit, threads in ((1.0, 1), (1.0, 2), (1e5, 1), (1e-5, 1)):
        model = scan(3, 1.0, unit)
        with using_threads(threads):
            prior = make_prior("rdp", model, beta=1 / unit, rng=np.random.default_rng(0))
            images.append(solve_map(model, prior).image / unit)
    assert np.array_equal(images[0], images[1])
    assert np.abs(np.array(images) - images[0]).max() < 0.02


@pytest.mark.parametrize("background", [0.0, 1.0])
def test_ml_gets_further_than_mlem_in_as_many_passes(background):
    model = scan(1, background)
    estimate = ml(model, 50)
    assert estimate.image.min() == 0
    assert model.value(estimate.image) == pytest.approx(estimate.objective[-1], abs=0.01)
    assert (
        model.value(mlem(model, 3000)) - 0.1
        < estimate.objective[-1]
        < model.value(mlem(model, 100))
    )
    assert not ml(model.with_prompts(0 * model.prompts)).image.any()
