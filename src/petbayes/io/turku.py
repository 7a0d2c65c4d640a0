"""The Turku PET Centre's files: DFT (curves) and SIF (frame times and counts)."""

import re
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.core.errors import InputError, blame
from petbayes.core.frames import Frames
from petbayes.core.units import is_time_unit
from petbayes.io.rows import MAX_COLUMNS, Row, numbered
from petbayes.io.tables import Table
from petbayes.io.text import MAX_TABLE_BYTES, read_text


@dataclass(frozen=True, eq=False)
class ScanInformation:
    """A SIF file.

    Attributes
    ----------
    trues
        (frames,) prompts minus randoms, not decay-corrected.
    """

    frames: Frames
    trues: Floats
    nuclide: str | None

    def sidecar_keys(self) -> dict[str, Any]:
        """What it says in a BIDS sidecar's terms."""
        return {
            "FrameTimesStart": self.frames.start,
            "FrameDuration": self.frames.duration,
            "TracerRadionuclide": self.nuclide,
        }


def is_dft(path: Path) -> bool:
    """DFT files come under several extensions, but all start with this word."""
    with path.open("rb") as stream:
        return path.suffix.lower() == ".dft" or bool(re.match(rb"\W*DFT1?\s", stream.read(16)))


def read_dft(path: Path) -> tuple[Table, dict[str, Any]]:
    """The curves as a table with `start` and `end`, or `time`; and the keys in its comments.

    The four header lines hold: names; hemispheres; the activity's unit and planes; `Time` or
    `Times` with their unit, and volumes.
    """
    text = read_text(path, MAX_TABLE_BYTES)
    rows = _rows(text)
    if len(rows) < 4 or not rows[0][1][0].upper().startswith("DFT"):
        raise InputError(
            "It lacks the four header lines of a DFT file.", "The first must start with DFT."
        )
    names, sides, unit = rows[0][1][1:], rows[1][1][1:], rows[2][1][0].strip("()")
    timing = re.match(r"(times?)\s*\(?\s*([a-z]*)", " ".join(rows[3][1]).lower())
    if not timing or not is_time_unit(timing[2]):
        raise InputError(
            f"Line {rows[3][0]} does not say how the times are given.",
            "Start it with 'Times (min)' for starts and ends, or 'Time (min)' for midpoints.",
        )
    if len(sides) == len(names):
        names = [n if side == "." else f"{n}_{side}" for n, side in zip(names, sides, strict=True)]
    if len(set(names)) < len(names) <= len(planes := rows[2][1][1:]):
        names = [f"{n}_{plane}" for n, plane in zip(names, planes[-len(names) :], strict=True)]
    names = ["weight" if name.lower().startswith("weight") else name for name in names]
    times = ["start", "end"] if timing[1] == "times" else ["time"]
    unit = "" if unit.lower() in (".", "unknown") else unit
    units = [timing[2]] * len(times) + [unit] * len(names)
    isotope = re.search(r"^#\s*isotope\s*:?=\s*(\S*\d\S*)", text, re.IGNORECASE | re.MULTILINE)
    keys = {"TracerRadionuclide": isotope[1]} if isotope else {}
    return Table.from_rows(times + names, units, rows[4:]), keys


def read_sif(path: Path) -> ScanInformation:
    """The header holds date, time, frames, columns, version, and perhaps study and isotope."""
    with blame(path):
        rows = _rows(read_text(path))
        header = rows[0][1] if rows else []
        if len(header) < 4 or not all(re.fullmatch(r"[0-9]{1,6}", cell) for cell in header[2:4]):
            raise InputError(
                "Its first line is not a SIF header.",
                "It should hold the date, the time, the number of frames and that of columns.",
            )
        count, width = int(header[2]), int(header[3])
        if len(rows) - 1 != count or not 2 <= width <= 64:
            raise InputError(
                f"The header announces {count} frames in {width} columns, and "
                f"{len(rows) - 1} rows follow.",
                "Check that the file is whole.",
            )
        table = Table.from_rows([f"{index + 1}" for index in range(width)], [], rows[1:])
        start, end, *counts = (table.numbers(column, complete=True) for column in table.columns)
        prompts, randoms, *_ = [*counts, np.zeros(count), np.zeros(count)]
        isotope = header[6] if len(header) > 6 and re.search(r"\d", header[6]) else None
        return ScanInformation(Frames(start, end), prompts - randoms, isotope)


def _rows(text: str) -> list[Row]:
    """Cells part at white space; names part at tabs if there are any, and may then hold spaces."""
    lines = [re.sub("#.*|^```.*", "", line).strip() for line in text.split("\n")]
    names = next(filter(None, lines), "")
    separators = ("\t" if line is names and "\t" in line else None for line in lines)
    cells = map(str.split, lines, separators, repeat(MAX_COLUMNS))
    return [(number, row) for number, row in numbered(cells) if row]
