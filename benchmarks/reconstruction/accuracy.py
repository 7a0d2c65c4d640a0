"""The error and the coverage of `recon` with default settings, under good and poor labels.

    python -m benchmarks.reconstruction.accuracy [--scans N] [CASE...]

The regions are grey and white matter, each cut into eight sectors.
"""

import argparse
import time

import numpy as np

import petbayes
from benchmarks.reconstruction.slices import simulate
from petbayes.core.image import Image
from petbayes.core.sinogram import Sinogram
from petbayes.simulation.mistakes import shifted_border, warped
from petbayes.simulation.phantom import WHITE, brain_labels
from petbayes.spatial.fractions import tissue_fractions

FIRST_SEED = 100  # the priors were developed on seeds 0 and 1

# The labels that each case gives, and its settings for the simulation and for `recon`.
CASES = {
    "fine": (lambda scan, seed: scan.labels, {}, {}),
    "background": (lambda scan, seed: scan.labels, {"background": 0.3}, {}),
    "membrane": (lambda scan, seed: scan.labels, {}, {"prior": "membrane"}),
    "coarse": (lambda scan, seed: brain_labels(scan.grid, seed), {}, {}),
    "grown": (lambda scan, seed: shifted_border(scan.labels, 1), {}, {}),
    "shrunk": (lambda scan, seed: shifted_border(scan.labels, -1), {}, {}),
    "warped": (lambda scan, seed: warped(scan.labels, 1, np.random.default_rng(seed)), {}, {}),
    "stranger": (lambda scan, seed: brain_labels(scan.labels.grid, seed + 1000), {}, {}),
    "none": (lambda scan, seed: None, {}, {}),
}


def sectors(labels):
    """White matter as regions 1 to 8, and grey matter as 9 to 16."""
    i, j, _ = np.indices(labels.grid.shape) - np.array(labels.grid.shape)[:, None, None, None] / 2
    sector = ((np.arctan2(j, i) + np.pi) / (np.pi / 4)).astype(int) % 8 + 1
    return Image((sector + 8 * (labels.values > WHITE)) * (labels.values >= WHITE), labels.grid)


def reconstruct(scan, **settings):
    """`recon` on the scan, as a user would call it."""
    model, geometry = scan.model, scan.model.operator.geometry
    prompts, mult, additive = (Sinogram(term, geometry) for term in model.terms())
    like = Image(np.zeros(scan.grid.shape, np.float32), scan.grid)
    return petbayes.recon(prompts, mult=mult, additive=additive, like=like, **settings)


def measure(case, seed):
    labels, simulation, settings = CASES[case]
    scan = simulate(seed, **simulation)
    regions = sectors(scan.labels)
    start = time.perf_counter()
    result = reconstruct(scan, labels=labels(scan, seed), regions=regions, **settings)
    seconds = time.perf_counter() - start
    mean, lo, hi = (result.images[f"activity{end}"].values for end in ("", "_lo", "_hi"))
    truth = tissue_fractions(regions, scan.grid).averaging() @ scan.truth.ravel()
    table = result.tables["regions"]
    return (
        *(scan.rmse(mean) / error for error in scan.mlem_errors),
        np.mean((table["lo"] <= truth) & (truth <= table["hi"])),
        np.mean(((lo <= scan.truth) & (scan.truth <= hi))[scan.brain]),
        result.record.summary["converged"],
        seconds,
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--scans", type=int, default=5)
    arguments = parser.parse_args()
    print("| Case | RMSE / MLEM's | Worst | RMSE / best smoothing's | Regions covered ", end="")
    print("| Voxels covered | Converged | Seconds |\n" + "|---" * 8 + "|")
    for case in arguments.cases:
        rows = np.array([measure(case, FIRST_SEED + scan) for scan in range(arguments.scans)])
        plain, smoothed, regions, voxels, converged, seconds = rows.T
        print(
            f"| {case} | {plain.mean():.2f} | {plain.max():.2f} | {smoothed.mean():.2f} | "
            f"{regions.mean():.2f} | {voxels.mean():.2f} | {converged.sum():.0f}/{len(rows)} | "
            f"{np.median(seconds):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
