import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

from petbayes.core.errors import InputError
from petbayes.core.image import Grid
from petbayes.core.scanner import POSITIONS, Geometry, Scanner, Segment, cylinder, preset
from petbayes.core.threads import using_threads
from petbayes.io.interfile import read_image, read_sinogram
from petbayes.projection import entries
from petbayes.projection import projector as module
from petbayes.projection.projector import Projector

SCANNER = Scanner(12, 48, 110.0, 5.0, 4.0, 4.0, 21, 7.0, 15, 70.0, 150.0)
MIXED = (Segment(-2, -2, 10), Segment(-1, 1, 23), Segment(2, 2, 10))  # as GE's scanners have
GEOMETRIES = {
    "2D": Geometry.of(replace(SCANNER, rings=1)),
    "2D TOF": Geometry.of(replace(SCANNER, rings=1), tof_mashing=1),
    "span 1": Geometry.of(SCANNER),
    "span, mashing, arc": Geometry.of(SCANNER, span=5, mashing=2, arc_corrected=True),
    "oblique TOF": Geometry.of(SCANNER, span=7, tof_mashing=3),
    "mixed": replace(Geometry.of(SCANNER), segments=MIXED),
    "long": Geometry.of(replace(SCANNER, rings=40, ring_spacing=2.0), span=11, mashing=4),
}


def misfit(ours, truth):
    return np.linalg.norm(ours - truth) / np.linalg.norm(truth)


def blob_image(grid, centre, sigma):
    world = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, 3))
    return np.exp(-((world - centre) ** 2).sum(axis=3) / (2 * sigma**2))


def blob_sinogram(geometry, centre, sigma):
    """The exact integrals of a Gaussian, from the scanner's dimensions alone."""
    scanner = geometry.scanner
    x, y, z = np.multiply(centre, POSITIONS[geometry.position])
    phi, s = geometry.angles[:, None, None, None], geometry.distances()[:, None, None]
    lines = [
        (scanner.ring_spacing * (line - (g.planes - 1) / 2) * g.step / 2, g.ring_difference)
        for g in geometry.segments
        for line in range(g.planes)
    ]
    middle, difference = np.transpose(lines)
    tilt = np.arctan(difference * scanner.ring_spacing / (2 * np.sqrt(scanner.radius**2 - s**2)))
    across, along = x * np.cos(phi) + y * np.sin(phi) - s, x * np.sin(phi) - y * np.cos(phi)
    height = z - (scanner.rings - 1) * scanner.ring_spacing / 2 - middle
    beside = along * np.sin(tilt) + height * np.cos(tilt)
    total = math.sqrt(2 * math.pi) * sigma * np.exp(-(across**2 + beside**2) / (2 * sigma**2))
    if not geometry.tof_mashing:
        return total
    width = geometry.tof_mashing * scanner.tof_bin_time * 0.1499
    spread = math.hypot(sigma, scanner.tof_resolution * 0.1499 / 2.3548)
    edges = (np.arange(geometry.tof_bins + 1) - geometry.tof_bins / 2)[:, None] * width
    return total * np.diff(
        ndtr((edges - along * np.cos(tilt) + height * np.sin(tilt)) / spread), axis=2
    )


def middle_of(geometry):
    z = (geometry.scanner.rings - 1) * geometry.scanner.ring_spacing / 2
    return np.array([17.0, -9.0, POSITIONS[geometry.position][2] * z])


@pytest.mark.parametrize("name", GEOMETRIES)
def test_it_gives_the_line_integrals_of_a_gaussian(name):
    geometry = GEOMETRIES[name]
    grid, centre = geometry.grid(72, 1.5), middle_of(geometry)
    ours = Projector(geometry, grid, scale=1.0, rays=1).forward(blob_image(grid, centre, 7))
    assert misfit(ours, blob_sinogram(geometry, centre, 7)) < 0.012


@pytest.mark.parametrize("position", POSITIONS)
def test_any_order_and_direction_of_the_axes_is_the_right_way_round(position):
    geometry = replace(GEOMETRIES["span, mashing, arc"], position=position)
    centre = middle_of(geometry) + np.array([0, 0, 3])
    truth = blob_sinogram(geometry, centre, 7)
    signs = itertools.cycle(itertools.product((1, -1), repeat=3))
    for order in itertools.permutations(range(3)):
        affine = np.eye(4)
        affine[:3, :3] = np.diag(np.multiply([1.7, 2.1, 1.0], next(signs)))[:, order]
        shape = tuple(np.array([40, 33, 50])[list(order)].tolist())
        affine[:3, 3] = centre + 1 - affine[:3, :3] @ np.divide(shape, 2)
        grid = Grid(shape, affine)
        ours = Projector(geometry, grid, scale=1.0, rays=1).forward(blob_image(grid, centre, 7))
        assert misfit(ours, truth) < 0.02


def test_a_finer_grid_with_the_same_scale_gives_the_same_sinogram():
    geometry = cylinder(24, 40, 3.0)
    grid = geometry.grid()
    fine = grid.refined((3, 3, 1))
    centre = middle_of(geometry)
    projector = Projector(geometry, fine, scale=3.0)
    coarse = Projector(geometry, grid).forward(blob_image(grid, centre, 12))
    assert projector.rays == 3
    assert misfit(projector.forward(blob_image(fine, centre, 12)), coarse) < 0.005


def assert_adjoint(projector, frames=()):
    rng = np.random.default_rng(0)
    x = rng.random(projector.grid.shape + frames, np.float32)
    y = rng.random(projector.shape + frames, np.float32) ** 8
    there, back = projector.forward(x) * y, projector.adjoint(y) * x
    assert there.sum(dtype=float) == pytest.approx(back.sum(dtype=float), rel=1e-5)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_the_matrix_the_adjoint_and_the_diagonal_are_those_of_the_projection(name):
    geometry = GEOMETRIES[name]
    projector = Projector(geometry, geometry.grid(13, 7.0), rays=1).subset(1, 3)
    matrix, rng = projector.matrix(), np.random.default_rng(1)
    x, y = rng.random(projector.grid.shape), rng.standard_normal(projector.shape)
    assert_adjoint(projector)
    assert misfit(projector.forward(x).ravel(), matrix @ x.ravel()) < 1e-6
    assert misfit(projector.adjoint(y).ravel(), matrix.T @ y.ravel()) < 1e-5
    assert misfit(projector.diagonal(y).ravel(), matrix.power(2).T @ y.ravel()) < 1e-5


@pytest.mark.parametrize(("name", "size"), [("hr+", 128), ("mmr", 172)])
def test_the_adjoint_on_real_scanners(name, size):
    geometry = preset(name)
    assert_adjoint(Projector(geometry, geometry.grid(size, 550 / size)).subset(5, 37))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(list(GEOMETRIES)),
    st.tuples(*[st.integers(1, 9)] * 3),
    st.tuples(*[st.floats(0.7, 60) | st.floats(-60, -0.7)] * 3),
    st.permutations(range(3)),
    st.tuples(*[st.floats(-150, 150)] * 2),
)
def test_on_any_grid_the_three_forms_agree(name, shape, steps, order, shift):
    affine = np.eye(4)
    affine[:3, :3], affine[:2, 3] = np.diag(steps)[:, order], shift
    projector = Projector(GEOMETRIES[name], Grid(shape, affine), rays=2).subset(0, 5)
    x = np.random.default_rng(0).random(shape)
    ours = projector.forward(x).ravel()
    assert ours.min() >= 0
    assert ours == pytest.approx(projector.matrix() @ x.ravel(), abs=1e-5 * float(ours.max()))
    assert_adjoint(projector)


@pytest.mark.parametrize(("name", "frames"), [("2D", 19), ("2D", 16), ("oblique TOF", 2)])
def test_frames_and_subsets_are_parts_of_the_whole(name, frames):
    geometry = GEOMETRIES[name]
    projector = Projector(geometry, geometry.grid(12, 8.0))
    images = np.random.default_rng(0).random((*projector.grid.shape, frames))
    together = projector.forward(images)
    assert misfit(together[..., -1], projector.forward(images[..., -1])) < 1e-6
    assert np.array_equal(together[2::5], projector.subset(2, 5).forward(images))
    assert_adjoint(projector, (frames,))


@pytest.mark.parametrize("name", ["2D", "long", "oblique TOF"])
def test_the_result_does_not_depend_on_the_threads(name, monkeypatch):
    geometry = GEOMETRIES[name]
    projector = Projector(geometry, geometry.grid(37, 3.0))
    x = np.random.default_rng(0).random(projector.grid.shape)
    with using_threads(1):
        expected = projector.adjoint(projector.forward(x))
    monkeypatch.setattr(module, "_WORK_PER_THREAD", 1)
    for threads in (2, 5):
        monkeypatch.setattr(module, "thread_count", lambda threads=threads: threads)
        assert np.array_equal(projector.adjoint(projector.forward(x)), expected)


def test_grids_that_it_cannot_serve_are_refused(monkeypatch):
    geometry = GEOMETRIES["span 1"]
    turned, beyond = geometry.grid(), geometry.grid()
    turned.affine[0, 1], beyond.affine[2, 3] = 0.1, 500
    for cause, grid in {"oblique": turned, "beyond the ends": beyond}.items():
        with pytest.raises(InputError, match=cause):
            Projector(geometry, grid)
    monkeypatch.setattr(entries, "MAX_ENTRIES", 1000)
    with pytest.raises(InputError, match="stores no matrix"):
        Projector(geometry, geometry.grid(8)).matrix()


@pytest.mark.parametrize(
    ("case", "method", "limit"),
    [
        ("1_2d_noarc", "parallelproj", 1e-4),
        ("1_2d_noarc", "raytrace10", 0.01),
        ("2_3d_span1", "parallelproj", 1e-3),
        ("3_3d_span3_mash2_arc", "raytrace10", 0.03),
        ("4_3d_tof", "raytrace10", 0.01),
    ],
)
def test_it_gives_stirs_projections(data, case, method, limit):
    phantom = read_image(data / "stir_interop" / case / "phantom.hv")
    theirs = read_sinogram(data / "stir_interop" / case / f"fwd_{method}.hs")
    projector = Projector(theirs.geometry, phantom.grid)
    assert misfit(projector.forward(phantom.values), theirs.values) < limit
    assert_adjoint(projector)
