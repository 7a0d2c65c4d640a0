"""Noisy curves that suit each kinetic method, for its tests and its coverage."""

from dataclasses import dataclass

import numpy as np

from petbayes.core.inputs import ReferenceInput
from petbayes.kinetics.drive import Drive
from petbayes.simulation import curves as simulate

FRAMES = simulate.standard_frames()
PLASMA = Drive.of(FRAMES, simulate.bolus_input())
REFERENCE_CONSTANTS = (0.3, 0.15, 0, 0)
REFERENCE = Drive.of(
    FRAMES, ReferenceInput(simulate.two_tissue_curves(PLASMA, REFERENCE_CONSTANTS))
)


@dataclass(frozen=True)
class Tissue:
    """Noisy curves of varied kinetics, with the truth of their main parameter."""

    drive: Drive
    curves: np.ndarray
    truth: np.ndarray

    @property
    def weights(self):
        mean = self.curves.mean(axis=0)
        decay = FRAMES.mean_decay(simulate.CARBON_11)
        return FRAMES.duration * decay / np.maximum(mean, 0.05 * mean.max())


def tissue(kind, count, level=0.1, seed=0, spread=1.3):
    """`kind` is "one tissue", "two tissues", "trapped" or "reference"."""
    centre = {
        "one tissue": (0.3, 0.06, 0, 0),
        "two tissues": (0.3, 0.15, 0.1, 0.06),
        "trapped": (0.1, 0.13, 0.06, 0),
        "reference": (0.33, 0.06, 0, 0),
    }[kind]
    rng = np.random.default_rng(seed)
    constants = simulate.random_constants(rng, count, centre, spread)
    clean = simulate.two_tissue_curves(PLASMA, constants, vb=0 if kind == "reference" else 0.04)
    curves = simulate.add_noise(rng, FRAMES, clean, level)
    if kind == "trapped":
        return Tissue(PLASMA, curves, simulate.influx_rate(constants))
    volume = simulate.distribution_volume(constants)
    if kind == "reference":
        ratio = volume / simulate.distribution_volume(REFERENCE_CONSTANTS)
        return Tissue(REFERENCE, curves, ratio - 1)
    return Tissue(PLASMA, curves, volume)
