"""The main jobs on simulated scans, held against the truth."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from petbayes.core.progress import notice
from petbayes.io.text import PathLike
from petbayes.spatial.fractions import tissue_fractions
from petbayes.workflows.dynamic.command import dynamic
from petbayes.workflows.fit.command import fit
from petbayes.workflows.job import running
from petbayes.workflows.recon.command import recon
from petbayes.workflows.result import Result
from petbayes.workflows.simulate.command import simulate


def demo(
    *,
    out: PathLike = "petbayes-demo",
    scanner: str = "slice",
    seed: int = 0,
    overwrite: bool = False,
    report: bool = True,
    threads: int | None = None,
) -> Result:
    """Simulate three scans, run `recon`, `fit` and `dynamic` on their files, and score them.

    Each step's files lie in a folder of their own within `out`.

    Parameters
    ----------
    scanner
        That of `simulate`; `small` is quicker.

    Returns
    -------
    Result
        The table `accuracy`: each map's error over the brain, and how often its intervals hold.
    """
    folder = Path(out)

    def run(command: Callable[..., Result], name: str, *data: Path, **options: Any) -> Result:
        options["out"] = folder / name
        flags = (
            [f"--{key}"] if value is True else [f"--{key}", value] for key, value in options.items()
        )
        words = ["petbayes", command.__name__, *data, *(word for flag in flags for word in flag)]
        notice("$ " + shlex.join(map(str, words)))
        is_shown = report and command is not simulate
        return command(*data, **options, overwrite=overwrite, report=is_shown)

    def sinograms(scan: Path) -> dict[str, Path]:
        files = {"mult": "mult.hs", "additive": "additive.hs", "labels": "labels.nii.gz"}
        return {key: scan / name for key, name in (files | {"like": "activity.nii.gz"}).items()}

    with running("demo", out=out, overwrite=overwrite, report=report, threads=threads) as job:
        common = {"scanner": scanner, "seed": seed}
        job.record.settings.update(common)
        rows = []

        scan = folder / "static-scan"
        truth = run(simulate, scan.name, static=True, tracer="fdg", **common)
        found = run(recon, "recon", scan / "prompts.hs", **sinograms(scan))
        rows.append(_score("recon: counts to an image", "activity", found, truth))
        images = {name: found.images[name] for name in ("activity", "activity_sd")}
        images["activity_truth"] = truth.images["activity"]

        scan = folder / "dynamic-image"
        truth = run(simulate, scan.name, image=True, **common)
        found = run(
            fit,
            "fit",
            scan / "pet.nii.gz",
            blood=scan / "blood.tsv",
            regions=scan / "labels.nii.gz",
        )
        rows.append(_score("fit: curves to V_T", "VT", found, truth))

        scan = folder / "dynamic-scan"
        truth = run(simulate, scan.name, **common)
        found = run(
            dynamic, "dynamic", scan / "prompts.hs", blood=scan / "blood.tsv", **sinograms(scan)
        )
        rows.append(_score("dynamic: counts to V_T", "VT", found, truth))
        images |= {name: found.images[name] for name in ("VT", "VT_sd")}
        images["VT_truth"] = truth.images["VT"]

        job.record.units.update(found.record.units, error="%", covered="%")
        return job.finish({"accuracy": pd.DataFrame(rows)}, images)


def _score(job: str, name: str, found: Result, truth: Result) -> dict[str, Any]:
    """Over the voxels that are mostly grey or white matter. One without a value counts as 0."""
    fractions = tissue_fractions(truth.images["labels"], truth.images[name].grid)
    brain = fractions.dense()[..., 1:].sum(axis=3) > 0.5
    true = truth[name][brain]
    error = np.nan_to_num(found[name][brain]) - true
    covered = (found[f"{name}_lo"][brain] <= true) & (true <= found[f"{name}_hi"][brain])
    return {
        "job": job,
        "voxels": len(true),
        "error": 100 * np.sqrt(np.mean(error**2)) / true.mean(),
        "covered": 100 * covered.mean(),
        "seconds": sum(found.record.timings.values()),
    }
