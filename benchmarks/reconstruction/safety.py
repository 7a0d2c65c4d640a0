"""How `recon` copes with labels that miss a lesion, have wrong borders, or are misplaced.

    python -m benchmarks.reconstruction.safety [--scans N] [lesions] [alarms] [motion]

The slice is that of `accuracy`. False alarms need no posterior, so there are 4 times as many.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from benchmarks.parts import out_of, print_head, print_row, run_parts
from benchmarks.reconstruction.accuracy import reconstruct
from benchmarks.reconstruction.slices import simulate
from petbayes.core.image import Image
from petbayes.simulation.counts import SCANNERS, finer, simulate_counts
from petbayes.simulation.mistakes import moved, shifted_border, warped
from petbayes.simulation.phantom import CORTEX, DEEP_GREY, WHITE, ball, brain_activity, brain_labels
from petbayes.spatial.resample import resample

FIRST_SEED = 500  # the search was developed on lower seeds

# Tissue, diameter in mm, and the factor on the activity within.
LESIONS = {
    "hot ×4, 10 mm, white matter": (WHITE, 10, 4.0),
    "hot ×2, 10 mm, cortex": (CORTEX, 10, 2.0),
    "cold ×0.25, 10 mm, deep grey": (DEEP_GREY, 10, 0.25),
    "cold ×0.25, 10 mm, cortex": (CORTEX, 10, 0.25),
    "cold ×0, 16 mm, white matter": (WHITE, 16, 0.0),
    "cold ×0, 10 mm, white matter": (WHITE, 10, 0.0),
}
BORDERS = {
    "true": lambda labels, seed: labels,
    "grey 1 mm thicker": lambda labels, seed: shifted_border(labels, 1),
    "grey 1 mm thinner": lambda labels, seed: shifted_border(labels, -1),
    "warped by 1 mm": lambda labels, seed: warped(labels, 1, np.random.default_rng(seed)),
}


def with_activity(scan, activity, seed):
    """The same slice, with new counts of another activity."""
    counts = simulate_counts(
        [activity],
        np.ones(1),
        scan.model.operator.geometry,
        scale=scan.grid.voxel_size[0],
        counts=1e6,
        rng=np.random.default_rng(seed),
    )
    model = replace(scan.model, prompts=counts.prompts[..., 0], mult=counts.mult)
    return replace(scan, model=model, activity=activity)


def one_lesion(seed, tissue, diameter, factor):
    """Whether it was found, the contrast in image and table, and whether the interval holds."""
    healthy = simulate(seed)
    fine = healthy.labels.grid
    share = ndimage.gaussian_filter((healthy.labels.values == tissue).astype(float), diameter / 4)
    centre = fine.to_world(
        np.random.default_rng(seed).choice(np.argwhere(share > 0.9 * share.max()))
    )
    inside = Image(ball(fine, centre, diameter), fine)
    activity = Image(np.where(inside.values, factor, 1) * healthy.activity.values, fine)
    scan = with_activity(healthy, activity, seed)
    result = reconstruct(scan, labels=scan.labels, regions=Image(inside.values.astype(int), fine))
    weights = resample(inside, scan.grid).values
    before, after = (np.average(each.truth, weights=weights) for each in (healthy, scan))
    region = result.to_dataframe("regions").iloc[0]
    places = result.to_dataframe("findings")[["x", "y", "z"]].to_numpy()
    found = (np.linalg.norm(places - centre, axis=1) < diameter / 2).any()
    kept = ((region[name] - before) / (after - before) for name in ("image_mean", "mean"))
    return found, *kept, region["lo"] <= after <= region["hi"]


def lesions(seeds):
    print_head("Lesion", "Found", "Contrast in the image", "Least", "In the table", "Covered")
    for name, lesion in LESIONS.items():
        found, kept, listed, covered = np.transpose([one_lesion(seed, *lesion) for seed in seeds])
        print_row(name, out_of(found), kept.mean(), kept.min(), listed.mean(), out_of(covered))


def alarms(seeds):
    seeds = range(seeds[0], seeds[0] + 4 * len(seeds))
    print_head("Borders", "Scans with a finding", "Misfit")
    for name, spoil in BORDERS.items():
        results = []
        for seed in seeds:
            scan = simulate(seed)
            quick = {"method": "map", "prior": "quadratic", "beta": 1.0, "iterations": 1}
            results.append(reconstruct(scan, labels=spoil(scan.labels, seed), **quick))
        raised = [len(result.tables["findings"]) for result in results]
        misfits = [result.record.summary["label_misfit"] for result in results]
        print_row(name, out_of(raised), np.mean(misfits))


def motion(seeds):
    """A wrong header moves the same voxels. Labels drawn anew at the wrong pose differ too.

    For those the counts come from a 0.5 mm grid, so that neither set of labels is the truth.
    """
    print_head("Labels off by 4 mm and 3°", "RMSE / aligned", "Worst")
    ratios = {"in their header": [], "drawn there": []}
    geometry, size = SCANNERS["slice"]
    for seed in seeds:
        scan = simulate(seed)
        errors = [_rmse(scan, labels) for labels in (moved(scan.labels, 4, 3), scan.labels)]
        ratios["in their header"].append(errors[0] / errors[1])

        fine = finer(geometry.grid(size))
        scan = with_activity(
            scan, brain_activity(brain_labels(fine.refined((2, 2, 1)), seed), 0.15, seed), seed
        )
        middle = tuple(fine.to_world((np.array(fine.shape) - 1) / 2))
        elsewhere = moved(scan.labels, 4, 3).grid
        redrawn = Image(brain_labels(elsewhere, seed, centre=middle).values, fine)
        ratios["drawn there"].append(_rmse(scan, redrawn) / _rmse(scan, scan.labels))
    for name, values in ratios.items():
        print_row(name, np.mean(values), np.max(values))


def _rmse(scan, labels):
    return scan.rmse(reconstruct(scan, labels=labels)["activity"])


if __name__ == "__main__":
    parts = {"lesions": lesions, "alarms": alarms, "motion": motion}
    run_parts(parts, FIRST_SEED)
