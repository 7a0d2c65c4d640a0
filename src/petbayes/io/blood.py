"""Blood files: BIDS recordings, PMOD's and Turku's curves, and finished input functions."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import NonNegativeFloat

from petbayes.blood.model import blood_sidecar
from petbayes.core.arrays import Floats
from petbayes.core.blood import ACTIVITIES, BloodSamples, Quantity, Series
from petbayes.core.errors import InputError, blame
from petbayes.core.inputs import PlasmaInput
from petbayes.core.units import activity_scale, is_activity_unit, per_millilitre, time_scale
from petbayes.io.curves import read_timed_table
from petbayes.io.inheritance import applicable, entities_of
from petbayes.io.sidecar import MAX_DAYS, Acquisition, Keys, column_units, read_sidecars, validate
from petbayes.io.tables import Column, Table, key_of, source_name

BloodSource = Any
"""A path, a DataFrame, a list of them, or a `PlasmaInput`."""

MAX_SAMPLES = 100_000

_TIME = ("time", "sampletime", "times", "midtime")
_BIDS_COLUMNS: dict[str, Quantity] = {
    "plasma_radioactivity": "plasma",
    "whole_blood_radioactivity": "whole_blood",
    "metabolite_parent_fraction": "parent_fraction",
    "AIF": "parent_plasma",
}
_BIDS_KEYS = {key_of(name): quantity for name, quantity in _BIDS_COLUMNS.items()}
_BLOOD = "(wholeblood|blood|wb)"
_NAMES: list[tuple[str, Quantity | None]] = [
    (f"{_BLOOD}(to)?plasma(ratio)?|bpr", None),  # the inverse of the next
    (f"plasma(to)?{_BLOOD}ratio|plasmato{_BLOOD}|plasmafraction|pbratio", "plasma_to_blood"),
    ("(plasma)?(parent|unchanged|intact)(fraction|percent)|ppf", "parent_fraction"),
    ("parent(in)?plasma|plasmaparent|parent|(metabolite)?correctedplasma", "parent_plasma"),
    ("(total)?plasma", "plasma"),
    (_BLOOD, "whole_blood"),
]
"""Other spellings of the quantities, in a column's title or else in the file's name."""
_ANY_VALUE = re.compile("values?|(radio)?activity|conc(entration)?|fraction|ratio")


class _BloodKeys(Keys):
    MetaboliteAvail: bool = False
    DispersionCorrected: bool = False
    DispersionConstant: NonNegativeFloat = 0.0
    InjectionStart: float | None = None


def read_blood(sources: BloodSource, acquisition: Acquisition) -> BloodSamples:
    """Read all the blood of a scan.

    Its times count from the same zero as the scan's, and it is decay-corrected to that zero, as in
    BIDS. An `InjectionStart` in its own sidecar takes the place of the scan's.
    """
    if isinstance(sources, PlasmaInput):
        return _finished(sources)
    sources = list(sources) if isinstance(sources, list | tuple) else [sources]
    parts = []
    for source in sources:
        with blame(source_name(source, "--blood")):
            parts.append(_read_recording(source, acquisition))
            if len(sources) > 1 and (parts[-1].finished or _is_processed(parts[-1].series)):
                raise InputError(
                    "This is a processed input, which cannot be merged with other blood.",
                    "Give it alone, or give the raw samples without it.",
                )
    if not parts:
        raise InputError("No blood file was given.", "Name one or more.", "--blood")
    return BloodSamples(
        series=tuple(one for part in parts for one in part.series),
        finished=parts[0].finished,
        files=tuple(dict.fromkeys(file for part in parts for file in part.files)),
        warnings=tuple(warning for part in parts for warning in part.warnings),
    )


def write_blood(
    path: Path,
    time: Floats,
    *,
    plasma: Floats | None = None,
    whole_blood: Floats | None = None,
    parent_fraction: Floats | None = None,
    **keys: Any,
) -> None:
    """Write a BIDS recording and its sidecar: seconds since injection, Bq/mL, NaN if unsampled."""
    import pandas as pd

    from petbayes.io.results import write_json, write_table

    given = zip(_BIDS_COLUMNS, (plasma, whole_blood, parent_fraction), strict=False)
    columns = {name: values for name, values in given if values is not None}
    write_table(path, pd.DataFrame({"time": time, **columns}))
    write_json(path.with_suffix(".json"), blood_sidecar(list(columns), **keys))


def _is_processed(series: Sequence[Series]) -> bool:
    return any(one.recording.lower().startswith("proc") for one in series)


def _finished(given: PlasmaInput) -> BloodSamples:
    arrays = [np.asarray(x, float) for x in (given.time, given.parent_plasma, given.whole_blood)]
    if any(x.shape != (arrays[0].size,) or not np.isfinite(x).all() for x in arrays):
        raise InputError(
            "The input's arrays differ in length, or are not finite.", "Check them.", "--blood"
        )
    time, parent, blood = arrays
    series = (_series("parent_plasma", "", time, parent), _series("whole_blood", "", time, blood))
    return BloodSamples(series, finished=True)


def _read_recording(source: Any, acquisition: Acquisition) -> BloodSamples:
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    table, _ = read_timed_table(source, _TIME)
    if len(table.lines) > MAX_SAMPLES:
        raise InputError(f"It has more than {MAX_SAMPLES:,} samples.", "Average some of them.")
    sidecars = applicable(path, ".json") if path else []
    content = read_sidecars(path) or getattr(source, "attrs", {}).get("sidecar", {})
    with blame(sidecars[-1] if sidecars else ""):
        keys, table = validate(_BloodKeys, content, None), table.with_units(column_units(content))

    columns = _quantities(table, path)
    finished = any(column.key == "aif" for column, _, _ in columns)
    injection = acquisition.injection_start if keys.InjectionStart is None else keys.InjectionStart
    time = _times(table, injection, bids=any(c.key in _BIDS_KEYS for c, _, _ in columns))
    recording = entities_of(path).get("recording", "manual") if path else "manual"
    dispersion = 0.0 if keys.DispersionCorrected else keys.DispersionConstant
    to_injection = np.exp(np.clip(-acquisition.decay_constant * injection, -50, 50))
    series, warnings = [], []
    for column, quantity, inverse in columns:
        values = table.numbers(column)
        if (untimed := np.flatnonzero(np.isnan(time) & ~np.isnan(values))).size:
            raise InputError(
                f"Line {table.lines[untimed[0]]} has a value but no time.",
                "Fill it in, or delete the row.",
            )
        if quantity in ACTIVITIES:
            values = values * _activity_scale(column, finished) * to_injection
        elif quantity == "parent_fraction":
            values, notes = _fraction(values, column, table)
            warnings += notes
        elif inverse:
            values = 1 / np.where(values > 0, values, np.nan)
        if np.nanmax(np.abs(values), initial=0) > 1e15:
            raise InputError(f"Column {column.name!r} holds impossible values.", "Check its unit.")
        one = _series(quantity, recording, time, values)
        series.append(replace(one, dispersion=dispersion) if quantity in ACTIVITIES else one)
    quantities = {one.quantity for one in series}
    if keys.MetaboliteAvail and quantities - {"whole_blood"} == {"plasma"}:
        raise InputError(
            "Its sidecar says MetaboliteAvail, but it holds no metabolite_parent_fraction.",
            "Add that column, or set MetaboliteAvail to false.",
        )
    files = (path, *sidecars) if path else ()
    return BloodSamples(tuple(series), finished, files, tuple(warnings))


def _quantities(table: Table, path: Path | None) -> list[tuple[Column, Quantity, bool]]:
    """The columns that hold samples, what each holds, and whether it is that ratio's inverse."""
    columns = [c for c in table.columns if c.key not in _TIME and c.has_numbers]
    in_name = re.sub(r"[\W_]", "", path.stem.lower()) if path and len(columns) == 1 else ""
    found: dict[Quantity, tuple[Column, Quantity, bool]] = {}
    for column in columns:
        title = re.sub("(radio)?activity$|conc(entration)?$", "", column.key)
        matches = [quantity for pattern, quantity in _NAMES if re.fullmatch(pattern, title)]
        if column.key in _BIDS_KEYS:
            matches = [_BIDS_KEYS[column.key]]
        elif _ANY_VALUE.fullmatch(column.key) or re.search("ratio(?!n)|fraction", in_name):
            matches = [q for pattern, q in _NAMES if re.search(pattern, in_name)] or matches
        if not matches:
            continue
        quantity = matches[0] or "plasma_to_blood"
        if title == "parent" and not is_activity_unit(column.unit):
            quantity = "parent_fraction"
        if quantity in found:
            raise InputError(
                f"Both {found[quantity][0].title!r} and {column.title!r} hold the same quantity.",
                "Keep one of them.",
            )
        found[quantity] = (column, quantity, matches[0] is None)
    if not found:
        raise InputError(
            "No column of samples is named for what it holds.",
            "Name it plasma, whole-blood, parent-plasma, parent-fraction or plasma-to-blood.",
        )
    return list(found.values())


def _times(table: Table, injection: float, *, bids: bool) -> Floats:
    """Seconds since injection. Only BIDS's own layout may leave the unit unsaid."""
    column = table.require(*_TIME)
    if not column.unit and not bids:
        raise InputError(
            f"The column {column.title!r} does not state its unit.",
            f"Name it '{column.name} [s]' or '{column.name} [min]'.",
        )
    scale, time = time_scale(column.unit or "s"), table.numbers(column)
    if np.nanmax(np.abs(time), initial=abs(injection) / scale) > MAX_DAYS * 86400 / scale:
        raise InputError(f"Its times reach past {MAX_DAYS} days.", "Check their unit and zero.")
    return (time * scale - injection).round(3)


def _activity_scale(column: Column, finished: bool) -> float:
    if not column.unit:
        raise InputError(
            f"The unit of {column.title!r} is not stated.",
            f"Name the column '{column.name} [kBq/mL]', or write "
            f'{{"{column.name}": {{"Units": "kBq/mL"}}}} in its sidecar, with the true unit.',
        )
    return activity_scale(per_millilitre(column.unit) if finished else column.unit)


def _fraction(values: Floats, column: Column, table: Table) -> tuple[Floats, list[str]]:
    """A share between 0 and 1. No fraction exceeds 1, so a column that does is in percent."""
    stated = re.search("%|percent", f"{column.title} {column.unit}".lower()) is not None
    measured = values[values > 0]
    if stated and measured.max(initial=0) <= 1:
        raise InputError(
            f"{column.title!r} is said to be in percent, but never exceeds 1.", "Check its unit."
        )
    evident = not stated and len(measured) > 0 and np.mean(measured > 1.1) > 0.7
    fraction = values / 100 if stated or evident else values
    if (bad := np.flatnonzero((fraction < -0.05) | (fraction > 1.1))).size:
        raise InputError(
            f"Line {table.lines[bad[0]]} has a parent fraction of {values[bad[0]]:g}.",
            "Give fractions between 0 and 1, or all in percent.",
        )
    notes = ["The parent fraction exceeds 1, and was read as percent."] if evident else []
    return np.clip(fraction, 0, 1), notes


def _series(quantity: Quantity, recording: str, time: Floats, values: Floats) -> Series:
    """The samples that were taken, in order, with those of one time averaged."""
    taken = ~np.isnan(values)
    times, index = np.unique(time[taken], return_inverse=True)
    return Series(
        quantity, recording, times, np.bincount(index, values[taken]) / np.bincount(index)
    )
