"""Made-up results of every kind, with known values, for the reports to draw."""

import numpy as np
import pandas as pd

from petbayes.core.image import Grid, Image
from petbayes.core.outputs import Record
from petbayes.workflows.compare import compare
from petbayes.workflows.result import Result

HOSTILE = [
    "<script>alert(1)</script>",
    "=1+1",
    "$x^$",
    'tab\tand "quotes"',
    "_[red]:smile:\x1b[31m",
    "海馬 & </text>",
]
HOT_SPOT = np.array([-30.0, 20.0, 10.0])
"""Where the phantom is hottest, in mm: at the subject's left, front and top."""
HOT, WARM = 7.25, 2.5

EDGES = np.concatenate([[0], np.cumsum([15] * 8 + [60] * 8 + [300] * 16)]).astype(float)


def record(command, **fields):
    return Record(command, "1.2.3", **fields)


def grid(shape=(40, 48, 32), axes=((-4, 0, 0), (0, 4, 0), (0, 0, 4))):
    """A grid centred on the origin, by default stored from right to left."""
    affine = np.eye(4)
    affine[:3, :3] = axes
    affine[:3, 3] = -affine[:3, :3] @ (np.array(shape) - 1) / 2
    return Grid(shape, affine)


def phantom(on, outside=np.nan):
    """An ellipsoid at WARM, with a ball at HOT off its centre along every axis."""
    world = on.to_world(np.moveaxis(np.indices(on.shape), 0, -1))
    offset = (world - HOT_SPOT)[..., : 2 if on.shape[2] == 1 else 3]
    values = np.where(np.linalg.norm(offset, axis=-1) < 18, HOT, WARM)
    inside = np.linalg.norm(world / [68, 84, 56], axis=-1) < 1
    return np.where(inside, values, outside).astype(np.float32)


def estimates(name, values, relative_sd=0.05):
    sd = relative_sd * np.abs(values)
    return {
        name: values,
        f"{name}_sd": sd,
        f"{name}_lo": values - 2 * sd,
        f"{name}_hi": values + 2 * sd,
    }


def blood_tables():
    time = np.concatenate([np.arange(0, 300.0), np.arange(300, 5500.0, 20)])
    blood = 8e4 * (time / 25) ** 2 * np.exp(-time / 12.5) + 4e3 * -np.expm1(-time / 30)
    parent = 1 / (1 + (time / 900) ** 1.5)
    quantities = {
        "whole_blood": blood,
        "plasma": 1.2 * blood,
        "parent_fraction": parent,
        "plasma_to_blood": np.full(len(time), 1.2),
    }
    fits = pd.concat(
        pd.DataFrame({"quantity": name, "time": time, "value": values})
        for name, values in quantities.items()
    )
    columns = {"plasma_radioactivity": 1.2 * blood, "whole_blood_radioactivity": blood}
    return {
        "input": pd.DataFrame({"time": time, **columns, "AIF": 1.2 * blood * parent}),
        "blood_samples": fits[20::40].assign(used=lambda table: table["time"] != 3500),
        "blood_fits": fits,
        "delay_profile": pd.DataFrame({"delay": range(-9, 20), "cost": np.arange(-14, 15) ** 2}),
    }


def regional_fit(names=("Frontal", "Putamen", "Thalamus", "Cerebellum"), scale=1.0, seed=0):
    generator, middle = np.random.default_rng(seed), (EDGES[1:] + EDGES[:-1]) / 2
    volumes = scale * np.linspace(2, 5, len(names)) * generator.normal(1, 0.03, len(names))
    curves = []
    for name, volume in zip(names, volumes, strict=True):
        fitted = 5e3 * volume * -np.expm1(-middle / 90) * np.exp(-middle / (1500 * volume))
        frames = {"region": name, "frame_start": EDGES[:-1], "frame_end": EDGES[1:]}
        measured = fitted * generator.normal(1, 0.03, len(fitted))
        band = {"lo": 0.97 * fitted, "hi": 1.03 * fitted, "weight": np.diff(EDGES)}
        curves.append(pd.DataFrame({**frames, "measured": measured, "fitted": fitted, **band}))
    kinpar = {"region": names, "method": "sbl", **estimates("VT", volumes), "order": 2}
    spectrum = {"region": [*names, *names], "rate": np.append(0.04 / volumes, 0.6 / volumes)}
    return Result(
        record(
            "fit",
            inputs=[{"role": "data", "path": f"{names[0]}.tsv", "sha256": "0" * 64}],
            settings={"method": "sbl", "input": "plasma"},
            summary={"parameter": "VT", "delay": 5.0},
            units={"VT": "mL/cm³", "activity": "Bq/mL", "coefficient": "mL/cm³/min"},
            warnings=[f"The fit of {names[0]} is poor."],
        ),
        {
            "kinpar": pd.DataFrame(kinpar | {"status": "ok"}),
            "curves": pd.concat(curves, ignore_index=True),
            "spectrum": pd.DataFrame(spectrum | {"coefficient": 0.04}),
            **blood_tables(),
        },
    )


def image_fit(on=None, values=None):
    on = on or grid()
    values = phantom(on) if values is None else values
    fitted = np.isfinite(values)
    maps = estimates("VT", values) | {
        "order": np.where(fitted, 1 + (values > 5), np.nan),
        "status": (~fitted).astype(np.uint8),
        "mean_activity": np.nan_to_num(values) * 3e3,
    }
    table = regional_fit(["Whole mask"])
    table.record.warnings.clear()
    table.record.summary["status_codes"] = {"ok": 0, "outside the mask": 1}
    del table.tables["kinpar"]
    return Result(table.record, table.tables, {k: Image(v, on) for k, v in maps.items()})


def reconstruction():
    on, generator = grid((96, 96, 1), np.diag([2, -2, 2])), np.random.default_rng(0)
    activity = phantom(on, outside=0)
    maps = estimates("activity", activity) | {
        "rhat": generator.uniform(1, 1.02, on.shape),
        "ess": generator.uniform(500, 900, on.shape),
        "evidence": 8.0 * (activity == HOT) + generator.normal(size=on.shape),
        "findings": (activity == HOT).astype(np.uint8),
        "anatomy": (activity > 0).astype(np.uint8),
    }
    chain, draw = np.indices((4, 100)).reshape(2, -1)
    position = np.arange(-95.0, 96, 2)
    expected = 2e4 * np.sqrt(1 - (position / 100) ** 2)
    tables = {
        "regions": {"region": ["Grey", "White"], "mean": [4.0, 1.1], "sd": 0.1}
        | {"lo": [3.8, 0.9], "hi": [4.2, 1.3]},
        "traces": {"chain": chain, "draw": draw, "beta": generator.gamma(40, size=400)},
        "counts_fit": {"position": position, "expected": expected}
        | {"measured": generator.poisson(expected)},
        "findings": {
            "finding": [1],
            "x": -30.0,
            "y": 20.0,
            "z": 0.0,
            "size": 36.0,
            "contrast": 1.9,
        },
    }
    motion = {"translation_mm": [1.5, -0.25, 0], "rotation_deg": [0, 0, 2.5]}
    return Result(
        record(
            "recon",
            settings={"method": "mcmc", "prior": "membrane"},
            summary={"converged": True, "max_rhat": 1.02, "min_ess": 512.3, "registration": motion},
            units={"activity": "Bq/mL", "mean": "Bq/mL"},
        ),
        {name: pd.DataFrame(columns) for name, columns in tables.items()},
        {name: Image(values, on) for name, values in maps.items()},
    )


def comparison():
    """Two maps with regions. The second map is higher by 1 in the hot spot, and lower elsewhere."""
    first, second = image_fit(), image_fit(values=1.25 * phantom(grid()) - 0.8125)
    first.tables["kinpar"] = regional_fit(HOSTILE).tables["kinpar"]
    second.tables["kinpar"] = regional_fit(HOSTILE, scale=1.1, seed=1).tables["kinpar"]
    return compare({"$2tcm^$": first, "<b>sbl</b>": second})


def cohort():
    subjects, regions = ["01", "02", "03"], ["Frontal", "Putamen", "Thalamus", "Insula"]
    names = [f"sub-{subject}_ses-{session}" for subject in subjects for session in (1, 2)]
    fits = [regional_fit(regions, seed=seed).tables["kinpar"] for seed in range(len(names))]
    kinpar = pd.concat([fit.assign(scan=name) for name, fit in zip(names, fits, strict=True)])
    test, retest = (pd.concat(fits[start::2])["VT"].to_numpy() for start in (0, 1))
    each = {"subject": np.repeat(subjects, len(regions)), "region": regions * len(subjects)}
    tables = {
        "scans": {
            "scan": [*names, "sub-04_<i>"],
            "status": ["fitted"] * 6 + ["failed"],
            "compared": [True] * len(names) + [False],
            "outlier": [name == "sub-03_ses-1" for name in [*names, ""]],
            "message": ["", "The blood ends early.", "", "", "", "", "The unit is not known."],
            "report": [*(f"{name} #1/report.html" for name in names), ""],
        },
        "kinpar": kinpar.assign(brain=True),
        "test_retest": {"region": regions, "variability": [4.0, 6, 5, 3], "icc": 0.8},
        "pairs": each | {"test": test, "retest": retest},
        "occupancy": {"subject": subjects}
        | estimates("occupancy", np.full(3, 60.0))
        | estimates("VND", np.ones(3)),
        "lassen": each
        | {"baseline": test, "baseline_sd": 0.1, "blocked": 0.6 + 0.4 * retest, "blocked_sd": 0.1},
        "contrast": {"comparison": "2 − 1", "region": regions}
        | estimates("effect", np.array([-8.0, 3, 12, 5]), 0.4),
    }
    units = {"VT": "mL/cm³", "VND": "mL/cm³", "occupancy": "%", "effect": "%", "variability": "%"}
    analyses = {name: {"parameter": "VT", "quantity": "VT"} for name in ("SBL", "2TCM")}
    summary = {"parameter": "VT", "analyses": analyses}
    scans = pd.DataFrame(tables.pop("scans"))
    tables = {
        name: pd.DataFrame(columns).assign(analysis="SBL") for name, columns in tables.items()
    }
    for name in ("test_retest", "pairs"):
        tables[name] = pd.concat([tables[name], tables[name][:2].assign(analysis="2TCM")])
    return Result(
        record("bids", settings={"method": "sbl"}, summary=summary, units=units),
        tables | {"scans": scans},
    )
