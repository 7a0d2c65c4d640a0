"""The error and the coverage of `recon` with default settings, under good and poor labels.

    python -m benchmarks.reconstruction.accuracy [--scans N] [--threads N] [CASE...]

Coverage is that of 16 local regions, which are white matter and cortex in eight sectors each, and
of three whole tissues: those two and the deep grey matter.
"""

import argparse
import time

import numpy as np

import petbayes
from benchmarks.parts import out_of, print_head, print_row
from benchmarks.reconstruction.slices import simulate
from petbayes.core.image import Image
from petbayes.core.sinogram import Sinogram
from petbayes.simulation.mistakes import shifted_border, warped
from petbayes.simulation.phantom import CORTEX, DEEP_GREY, WHITE, brain_labels
from petbayes.spatial.fractions import tissue_fractions

FIRST_SEED = 100  # the priors were developed on seeds below 30

# The labels that each case gives, and its settings for the simulation and for `recon`.
CASES = {
    "fine": (lambda scan, seed: scan.labels, {}, {}),
    "background": (lambda scan, seed: scan.labels, {"background": 0.2}, {}),
    "blurred": (lambda scan, seed: scan.labels, {"psf": 4.5}, {"psf": 4.5}),
    "blurred-grown": (
        lambda scan, seed: shifted_border(scan.labels, 1),
        {"psf": 4.5},
        {"psf": 4.5},
    ),
    "membrane": (lambda scan, seed: scan.labels, {}, {"prior": "membrane"}),
    "coarse": (lambda scan, seed: brain_labels(scan.grid, seed), {}, {}),
    "majority": (lambda scan, seed: scan.fractions.largest(), {}, {}),
    "grown": (lambda scan, seed: shifted_border(scan.labels, 1), {}, {}),
    "shrunk": (lambda scan, seed: shifted_border(scan.labels, -1), {}, {}),
    "warped": (lambda scan, seed: warped(scan.labels, 1, np.random.default_rng(seed)), {}, {}),
    "stranger": (lambda scan, seed: brain_labels(scan.labels.grid, seed + 1000), {}, {}),
    "none": (lambda scan, seed: None, {}, {}),
}


def sectors(labels):
    """White matter as regions 1 to 8, cortex as 9 to 16, and deep grey matter as 17."""
    i, j, _ = np.indices(labels.grid.shape) - np.array(labels.grid.shape)[:, None, None, None] / 2
    sector = ((np.arctan2(j, i) + np.pi) / (np.pi / 4)).astype(int) % 8 + 1
    tissues = [labels.values == tissue for tissue in (WHITE, CORTEX, DEEP_GREY)]
    return Image(np.select(tissues, [sector, sector + 8, 17]), labels.grid)


def covered(result, regions, scan):
    """The share of the local regions, and of the whole tissues, whose interval holds the truth."""
    fractions = tissue_fractions(regions, scan.grid)
    errors = result.tables["draws"].to_numpy()[:, 2:] - fractions.averaging() @ scan.truth.ravel()
    tissues = np.eye(3)[np.arange(17) // 8] * fractions.matrix.sum(axis=0)[:, None]
    below = (np.mean(part < 0, axis=0) for part in (errors[:, :16], errors @ tissues))
    return [np.mean(abs(share - 0.5) < 0.475) for share in below]


def reconstruct(scan, **settings):
    """`recon` on the scan, as a user would call it."""
    model, geometry = scan.model, scan.model.operator.geometry
    prompts, mult, additive = (Sinogram(term, geometry) for term in model.terms())
    like = Image(np.zeros(scan.grid.shape, np.float32), scan.grid)
    return petbayes.recon(prompts, mult=mult, additive=additive, like=like, **settings)


def measure(case, seed, threads):
    labels, simulation, settings = CASES[case]
    scan = simulate(seed, **simulation)
    regions = sectors(scan.labels)
    given = {"labels": labels(scan, seed), "regions": regions, "threads": threads}
    start = time.perf_counter()
    result = reconstruct(scan, **given, **settings)
    seconds = time.perf_counter() - start
    table = result.to_dataframe("regions")
    mean, lo, hi = (result[f"activity{end}"] for end in ("", "_lo", "_hi"))
    return (
        *(scan.rmse(mean) / error for error in scan.mlem_errors),
        *covered(result, regions, scan),
        100 * np.median(table["sd"] / table["mean"]),
        np.mean(((lo <= scan.truth) & (scan.truth <= hi))[scan.brain]),
        *(result.record.summary[name] for name in ("converged", "draws")),
        seconds,
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--scans", type=int, default=3)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    given = parser.parse_args()
    errors = "RMSE / MLEM", "At most", "/ smoothed"
    coverage = "Sectors", "Tissues", "Regional SD, %", "Voxels"
    print_head("Case", *errors, *coverage, "Converged", "Draws", "Seconds")
    for case in given.cases:
        seeds = range(given.first_seed, given.first_seed + given.scans)
        rows = np.array([measure(case, seed, given.threads) for seed in seeds])
        plain, *shares, converged, draws, seconds = rows.T
        ranges = (f"{part.min():.0f}–{part.max():.0f}" for part in (draws, seconds))
        means = np.mean(shares, axis=1)
        print_row(case, plain.mean(), plain.max(), *means, out_of(converged), *ranges)


if __name__ == "__main__":
    main()
