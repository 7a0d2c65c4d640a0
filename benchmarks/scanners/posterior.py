"""The posterior bootstrap beside full MCMC on 8 rings, and against the truth on an HR+.

python -m benchmarks.scanners.posterior [rings] [hr+]
"""

import resource
import sys
import time
from unittest import mock

import numpy as np

import petbayes
from benchmarks.parts import print_head, print_row
from benchmarks.scanners import brain
from benchmarks.scanners.agreement import cores, span_one_scan
from petbayes.core.image import Image
from petbayes.io.interfile import read_image
from petbayes.spatial.fractions import tissue_fractions
from petbayes.spatial.resample import resample
from petbayes.workflows.recon import command

BOOTSTRAP_DRAWS = 400  # so that chance moves an SD by 4%, and not 7%
MOST_DRAWS = 128  # in each of 16 chains


def timed(**arguments):
    wall, cpu = time.perf_counter(), time.process_time()
    result = petbayes.recon(**arguments)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{result.record.settings['method']}: {wall:.0f} s, {cpu:.0f} s of CPU.", flush=True)
    for warning in result.record.warnings:
        print(f"Warning: {warning}")
    return result


def rings():
    """The regions are the phantom's uniform parts, each cut into quadrants and two halves in z."""
    scan = span_one_scan()
    phantom = read_image(scan["like"])
    i, j, k = np.indices(phantom.grid.shape) >= np.reshape(phantom.grid.shape, (3, 1, 1, 1)) // 2
    regions = np.zeros(phantom.grid.shape, np.int32)
    for number, (_, core) in enumerate(cores(phantom), 1):
        regions[core] = (10 * number + 4 * i + 2 * j + k)[core]
    drawn = []
    original = command.with_model_errors

    def keeping_the_samplers_own(job, posterior, *rest):
        drawn.append(np.concatenate(posterior.region_draws))
        return original(job, posterior, *rest)

    with mock.patch.object(command, "with_model_errors", keeping_the_samplers_own):
        results = [
            timed(**scan, regions=Image(regions, phantom.grid), method=method, draws=draws)
            for method, draws in (("bootstrap", BOOTSTRAP_DRAWS), ("mcmc", MOST_DRAWS))
        ]
    ours, full = (result.to_dataframe("regions") for result in results)
    own, warm = drawn[0].std(axis=0) / drawn[1].std(axis=0), full["mean"] > 0.2
    inside = phantom.values > 0.5
    ratios = {
        "Regions, as reported": ours["sd"] / full["sd"],
        "Regions with activity, from the samplers' own draws": own[warm],
        "Empty regions, likewise": own[~warm],
        "Voxels with activity": np.divide(*(each["activity_sd"][inside] for each in results)),
    }
    print_head("Bootstrap SD over MCMC's", "Number", "Median", "Least", "Most")
    for name, values in ratios.items():
        print_row(name, len(values), *np.quantile(values, [0.5, 0, 1]))
    print(f"\nMCMC's least regional ESS is {full['ess'].min():.0f}.")
    print("β:", results[0].record.settings["betas"], results[1].tables["traces"].mean().iloc[2:])


def hr_plus():
    scan = brain.simulate()
    regions, grid = scan.regions(), scan.counts["like"].grid
    result = timed(**scan.counts, labels=scan.labels, regions=regions)
    truth = resample(scan.activity, grid).values
    table = result.to_dataframe("regions")
    means = tissue_fractions(regions, grid).averaging() @ truth.ravel()
    covered = (table["lo"] <= means) & (means <= table["hi"])
    errors = (table["mean"] - means) / table["sd"]
    inside = resample(Image(scan.labels.values > 1, scan.labels.grid), grid).values > 0.5
    voxels = (result["activity_lo"] <= truth) & (truth <= result["activity_hi"])
    figures = {
        "Regions": len(table),
        "Chance of bias": f"{result.record.summary['debiased']:.2f}",
        "Regional coverage": f"{covered.mean():.3f}",
        "RMS regional error, in SDs": f"{np.mean(errors**2) ** 0.5:.2f}",
        "Median regional SD": f"{np.median(table['sd'] / means):.2%}",
        "Voxels' coverage": f"{voxels[inside].mean():.3f}",
        "Peak memory, GB": f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f}",
    } | {f"{stage}, s": round(took) for stage, took in result.record.timings.items()}
    print("\n| Quantity | Value |\n|---|---|")
    for name, value in figures.items():
        print(f"| {name} | {value} |")


if __name__ == "__main__":
    cases = {"rings": rings, "hr+": hr_plus}
    for name in sys.argv[1:] or cases:
        cases[name]()
