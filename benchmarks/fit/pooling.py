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
# The spread of each constant's logarithm, as a smooth field and from voxel to voxel; and the blur.
PHANTOMS = {
    "10% smooth, 5% by voxel": (0.1, 0.05, False),
    "10% smooth, 5% by voxel, blurred": (0.1, 0.05, True),
    "15% smooth, 10% by voxel, blurred": (0.15, 0.1, True),
    "25% by voxel": (0, 0.25, False),
}


def phantom(rng, smooth, by_voxel, blurred):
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
    curves = two_tissue_curves(paper.PLASMA, constants, 0.04) * brain[..., None]
    truth = distribution_volume(constants) * brain
    return (
        (blur(curves), blur(truth), brain, lesions) if blurred else (curves, truth, brain, lesions)
    )


def main():
    rng, rows = np.random.default_rng(104), []
    for name, kind in PHANTOMS.items():
        curves, truth, brain, lesions = phantom(rng, *kind)
        some = brain & (rng.random(GRID.shape) < 0.15)  # where the methods are compared
        for level in (0.32, 1.28):
            noise = blur(rng.standard_normal(curves.shape), mode="wrap")
            noisy = curves + np.sqrt(level * paper.variance(curves)) * noise / noise.std()
            results = [
                fit(noisy, mask=some, method="sbl-paper"),
                fit(noisy, mask=some),
                fit(noisy, mask=brain, pool=True),
                fit(noisy, mask=brain, pool=True, method="bma"),
            ]
            errors = [np.mean((each["VT"] - truth)[some] ** 2) for each in results]
            cells = [f"{error / errors[0]:.2f}" for error in errors[1:]]
            for result in results[2:]:
                biases = [result["VT"][each].mean() / truth[each].mean() - 1 for each in lesions]
                cells += [
                    f"{max(biases, key=abs):+.1%}, {covered(result, 'VT', truth)[brain].mean():.2f}"
                ]
            rows.append([name, f"{level:g}", *cells])
    header = ["Kinetics vary", "Noise", "sbl", "sbl --pool", "bma --pool"]
    header += ["sbl: lesion, coverage", "bma: lesion, coverage"]
    print_table(
        "MSE of V_T over sbl-paper's; the worst lesion's error and the coverage", header, rows
    )


if __name__ == "__main__":
    main()
