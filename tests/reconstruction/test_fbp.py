from dataclasses import replace

import numpy as np
import pytest

from petbayes.core.scanner import Geometry, Scanner
from petbayes.projection.projector import Projector
from petbayes.reconstruction.fbp import fbp
from petbayes.reconstruction.likelihood import CountModel

SCANNER = Scanner(12, 128, 150.0, 0.0, 8.0, 4.0, 56, 5.0, 9, 400.0, 300.0)
GEOMETRIES = {
    "2D": Geometry.of(replace(SCANNER, rings=1)),
    "2D, arc-corrected, TOF": Geometry.of(
        replace(SCANNER, rings=1), arc_corrected=True, tof_mashing=3
    ),
    "span 1": Geometry.of(SCANNER, max_ring_difference=7),
    "span 3": Geometry.of(SCANNER, span=3, max_ring_difference=7),
    "direct planes only": Geometry.of(SCANNER, max_ring_difference=0),
}


def phantom(grid):
    """A cylinder with a hot spot far from the axis, which single-slice rebinning would smear."""
    x, y, z = np.indices(grid.shape) - np.array([23, 23, grid.shape[2] // 2]).reshape(3, 1, 1, 1)
    spot = 4 * np.exp(-((x - 14) ** 2 + (y + 6) ** 2 + z**2) / 12)
    return (np.exp(-(((x**2 + y**2) / 250) ** 3)) + spot).astype(np.float32)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_it_inverts_the_model(name):
    geometry = GEOMETRIES[name]
    operator = Projector(geometry, geometry.grid(47), scale=2.5)
    truth, rng = phantom(operator.grid), np.random.default_rng(0)
    mult = rng.uniform(0.5, 1, geometry.without_tof().shape).astype(np.float32)
    mult[rng.random(mult.shape) < 0.1] = mult[5] = 0
    if geometry.scanner.rings > 1 and len(geometry.segments) > 1:
        mult[..., 3] = 0
    additive = rng.random(geometry.shape, np.float32)
    image = fbp(CountModel(operator, mult * (operator.forward(truth) + additive), mult, additive))
    assert np.linalg.norm(image - truth) < 0.05 * np.linalg.norm(truth)
    assert image[18:28, 18:28].mean() == pytest.approx(1, abs=0.01)
    assert image.max() > (0.85 if name == "direct planes only" else 0.9) * truth.max()


def test_it_is_linear_in_counts_of_either_sign_and_takes_frames():
    geometry = GEOMETRIES["2D"]
    operator = Projector(geometry, geometry.grid(20, 7.0))
    one, other = np.random.default_rng(0).standard_normal((2, *geometry.shape), np.float32)
    images = fbp(CountModel(operator, np.stack([one, other, one - 2 * other], axis=4)))
    assert images[..., 2] == pytest.approx(images[..., 0] - 2 * images[..., 1], abs=1e-5)
    assert images.std() > 0.01
