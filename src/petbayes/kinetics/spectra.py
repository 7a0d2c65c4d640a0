"""What a spectrum of exponentials says about the tissue, for every method that fits a basis.

A curve is Σ aᵢ·(input ⊗ exp(−νᵢt)) + d·(whole blood or the reference tissue).
"""

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.core.jit import inlined
from petbayes.kinetics.model import Model

MERGE_FACTOR = 1.5
"""Rates closer than this are one component, split between neighbouring columns of the basis."""

MOST_BLOOD = 0.95
"""Above this vB there is too little tissue to speak of."""


def contributions(model: Model, rates: Floats) -> dict[str, tuple[Floats, float]]:
    """Per parameter, the main one first: what a unit of each aᵢ (1/s) and of d adds to it.

    With plasma V_T = Σ a/ν and K1 = Σ a, each still to be divided by 1 − vB, and vB = d. But in K1
    an exponential that is faster than the tissue's counts as one of the same volume that is not.
    With a reference BP_ND + 1 = d + Σ a/ν, and R1 = d. A trapped tracer's Ki is its a at ν = 0.
    """
    reference, trapped = model.drive.is_reference, rates == 0
    if model.options.trapped:
        table = {"Kiref" if reference else "Ki": (60.0 * trapped, 0.0)}
    else:
        table = {"BPND" if reference else "VT": (1 / np.where(trapped, np.inf, rates), reference)}
    if reference:
        return table | {"R1": (np.zeros_like(rates), 1.0)}
    table["K1"] = (60 / np.maximum(rates / model.tissue_rate, 1), 0.0)
    return table | {"vB": (np.zeros_like(rates), 1.0)} if model.fits_blood else table


@inlined
def count_components(rates: Floats, size: int) -> int:
    """How many of the leading `rates` have no close neighbour below them. NaN does not count."""
    count = 0
    for i in range(size):
        alone = rates[i] >= 0
        if alone:
            for j in range(size):
                alone &= not ((rates[j] < rates[i]) & (rates[j] * MERGE_FACTOR > rates[i]))
        count += alone
    return count
