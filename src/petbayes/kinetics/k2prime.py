"""The reference tissue's efflux rate k2′, which some methods take as one number for the scan."""

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.core.errors import InputError
from petbayes.kinetics.options import Options
from petbayes.kinetics.result import Fit

_MODEL_ERROR = 0.03  # of ln k2′: however clean a region's curve, it counts no more than this allows
_LEAST_CONTRAST = 0.05  # of ln(k2′/k2a)


def pooled_k2prime(fit: Fit, sizes: Floats) -> float:
    """The median k2′ (1/min) of a three-parameter fit to regions, weighted by size and precision.

    A curve that is a multiple of the reference's fits any k2′ = k2a, and has no say.
    """
    k2prime, k2a = fit["k2prime"], fit["k2a"].value
    assert k2prime.sd is not None
    with np.errstate(all="ignore"):
        telling = (k2a > 0) & (np.abs(np.log(k2prime.value / k2a)) > _LEAST_CONTRAST)
        weights = sizes / ((k2prime.sd / k2prime.value) ** 2 + _MODEL_ERROR**2)
    if not (telling := telling & (weights > 0)).any():
        raise InputError(
            "No region differs enough from the reference to show its efflux rate k2′.",
            "Give it, per minute, or use a method that needs none, such as srtm.",
            "--k2prime",
        )
    return float(
        np.quantile(k2prime.value[telling], 0.5, weights=weights[telling], method="inverted_cdf")
    )


def required_k2prime(options: Options) -> float:
    """k2′ in 1/min. It has no default, and `Model.choose` sets it from a scan."""
    if options.k2prime is None:
        raise InputError("This method needs k2′.", "Give it, per minute.", "--k2prime")
    return options.k2prime
