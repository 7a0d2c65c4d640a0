import nibabel
import numpy as np
import pytest

import petbayes
from petbayes.core.image import Grid, Image
from petbayes.core.scanner import cylinder
from petbayes.core.sinogram import Sinogram
from petbayes.io.interfile import read_image, read_sinogram, write_sinogram

GEOMETRY = cylinder(12, 24, 4.0, rings=6, ring_spacing=8.0, span=3)


def blob(affine, shape):
    grid = Grid(shape, affine)
    world = grid.to_world(np.moveaxis(np.indices(shape), 0, 3))
    return Image(np.exp(-((world - [12, -5, -18]) ** 2).sum(axis=3) / 150), grid)


@pytest.fixture
def files(tmp_path):
    image = blob(GEOMETRY.grid().affine, GEOMETRY.grid().shape)
    nibabel.save(nibabel.Nifti1Image(image.values, image.grid.affine), tmp_path / "image.nii")
    write_sinogram(tmp_path / "like.hs", Sinogram(np.zeros(GEOMETRY.shape), GEOMETRY))
    (tmp_path / "like.s").unlink()  # a template needs no data
    return tmp_path / "image.nii", "--like", tmp_path / "like.hs", "--out"


def test_the_command_gives_stirs_sinogram_from_either_format(data, command, tmp_path):
    folder = data / "stir_interop/1_2d_noarc"
    phantom = read_image(folder / "phantom.hv")
    nifti = nibabel.as_closest_canonical(nibabel.Nifti1Image(phantom.values, phantom.grid.affine))
    nibabel.save(nifti, tmp_path / "phantom.nii.gz")
    theirs = read_sinogram(folder / "fwd_raytrace10.hs")
    for image in (folder / "phantom.hv", tmp_path / "phantom.nii.gz"):
        like, out = folder / "fwd_raytrace10.hs", tmp_path / "new" / "lines.hs"
        assert command("project", image, "--like", like, "--out", out, "--overwrite")[0] == 0
        ours = read_sinogram(out)
        assert ours.geometry == theirs.geometry
        assert np.linalg.norm(ours.values - theirs.values) < 0.01 * np.linalg.norm(theirs.values)


def test_an_oblique_image_with_frames_lands_where_its_affine_says():
    straight = blob(GEOMETRY.grid().affine, GEOMETRY.grid().shape)
    affine = np.array([[1.6, -1.2, 0, 4], [1.2, 1.6, 0, -61], [0, 0, 2, -58], [0, 0, 0, 1]])
    turned = blob(affine, (40, 40, 40))
    frames = Image(turned.values[..., None] * [0, 2], turned.grid)
    expected = petbayes.project(straight, GEOMETRY).values
    ours = petbayes.project(frames, GEOMETRY, scale=4.0).values
    assert not ours[..., 0].any()
    assert np.linalg.norm(ours[..., 1] / 2 - expected) < 0.04 * np.linalg.norm(expected)


def test_an_earlier_result_is_kept(command, files, tmp_path):
    assert command("project", *files, tmp_path / "lines")[0] == 0
    earlier = (tmp_path / "lines.s").read_bytes()
    status, printed = command("project", *files, tmp_path / "lines.hs", "--psf", 9)
    assert (status, "--overwrite" in printed) == (2, True)
    assert (tmp_path / "lines.s").read_bytes() == earlier
    assert command("project", *files, tmp_path / "lines.hs", "--psf", 9, "--overwrite")[0] == 0
    assert read_sinogram(tmp_path / "lines.hs").values.max() < np.frombuffer(earlier, "<f4").max()


@pytest.mark.parametrize(
    ("value", "z", "options", "cause"),
    [
        (np.nan, 0, [], "image.nii: Some of its voxels are NaN"),
        (1, 300, [], "image.nii: It lies mostly outside the scanner"),
        (1, 0, ["--psf", "-2"], "--psf"),
        (1, 0, ["--scale", "0"], "--scale"),
    ],
)
def test_bad_input_leaves_nothing(command, files, tmp_path, value, z, options, cause):
    grid = GEOMETRY.grid(4)
    grid.affine[2, 3] = z
    nibabel.save(nibabel.Nifti1Image(np.full(grid.shape, value, "f4"), grid.affine), files[0])
    status, printed = command("project", *files, tmp_path / "lines.hs", *options)
    assert (status, cause in printed) == (2, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["image.nii", "like.hs"]
