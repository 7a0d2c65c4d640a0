import json

import numpy as np
import pandas as pd
import pytest

import petbayes
from petbayes import InputError


def test_the_command_writes_each_regions_vt_with_its_interval(scan, command, tmp_path):
    status, printed = command(
        "fit", scan / "tacs.tsv", "--blood", scan / "blood.tsv", "--out", tmp_path
    )
    assert status == 0
    assert "Warning" not in printed
    table = pd.read_csv(tmp_path / "kinpar.tsv", sep="\t")
    assert list(table.columns[:6]) == ["region", "method", "VT", "VT_sd", "VT_lo", "VT_hi"]
    np.testing.assert_allclose(table["VT"], scan.truth, rtol=0.02)
    np.testing.assert_allclose(table["vB"], 0.04, atol=0.01)
    assert (abs(table["VT"] - scan.truth) < 3 * table["VT_sd"]).all()
    assert list(table["order"][:2]) == [1, 2]
    assert set(table["status"]) == {"ok"}
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["settings"]["delay"] == pytest.approx(scan.delay, abs=0.75)
    assert {each["role"] for each in record["inputs"]} == {"data", "blood"}
    assert "cortex" in (tmp_path / "report.html").read_text()


def test_a_reference_may_be_a_column_a_file_or_an_array(scan, tmp_path):
    table = pd.read_csv(scan / "tacs.tsv", sep="\t")
    table[["frame_start", "frame_end", "white"]].to_csv(tmp_path / "white.csv", index=False)
    by_name = petbayes.fit(scan / "tacs.tsv", reference="WHITE")["BPND"]
    np.testing.assert_allclose(by_name + 1, scan.truth / scan.truth[0], rtol=0.03)
    for reference in (tmp_path / "white.csv", table["white"].to_numpy(), list(table["white"])):
        found = petbayes.fit(scan / "tacs.tsv", reference=reference)["BPND"]
        np.testing.assert_allclose(found, by_name, atol=1e-6)


def test_a_dataframe_and_an_array_fit_as_their_file_does(scan):
    table, blood = pd.read_csv(scan / "tacs.tsv", sep="\t"), scan / "blood.tsv"
    expected = petbayes.fit(scan / "tacs.tsv", blood=blood)["VT"]
    for data in (table, table.to_numpy()[:, 2:].T):
        np.testing.assert_allclose(
            petbayes.fit(data, blood=blood, sidecar=scan.keys)["VT"], expected
        )


def test_a_frame_without_weight_or_after_the_end_plays_no_part(scan):
    table = pd.read_csv(scan / "tacs.tsv", sep="\t")
    table.loc[31, ["white", "cortex", "deep"]] *= 3
    common = {"blood": scan / "blood.tsv", "sidecar": scan.keys}
    weights = pd.DataFrame({"weight": np.append(scan.frames.duration[:-1], 0)})
    for options in ({"weights": weights}, {"end": 4800}):
        np.testing.assert_allclose(
            petbayes.fit(table, **common, **options)["VT"], scan.truth, rtol=0.03
        )


def test_regions_that_cannot_be_fitted_get_a_status_and_spare_the_rest(scan):
    table = pd.read_csv(scan / "tacs.tsv", sep="\t").assign(empty=0.0, torn=lambda t: t["deep"])
    table.loc[5, "torn"] = np.nan
    result = petbayes.fit(table, blood=scan / "blood.tsv", sidecar=scan.keys)
    assert list(result["status"]) == ["ok", "ok", "ok", "no_signal", "not_finite"]
    np.testing.assert_allclose(result["VT"], [*scan.truth, np.nan, np.nan], rtol=0.02)
    assert any("torn" in warning for warning in result.record.warnings)


def test_the_delay_comes_from_the_brain_alone(scan):
    table = pd.read_csv(scan / "tacs.tsv", sep="\t")
    table["Skull"] = 20 * table["cortex"].shift(3, fill_value=0)
    result = petbayes.fit(table, blood=scan / "blood.tsv", sidecar=scan.keys)
    assert result.record.summary["delay"] == pytest.approx(scan.delay, abs=0.75)


@pytest.mark.parametrize("method", ["sbl", "bma", "depict", "2tcm", "logan"])
def test_vt_depends_on_neither_the_scale_nor_the_units_nor_the_order(scan, tmp_path, method):
    table, blood = (pd.read_csv(scan / name, sep="\t") for name in ("tacs.tsv", "blood.tsv"))
    blood = blood[(blood["time"] < 120) | (blood["time"] % 300 == 0)]  # few, so that it is modelled
    keys = json.loads((scan / "blood.json").read_text())

    def vt(factor=1.0, stated="Bq/mL", seconds=1, clock="s", regions=slice(None)):
        activities = [name for name in blood if name.endswith("radioactivity")]
        scaled = blood.assign(**factor * blood[activities], time=blood["time"] / seconds)
        scaled.to_csv(tmp_path / "blood.tsv", sep="\t", index=False)
        units = {name: {"Units": stated} for name in activities} | {"time": {"Units": clock}}
        (tmp_path / "blood.json").write_text(json.dumps(keys | units))
        curves = table.to_numpy().T[2:][regions] * (factor if stated == "Bq/mL" else 1)
        inputs = {"blood": tmp_path / "blood.tsv", "sidecar": scan.keys, "method": method}
        return petbayes.fit(curves, **inputs)["VT"][regions]

    expected = vt()
    np.testing.assert_allclose(expected, scan.truth, rtol=0.03)
    for change in (
        {"factor": 3.7e-7},
        {"factor": 2.9e6},
        {"factor": 1 / 37, "stated": "nCi/mL", "seconds": 60, "clock": "min"},
        {"regions": slice(None, None, -1)},
    ):
        np.testing.assert_allclose(vt(**change), expected, rtol=1e-5, err_msg=str(change))


@pytest.mark.parametrize(("unit", "culprit"), [("kBq/mL", "blood's"), ("mBq/mL", "scan's")])
def test_a_unit_that_is_a_thousand_times_off_is_refused(scan, unit, culprit):
    table = pd.read_csv(scan / "tacs.tsv", sep="\t")
    table.iloc[:, 2:] *= 1000 if unit == "kBq/mL" else 0.001
    with pytest.raises(InputError, match=f"{culprit} values are probably in kBq/mL") as error:
        petbayes.fit(table, blood=scan / "blood.tsv", sidecar=scan.keys)
    assert error.value.source.endswith("blood.tsv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either --blood or --reference"),
        (["--reference", "whit"], "The regions include white"),
        (["--reference", "white", "--vb", "0.05"], "--vb: It does not apply"),
        (["--reference", "white", "--method", "2tcm"], "does not take --reference"),
        (["--reference", "white", "--tstar", "600"], "choose from mrtm1"),
        (["--reference", "white", "--pool"], "applies to a 4D image"),
        (["--reference", "white", "--end", "60"], "Only 4 frames"),
        (["--reference", "white", "--bases", "1"], "out of range"),
    ],
)
def test_bad_options_get_one_message_and_no_result(scan, command, tmp_path, arguments, message):
    status, printed = command("fit", scan / "tacs.tsv", *arguments, "--out", tmp_path / "out")
    assert status == 2
    assert message in printed
    assert not (tmp_path / "out").exists()


def test_pbr28_agrees_with_kinfitr_and_repeats_better(data):
    folder = data / "pbr28"
    kinfitr = pd.read_csv(folder / "kinfitr_results.tsv", sep="\t").query("model == '2TCM'")
    theirs = kinfitr.pivot(index="scan", columns="region", values="Vt")
    ours = np.array(
        [
            petbayes.fit(
                folder / f"{name}_tacs.tsv", blood=folder / f"{name}_recording-processed_blood.tsv"
            )
            .to_dataframe()
            .set_index("region")["VT"][theirs.columns]
            for name in theirs.index
        ]
    )
    assert np.median(abs(ours / theirs.to_numpy() - 1)) < 0.10
    assert np.mean(2 * abs(ours[::2] - ours[1::2]) / (ours[::2] + ours[1::2])) < 0.175


def fit_ds004869(data, subject, session, **options):
    root, where = data / "ds004869", f"sub-{subject}/ses-{session}/pet"
    table = next((root / "derivatives/petprep" / where).glob("*_tacs.tsv"))
    return petbayes.fit(table, blood=next((root / where).glob("*_blood.tsv")), **options)


@pytest.mark.parametrize("scan_of", [("02", "baseline"), ("13", "test")], ids=["still", "moved"])
def test_ds004869_fits_from_its_own_files(data, scan_of):
    table = fit_ds004869(data, *scan_of).to_dataframe()
    cortex = table[table["region"].str.startswith("ctx")]
    assert (cortex["status"] == "ok").all()
    assert 1 < cortex["VT"].median() < 6
    assert (cortex["VT_sd"] / cortex["VT"]).median() < 0.1


def test_blood_does_not_pass_for_uptake_on_a_real_scan(data):
    free, compartments = (fit_ds004869(data, "18", "test", method=each) for each in ("sbl", "2tcm"))
    assert np.nanmedian(free["K1"] / compartments["K1"]) == pytest.approx(1, abs=0.1)


def test_the_mislabelled_blood_of_ds004869_is_refused(data):
    with pytest.raises(InputError, match="kBq/mL"):
        fit_ds004869(data, "01", "blocked")
