import tracemalloc

import nibabel
import numpy as np
import pytest
from scipy import ndimage

import petbayes
from petbayes import InputError
from petbayes.core.frames import Frames
from petbayes.core.image import Grid, Image
from petbayes.core.inputs import PlasmaInput
from petbayes.io.sidecar import sidecar_keys
from petbayes.kinetics.result import Status
from petbayes.kinetics.scan import ScanModel
from petbayes.simulation.curves import bolus_input


def fit(scan, activity=None, **options):
    image = nibabel.Nifti1Image(
        scan.activity if activity is None else activity, scan.labels.grid.affine
    )
    inputs = {} if "reference" in options else {"blood": scan / "blood.tsv"}
    return petbayes.fit(image, **{"sidecar": scan.keys} | inputs | options)


def medians(scan, values):
    return np.array([np.median(values[scan.labels.values == label]) for label in (2, 3, 4)])


def moved(labels, millimetres):
    affine = labels.grid.affine.copy()
    affine[:3, 3] += millimetres
    return Image(labels.values, Grid(labels.grid.shape, affine))


def test_the_command_writes_maps_on_the_inputs_grid_and_the_regions(scan, command, tmp_path):
    files = ("--blood", scan / "blood.tsv", "--regions", scan / "dseg.nii.gz", "--out", tmp_path)
    assert command("fit", scan / "pet.nii.gz", *files)[0] == 0
    maps = {
        name: nibabel.load(tmp_path / f"{name}.nii.gz")
        for name in ("VT", "VT_lo", "VT_hi", "status")
    }
    np.testing.assert_allclose(maps["VT"].affine, scan.labels.grid.affine)
    vt, lo, hi, status = (image.get_fdata() for image in maps.values())
    brain = scan.labels.values > 1
    np.testing.assert_allclose(medians(scan, vt), scan.truth, rtol=0.03)
    truth = scan.truth[scan.labels.values[brain] - 2]
    assert 0.9 < np.mean((lo[brain] < truth) & (truth < hi[brain])) < 0.99
    assert np.isnan(vt[~brain]).all()
    assert set(status[~brain]) == {Status.NO_SIGNAL}
    result = petbayes.load(tmp_path)
    np.testing.assert_allclose(result.to_dataframe()["VT"][1:], scan.truth, rtol=0.02)
    assert [warning for warning in result.record.warnings if "CSF" not in warning] == []


def test_a_reference_may_be_a_name_a_number_or_a_mask(scan):
    white = Image(scan.labels.values == 2, scan.labels.grid)
    expected = fit(scan, reference=white)["BPND"]
    np.testing.assert_allclose(medians(scan, expected) + 1, scan.truth / scan.truth[0], rtol=0.04)
    for name in ("white", 2):
        found = fit(scan, reference=name, regions=scan / "dseg.nii.gz")["BPND"]
        np.testing.assert_allclose(medians(scan, found), medians(scan, expected), atol=0.005)
    with pytest.raises(InputError, match="several values"):
        fit(scan, reference=scan / "dseg.nii.gz")


def test_bad_voxels_get_a_status_and_those_outside_the_mask_nan(scan):
    mask, activity = scan.labels.values == 3, scan.activity.copy()
    first, second = map(tuple, np.argwhere(mask)[:2])
    activity[first][7], activity[second] = np.nan, -activity[second]
    result = fit(scan, activity, mask=mask, regions=scan.labels)
    assert (result["status"][first], result["status"][second]) == (
        Status.NOT_FINITE,
        Status.NO_SIGNAL,
    )
    assert set(result["status"][~mask]) == {Status.OUTSIDE}
    assert np.isfinite(result["VT"]).sum() == mask.sum() - 2 == result.record.summary["voxels"]
    assert result.to_dataframe()["VT"][2] == pytest.approx(scan.truth[1], rel=0.02)


@pytest.mark.parametrize("method", ["sbl", "bma", "2tcm", "logan"])
def test_the_maps_depend_on_neither_scale_nor_unit_nor_voxel_order_nor_threads(scan, method):
    def vt(activity=None, factor=1.0, **options):
        given = bolus_input()
        blood = PlasmaInput(given.time, factor * given.parent_plasma, factor * given.whole_blood)
        return fit(scan, activity, blood=blood, method=method, **options)["VT"]

    def agree(found, expected):
        # Rounding to single precision can tip a tie between two neighbouring rates.
        return np.isclose(found, expected, rtol=1e-4)[np.isfinite(expected)].mean() > 0.999

    expected = vt(threads=2)
    np.testing.assert_array_equal(vt(threads=1), expected)
    order = np.random.default_rng(1).permutation(expected.size)
    shuffled = scan.activity.reshape(expected.size, -1)[order].reshape(scan.activity.shape)
    np.testing.assert_allclose(vt(shuffled).ravel(), expected.ravel()[order], rtol=1e-5)
    assert agree(vt(scan.activity / 1000, sidecar=scan.keys | {"Units": "kBq/mL"}), expected)
    for factor in (3.7e-7, 2.9e6):
        assert agree(vt(factor * scan.activity, factor), expected)


def test_pooled_maps_depend_on_neither_scale_nor_threads(scan):
    given = bolus_input()
    weak = PlasmaInput(given.time, given.parent_plasma / 4096, given.whole_blood / 4096)
    expected = fit(scan, blood=given, pool=True, threads=2)["VT"]
    found = fit(scan, scan.activity / 4096, blood=weak, pool=True, threads=1)["VT"]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_maps_may_outnumber_the_frames_whose_memory_they_take(scan):
    frames = Frames(scan.frames.start[::3], scan.frames.end[::3])
    activity, keys = scan.activity[..., ::3], sidecar_keys(frames, "C11")
    result = fit(scan, activity, sidecar=keys, method="2tcm", delay=scan.delay)
    assert len(result.images) > len(frames) + 2
    assert medians(scan, result["VT"])[2] == pytest.approx(scan.truth[2], rel=0.05)
    m, variance = len(frames), result["noise_variance"]
    aic = m * np.log(variance * (m - 5) / m) + 10
    np.testing.assert_allclose(result["AIC"], aic, atol=1e-3)


def test_memory_grows_by_little_more_than_the_curves(scan, monkeypatch):
    def traced(copies):
        activity = np.tile(scan.activity, (copies, 1, 1, 1))
        tracemalloc.start()
        try:
            result = fit(scan, activity, threads=1)
            return np.array([*tracemalloc.get_traced_memory(), result["VT"].size])
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(ScanModel, "batch_size", 2048)
    fit(scan)  # loads what is needed
    kept, peak, voxels = traced(8) - traced(2)
    assert peak / voxels < 4 * 32 + 40  # bytes; the maps alone take 45
    assert kept / voxels < 50


def test_labels_off_the_brain_are_refused_until_a_transform_places_them(scan):
    astray = moved(scan.labels, [0, 40, 0])
    with pytest.raises(InputError, match="does not lie on the brain"):
        fit(scan, regions=astray, maps=False)
    transform = np.eye(4)
    transform[1, 3] = 40
    result = fit(scan, regions=astray, transform=transform, maps=False)
    np.testing.assert_allclose(result["VT"][1:], scan.truth, rtol=0.02)
    assert "VT" not in result.images


@pytest.mark.parametrize("millimetres", [0, 4])
def test_motion_between_frames_is_flagged(scan, blurred, millimetres):
    activity = blurred.copy()
    activity[..., 25:] = ndimage.shift(blurred[..., 25:], (millimetres / 6, 0, 0, 0), order=1)
    result = fit(scan, activity, regions=scan.labels, maps=False)
    assert result.tables["motion"]["displacement"].max() == pytest.approx(millimetres, abs=1)
    assert any("frame 26" in warning for warning in result.record.warnings) == bool(millimetres)


def test_a_regularised_image_gets_estimates_without_errors(scan):
    result = fit(scan, regions=scan.labels, sidecar=scan.keys | {"RegularisedReconstruction": True})
    assert "VT" in result.images
    assert "VT_sd" not in result.images
    assert result.to_dataframe()["VT_lo"].isna().all()
    assert any("prior" in warning for warning in result.record.warnings)


@pytest.mark.parametrize(
    ("name", "lps_shift"),
    [("from-petref_to-T1w", 6), ("from-T1w_to-petref", -6), ("unnamed", 6), ("unnamed", -6)],
)
def test_a_transform_file_may_go_either_way(scan, tmp_path, name, lps_shift):
    path = tmp_path / f"{name}_xfm.txt"
    path.write_text(
        "#Insight Transform File V1.0\nTransform: AffineTransform_double_3_3\n"
        f"Parameters: 1 0 0 0 1 0 0 0 1 0 {lps_shift} 0\nFixedParameters: 0 0 0\n"
    )
    result = fit(scan, regions=moved(scan.labels, [0, 6, 0]), transform=path, maps=False)
    np.testing.assert_allclose(result["VT"][1:], scan.truth, rtol=0.02)


@pytest.mark.parametrize("pool", [False, True])
def test_one_wild_voxel_spoils_no_other(scan, pool):
    activity = scan.activity.copy()
    activity[0, 0, 0] = 1e30
    result = fit(scan, activity, regions=scan.labels, pool=pool)
    np.testing.assert_allclose(medians(scan, result["VT"]), scan.truth, rtol=0.03)
