import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import petbayes
from petbayes.io.sidecar import sidecar_keys
from petbayes.kinetics.drive import Drive
from petbayes.simulation import curves as simulated

FRAMES, BLOOD = simulated.standard_frames(), simulated.bolus_input()
SHAPE = (28, 24, 20)
LESION = np.linalg.norm(np.indices(SHAPE).T - (9, 12, 10), axis=-1).T < 4


def fit(image, **options):
    return petbayes.fit(image, blood=BLOOD, sidecar=sidecar_keys(FRAMES, "C11"), **options)


@pytest.fixture(scope="module")
def phantom():
    rng = np.random.default_rng(0)
    fields = gaussian_filter(rng.standard_normal((*SHAPE, 4)), 4, axes=(0, 1, 2))
    spread = 0.08 * fields / fields.std() + 0.04 * rng.standard_normal(fields.shape)
    constants = (0.3, 0.2, 0.2, 0.08) * np.exp(spread)
    constants[LESION, 2] /= 2
    curves = simulated.two_tissue_curves(Drive.of(FRAMES, BLOOD), constants, 0.04)
    noise = gaussian_filter(rng.standard_normal(curves.shape), 1, axes=(0, 1, 2), mode="wrap")
    noisy = curves + simulated.noise_sd(FRAMES, curves, 0.08) * noise / noise.std()
    return noisy, simulated.distribution_volume(constants)


def test_pooling_lowers_the_error_spares_a_lesion_and_covers(phantom):
    image, truth = phantom
    alone, pooled = fit(image), fit(image, pool=True)
    assert np.mean((pooled["VT"] - truth) ** 2) < 0.55 * np.mean((alone["VT"] - truth) ** 2)
    assert pooled["VT"][LESION].mean() == pytest.approx(truth[LESION].mean(), rel=0.05)
    assert np.mean((pooled["VT_lo"] < truth) & (truth < pooled["VT_hi"])) > 0.88
    assert np.median(pooled["VT_sd"]) < np.median(alone["VT_sd"])


def test_a_missing_voxel_does_not_spread_and_threads_do_not_matter(phantom):
    image = phantom[0][:12, :12, :8].copy()
    image[5, 5, 5, 3], image[0, 0, 0] = np.nan, 0
    one, two = (fit(image, pool=True, threads=threads)["VT"] for threads in (1, 2))
    assert np.isnan(one).sum() == 2
    np.testing.assert_array_equal(one, two)


def test_a_noise_free_slice_is_left_as_it_is(phantom):
    image = simulated.two_tissue_curves(Drive.of(FRAMES, BLOOD), (0.3, 0.2, 0.2, 0.08), 0.04)
    scale = np.where(np.arange(30)[:, None, None] < 15, 1, 0.5) * np.ones((30, 30, 1))
    image = scale[..., None] * image
    np.testing.assert_allclose(fit(image, pool=True)["VT"], fit(image)["VT"], rtol=0.01)


def test_too_small_an_image_is_refused(phantom):
    with pytest.raises(petbayes.InputError, match="500 voxels"):
        fit(phantom[0][:5, :5, :5], pool=True)
