"""How often each method's 95% interval holds the truth, with every setting chosen from the scan.

    python -m benchmarks.fit.coverage [METHOD...]

Regions: 25 tables of 20 curves at 1% noise. Voxels: an image of 2,000 at 10%. Each rate constant
varies by up to a factor of 1.3 between curves. A curve without a fit counts as a miss.
"""

import sys
from dataclasses import replace

import numpy as np

from benchmarks.fit.tissues import FRAMES, tissue
from petbayes.core.inputs import ReferenceInput
from petbayes.core.threads import using_threads
from petbayes.kinetics.scan import choose_model
from petbayes.simulation.curves import CARBON_11, bolus_input

METHODS = {
    "two tissues": ("spectral", "depict", "sbl-paper", "nlls", "2tcm", "logan", "ma1"),
    "one tissue": ("1tcm",),
    "trapped": ("2tcm-irr", "patlak"),
    "reference": ("srtm", "srtm2", "mrtm1", "mrtm2", "depict", "sbl-paper", "logan"),
}
CASES = [(name, kind) for kind, names in METHODS.items() for name in names]
BOOTSTRAPPED = 400  # voxels, with 100 replicates each


def choose(name, scan, voxels):
    source = ReferenceInput(scan.drive.mean) if scan.drive.is_reference else bolus_input()
    return choose_model(name, FRAMES, source, scan.curves, decay_constant=CARBON_11, voxels=voxels)


def score(estimate, truth):
    """(2, n) the relative error, and whether the interval holds the truth."""
    return np.array([estimate.value / truth - 1, (estimate.lo <= truth) & (truth <= estimate.hi)])


def cells(scores):
    return f"{np.nanmedian(scores[0]):+.1%} | {scores[1].mean():.2f}"


def row(name, kind):
    tables = [tissue(kind, 20, level=0.01, seed=100 + seed) for seed in range(25)]
    regions = [
        score(choose(name, each, False).fit(each.curves).main, each.truth) for each in tables
    ]
    image = tissue(kind, 2000, seed=200)
    model = choose(name, image, True)
    voxels = score(model.fit(image.curves).main, image.truth)

    some = slice(BOOTSTRAPPED)
    resampling = replace(
        model,
        options=replace(model.options, bootstrap=100),
        models=tuple(
            type(each)(each.drive, each.weights, replace(each.options, bootstrap=100))
            for each in model.models
        ),
    )
    resampled = score(
        resampling.fit(image.curves[some], model.groups[some]).main, image.truth[some]
    )
    figures = cells(np.hstack(regions)), cells(voxels), f"{resampled[1].mean():.2f}"
    return f"| `{name}` | {kind} | {' | '.join(figures)} |"


def main():
    print("| Method | Tissue | Regions: bias | coverage | Voxels: bias | coverage | by bootstrap |")
    print("|---|---|--:|--:|--:|--:|--:|")
    with using_threads(None):
        for name, kind in CASES:
            if name in (sys.argv[1:] or [name]):
                print(row(name, kind), flush=True)


if __name__ == "__main__":
    main()
