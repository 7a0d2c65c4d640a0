import numpy as np

from petbayes.core.image import Grid
from petbayes.simulation.phantom import CORTEX, WHITE, brain_activity, brain_labels, smooth_field

SLICE = Grid((90, 100, 1), np.diag([2.0, 2.0, 6.0, 1.0]))


def test_the_phantom_is_the_same_at_any_resolution():
    coarse, fine = brain_labels(SLICE, 3), brain_labels(SLICE.refined((3, 3, 1)), 3)
    assert np.mean(fine.values[1::3, 1::3] == coarse.values) > 0.999
    assert set(np.unique(coarse.values)) == {0, 1, 2, 3, 4}


def test_left_differs_from_right_and_seeds_differ():
    cortex = brain_labels(SLICE, 0).values == CORTEX
    for other in (cortex[::-1], brain_labels(SLICE, 1).values == CORTEX):
        assert (cortex & other).sum() < 0.8 * cortex.sum()


def test_the_field_has_unit_variance_and_its_stated_smoothness():
    grid = Grid((60, 60, 60), np.diag([10.0, 10.0, 10.0, 1.0]))
    field = smooth_field(grid, np.random.default_rng(0))
    assert abs(field.var() - 1) < 0.05
    at_30_mm = np.mean(field[3:] * field[:-3])  # a blur of FWHM w leaves 1/4 at a lag of w
    assert abs(at_30_mm - 0.25) < 0.15


def test_activity_follows_the_labels():
    labels = brain_labels(SLICE)
    activity = brain_activity(labels).values
    assert (activity[labels.values == CORTEX] == 4).all()
    assert (activity[labels.values == WHITE] == 1).all()
    assert not activity[labels.values <= 1].any()
