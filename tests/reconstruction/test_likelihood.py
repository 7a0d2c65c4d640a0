from dataclasses import replace

import numpy as np
import pytest
from scipy.special import kl_div

from petbayes.core.errors import InputError
from petbayes.core.image import Image
from petbayes.core.scanner import Geometry, Scanner
from petbayes.core.sinogram import Sinogram
from petbayes.io.interfile import read_sinogram, sinograms, write_sinogram
from petbayes.projection.system import attenuation_factors, system_model
from petbayes.reconstruction import likelihood
from petbayes.reconstruction.em import osem
from petbayes.reconstruction.likelihood import count_model
from petbayes.reconstruction.terms import model_terms

GEOMETRY = Geometry.of(Scanner(3, 24, 90.0, 0.0, 8.0, 9.0, 9, 0.0, 3, 300.0, 400.0), tof_mashing=1)
OPERATOR = system_model(GEOMETRY, GEOMETRY.grid(9))


@pytest.fixture
def scan():
    """An image, and its counts with dead bins, a background and a mult shared by the TOF bins."""
    rng = np.random.default_rng(0)
    image = (rng.random(OPERATOR.grid.shape) + 0.5) * GEOMETRY.field_of_view(OPERATOR.grid)
    mult = rng.random(GEOMETRY.without_tof().shape, np.float32)
    mult[mult < 0.2] = 0
    additive = rng.random(GEOMETRY.shape, np.float32) + 0.1
    prompts = rng.poisson(mult * (OPERATOR.forward(image) + additive)).astype(np.float32)
    return image, prompts, mult, additive


def test_value_gradient_slope_and_curvature_are_those_of_the_poisson_law(scan):
    image, prompts, mult, additive = scan
    model = count_model(OPERATOR, prompts, mult, additive)
    system = (OPERATOR.matrix() * np.broadcast_to(mult, prompts.shape).reshape(-1, 1)).astype(float)

    def mean(x):
        return system @ x.ravel() + (mult * additive).ravel()

    def exact(x):
        return kl_div(prompts.ravel(), mean(x)).sum()

    value, gradient = model.value_and_gradient(image)
    direction = np.random.default_rng(1).standard_normal(image.shape) * model.support
    slope = (exact(image + 1e-5 * direction) - exact(image - 1e-5 * direction)) / 2e-5
    assert value == model.value(image) == pytest.approx(exact(image), rel=1e-5)
    assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-4)
    lines, change = OPERATOR.forward(image - 0.1 * direction), OPERATOR.forward(direction)
    assert model.slope(lines, change, 0.1) == pytest.approx(slope, rel=1e-4)
    assert model.mean(image).ravel() == pytest.approx(mean(image), rel=1e-5)
    fisher = system.power(2).T @ (1 / np.maximum(mean(image), 0.5))
    assert model.curvature(image).ravel() == pytest.approx(fisher, rel=0.5)  # two rays in a bin


def test_counts_in_dead_bins_or_on_lines_that_miss_the_image_change_nothing(scan):
    _, prompts, mult, _ = scan
    reach = OPERATOR.forward(GEOMETRY.field_of_view(OPERATOR.grid))
    stray = prompts + 7 * ((mult == 0) | (reach == 0))
    start = np.ones(OPERATOR.grid.shape)
    clean, other = (osem(count_model(OPERATOR, y, mult), 2, 2, start) for y in (prompts, stray))
    assert other == pytest.approx(clean, rel=1e-5)


def test_each_frame_is_a_model_of_its_own(scan):
    _, prompts, mult, additive = scan
    frames = np.stack([prompts, 3 * prompts[::-1], 0 * prompts], axis=4)
    together = osem(count_model(OPERATOR, frames, mult, additive), 2, 3)
    for frame in range(3):
        alone = osem(count_model(OPERATOR, frames[..., frame], mult, additive), 2, 3)
        assert together[..., frame] == pytest.approx(alone, rel=1e-4)


def test_sinograms_that_stay_on_disk_give_the_same(scan, tmp_path, monkeypatch):
    image, prompts, norm, background = scan
    mu_map = Image(np.full(image.shape, 0.096), OPERATOR.grid)
    mult = norm * attenuation_factors(mu_map, GEOMETRY)
    loaded = count_model(OPERATOR, prompts, mult, background / np.where(mult > 0, mult, np.inf))

    def mapped(name, values):
        geometry = GEOMETRY if values.shape == GEOMETRY.shape else GEOMETRY.without_tof()
        write_sinogram(tmp_path / name, Sinogram(values, geometry))
        return read_sinogram(tmp_path / name).values

    value, gradient = loaded.value_and_gradient(image)
    monkeypatch.setattr(sinograms, "LARGEST_LOADED", 0)
    monkeypatch.setattr(likelihood, "LARGEST_LOADED", 1000)
    terms = model_terms(
        GEOMETRY,
        norm=mapped("n.hs", norm),
        attenuation=mu_map,
        background=mapped("b.hs", background),
    )
    lazy = count_model(OPERATOR, mapped("p.hs", prompts), *terms)
    assert not any(isinstance(term, np.ndarray) for term in terms)
    assert lazy.value(image) == pytest.approx(value, rel=1e-5)
    assert lazy.gradient(image) == pytest.approx(gradient, abs=1e-4)
    assert lazy.sensitivity == pytest.approx(loaded.sensitivity, rel=1e-5)


def test_bad_terms_are_refused(scan):
    _, prompts, mult, additive = scan
    model = count_model(OPERATOR, prompts, mult, additive)
    faults = {
        "prompts are negative": replace(model, prompts=prompts - 1),
        "NaN": replace(model, additive=additive * np.nan),
        "No line of response": replace(model, mult=0 * mult),
        "shape of the mult": replace(model, mult=mult[1:]),
    }
    for cause, bad in faults.items():
        with pytest.raises(InputError, match=cause):
            count_model(OPERATOR, bad.prompts, bad.mult, bad.additive)
    with pytest.raises(InputError, match="already holds"):
        model_terms(GEOMETRY, mult=mult, norm=mult)
    with pytest.raises(InputError, match="two forms"):
        model_terms(GEOMETRY, additive=additive, background=additive)
    with pytest.raises(InputError, match="cannot make 13 subsets"):
        osem(model, 1, 13)
