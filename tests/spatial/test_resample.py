import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from petbayes.core.errors import InputError
from petbayes.core.image import Grid, Image
from petbayes.spatial.fractions import tissue_fractions
from petbayes.spatial.resample import resample, resample_labels

COARSE = Grid((6, 5, 4), np.array([[2, 0, 0, -5], [0, 2, 0, 3], [0, 0, 3, 7], [0, 0, 0, 1.0]]))
FINE = COARSE.refined((2, 2, 3))


def block_means(values):
    return values.reshape(6, 2, 5, 2, 4, 3).mean(axis=(1, 3, 5))


def random_labels(seed=0):
    return Image(np.random.default_rng(seed).choice([0, 3, 17, 1002], FINE.shape), FINE)


def test_a_finer_image_is_averaged_over_each_voxel():
    values = np.random.default_rng(0).random(FINE.shape)
    found = resample(Image(values, FINE), COARSE).values
    np.testing.assert_allclose(found, block_means(values), rtol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_order_and_direction_of_axes_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    labels, order, flipped = random_labels(seed), rng.permutation(3), rng.integers(3)
    values = np.flip(labels.values.transpose(order), flipped)
    affine = FINE.affine[:, [*order, 3]]
    affine[:, 3] += affine[:, flipped] * (values.shape[flipped] - 1)
    affine[:, flipped] *= -1
    stored = Image(values, Grid(values.shape, affine))
    np.testing.assert_array_equal(resample_labels(stored, FINE).values, labels.values)
    fractions = tissue_fractions(stored, COARSE)
    assert fractions.classes.tolist() == [3, 17, 1002]
    for label, found in zip(fractions.classes, np.moveaxis(fractions.dense(), -1, 0), strict=True):
        np.testing.assert_allclose(found, block_means(labels.values == label), atol=1e-6)


def test_a_transform_takes_the_grid_to_the_source():
    source = Grid((40, 40, 40), np.eye(4))
    ramp = source.to_world(np.moveaxis(np.indices(source.shape), 0, -1)) @ [1.0, 2.0, 3.0]
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_euler("xyz", [10, -20, 30], degrees=True).as_matrix()
    transform[:3, 3] = [20, 12, 6]
    moved = Grid(COARSE.shape, transform @ COARSE.affine)
    expected = moved.to_world(np.moveaxis(np.indices(COARSE.shape), 0, -1)) @ [1.0, 2.0, 3.0]
    found = resample(Image(ramp, source), COARSE, transform).values
    np.testing.assert_allclose(found, expected, atol=0.3)


def test_a_thin_slice_of_labels_fills_a_thick_slice():
    labels = Image(np.ones((8, 8, 1), int), Grid((8, 8, 1), np.eye(4)))
    grid = Grid((2, 2, 1), np.array([[2, 0, 0, 2], [0, 2, 0, 2], [0, 0, 6, 1], [0, 0, 0, 1.0]]))
    np.testing.assert_allclose(tissue_fractions(labels, grid).inside(), 1)


def test_regional_means_and_the_largest_class():
    values = np.zeros(FINE.shape, int)
    values[:3], values[3:8], values[3, 0], values[8, 0, 0] = 5, 9, 5, 9
    fractions = tissue_fractions(Image(values, FINE), COARSE)
    image = np.random.default_rng(0).random(COARSE.shape)
    upsampled = np.kron(image, np.ones((2, 2, 3)))
    expected = [upsampled[values == label].mean() for label in (5, 9)]
    np.testing.assert_allclose(fractions.averaging() @ image.ravel(), expected, rtol=1e-6)
    assert fractions.largest().values[[0, 1, 2, 4], 0, 0].tolist() == [5, 5, 9, 0]


@pytest.mark.parametrize(
    ("change", "shift", "message"),
    [
        (lambda v: v, 9, "barely overlaps"),
        (lambda v: 0 * v, 0, "None of its labels"),
        (lambda v: v / 2, 0, "whole numbers"),
        (lambda v: -v, 0, "whole numbers"),
        (lambda v: np.where(v == 3, np.nan, v), 0, "whole numbers"),
    ],
)
def test_bad_labels_are_refused(change, shift, message):
    affine = FINE.affine.copy()
    affine[0, 3] += shift
    with pytest.raises(InputError, match=message):
        tissue_fractions(Image(change(random_labels().values), Grid(FINE.shape, affine)), COARSE)
