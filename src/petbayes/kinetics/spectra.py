"""What a spectrum of exponentials says about the tissue, for every method that fits a basis.

A curve is Σ aᵢ·(input ⊗ exp(−νᵢt)) + d·(whole blood or the reference tissue).
"""

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.core.jit import inlined, kernel
from petbayes.kinetics.model import Model

MERGE_FACTOR = 1.5
"""Rates closer than this are one component, split between neighbouring columns of the basis."""

MOST_BLOOD = 0.95
"""Above this vB there is too little tissue to speak of."""


def contributions(model: Model, rates: Floats) -> dict[str, tuple[Floats, float]]:
    """Per parameter, the main one first: what a unit of each aᵢ (1/s) and of d adds to it.

    With plasma V_T = Σ a/ν and K1 = Σ a, each still to be divided by 1 − vB, and vB = d.
    With a reference BP_ND + 1 = d + Σ a/ν, and R1 = d. A trapped tracer's Ki is its a at ν = 0.
    """
    reference, trapped = model.drive.is_reference, rates == 0
    if model.options.trapped:
        table = {"Kiref" if reference else "Ki": (60.0 * trapped, 0.0)}
    else:
        table = {"BPND" if reference else "VT": (1 / np.where(trapped, np.inf, rates), reference)}
    if reference:
        return table | {"R1": (np.zeros_like(rates), 1.0)}
    table["K1"] = (np.full_like(rates, 60.0), 0.0)
    return table | {"vB": (np.zeros_like(rates), 1.0)} if model.fits_blood else table


def macro_parameters(
    model: Model, rates: Floats, amplitudes: Floats, direct: Floats
) -> dict[str, Floats]:
    """The (n,) parameters of (n, k) `amplitudes` at (k,) or (n, k) `rates`, and (n,) `direct`."""
    values = {
        name: (amplitudes * each).sum(axis=-1) + direct * of_direct
        for name, (each, of_direct) in contributions(model, rates).items()
    }
    if "BPND" in values:
        values["BPND"] -= 1
    if model.fits_blood:
        tissue = np.where(direct < MOST_BLOOD, 1 - direct, np.nan)
        values = {name: value / tissue for name, value in values.items()} | {"vB": direct}
    return values


def model_order(rates: Floats, amplitudes: Floats) -> Floats:
    """(n,) the components among (n, k) `amplitudes` at (k,) or (n, k) `rates`, once merged."""
    present = np.where(amplitudes != 0, rates, np.nan)
    order = np.empty(len(present))
    _count_rows(present, order)
    return order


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


@kernel
def _count_rows(rates: Floats, order: Floats) -> None:
    for row in range(len(rates)):
        order[row] = count_components(rates[row], rates.shape[1])
