"""A cohort's regional estimates to tables of test-retest, occupancy and contrasts."""

from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from petbayes.core.anatomy import in_brain, in_grey_matter
from petbayes.core.arrays import Floats
from petbayes.core.errors import InputError
from petbayes.group.contrast import Effects, estimable, fit_contrast
from petbayes.group.design import Comparison, Design, design_matrix, is_paired, label, one_each
from petbayes.group.measured import Measured
from petbayes.group.occupancy import (
    FEWEST_REGIONS,
    Interval,
    ScanError,
    fit_line,
    mean_occupancy,
    occupancy,
)
from petbayes.stats.agreement import agreement

ALL_REGIONS = "all regions"

TYPICAL_SCAN_ERROR = {"BPND": 0.02}
TYPICAL_BLOOD_ERROR = 0.07
"""The medians of the scan error's prior: with a reference tissue, and with blood."""


@dataclass
class Findings:
    """Tables by name, what needs attention, and the scalars that belong to no table."""

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)


def analyse(
    kinpar: pd.DataFrame, scans: pd.DataFrame, parameter: str, design: Design, seed: int = 0
) -> Findings:
    """Make the comparisons of `design` on scans of one tracer that were fitted in one way.

    Parameters
    ----------
    kinpar
        A row per `scan` and `region`, with the columns `parameter` and `parameter`_sd.
    scans
        A row per `scan`, with its `subject` and the other facts that conditions name, as text.
    """
    cohort = _Cohort(kinpar, scans, parameter, design)

    def concerned(*pairs: Comparison | None) -> list[Comparison]:
        """A comparison may be meant for another tracer's scans."""
        return [pair for pair in pairs if pair and any(len(each.rows(scans)) for each in pair)]

    repeats: Floats = np.empty(0)
    for pair in concerned(design.retest):
        repeats = cohort.test_retest(pair)
    for pair in concerned(design.occupancy):
        cohort.occupancy(pair, repeats, seed)
    for pair in concerned(*design.contrasts):
        if is_paired(pair, scans):
            cohort.within_people(pair)
        else:
            cohort.between_groups(pair)
    return cohort.findings


def outliers(kinpar: pd.DataFrame, scans: pd.DataFrame, parameter: str) -> dict[str, float]:
    """Scans whose whole brain lies far from that of the session's other scans, with the factor."""
    cohort = _Cohort(kinpar, scans, parameter, Design())
    found: dict[str, float] = {}
    for _, alike in scans.groupby("session", dropna=False):
        logs = pd.DataFrame(cohort.positive(alike, cohort.regions).log()[0], index=alike["scan"])
        levels = (logs - logs.median()).median(axis=1).dropna()
        if len(levels) >= 5:
            far = levels[levels.abs() > max(4 * 1.4826 * levels.abs().median(), np.log(1.5))]
            found |= {str(scan): float(np.exp(level)) for scan, level in far.items()}
    return found


class _Cohort:
    """Estimates as (scans, regions) matrices. Each comparison adds to `findings`."""

    def __init__(
        self, kinpar: pd.DataFrame, scans: pd.DataFrame, parameter: str, design: Design
    ) -> None:
        self.scans, self.parameter, self.design = scans, parameter, design
        self.findings = Findings()
        self.values, self.sds = (
            kinpar.reindex(columns=["scan", "region", name])
            .set_index(["scan", "region"])[name]
            .unstack()
            for name in (parameter, f"{parameter}_sd")
        )
        if self.sds.isna().all(axis=None):  # the method gives no errors: weigh all alike
            self.sds = self.sds.fillna(0.0)
        names = np.array(kinpar["region"].unique(), dtype=object)
        self.regions, self.grey = names[in_brain(names)], names[in_grey_matter(names)]
        if design.regions:
            self.regions = self.grey = np.array(
                _matching(list(names), design.regions), dtype=object
            )

    def matrix(self, table: pd.DataFrame, scans: pd.DataFrame, regions: Any) -> Floats:
        return table.reindex(index=scans["scan"], columns=regions).to_numpy(dtype=float)

    def positive(self, scans: pd.DataFrame, regions: Any) -> Measured:
        """What errors of the input multiply: the parameter itself, or DVR = BP_ND + 1."""
        value = self.matrix(self.values, scans, regions) + (self.parameter == "BPND")
        sd = self.matrix(self.sds, scans, regions)
        usable = np.isfinite(value + sd) & (value > 0)
        return Measured(np.where(usable, value, np.nan), np.where(usable, sd, np.nan))

    def sides(self, pair: Comparison, scans: pd.DataFrame) -> list[pd.DataFrame]:
        picked = [one_each(condition, scans) for condition in pair]
        self.findings.warnings += [warning for _, warnings in picked for warning in warnings]
        return [rows for rows, _ in picked]

    def pairs(self, pair: Comparison) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The first and the second scans of the people who have both."""
        first, second = self.sides(pair, self.scans)
        both = first.index.intersection(second.index)
        if len(alone := [*first.drop(both)["scan"], *second.drop(both)["scan"]]):
            self.findings.warnings.append(
                f"Left out of {label(pair)} for want of the other scan: {', '.join(alone)}."
            )
        return first.loc[both], second.loc[both]

    def add(self, name: str, table: pd.DataFrame) -> None:
        if len(table):
            earlier = self.findings.tables.get(name)
            self.findings.tables[name] = pd.concat([earlier, table], ignore_index=True)

    def test_retest(self, pair: Comparison) -> Floats:
        """Returns each person's ln(retest / test) over the whole brain."""
        first, second = self.pairs(pair)
        test, retest = (self.matrix(self.values, side, self.regions) for side in (first, second))
        table = pd.DataFrame(asdict(agreement(test.T, retest.T, relative=True)))
        percent = ["variability", "bias", "bias_lo", "bias_hi", "limit_lo", "limit_hi"]
        table = table[["pairs", "mean", "icc", "icc_lo", "icc_hi"]].join(100 * table[percent])
        table.insert(0, "region", self.regions)
        self.add("test_retest", table[table["pairs"] > 0])
        self.add("pairs", _long(first.index, self.regions, test=test, retest=retest))
        before, after = (self.positive(side, self.regions).log()[0] for side in (first, second))
        return pd.DataFrame(after - before).median(axis=1).dropna().to_numpy()

    def occupancy(self, pair: Comparison, repeats: Floats, seed: int) -> None:
        if self.parameter not in ("VT", "BPND"):
            self.findings.warnings.append(f"Occupancy needs VT or BPND, not {self.parameter}.")
            return
        first, second = self.pairs(pair)
        baseline, blocked = (self.positive(side, self.grey) for side in (first, second))
        fitted = {name: fit_line(baseline[i], blocked[i]) for i, name in enumerate(first.index)}
        lines = {name: line for name, line in fitted.items() if line}
        if lacking := [name for name in fitted if name not in lines]:
            self.findings.warnings.append(
                f"A Lassen plot needs {FEWEST_REGIONS} regions of grey matter in both scans. "
                f"There is none for subject {', '.join(lacking)}."
            )
        if not lines:
            return
        error = self._scan_error(repeats, list(lines.values()))
        rows = []
        for name, line in lines.items():
            share, volume = occupancy(line, error, np.random.default_rng(seed))
            rows.append({"subject": name, "regions": line.regions} | _occupancy_row(share, volume))
        if len(lines) > 1:
            mean = mean_occupancy(list(lines.values()))
            rows.append({"subject": "mean"} | _occupancy_row(mean, Interval(np.nan)))
        self.add("occupancy", pd.DataFrame(rows))
        points = {"baseline": baseline.value, "baseline_sd": baseline.sd}
        points |= {"blocked": blocked.value, "blocked_sd": blocked.sd}
        self.add("lassen", _long(first.index, self.grey, **points))

    def _scan_error(self, repeats: Floats, lines: list[Any]) -> ScanError:
        if self.design.scan_error is not None:
            error = ScanError.known(self.design.scan_error)
        else:
            typical = TYPICAL_SCAN_ERROR.get(self.parameter, TYPICAL_BLOOD_ERROR)
            error = ScanError.learned(typical, repeats, lines)
            if len(repeats) < 3:
                self.findings.warnings.append(
                    "With few or no test-retest pairs, the occupancies' intervals rest on a "
                    f"typical error per scan, {error.mean:.0%}. --scan-error gives yours."
                )
        self.findings.summary["scan_error"] = error.mean
        return error

    def within_people(self, pair: Comparison) -> None:
        first, second = self.pairs(pair)
        before, after = (self.positive(side, self.regions).log() for side in (first, second))
        constant = np.ones((len(first), 1))
        self._contrast(label(pair), after[0] - before[0], after[1] + before[1], constant)

    def between_groups(self, pair: Comparison) -> None:
        """People with several sessions are compared session by session."""
        scans = pd.concat([condition.rows(self.scans) for condition in pair])
        covariates = list(self.design.covariates)
        if (unknown := scans[covariates].isna().any(axis=1)).any():
            self.findings.warnings.append(
                f"Left out of {label(pair)} for want of a covariate: "
                f"{', '.join(scans[unknown]['scan'])}."
            )
        scans = scans[~unknown]
        parts = {label(pair): scans}
        if scans.groupby("subject")["session"].nunique().gt(1).any():
            parts = {f"{label(pair)} ({name})": part for name, part in scans.groupby("session")}
        for name, part in parts.items():
            first, second = self.sides(pair, part)
            people = pd.concat([first, second])
            in_second = np.repeat([0.0, 1.0], [len(first), len(second)])
            design = design_matrix(people, in_second, covariates)
            self._contrast(name, *self.positive(people, self.regions).log(), design)

    def _contrast(self, name: str, values: Floats, variances: Floats, design: Floats) -> None:
        kept = estimable(np.isfinite(values), design)
        if not kept.any():
            self.findings.warnings.append(
                f"There is no contrast {name}: it needs two people or more in each condition, and "
                "in each level of a covariate that is text."
            )
            return
        cells = np.ix_(np.isfinite(values[:, kept]).any(axis=1), kept)
        found = fit_contrast(values[cells], variances[cells], design[cells[0].ravel()])
        columns = {"region": [ALL_REGIONS, *self.regions[kept]], "people": found.people}
        columns |= _percent("effect", found.effect) | {"p": found.effect.p}
        columns |= _percent("relative", found.relative) | {"relative_p": found.relative.p}
        self.add("contrast", pd.DataFrame({"comparison": name} | columns))
        spreads = {"shared_sd": found.shared, "regional_sd": found.regional}
        self.findings.summary[name] = spreads


def _matching(names: list[str], patterns: tuple[str, ...]) -> list[str]:
    chosen = set()
    for pattern in patterns:
        wanted = pattern.casefold()
        found = [n for n in names if n.casefold() == wanted or fnmatchcase(n.casefold(), wanted)]
        if not found:
            raise InputError(
                f"No region is {pattern!r}.",
                f"Give names such as {', '.join(names[:5])}, where * stands for any text.",
                "--group-regions",
            )
        chosen.update(found)
    return [name for name in names if name in chosen]


def _long(subjects: Any, regions: Any, **matrices: Floats) -> pd.DataFrame:
    """A row for each person and region that has a value in all (people, regions) `matrices`."""
    index = pd.MultiIndex.from_product([subjects, regions], names=["subject", "region"])
    columns = {name: matrix.ravel() for name, matrix in matrices.items()}
    return pd.DataFrame(columns, index=index).dropna().reset_index()


def _occupancy_row(share: Interval, volume: Interval) -> dict[str, Any]:
    row = {"occupancy": share.value, "occupancy_lo": share.lo, "occupancy_hi": share.hi}
    percent = {name: 100 * value for name, value in row.items()}
    return percent | {"VND": volume.value, "VND_lo": volume.lo, "VND_hi": volume.hi}


def _percent(name: str, effects: Effects) -> dict[str, Any]:
    logs = (effects.value, *effects.interval)
    return {name + end: 100 * np.expm1(x) for end, x in zip(("", "_lo", "_hi"), logs, strict=True)}
