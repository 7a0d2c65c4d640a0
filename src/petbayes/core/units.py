"""Units as people spell them, and their factors to Bq/mL and seconds."""

import re
import unicodedata

from petbayes.core.errors import InputError

ACTIVITY_UNIT = "Bq/mL"

_CURIE = 3.7e10
_BECQUERELS = {
    "bq": 1.0,
    "kbq": 1e3,
    "mbq": 1e6,
    "gbq": 1e9,
    "pci": 1e-12 * _CURIE,
    "nci": 1e-9 * _CURIE,
    "uci": 1e-6 * _CURIE,
    "mci": 1e-3 * _CURIE,
}
_MILLILITRES = {"ml": 1.0, "cc": 1.0, "cm3": 1.0, "ccm": 1.0, "l": 1e3, "ul": 1e-3, "mm3": 1e-3}
_CONCENTRATION = re.compile(rf"({'|'.join(_BECQUERELS)})(?:/|per)?({'|'.join(_MILLILITRES)})(-1)?")
_SECONDS = {
    **dict.fromkeys(["ms", "msec", "millisecond", "milliseconds"], 1e-3),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600.0),
}


def _spelling(unit: str) -> str:
    plain = unicodedata.normalize("NFKC", unit).lower().replace("μ", "u").replace("−", "-")
    return re.sub(r"[\s^*·._]", "", plain)


def is_activity_unit(unit: str) -> bool:
    """Whether `activity_scale` knows the unit."""
    return _CONCENTRATION.fullmatch(_spelling(unit)) is not None


def activity_scale(unit: str) -> float:
    """The factor from `unit` to Bq/mL. Letter case is ignored, so `mBq` means megabecquerels."""
    if not (match := _CONCENTRATION.fullmatch(_spelling(unit))):
        raise InputError(
            f"The unit {unit!r} is not an activity concentration.",
            "Use a unit such as Bq/mL, kBq/mL, kBq/cc or nCi/mL.",
        )
    return _BECQUERELS[match[1]] / _MILLILITRES[match[2]]


def per_millilitre(unit: str) -> str:
    """Complete a bare `Bq` or `kBq`, which is how petfit and bloodstream write concentrations."""
    return f"{unit}/mL" if _spelling(unit) in _BECQUERELS else unit


def is_time_unit(unit: str) -> bool:
    """Whether `time_scale` knows the unit."""
    return _spelling(unit) in _SECONDS


def time_scale(unit: str) -> float:
    """The factor from `unit` to seconds."""
    if not is_time_unit(unit):
        raise InputError(f"The unit {unit!r} is not a unit of time.", "Use s, min, h or ms.")
    return _SECONDS[_spelling(unit)]
