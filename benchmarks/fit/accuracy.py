"""The error on the kinetics paper's protocol, the coverage of intervals, and the real scans.

python -m benchmarks.fit.accuracy
"""

import numpy as np
import pandas as pd

import petbayes
from benchmarks.fit.setting import DATA, covered, fit
from benchmarks.kinetics_paper import setting as paper
from benchmarks.kinetics_paper.noise import HEADER, LEVELS, PUBLISHED_BP, PUBLISHED_VT
from benchmarks.kinetics_paper.output import print_table
from petbayes.kinetics.drive import Drive
from petbayes.simulation import curves as simulated

REPLICATES = 50_000
CASES = ["Regions, sbl", "Regions, bma", "Voxels, sbl", "Voxels, bma"]
KINETICS = {
    "Two tissues": (0.35, 0.2, 0.2, 0.08),
    "Two tissues, slow": (0.15, 0.12, 0.07, 0.05),
    "One tissue": (0.3, 0.08, 0, 1),
}


def paper_protocol(rng):
    curves = np.tile(simulated.two_tissue_curves(paper.PLASMA, paper.TARGET), (REPLICATES, 1))
    rows = []
    for name, truth, source, published in (
        ("VT", 10, {}, PUBLISHED_VT),
        ("BPND", 4, {"reference": paper.reference().mean}, PUBLISHED_BP),
    ):
        fits = (fit(paper.add_noise(rng, curves, level), **source) for level in LEVELS)
        rows.append([name, *(f"{np.mean((each[name] - truth) ** 2):.4f}" for each in fits)])
        rows.append(["*paper*", *(f"*{error:.3f}*" for error in published["sbl-paper"])])
    print_table(f"MSE of sbl, {REPLICATES:,} replicates", HEADER, rows)


def coverage(rng):
    frames = simulated.standard_frames()
    blood = simulated.bolus_input(arrival=25, clearance=0.02, metabolism=0.025)
    drive, rows = Drive.of(frames, blood, delay=7), []
    reference = simulated.two_tissue_curves(drive, (0.3, 0.2, 0, 1))
    for kinetics, centre in KINETICS.items():
        for name in ("VT", "BPND"):
            cells = []
            for level, tables, count in ((0.01, 10, 100), (0.1, 1, 20_000)):
                constants = simulated.random_constants(rng, tables * count, centre)
                truth, source = simulated.distribution_volume(constants), {"blood": blood}
                vb = rng.uniform(0.02, 0.07, len(constants))
                if name == "BPND":
                    truth, source, vb = truth / 1.5, {"reference": reference}, 0.0
                clean = simulated.two_tissue_curves(drive, constants, vb)
                noisy = np.split(simulated.add_noise(rng, frames, clean, level), tables)
                for method in ("sbl", "bma"):
                    results = [fit(each, frames, method=method, **source) for each in noisy]
                    table = pd.concat(result.to_dataframe() for result in results)
                    offset = name == "BPND"
                    error = np.sqrt(np.mean(((table[name] + offset) / truth - 1) ** 2))
                    cells.append(f"{covered(table, name, truth - offset).mean():.2f} ({error:.1%})")
            rows.append([kinetics, name, *cells])
    print_table("Coverage of the 95% interval (and RMS error)", ["Kinetics", "", *CASES], rows)


def uptake(rng):
    frames, blood, rows = simulated.standard_frames(), simulated.bolus_input(arrival=25), []
    for kinetics, centre in KINETICS.items():
        constants, cells = simulated.random_constants(rng, 20_000, centre), []
        clean = simulated.two_tissue_curves(Drive.of(frames, blood, 7), constants, 0.05)
        for level, count in ((0.01, 500), (0.1, 20_000)):
            noisy, truth = (
                simulated.add_noise(rng, frames, clean[:count], level),
                constants[:count, 0],
            )
            for method in ("sbl", "bma"):
                result = fit(noisy, frames, method=method, blood=blood)
                bias = np.nanmean(result["K1"] / truth - 1)
                cells.append(f"{covered(result, 'K1', truth).mean():.2f} ({bias:+.1%})")
        rows.append([kinetics, *cells])
    print_table("Coverage of K1's interval (and its bias)", ["Kinetics", *CASES], rows)


def pbr28(folder):
    kinfitr = pd.read_csv(folder / "kinfitr_results.tsv", sep="\t").query("model == '2TCM'")
    theirs = kinfitr.rename(columns={"Vt": "VT"}).set_index(["scan", "region"]).sort_index()
    found = {"kinfitr's 2TCM": theirs}
    for method in ("sbl", "bma"):
        tables = {
            scan: petbayes.fit(
                folder / f"{scan}_tacs.tsv",
                blood=folder / f"{scan}_recording-processed_blood.tsv",
                method=method,
            )
            .to_dataframe()
            .set_index("region")
            for scan in kinfitr["scan"].unique()
        }
        found[method] = pd.concat(tables).loc[theirs.index]

    def cells(table, name):
        values = table[name].to_numpy()
        distance = np.median(abs(values / theirs[name].to_numpy() - 1))
        test, retest = values.reshape(-1, 2, kinfitr["region"].nunique()).swapaxes(0, 1)
        return f"{distance:.1%}", f"{np.mean(2 * abs(test - retest) / (test + retest)):.1%}"

    rows = [[name, *cells(table, "VT"), *cells(table, "K1")] for name, table in found.items()]
    header = ["Method", "V_T: median distance from 2TCM", "variability", "K1: distance"]
    print_table("PBR28", [*header, "variability"], rows)


if __name__ == "__main__":
    paper_protocol(np.random.default_rng(101))
    coverage(np.random.default_rng(102))
    uptake(np.random.default_rng(104))
    if DATA.is_dir():
        pbr28(DATA / "pbr28")
    else:
        print("The real scans are absent: set PETBAYES_DATA to their folder.")
