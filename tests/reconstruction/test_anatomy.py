"""Registration, the counts' sharpness and the search for lesions, against simulated truth."""

from functools import partial

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petbayes.core.image import Grid, Image
from petbayes.core.scanner import cylinder
from petbayes.projection.system import system_model
from petbayes.reconstruction.lesions import find_lesions
from petbayes.reconstruction.likelihood import count_model
from petbayes.reconstruction.pilot import Pilot
from petbayes.reconstruction.registration import register
from petbayes.reconstruction.resolution import match_resolution
from petbayes.reconstruction.tissue_fit import TissueFit
from petbayes.simulation.counts import finer, simulate_counts
from petbayes.simulation.mistakes import moved, shifted_border, warped
from petbayes.simulation.phantom import ball, brain_activity, brain_labels
from petbayes.spatial.fractions import tissue_fractions
from petbayes.spatial.resample import resample
from petbayes.spatial.rigid import Motion

SLICE = cylinder(96, 100, 2.0)
GRID = SLICE.grid(96)
LABELS = brain_labels(finer(GRID), 5)
ACTIVITY = brain_activity(LABELS, 0.15, 5)


def pilot_of(activity, geometry=SLICE, grid=GRID, counts=1e6, psf=None):
    rng = np.random.default_rng(0)
    scan = simulate_counts(
        [activity], np.ones(1), geometry, scale=grid.voxel_size[0], counts=counts, rng=rng, psf=psf
    )
    return Pilot.of(count_model(system_model(geometry, grid), scan.prompts[..., 0], scan.mult))


@pytest.fixture(scope="module")
def healthy():
    return pilot_of(ACTIVITY)


def search(pilot, labels=LABELS):
    fit = TissueFit.of(tissue_fractions(labels, GRID), pilot)
    return find_lesions(match_resolution(fit).fit, np.random.default_rng(0))


def distance_left(motion, wrong, right):
    """The root mean square distance of the moved labels from where they belong."""
    index = np.argwhere(right.values)[::20]
    placed = Grid(wrong.grid.shape, motion.matrix @ wrong.grid.affine).to_world(index)
    return np.sqrt(np.mean(np.sum((placed - right.grid.to_world(index)) ** 2, axis=1)))


def test_a_motion_is_scipys_rotation_about_its_centre():
    centre, shift, turn = np.random.default_rng(0).normal(size=(3, 3))
    matrix = Motion(centre, shift, turn).matrix
    np.testing.assert_allclose(matrix[:3, :3], Rotation.from_rotvec(turn).as_matrix(), atol=1e-12)
    np.testing.assert_allclose((matrix @ [*centre, 1])[:3], centre + shift)


@pytest.mark.parametrize(("mm", "degrees"), [(4, 3), (15, -10)])
def test_labels_are_brought_back(healthy, mm, degrees):
    wrong = moved(LABELS, mm, degrees)
    motion, _ = register(partial(tissue_fractions, wrong, GRID), healthy)
    assert distance_left(motion, wrong, LABELS) < 0.2


def test_aligned_labels_are_left_alone(healthy):
    motion, _ = register(partial(tissue_fractions, LABELS, GRID), healthy)
    np.testing.assert_array_equal(motion.matrix, np.eye(4))


def test_a_volume_is_registered_about_all_three_axes():
    geometry = cylinder(32, 36, 6.0, rings=8, ring_spacing=12.0, span=15)
    grid = geometry.grid(34)
    labels = brain_labels(Grid((68, 68, 50), grid.refined((2, 2, 2)).affine), 1)
    labels.grid.affine[2, 3] += 30  # the head reaches beyond both ends of the scanner
    pilot = pilot_of(brain_activity(labels, 0.1), geometry, grid, counts=1e7)
    error = Motion(np.array([0, 0, -42.0]), np.array([3.0, -2, 4]), np.radians([3, -2, 2]))
    wrong = Image(labels.values, Grid(labels.grid.shape, error.matrix @ labels.grid.affine))
    motion, _ = register(partial(tissue_fractions, wrong, grid), pilot)
    assert distance_left(motion, wrong, labels) < 1  # a sixth of a voxel


def test_a_missing_blur_is_measured_and_is_no_finding():
    pilot = pilot_of(ACTIVITY, psf=5.0)
    resolution = match_resolution(TissueFit.of(tissue_fractions(LABELS, GRID), pilot))
    assert resolution.missing_fwhm == pytest.approx(5.0, abs=0.6)
    found = find_lesions(resolution.fit, np.random.default_rng(0))
    assert not found.lesions
    assert found.misfit < 1.5
    sharp = tissue_fractions(LABELS, GRID)
    expected = ndimage.gaussian_filter(sharp.dense(), 5.0 / 2.355 / 2, axes=(0, 1))
    np.testing.assert_allclose(resolution.softened(sharp).dense(), expected, atol=0.06)


@pytest.mark.parametrize("rays", [1, 8])
def test_exact_chords_of_thin_rings_give_their_mean(rays):
    """Counts from a closed form, in bins that are one line or a strip, and not from a projector."""
    angles = np.arange(10) * np.pi / 5 + 0.1
    rings = [(0.3, 0.7, 80), *((50 * np.cos(a), 50 * np.sin(a), 8 + a / 2) for a in angles)]
    discs = [(x, y, r - 4 * inner, 3 - 6 * inner) for x, y, r in rings for inner in (0, 1)]
    fine = GRID.refined((8, 8, 1))
    points = fine.to_world(np.moveaxis(np.indices(fine.shape), 0, -1)) @ SLICE.to_world[:3, :3]
    offsets = SLICE.distances()[:, None] + 2 * (np.arange(rays) + 0.5) / rays - 1
    activity, lines = 0, 0
    for x, y, radius, level in [(*rings[0], 1), *discs]:
        activity += level * (np.hypot(points[..., 0] - x, points[..., 1] - y) < radius)
        u = offsets - (x * np.cos(SLICE.angles) + y * np.sin(SLICE.angles))[:, None, None]
        lines += level * np.sqrt(np.maximum(radius**2 - u**2, 0)).mean(axis=2, dtype=np.float32)
    fractions, lines = tissue_fractions(Image(activity, fine), GRID), lines[..., None, None]
    fit = TissueFit.of(fractions, Pilot.of(count_model(system_model(SLICE, GRID), lines)))
    truth = fractions.averaging()[1] @ resample(Image(activity, fine), GRID).values.ravel()
    before, after = (
        fractions.averaging()[1] @ each.image.ravel() / truth - 1
        for each in (fit, match_resolution(fit).fit)
    )
    assert before > 0.02
    assert abs(after) < 0.3 * before


def test_the_projectors_own_blur_is_taken_out():
    fractions = tissue_fractions(LABELS, GRID)
    truth = fractions.averaging()[2] @ resample(ACTIVITY, GRID).values.ravel()
    plain = TissueFit.of(fractions, pilot_of(ACTIVITY, counts=1e8))
    before, after = (
        fractions.averaging()[2] @ fit.image.ravel() / truth - 1
        for fit in (plain, match_resolution(plain).fit)
    )
    assert before > 0.007
    assert abs(after) < 0.6 * before


@pytest.mark.parametrize(("centre", "factor"), [((-30, 35, 0), 4.0), ((11, -14, 0), 0.25)])
def test_a_lesion_is_outlined(centre, factor):
    inside = ball(LABELS.grid, centre, 12.0)
    activity = Image(np.where(inside, factor, 1) * ACTIVITY.values, LABELS.grid)
    found = search(pilot_of(activity))
    (lesion,) = found.lesions
    assert np.linalg.norm(lesion.outline.centre - centre) < 1.5
    assert lesion.outline.diameter == pytest.approx(12, abs=2)
    within, around = lesion.probes @ resample(activity, GRID).values.ravel()
    assert within / around == pytest.approx(factor, rel=0.3)
    before = tissue_fractions(LABELS, GRID)
    np.testing.assert_allclose(found.fractions.inside(), before.inside(), atol=1e-3)
    assert found.fractions.classes.max() > before.classes.max()


def test_a_faint_cold_lesion_in_white_matter_is_found():
    inside = ball(LABELS.grid, (-30, 35, 0), 11.0)
    (lesion,) = search(pilot_of(Image(~inside * ACTIVITY.values, LABELS.grid))).lesions
    assert lesion.outline.contrast < -0.8


def test_true_labels_leave_only_noise(healthy):
    found = search(healthy)
    assert not found.lesions
    assert 0.8 < found.misfit < 1.4


@pytest.mark.parametrize(
    "wrong",
    [partial(shifted_border, mm=-1), partial(warped, mm=1, rng=np.random.default_rng(0))],
)
def test_wrong_borders_are_a_misfit_and_no_finding(healthy, wrong):
    found = search(healthy, wrong(LABELS))
    assert not found.lesions
    assert found.misfit > search(healthy).misfit + 0.1
