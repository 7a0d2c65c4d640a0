import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import petbayes
from petbayes import InputError
from petbayes.core.image import Image
from petbayes.report.sections import sections_of
from tests.report import samples

NAMES = ["a", "b", "c", "d", "e", "f"]


def test_regions_are_paired_by_name_and_agree_with_scipy():
    first, second = samples.regional_fit(NAMES), samples.regional_fit(NAMES, scale=1.1, seed=1)
    x, y = first["VT"][:-1], second["VT"][:-1]
    second.tables["kinpar"] = second.tables["kinpar"].iloc[-2::-1]
    result = petbayes.compare({"old": first, "new": second})
    [row] = result.to_dataframe().to_dict("records")
    assert (row["result"], row["level"], row["pairs"]) == ("new", "regions", 5)
    assert row["bias"] == pytest.approx(np.mean(y - x))
    assert (row["bias_lo"], row["bias_hi"]) == pytest.approx(
        stats.ttest_rel(y, x).confidence_interval()
    )
    assert row["correlation"] == pytest.approx(stats.pearsonr(x, y).statistic)
    assert row["median_difference"] == pytest.approx(np.median(200 * abs(y - x) / (y + x)))
    assert result.record.warnings == ["Only one of old and new has these regions: f."]


def test_command_writes_difference_maps_and_names_results_by_their_folders(tmp_path, command):
    values = samples.phantom(samples.grid())
    folders = [tmp_path / name / "fit" for name in ("=one", "two", "three")]
    for folder, factor in zip(folders, (1, 1.5, 0.5), strict=True):
        samples.image_fit(values=factor * values).save(folder, report=False)
    status, printed = command("compare", *folders, "--out", tmp_path / "out")
    assert status == 0
    assert "against =one/fit: two/fit differs by a median 40% over 20,936 voxels" in printed
    saved = petbayes.load(tmp_path / "out")
    np.testing.assert_allclose(saved["difference_2"], values / 2)
    np.testing.assert_allclose(saved["difference_3"], -values / 2)
    assert (tmp_path / "out" / "report.html").exists()


def test_a_map_stored_another_way_is_compared_in_world_coordinates():
    first = samples.image_fit()
    flipped = nibabel.as_closest_canonical(first.to_nifti())
    assert not np.array_equal(flipped.get_fdata(), first["VT"], equal_nan=True)
    row = petbayes.compare(first, flipped).to_dataframe().iloc[0]
    assert (row["pairs"], row["rmse"]) == (np.isfinite(first["VT"]).sum(), 0)


def test_empty_space_is_left_out_of_activity_and_a_mask_overrules_that():
    first, second = samples.reconstruction(), samples.reconstruction()
    second.images["activity"].values[:] += 0.01
    activity = first.images["activity"]
    assert petbayes.compare(first, second)["pairs"].tolist() == [
        2,
        np.count_nonzero(activity.values),
    ]
    hot = activity.values == samples.HOT
    assert petbayes.compare(first, second, mask=Image(hot, activity.grid))["pairs"][1] == hot.sum()


def test_another_tools_table_is_read_as_typed(tmp_path):
    first = samples.regional_fit(NAMES)
    table = pd.DataFrame({"Region": NAMES, "Vt": first["VT"] + 0.5})
    table.to_csv(tmp_path / "other.csv", sep=";", decimal=",", index=False)
    for other in (table, tmp_path / "other.csv"):
        assert petbayes.compare([first, other])["bias"] == pytest.approx(0.5)


def changed_unit():
    result = samples.regional_fit(NAMES)
    result.record.units["VT"] = "1/min"
    return result


@pytest.mark.parametrize(
    ("others", "options", "message"),
    [
        (list, {}, "two results or more"),
        (lambda: [samples.reconstruction()], {}, "has no VT, but activity"),
        (lambda: [samples.regional_fit(["x"])], {}, "no region or voxel in common"),
        (lambda: [samples.image_fit()], {}, "no region or voxel in common"),
        (lambda: [samples.regional_fit(["a", "a"])], {}, "two rows for a"),
        (lambda: [changed_unit()], {}, "is in 1/min"),
        (lambda: ["missing"], {}, "missing: Cannot open it"),
        (lambda: [samples.regional_fit(NAMES)], {"parameter": "K9"}, "has no K9"),
        (lambda: [samples.regional_fit(NAMES)], {"mask": "mask.nii"}, "no maps to compare"),
    ],
)
def test_what_cannot_be_compared_is_refused(others, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        petbayes.compare(samples.regional_fit(NAMES), *others(), **options, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_many_results_are_all_tabulated_and_the_first_few_drawn():
    fits = {f"fit {n}": samples.regional_fit(NAMES, scale=1 + n / 10) for n in range(12)}
    result = petbayes.compare(fits)
    agreement, regions = sections_of(result)
    assert (len(agreement.tables[0].rows), len(agreement.charts)) == (11, 2 * 7)
    assert len(regions.tables[0].rows) == 8 * len(NAMES)
    assert "11 results differ by a median 9.5% to 71.0%" in repr(result)
