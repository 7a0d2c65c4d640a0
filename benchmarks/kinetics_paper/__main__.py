"""Print the paper's tables beside ours, and draw its figures in benchmarks/output."""

import argparse

import numpy as np
import pandas as pd

import petbayes
from benchmarks.fit.setting import DATA
from benchmarks.kinetics_paper import grids, noise, phantoms
from petbayes.core.anatomy import in_grey_matter
from petbayes.core.threads import using_threads

PARTS = ("noise", "grids", "images")
CEREBELLUM = ["Left-Cerebellum-Cortex", "Right-Cerebellum-Cortex"]


def real_scans():
    """SBL against SRTM in the grey matter of ds004869, where that study is at hand."""
    if not (paths := sorted(DATA.glob("ds004869/derivatives/**/*_tacs.tsv"))):
        print("\nds004869 is skipped: set PETBAYES_DATA to the folder that holds it.")
        return {}
    binding = {}
    for method in ("srtm", "sbl-paper", "sbl"):
        table = pd.concat(
            petbayes.fit(path, reference=CEREBELLUM, method=method).tables["kinpar"]
            for path in paths
        )
        grey = in_grey_matter(table.region) & ~table.region.isin(CEREBELLUM)
        binding[method] = table.BPND[grey].to_numpy()
    return {
        "SBL, real regions": (binding["srtm"], binding["sbl-paper"]),
        "Fast SBL, real regions": (binding["srtm"], binding["sbl"]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, help="run one part")
    parser.add_argument(
        "--replicates",
        type=int,
        default=2000,
        help="per noise level, and half as many per point of a grid (default: the paper's 2000)",
    )
    parser.add_argument("--seed", type=int, default=2008)
    arguments = parser.parse_args()
    parts = [arguments.only] if arguments.only else PARTS
    rng = dict(zip(PARTS, np.random.default_rng(arguments.seed).spawn(len(PARTS)), strict=True))
    with using_threads(None):
        if "noise" in parts:
            noise.run(rng["noise"], arguments.replicates)
        if "grids" in parts:
            grids.run(rng["grids"], arguments.replicates // 2)
        if "images" in parts:
            phantoms.bland_altman(phantoms.run(rng["images"]) | real_scans())


if __name__ == "__main__":
    main()
