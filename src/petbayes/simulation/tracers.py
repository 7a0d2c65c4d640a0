"""Tracers whose kinetics are typical of their kind, and the curves that they give in a brain."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.core.image import Image
from petbayes.core.inputs import PlasmaInput
from petbayes.core.threads import blocks, map_threads
from petbayes.kinetics.drive import Drive
from petbayes.simulation.curves import (
    bolus_input,
    bolus_samples,
    distribution_volume,
    influx_rate,
    two_tissue_curves,
)
from petbayes.simulation.phantom import CORTEX, DEEP_GREY, WHITE, smooth_field

Constants = tuple[float, float, float, float]
"""K1 in mL/cm³/min, and k2, k3 and k4 per minute."""


@dataclass(frozen=True)
class Tracer:
    """A tracer in the phantom's tissues. The constants are round numbers, not a study's.

    Attributes
    ----------
    metabolism
        The rate per minute at which the parent fraction falls.
    blood_volume
        The share of whole blood in tissue. A reference tracer has none, as its models assume:
        with any, no method could recover BP_ND.
    reference
        The tissue without specific binding, if there is one.
    """

    name: str
    nuclide: str
    constants: Mapping[int, Constants]
    metabolism: float
    blood_volume: float = 0.04
    reference: int | None = None

    def input(self, end: float) -> PlasmaInput:
        """The true input up to `end` seconds."""
        return bolus_input(end, metabolism=self.metabolism)

    def samples(self, time: Floats) -> tuple[Floats, Floats, Floats]:
        """Total plasma, parent fraction and whole blood at `time` seconds."""
        return bolus_samples(time, metabolism=self.metabolism)


TRACERS = {
    "raclopride": Tracer(
        "raclopride",
        "C11",
        {WHITE: (0.04, 0.1, 0, 0), CORTEX: (0.1, 0.3, 0, 0), DEEP_GREY: (0.11, 0.33, 0.25, 0.08)},
        metabolism=0.015,
        blood_volume=0.0,
        reference=CORTEX,
    ),
    "diprenorphine": Tracer(
        "diprenorphine",
        "C11",
        {
            WHITE: (0.12, 0.1, 0.08, 0.06),
            CORTEX: (0.35, 0.2, 0.2, 0.05),
            DEEP_GREY: (0.4, 0.2, 0.3, 0.05),
        },
        metabolism=0.04,
    ),
    "fdg": Tracer(
        "FDG",
        "F18",
        {
            WHITE: (0.05, 0.11, 0.035, 0),
            CORTEX: (0.1, 0.13, 0.06, 0),
            DEEP_GREY: (0.11, 0.13, 0.07, 0),
        },
        metabolism=0.0,
    ),
}


def constant_maps(
    labels: Image, constants: Mapping[int, Constants], variation: float, seed: int
) -> Image:
    """(i, j, k, 4) each tissue's constants, each times a smooth field of spread `variation`.

    Each tissue's four fields are its own mixtures of eight, so that their cost does not grow
    with the number of labels.
    """
    rng = np.random.default_rng([seed, 2])
    fields = np.stack([smooth_field(labels.grid, rng) for _ in range(8)], axis=-1)
    maps = np.zeros((*labels.grid.shape, 4), np.float32)
    for label, values in constants.items():
        tissue = labels.values == label
        mixing = np.linalg.qr(rng.standard_normal((8, 4)))[0]
        maps[tissue] = np.multiply(values, np.maximum(1 + variation * fields[tissue] @ mixing, 0.2))
    return Image(maps, labels.grid)


def voxel_curves(drive: Drive, constants: Floats, blood_volume: float) -> Floats:
    """(n, frames) in float32, from (n, 4) constants."""
    curves = np.empty((len(constants), len(drive.frames)), np.float32)

    def fill(rows: slice) -> None:
        curves[rows] = two_tissue_curves(drive, constants[rows], blood_volume)

    map_threads(fill, blocks(len(constants), 16384))
    return curves


def macro_parameter(constants: Floats) -> tuple[str, Floats]:
    """`Ki` if any of the (n, 4) constants trap the tracer, and else `VT`; and its (n,) values."""
    if ((constants[:, 2] > 0) & (constants[:, 3] == 0)).any():
        return "Ki", np.where(constants[:, 3] == 0, influx_rate(constants), 0)
    return "VT", distribution_volume(constants)
