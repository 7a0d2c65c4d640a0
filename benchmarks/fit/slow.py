"""Slow and trapped tracers under default settings: the median bias in each tissue.

python -m benchmarks.fit.slow [METHOD]
"""

import sys

import numpy as np

from benchmarks.fit.setting import ball, blur, covered, fit
from benchmarks.kinetics_paper import setting as paper
from benchmarks.kinetics_paper.output import print_table
from petbayes.core.nuclides import decay_constant
from petbayes.simulation.curves import distribution_volume, influx_rate, two_tissue_curves

SHAPE = (32, 32, 24)
GREY, WHITE = np.array([0.4, 0.2, 0.4, 0.1]), np.array([0.2, 0.15, 0.15, 0.08])
FDG_GREY, FDG_WHITE = np.array([0.1, 0.13, 0.06, 0]), np.array([0.055, 0.11, 0.045, 0])
IS_GREY = np.broadcast_to(np.arange(SHAPE[0])[:, None, None] < 22, SHAPE)
SMALL = ball(SHAPE, (0.35, 0.5, 0.5), 4.9)  # 2% of the voxels


def slowed(constants, rate):
    """The constants with the k4 that makes their slow rate `rate`, in 1/s."""
    k1, k2, k3, _ = constants
    slow = 60 * rate
    return np.array([k1, k2, k3, slow * (k2 + k3 - slow) / (k2 - slow)])


def images():
    """Each image's name and constants."""
    ordinary = np.where(IS_GREY[..., None], GREY, WHITE)
    for rate in (1.5e-4, 1e-4):
        grey, white = slowed(GREY, rate), slowed(WHITE, rate)
        yield f"{rate:g} /s everywhere", np.where(IS_GREY[..., None], grey, white)
        yield f"{rate:g} /s in 2%", np.where(SMALL[..., None], grey, ordinary)
    yield "FDG", np.where(IS_GREY[..., None], FDG_GREY, FDG_WHITE)


def measure(rng, constants, nuclide, level, blurred, method):
    name = "VT" if constants[..., 3].any() else "Ki"
    truth = distribution_volume(constants) if name == "VT" else influx_rate(constants)
    curves = two_tissue_curves(paper.PLASMA, constants, 0.04)
    if blurred:
        curves, truth = blur(curves), blur(truth)
    exposure = paper.FRAMES.duration * paper.FRAMES.mean_decay(decay_constant(nuclide))
    noisy = curves + np.sqrt(level * curves / exposure) * rng.standard_normal(curves.shape)
    result = fit(noisy, nuclide=nuclide, method=method)
    tissues = (IS_GREY & ~SMALL, ~IS_GREY, SMALL)
    biases = [np.median(result[name][each] / truth[each] - 1) for each in tissues]
    coverage = min(covered(result, name, truth)[each].mean() for each in tissues)
    return f"{max(biases, key=abs):+.1%} ({coverage:.2f})"


def main(method="sbl"):
    rng, levels, rows = np.random.default_rng(103), (0.01, 0.16, 1.28), []
    for blurred in (False, True):
        for name, constants in images():
            for nuclide in ("F18",) if name == "FDG" else ("C11", "F18"):
                cells = [measure(rng, constants, nuclide, each, blurred, method) for each in levels]
                rows.append([name + ", blurred" * blurred, nuclide, *cells])
    header = ["Slow rate", "Nuclide", *(f"Noise {level:g}" for level in levels)]
    print_table(f"{method}: the worst tissue's median bias (and least coverage)", header, rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
