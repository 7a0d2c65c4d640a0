"""`--pool` against the paper's SBL, on phantoms with correlated noise and varying kinetics.

python -m benchmarks.fit.pooling
"""

import numpy as np
from scipy import ndimage

from benchmarks.fit.setting import ball, blur, covered, fit
from benchmarks.kinetics_paper import setting as paper
from benchmarks.kinetics_paper.output import print_table
from petbayes.core.image import Grid
from petbayes.simulation.curves import distribution_volume, two_tissue_curves
from petbayes.simulation.phantom import WHITE, brain_labels

GRID = Grid((48, 56, 40), np.diag([3.5, 3.5, 3.5, 1]))
GREY_CONSTANTS, WHITE_CONSTANTS = (0.4, 0.2, 0.4, 0.1), (0.2, 0.15, 0.15, 0.08)
# Each kind of lesion is a factor on K1, k2, k3 and k4, in two balls of radius 3 voxels.
LESIONS = ((1, 1, 0.5, 1), (1, 1, 1.6, 1), (1, 1, 1, 0.6), (0.6, 1, 1, 1))
# The spread of each constant's logarithm, as a smooth field and voxel by voxel; the blur; and vB.
PHANTOMS = {
    "10% smooth, 5% by voxel": (0.1, 0.05, False),
    "10% smooth, 5% by voxel, blurred": (0.1, 0.05, True),
    "15% smooth, 10% by voxel, blurred": (0.15, 0.1, True),
    "25% by voxel": (0, 0.25, False),
    "15% smooth, 10% by voxel, no blood": (0.15, 0.1, False, 0.0),
}


def phantom(rng, smooth, by_voxel, blurred, vb=0.04):
    """Noise-free curves, V_T, the brain and the lesions."""
    labels = brain_labels(GRID, int(rng.integers(1000))).values
    brain = labels >= WHITE
    fields = ndimage.gaussian_filter(rng.standard_normal((*GRID.shape, 4)), 4, axes=(0, 1, 2))
    spread = smooth * fields / fields.std() + by_voxel * rng.standard_normal(fields.shape)
    constants = np.where((labels == WHITE)[..., None], WHITE_CONSTANTS, GREY_CONSTANTS)
    constants, lesions = constants * np.exp(spread), []
    for factors, y in zip(LESIONS, (0.26, 0.42, 0.58, 0.74), strict=True):
        lesion = brain & (
            ball(GRID.shape, (0.3, y, 0.55), 3) | ball(GRID.shape, (0.7, 1 - y, 0.5), 3)
        )
        constants[lesion] *= factors
        lesions.append(lesion)
    curves = two_tissue_curves(paper.PLASMA, constants, vb) * brain[..., None]
    truth = distribution_volume(constants) * brain
    return (
        (blur(curves), blur(truth), brain, lesions) if blurred else (curves, truth, brain, lesions)
    )


def pooled(images, method, truth, brain, lesions):
    """The map from the first image; and over both, the worst lesion's bias and the coverage."""
    results = [fit(image, mask=brain, pool=True, method=method) for image in images]
    mean = np.mean([result["VT"] for result in results], axis=0)
    bias = max((mean[each].mean() / truth[each].mean() - 1 for each in lesions), key=abs)
    coverage = np.mean([covered(result, "VT", truth)[brain] for result in results])
    return results[0]["VT"], f"{bias:+.1%}, {coverage:.2f}"


def main():
    rng, rows = np.random.default_rng(107), []
    for name, kind in PHANTOMS.items():
        curves, truth, brain, lesions = phantom(rng, *kind)
        some = brain & (rng.random(GRID.shape) < 0.15)  # where the methods are compared
        for level in (0.32, 1.28):
            noise = blur(rng.standard_normal(curves.shape), mode="wrap")
            noise *= np.sqrt(level * paper.variance(curves)) / noise.std()
            images = (curves + noise, curves - noise)  # whose mean result is nearly free of noise
            maps = [fit(images[0], mask=some, method=each)["VT"] for each in ("sbl-paper", "sbl")]
            more, notes = zip(
                *(pooled(images, each, truth, brain, lesions) for each in ("sbl", "bma")),
                strict=True,
            )
            errors = [np.mean((each - truth)[some] ** 2) for each in (*maps, *more)]
            rows.append([name, f"{level:g}", *(f"{e / errors[0]:.2f}" for e in errors[1:]), *notes])
    header = ["Kinetics vary", "Noise", "sbl", "sbl --pool", "bma --pool"]
    header += ["sbl: lesion, coverage", "bma: lesion, coverage"]
    print_table("MSE of V_T over sbl-paper's; the worst lesion's bias, and coverage", header, rows)


if __name__ == "__main__":
    main()
