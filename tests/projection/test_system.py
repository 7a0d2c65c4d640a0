import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petbayes.core.errors import InputError
from petbayes.core.image import Grid, Image
from petbayes.core.scanner import Geometry, Scanner, cylinder, preset
from petbayes.projection.blur import Blur
from petbayes.projection.memory import check_memory
from petbayes.projection.projector import Projector
from petbayes.projection.system import attenuation_factors, system_model

TOF = Geometry.of(Scanner(4, 48, 150.0, 0.0, 6.0, 8.0, 17, 0.0, 5, 300.0, 400.0), tof_mashing=1)


def water_cylinder(turn=0.0, planes=24, value=0.096):
    """80 mm wide, on a grid of 2 mm that is turned about the axis."""
    affine = np.eye(4)
    affine[:3, :3] = 2 * Rotation.from_euler("z", turn, degrees=True).as_matrix()
    affine[:3, 3] = affine[:3, :3] @ [-30, -30, -16]
    x, y = 2.0 * (np.indices((61, 61, planes))[:2] - 30)
    return Image(value * np.clip((40 - np.hypot(x, y)) / 2 + 0.5, 0, 1), Grid(x.shape, affine))


@pytest.mark.parametrize("turn", [0, 180, 25])
def test_attenuation_is_that_of_the_whole_chord_on_any_grid(turn):
    factors = attenuation_factors(water_cylinder(turn), TOF)
    assert factors.shape == TOF.without_tof().shape
    direct = factors[:, 8, 0, TOF.segment_planes[3]]
    assert direct == pytest.approx(np.exp(-0.096 * 8) + 0 * direct, rel=0.01)
    assert (factors[:, 0] == 1).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"value": 0.0096}, "1/cm"),
        ({"value": 1000}, "1/cm"),
        ({"value": -1}, "1/cm"),
        ({"value": np.nan}, "NaN"),
        ({"planes": 14}, "stops within"),
        ({"planes": 4}, "outside the scanner"),
    ],
)
def test_a_wrong_mu_map_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        attenuation_factors(water_cylinder(**options), TOF)


def test_the_blur_is_scipys_gaussian():
    grid = Grid((20, 9, 14), np.diag([1.0, 2.0, 1.5, 1.0]))
    images = np.random.default_rng(0).random((*grid.shape, 2))
    sigmas = [*(6 / 2.35482 / grid.voxel_size), 0]
    blur = Blur.gaussian(grid, 6)
    assert blur(images) == pytest.approx(
        ndimage.gaussian_filter(images, sigmas, mode="constant"), abs=2e-3
    )
    assert blur.matrix() @ images.reshape(-1, 2) == pytest.approx(blur(images).reshape(-1, 2), 1e-5)


@pytest.mark.parametrize("fwhm", [1.0, 3.0, 9.0])
def test_a_blur_has_its_variance_even_within_a_voxel_and_leaves_a_slice_whole(fwhm):
    grid = cylinder(bin_size=4).grid(21)
    point = np.zeros(grid.shape)
    point[10, 10] = 1
    profile = Blur.gaussian(grid, fwhm)(point).sum(axis=(1, 2))
    assert profile.sum() == pytest.approx(1)
    assert profile @ (4 * (np.arange(21) - 10)) ** 2 == pytest.approx((fwhm / 2.35482) ** 2, 0.01)


def test_the_system_with_a_psf_blurs_then_projects():
    geometry = cylinder(16, 24, 4.0, rings=4, ring_spacing=8.0, span=3)
    grid, rng = geometry.grid(20), np.random.default_rng(0)
    system = system_model(geometry, grid, psf=7.0)
    inside = geometry.field_of_view(grid)
    x, y = rng.random(grid.shape) * inside, rng.random(system.shape)
    expected = Projector(geometry, grid).forward(Blur.gaussian(grid, 7.0)(x))
    assert system.forward(x) == pytest.approx(expected, abs=1e-5)
    assert np.sum(system.adjoint(y) * x) == pytest.approx(np.sum(expected * y), rel=1e-5)
    exact = (system.matrix().power(2).T @ y.ravel()).reshape(grid.shape)
    assert 1 / 1.5 < np.median((system.diagonal(y) / exact)[inside]) < 1.5  # it only preconditions


def test_a_job_beyond_the_memory_is_refused():
    geometry = preset("mmr")
    check_memory(cylinder(), cylinder().grid(), sinograms=5, images=60)
    with pytest.raises(InputError, match="GB of memory"):
        check_memory(geometry, geometry.grid(voxel_size=0.01), sinograms=5, images=6)
