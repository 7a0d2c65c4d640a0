"""A fit as named columns and tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from petbayes.core.arrays import Floats, Ints
from petbayes.kinetics.result import Estimate, Fit, Status
from petbayes.kinetics.scan import ScanModel

ERRORS = ("sd", "lo", "hi")


def columns(fit: Fit, others: Sequence[str] = ERRORS) -> dict[str, Floats]:
    """`P`, `P_sd`, `P_lo` and `P_hi` of each parameter, then the order and the noise variance.

    The parameters after the first keep only the errors named in `others`.
    """
    found: dict[str, Floats | None] = {}
    for name, estimate in fit.parameters.items():
        errors = others if found else ERRORS
        found[name] = estimate.value
        found |= {f"{name}_{error}": getattr(estimate, error) for error in errors}
    found |= {"order": fit.order, "noise_variance": fit.noise_variance}
    return {name: values for name, values in found.items() if values is not None}


def kinpar_table(names: Sequence[str], method: str, model: ScanModel, fit: Fit) -> pd.DataFrame:
    """A row per region. The main parameter's errors and the order are there even if empty."""
    main = model.parameter
    table: dict[str, Any] = {"region": names, "method": method}
    table |= dict.fromkeys([main, *(f"{main}_{error}" for error in ERRORS)], np.nan)
    table |= columns(fit)
    table.setdefault("order", np.nan)
    if (floors := [each.options.slowest_rate for each in model.models])[0] is not None:
        table["slowest_rate"] = np.array(floors)[model.groups]
    text = {status.value: status.text for status in Status}
    return pd.DataFrame(table | {"status": [text[code] for code in fit.status.tolist()]})


def curve_tables(
    names: Sequence[str], measured: Floats, model: ScanModel, groups: Ints, fit: Fit
) -> dict[str, pd.DataFrame]:
    """`curves` and `spectrum` of a fit with detail, to curves that belong to `groups`."""
    frames = model.models[0].drive.frames
    curve = fit.curve or Estimate(np.full(measured.shape, np.nan))
    table = {
        "region": np.repeat(names, len(frames)),
        "frame_start": np.tile(frames.start, len(names)),
        "frame_end": np.tile(frames.end, len(names)),
        "measured": measured.ravel(),
        "fitted": curve.value.ravel(),
        "lo": np.nan if curve.lo is None else curve.lo.ravel(),
        "hi": np.nan if curve.hi is None else curve.hi.ravel(),
        "weight": np.ravel([model.models[group].weights for group in groups]),
    }
    tables = {"curves": pd.DataFrame(table)}
    if fit.spectrum is not None:
        rates, amplitudes = fit.spectrum.rates, fit.spectrum.amplitudes
        rows, slots = np.nonzero(np.nan_to_num(amplitudes))
        rising = np.lexsort([rates[rows, slots], rows])
        rows, slots = rows[rising], slots[rising]
        terms = {"rate": rates[rows, slots], "coefficient": amplitudes[rows, slots]}
        tables["spectrum"] = pd.DataFrame({"region": np.take(names, rows), **terms})
    return tables


def input_tables(model: ScanModel) -> dict[str, pd.DataFrame]:
    """The `reference` curve, or the `delay_profile`."""
    drive = model.models[0].drive
    if drive.is_reference:
        times = {"frame_start": drive.frames.start, "frame_end": drive.frames.end}
        return {"reference": pd.DataFrame(times | {"value": drive.mean})}
    if model.delay is None:
        return {}
    return {"delay_profile": pd.DataFrame({"delay": model.delay.tried, "cost": model.delay.cost})}
