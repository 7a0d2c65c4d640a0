import numpy as np
import pandas as pd
import pytest

from benchmarks.group_coverage import coverage
from petbayes.core.errors import InputError
from petbayes.group.cohort import analyse
from petbayes.group.design import Design, label
from petbayes.group.estimates import Estimates

VOLUMES = {"Pons": 3.0, "Thalamus": 4.0, "Putamen": 5.0, "Insula": 6.0, "White": 9.0, "Skull": 1.0}


def cohort(rows, parameter="VT"):
    """Tables from (subject, session, factor or function of V_T, other facts)."""
    rng = np.random.default_rng(0)
    scans, estimates = [], []
    for subject, session, change, *facts in rows:
        name = f"{subject}_{session}_{len(scans)}"
        scans.append({"scan": name, "subject": str(subject), "session": session} | dict(*facts))
        base = np.array(list(VOLUMES.values()))
        values = change(base) if callable(change) else change * base
        values *= rng.lognormal(0, 0.001, 6)
        columns = {parameter: values, f"{parameter}_sd": 0.001 * base}
        estimates.append(pd.DataFrame({"scan": name, "region": list(VOLUMES)} | columns))
    return pd.concat(estimates), pd.DataFrame(scans, dtype=str)


def findings(rows, parameter="VT", group_regions=(), **asked):
    kinpar, scans = cohort(rows, parameter)
    design = Design.parse(**asked)
    design.check(scans)
    return analyse(Estimates.of(kinpar, parameter, group_regions), scans, design.completed(scans))


def twice(first, second, change, people=range(3)):
    return [row for each in people for row in ((each, first, 1.0), (each, second, change))]


def test_the_sessions_names_choose_the_comparisons():
    rows = twice("Test", "Retest", 1.1) + twice(
        "baseline", "blocked", lambda v: 1 + v / 2, range(3, 6)
    )
    tables = findings(rows).tables
    assert list(tables["test_retest"]["variability"]) == pytest.approx([100 / 10.5] * 5, abs=0.2)
    assert list(tables["occupancy"]["occupancy"]) == pytest.approx([50] * 4, abs=0.5)
    assert list(tables["occupancy"]["VND"][:3]) == pytest.approx([2] * 3, abs=0.03)
    assert set(tables["lassen"]["region"]) == set(VOLUMES) - {"White", "Skull"}
    effects = tables["contrast"].set_index(["comparison", "region"])["effect"]
    assert effects["test → retest", "all regions"] == pytest.approx(10, abs=0.2)
    assert effects["baseline → blocked", "Thalamus"] == pytest.approx(-25, abs=0.2)


def test_binding_potentials_are_compared_as_volume_ratios():
    tables = findings(twice("baseline", "blocked", 0.4), "BPND").tables
    assert tables["occupancy"].loc[0, ["occupancy", "VND"]].tolist() == pytest.approx(
        [60, 1], rel=0.02
    )
    assert tables["contrast"].set_index("region")["effect"]["Thalamus"] == pytest.approx(
        -48, abs=0.2
    )


def test_a_covariate_removes_a_confounded_effect():
    genotypes = "HHHHMHMMMM"
    rows = [
        (
            i,
            "a",
            1.4 if kind == "H" else 1.0,
            {"group": ["control", "AD"][i // 5], "genotype": kind},
        )
        for i, kind in enumerate(genotypes)
    ]
    rows.append((10, "a", 9.0, {"group": "AD"}))
    adjusted = findings(rows, covariates=["Genotype"])
    assert adjusted.tables["contrast"]["effect"][0] == pytest.approx(0, abs=0.2)
    assert "for want of a covariate: 10_a" in adjusted.warnings[0]
    plain = findings(rows[:10]).tables["contrast"]
    assert plain["comparison"][0] == "group=control → group=ad"
    assert plain["effect"][0] == pytest.approx(100 * (1.4**-0.6 - 1), abs=0.2)


def test_groups_with_several_sessions_are_compared_in_each():
    rows = [
        (i, session, 1.2 if i > 2 and session == "b" else 1.0, {"sex": "FM"[i > 2]})
        for i in range(6)
        for session in "ab"
    ]
    table = findings(rows, contrast=["sex=f", "sex=M"]).tables["contrast"]
    whole = table[table["region"] == "all regions"].set_index("comparison")["effect"]
    assert dict(whole) == pytest.approx({"sex=f → sex=M (a)": 0, "sex=f → sex=M (b)": 20}, abs=0.2)


def test_a_persons_runs_are_neither_averaged_nor_picked_from():
    rows = [(*row, {"run": "01"}) for row in twice("test", "retest", 1.0)]
    rows.append((0, "retest", 2.0, {"run": "02"}))
    found = findings(rows)
    assert set(found.tables["pairs"]["subject"]) == {"1", "2"}
    assert "scans of one person" in found.warnings[0]
    named = findings(rows, retest=["test", "ses-retest_run-2"]).tables["test_retest"]
    assert list(named["bias"]) == pytest.approx([100 / 1.5] * 5, abs=0.3)


def test_one_pair_gives_an_occupancy_and_says_what_its_interval_rests_on():
    rows = twice("baseline", "blocked", lambda v: 1 + v / 2, [0])
    found = findings(rows)
    assert list(found.tables) == ["overview", "occupancy", "lassen"]
    assert "--scan-error" in found.warnings[0]
    assert "no contrast" in found.warnings[1]
    given = findings(rows, scan_error=0.05).tables["occupancy"].loc[0]
    reach = np.exp(1.96 * 0.05 * np.sqrt(2))
    expected = 100 - 50 * reach, 100 - 50 / reach
    assert (given["occupancy_lo"], given["occupancy_hi"]) == pytest.approx(expected, abs=0.5)


def test_regions_are_chosen_by_pattern_and_failed_fits_left_out():
    kinpar, scans = cohort(twice("test", "retest", 1.1))
    kinpar.iloc[0, 2] = np.nan
    estimates = Estimates.of(kinpar, "VT", ["p*", "SKULL"])
    table = analyse(estimates, scans, Design().completed(scans)).tables["test_retest"]
    assert dict(zip(table["region"], table["pairs"], strict=True)) == {
        "Pons": 2,
        "Putamen": 3,
        "Skull": 3,
    }


def test_a_scan_at_another_level_is_an_outlier_but_a_blocked_one_is_not():
    rows = [*twice("baseline", "blocked", 0.3, range(5)), (5, "baseline", 3.0)]
    kinpar, scans = cohort(rows)
    assert Estimates.of(kinpar, "VT").outliers(scans) == pytest.approx(
        {"5_baseline_10": 3.0}, rel=0.01
    )


def test_two_sessions_of_any_name_give_a_contrast():
    _, scans = cohort(twice("pre", "post", 1.0))
    assert [label(pair) for pair in Design().completed(scans).contrasts] == ["pre → post"]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"contrast": ["test", "later"]}, "session: test, retest"),
        ({"contrast": ["arm=a", "arm=b"]}, "No scan is 'arm=a'"),
        ({"contrast": ["test", "TEST"]}, "in both conditions"),
        ({"contrast": ["test"]}, "two conditions"),
        ({"retest": ["sub-0", "sub-1"]}, "Nobody has a scan in both"),
        ({"covariates": ["age"]}, "no column 'age'"),
        ({"covariates": ["session"]}, "between groups"),
        ({"scan_error": 5}, "0.05 means 5%"),
        ({"scan_error": 0.05}, "no blocked scans"),
        ({"group_regions": ["caudate"]}, "No region is"),
    ],
)
def test_what_cannot_be_compared_is_refused(asked, message):
    with pytest.raises(InputError, match=message):
        findings(twice("test", "retest", 1.0), **asked)


def test_intervals_cover_on_cohorts_simulated_from_curves():
    """A small pool and 100 cohorts can tell only gross faults; the benchmark is the full check."""
    for check, share in coverage(people=40, cohorts=100, input_error=0.07, seed=0).items():
        assert share <= 0.15 if "null" in check else share >= 0.85, check
