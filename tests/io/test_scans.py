import contextlib
import gzip
import struct
import time
import tracemalloc

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from isal import igzip

from petbayes.core.errors import InputError
from petbayes.core.frames import Frames
from petbayes.core.image import Grid, Image
from petbayes.io.images import open_image, read_image
from petbayes.io.nifti import write_nifti
from petbayes.io.scans import read_scan
from petbayes.io.sidecar import sidecar_keys, write_sidecar
from tests.fuzzing import fuzzed

FRAMES = Frames.from_durations(np.array([10.0, 30, 60]))
KEYS = sidecar_keys(FRAMES, "F18", "kBq/mL")
AFFINE = np.array([[0, -2.0, 0, 9], [1.5, 0, 0, -4], [0, 0, 3, 1], [0, 0, 0, 1]])
VALUES = np.random.default_rng(0).uniform(1, 9, (6, 5, 4, 3)).astype(np.float32)


@pytest.mark.parametrize("name", ["pet.nii", "PET.NII.GZ"])
@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("dtype", ["<f4", ">f8", ">i2", "u1"])
def test_a_scan_reads_as_nibabel_reads_it(tmp_path, name, kind, dtype):
    header = kind.header_class(endianness=dtype[0] if dtype[0] in "<>" else None)
    image = kind(VALUES, AFFINE, header, dtype=np.dtype(dtype))
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a remark"))
    content = image.to_bytes()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("GZ") else content)
    write_sidecar(tmp_path / f"{name[:3]}.json", FRAMES, "F18", "kBq/mL")

    scan = read_scan(tmp_path / name, need_unit=True)

    expected = 1000 * kind.from_bytes(content).get_fdata()
    np.testing.assert_allclose(np.stack(list(scan.volumes()), axis=-1), expected, rtol=1e-6)
    np.testing.assert_allclose(scan.grid.affine, AFFINE)


def test_images_from_memory_are_read_and_left_unchanged(tmp_path):
    nibabel.save(nibabel.Nifti1Image(VALUES, AFFINE), tmp_path / "a.nii.gz")
    values = VALUES.copy()
    grid = Grid((6, 5, 4), AFFINE)
    sources = [nibabel.Nifti1Image(values, AFFINE), nibabel.load(tmp_path / "a.nii.gz")]
    for source in [*sources, Image(values, grid)]:
        voxels = read_scan(source, KEYS, need_unit=True).voxels()
        np.testing.assert_allclose(voxels.place(voxels.values[:, 1]), 1000 * VALUES[..., 1])
    np.testing.assert_array_equal(values, VALUES)


def test_masked_voxels_keep_their_places():
    values = VALUES.copy()
    values[0, 0, 0, 1] = np.nan
    scan = read_scan(nibabel.Nifti1Image(values, AFFINE), KEYS | {"Units": "Bq/mL"}, need_unit=True)
    wide, narrow = VALUES[..., 0] > 3, VALUES[..., 2] > 5
    seen = []

    voxels = scan.voxels(wide, seen.append).within(narrow)

    for frame in range(3):
        expected = np.where(wide & narrow, values[..., frame], np.nan)
        np.testing.assert_array_equal(voxels.place(voxels.values[:, frame]), expected)
        np.testing.assert_array_equal(voxels.take(seen[frame]), voxels.values[:, frame])
    mean = np.average(np.nan_to_num(values), axis=-1, weights=FRAMES.duration)
    np.testing.assert_allclose(voxels.mean, mean, rtol=1e-6)


def test_memory_follows_the_mask(tmp_path):
    values = np.random.default_rng(0).random((100, 100, 50, 1), np.float32).repeat(40, axis=3)
    write_nifti(tmp_path / "a.nii.gz", Image(values, Grid((100, 100, 50), AFFINE)))
    keys = sidecar_keys(Frames.from_durations(np.ones(40)), "F18")
    scan, mask = read_scan(tmp_path / "a.nii.gz", keys, need_unit=True), values[..., 0] < 0.01
    tracemalloc.start()
    scan.voxels(mask)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 5


def test_3d_formats(tmp_path):
    for image in (
        nibabel.MGHImage(VALUES[..., 0], AFFINE),
        nibabel.Nifti1Pair(VALUES[..., :1], AFFINE),
    ):
        path = tmp_path / ("a.mgz" if isinstance(image, nibabel.MGHImage) else "a.img")
        nibabel.save(image, path)
        np.testing.assert_array_equal(read_image(path).values, VALUES[..., 0])
        np.testing.assert_allclose(read_image(path).grid.affine, AFFINE, atol=1e-5)
        path.write_bytes(path.read_bytes()[:100])
        with pytest.raises(InputError, match="damaged"):
            read_image(path)


def test_metres_become_millimetres(tmp_path):
    image = nibabel.Nifti1Image(VALUES, np.diag([0.002, 0.002, 0.003, 1]))
    image.header.set_xyzt_units("meter")
    nibabel.save(image, tmp_path / "a.nii")
    np.testing.assert_allclose(open_image(tmp_path / "a.nii").grid.voxel_size, [2, 2, 3], rtol=1e-6)


WHOLE = nibabel.Nifti1Image(VALUES, AFFINE).to_bytes()
PACKED = gzip.compress(WHOLE)


def claiming(*shape):
    return WHOLE[:42] + struct.pack("<4h", *shape) + WHOLE[50:]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no whole NIfTI header"),
        (b"<html>Not found</html>" * 50, "no whole NIfTI header"),
        (WHOLE[:-4], "truncated"),
        (PACKED[:-200], "truncated"),
        (PACKED[:-8] + bytes(4) + PACKED[-4:], "damaged"),
        (gzip.compress(claiming(30000, 30000, 30000, 3)), "past the limit"),
        (gzip.compress(claiming(500, 500, 500, 3)), "truncated"),
        (claiming(6, -5, 4, 3), "Its shape is 6 × -5"),
        (claiming(6, 5, 4, 2), "2 frames, but .* lists 3"),
        (claiming(6, 5, 4, 1), "single frame"),
        (WHOLE[:70] + struct.pack("<h", 99) + WHOLE[72:], "header is damaged"),
        (WHOLE[:108] + struct.pack("<f", np.nan) + WHOLE[112:], "header is damaged"),
        (WHOLE[:280] + bytes(48) + WHOLE[328:], "where the voxels lie"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_name_the_cause_and_the_file(tmp_path, content, message):
    (tmp_path / "a.nii.gz").write_bytes(content)
    with pytest.raises(InputError, match=message) as error:
        read_scan(tmp_path / "a.nii.gz", KEYS, need_unit=True).voxels()
    assert error.value.source == str(tmp_path / "a.nii.gz")


def test_a_gzip_bomb_is_refused_at_once(tmp_path):
    zeros = igzip.compress(bytes(10_000_000), 3)
    header = gzip.compress(claiming(500, 500, 100, 3)[:352])
    (tmp_path / "a.nii.gz").write_bytes(header + zeros * 30)
    start = time.process_time()
    with pytest.raises(InputError, match=r"would unpack to 0\.3 GB"):
        read_scan(tmp_path / "a.nii.gz", KEYS, need_unit=True)
    assert time.process_time() - start < 1


def test_a_huge_phantom_that_is_nearly_empty_is_no_bomb(tmp_path):
    zeros, source = gzip.compress(bytes(10**6)), gzip.compress(b"\0\0\x80\x3f".ljust(10**6, b"\0"))
    frame = zeros * 250 + source + zeros * 249
    content = gzip.compress(claiming(500, 500, 500, 3)[:352]) + frame * 3
    (tmp_path / "a.nii.gz").write_bytes(content)
    assert read_scan(tmp_path / "a.nii.gz", KEYS, need_unit=True).grid.shape == (500, 500, 500)


@pytest.mark.parametrize(
    ("name", "message"), [("a.json", "a sidecar"), ("a.hs", "a sinogram"), ("", "petbayes bids")]
)
def test_another_commands_input_is_named(tmp_path, name, message):
    (tmp_path / (name or "dataset_description.json")).write_text("{}")
    with pytest.raises(InputError, match=message):
        read_scan(tmp_path / name, need_unit=True)


def test_other_wrong_images(tmp_path):
    with pytest.raises(InputError, match="Cannot open"):
        read_image(tmp_path / "none.nii.gz")
    (tmp_path / "a.png").write_bytes(b"x")
    with pytest.raises(InputError, match="not an image in a known format"):
        read_image(tmp_path / "a.png")
    with pytest.raises(InputError, match="3 volumes"):
        read_image(nibabel.Nifti1Image(VALUES, AFFINE))


@fuzzed(150)
@given(st.dictionaries(st.integers(4, 343), st.sampled_from([0, 1, 127, 128, 255]), max_size=30))
def test_damaged_headers_give_a_scan_or_a_message(tmp_path_factory, damage):
    content, path = bytearray(WHOLE), tmp_path_factory.getbasetemp() / "damaged.nii"
    for place, byte in damage.items():
        content[place] = byte
    path.write_bytes(content)
    with contextlib.suppress(InputError):
        scan = read_scan(path, KEYS, need_unit=True)
        assert scan.voxels().values.shape == (scan.grid.size, 3)
