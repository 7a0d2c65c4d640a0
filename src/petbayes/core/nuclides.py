"""Positron emitters and their half-lives."""

import math
import re
import unicodedata

from petbayes.core.errors import InputError

_MINUTE, _HOUR, _DAY = 60.0, 3600.0, 86400.0

HALF_LIVES = {
    "C11": 20.364 * _MINUTE,
    "N13": 9.965 * _MINUTE,
    "O15": 122.24,
    "F18": 109.77 * _MINUTE,
    "Na22": 950.3 * _DAY,
    "K38": 7.65 * _MINUTE,
    "Sc44": 3.97 * _HOUR,
    "Mn52": 5.591 * _DAY,
    "Cu61": 3.34 * _HOUR,
    "Cu62": 9.67 * _MINUTE,
    "Cu64": 12.701 * _HOUR,
    "Ga68": 67.71 * _MINUTE,
    "Ge68": 270.95 * _DAY,
    "Br76": 16.2 * _HOUR,
    "Rb82": 75.45,
    "Y86": 14.74 * _HOUR,
    "Zr89": 78.41 * _HOUR,
    "Y90": 64.05 * _HOUR,
    "I124": 4.176 * _DAY,
}
"""Seconds."""

_SYMBOLS = {
    "carbon": "C",
    "nitrogen": "N",
    "oxygen": "O",
    "fluorine": "F",
    "sodium": "Na",
    "potassium": "K",
    "scandium": "Sc",
    "manganese": "Mn",
    "copper": "Cu",
    "gallium": "Ga",
    "germanium": "Ge",
    "bromine": "Br",
    "rubidium": "Rb",
    "yttrium": "Y",
    "zirconium": "Zr",
    "iodine": "I",
}


def nuclide_name(spelling: str) -> str:
    """The key of `HALF_LIVES` for `C11`, `11C`, `[¹¹C]`, `C-11`, `^11^Carbon` and the like."""
    plain = unicodedata.normalize("NFKC", spelling).lower()
    element, mass = re.sub("[^a-z]", "", plain), re.sub("[^0-9]", "", plain)
    name = _SYMBOLS.get(element, element.capitalize()) + mass
    if name not in HALF_LIVES:
        raise InputError(
            f"The radionuclide {spelling!r} is not known.",
            f"Give one of {', '.join(HALF_LIVES)}, or RadionuclideHalfLife in seconds instead.",
        )
    return name


def decay_constant(nuclide: str) -> float:
    """λ in 1/s."""
    return math.log(2) / HALF_LIVES[nuclide_name(nuclide)]
