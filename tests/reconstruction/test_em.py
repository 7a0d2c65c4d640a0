import numpy as np
import pytest
from scipy import ndimage

from benchmarks.scanners.agreement import region_means
from petbayes.core.image import Image
from petbayes.core.scanner import cylinder
from petbayes.io.interfile import read_image, read_sinogram
from petbayes.projection.system import stir_scale, system_model
from petbayes.reconstruction.em import default_subsets, mlem, osem
from petbayes.reconstruction.fbp import fbp
from petbayes.reconstruction.likelihood import count_model


def test_mlem_keeps_the_counts_and_raises_the_likelihood():
    geometry = cylinder(24, 24, 4.0)
    operator, rng = system_model(geometry, geometry.grid()), np.random.default_rng(0)
    truth = rng.random(operator.grid.shape) * geometry.field_of_view(operator.grid)
    model = count_model(operator, rng.poisson(operator.forward(truth)).astype(np.float32))
    images = [mlem(model, iterations) for iterations in (1, 2, 10)]
    assert (np.diff([model.value(image) for image in images]) < 0).all()
    assert model.mean(images[2]).sum() == pytest.approx(model.counts(), rel=1e-5)
    assert not mlem(model.with_prompts(0 * model.prompts), 2).any()


@pytest.mark.parametrize(("views", "subsets"), [(192, 16), (252, 18), (144, 16), (8, 1), (199, 16)])
def test_default_subsets(views, subsets):
    assert default_subsets(views) == subsets


@pytest.mark.parametrize("factor", [1, 2])
def test_mlem_of_stirs_slice_has_the_phantoms_means_where_the_phantom_has_them(data, factor):
    phantom = read_image(data / "stir_interop/1_2d_noarc/phantom.hv")
    prompts = read_sinogram(data / "stir_interop/1_2d_noarc/fwd_raytrace10.hs")
    grid = prompts.geometry.grid(112 * factor, 2 / factor)
    operator = system_model(prompts.geometry, grid, scale=stir_scale(phantom.grid))
    image = mlem(count_model(operator, prompts.values), 50)
    levels, means = region_means(phantom, Image(image, grid))
    assert sorted(set(levels)) == [1, 7]
    assert means == pytest.approx(levels, rel=0.03)


@pytest.mark.parametrize(
    ("name", "iterations", "subsets"),
    [("mlem_parallelproj_20", 20, 1), ("osem_parallelproj_8subsets_32", 4, 8)],
)
def test_it_gives_stirs_images(data, name, iterations, subsets):
    folder = data / "stir_interop/2_3d_span1"
    theirs = read_image(folder / f"{name}.hv")
    terms = [
        read_sinogram(folder / f"{n}.hs") for n in ("prompts", "mult_factors", "additive_term")
    ]
    model = count_model(system_model(terms[0].geometry, theirs.grid), *(t.values for t in terms))
    error = osem(model, iterations, subsets) - theirs.values
    assert np.linalg.norm(error) < 0.005 * np.linalg.norm(theirs.values)


def test_the_utah_phantom_is_stirs(data):
    """STIR's image is six subset updates under a prior, so both are compared after smoothing."""
    theirs = read_image(data / "stir_utah/test_image_PM_QP_6.hv")
    prompts = read_sinogram(data / "stir_utah/Utahscat600k_ca_seg4.hs")
    model = count_model(system_model(prompts.geometry, theirs.grid), prompts.values)
    expected = ndimage.gaussian_filter(theirs.values, 1.5)[..., 2:-2]
    errors = []
    for image in (mlem(model, 6), osem(model, 1, 12), fbp(model)):
        ours = ndimage.gaussian_filter(image, 1.5)[..., 2:-2]
        error, *mirrored = (
            np.linalg.norm(seen - expected) / np.linalg.norm(expected)
            for seen in (ours, *(np.flip(ours, axis) for axis in range(3)))
        )
        errors.append(error)
        assert error < min(mirrored)
        assert np.corrcoef(ours.ravel(), expected.ravel())[0, 1] > 0.95
        assert ours.sum() == pytest.approx(expected.sum(), rel=0.06)
    assert errors[0] < 0.1
