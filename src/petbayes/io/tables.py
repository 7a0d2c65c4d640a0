"""The one reader of users' tables: delimited text, Excel workbooks and DataFrames.

A format says which column its header must hold. That finds the separator, the sheet and the
header row, whatever lies above it.
"""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.core.errors import InputError
from petbayes.core.units import is_activity_unit, is_time_unit
from petbayes.io import numerals
from petbayes.io.text import MAX_TEXT_BYTES, PathLike, as_path, decode, read_bytes

if TYPE_CHECKING:
    import pandas as pd

MAX_CELLS = 5_000_000
MAX_COLUMNS = 50_000
_HEADER_WITHIN = 100
"""Rows from the top within which the header must lie."""

Row = tuple[int, list[str]]
"""A line's number and its cells."""

_WITH_UNIT = re.compile(r"([^\[\]()]*)[\[(]([^\[\]()]*)[\])]")


def key_of(name: str) -> str:
    """A name without its unit, case, spaces and punctuation: `Frame start [s]` is `framestart`."""
    match = _WITH_UNIT.fullmatch(name)
    return re.sub(r"[\W_]", "", match[1] if match else name).lower()


@dataclass(frozen=True)
class Column:
    """A column as typed.

    Attributes
    ----------
    title
        Its header cell.
    unit
        What stands in brackets in the title, or in a row of units; empty if nothing does.
    """

    title: str
    unit: str
    cells: list[str]

    @property
    def key(self) -> str:
        """The title as formats look it up."""
        return key_of(self.title)

    @property
    def name(self) -> str:
        """The title without its brackets."""
        match = _WITH_UNIT.fullmatch(self.title)
        return match[1].strip() if match else self.title

    @property
    def has_numbers(self) -> bool:
        """False for a column of notes, or an empty one."""
        return any(map(numerals.is_number, self.cells))


@dataclass(frozen=True)
class Table:
    """Named columns, with the line that each row came from."""

    columns: list[Column]
    lines: list[int]
    decimal_mark: str | None

    @classmethod
    def from_rows(cls, titles: list[str], units: list[str], rows: list[Row]) -> "Table":
        """Columns without a title are dropped. Each row must reach the last title, and no more."""
        if not rows:
            raise InputError("The table has a header but no rows.", "Export it again.")
        width = max(index for index, title in enumerate(titles) if title) + 1
        for line, cells in rows:
            if len(cells) < width or any(cells[len(titles) :]):
                raise InputError(
                    f"Line {line} has {len(cells)} cells, but the header has {width}.",
                    "Check that the file is whole, and write n/a for a missing value.",
                )
        columns = []
        for index, title in enumerate(titles):
            if title:
                match = _WITH_UNIT.fullmatch(title)
                unit = match[2] if match else "".join(units[index : index + 1]).strip("[]()")
                columns.append(Column(title, unit.strip(), [cells[index] for _, cells in rows]))
        mark = numerals.decimal_mark([cell for column in columns for cell in column.cells])
        return cls(columns, [line for line, _ in rows], mark)

    def find(self, *keys: str) -> Column | None:
        """The column of the first of `keys` that the table has."""
        for key in keys:
            found = [column for column in self.columns if column.key == key]
            if len(found) > 1:
                raise InputError(
                    f"There are {len(found)} columns named {found[0].name!r}.", "Keep one of them."
                )
            if found:
                return found[0]
        return None

    def require(self, *keys: str) -> Column:
        """Like `find`, for a column that must be there. The first key is how a message names it."""
        if (column := self.find(*map(key_of, keys))) is None:
            titles = ", ".join(column.title for column in self.columns[:12])
            raise InputError(f"There is no column {keys[0]!r} among {titles}.", "Add it.")
        return column

    def numbers(self, column: Column, *, complete: bool = False) -> Floats:
        """(rows,) the column's values, with NaN where one is missing unless it is `complete`."""
        if self.decimal_mark == "." and (values := numerals.plain_numbers(column.cells)):
            return np.array(values)
        mark, values = self.decimal_mark or numerals.shown_mark(column.cells), []
        for line, cell in zip(self.lines, column.cells, strict=True):
            where = f"Line {line}, column {column.name!r}"
            if complete and numerals.is_missing(cell):
                raise InputError(f"{where} has no value.", "Fill it in, or delete the row.")
            try:
                values.append(numerals.to_number(cell, mark))
            except ValueError as error:
                raise InputError(
                    f"{where}: {cell[:40]!r} {error}.",
                    "Write plain numbers with a decimal point, and n/a for a missing value.",
                ) from None
        return np.array(values)

    def with_units(self, units: Mapping[str, str]) -> "Table":
        """Give each column that states no unit the one under its key."""
        columns = [replace(c, unit=c.unit or units.get(c.key, "")) for c in self.columns]
        return replace(self, columns=columns)

    def rows(self, keep: Iterable[int]) -> "Table":
        """The table with only these rows."""
        keep = list(keep)
        columns = [Column(c.title, c.unit, [c.cells[row] for row in keep]) for c in self.columns]
        return Table(columns, [self.lines[row] for row in keep], self.decimal_mark)


def read_table(source: "PathLike | pd.DataFrame", marks: Collection[str]) -> Table:
    """Read the table whose header holds one of the columns `marks`. Messages name the first."""
    keys = {key_of(mark) for mark in marks}
    for rows in _layouts(source):
        top = list(islice(rows, _HEADER_WITHIN))
        if (header := _find_header(top, keys)) is None:
            continue
        titles, body = top[header][1], top[header + 1 :]
        units = body.pop(0)[1] if body and _is_unit_row(body[0][1]) else []
        room = MAX_CELLS // len(titles)
        body += islice(rows, room)
        if len(body) > room:
            raise InputError(f"The table has more than {MAX_CELLS:,} cells.", "Split it.")
        return Table.from_rows(titles, units, body)
    raise InputError(
        f"No header with a column {next(iter(marks))!r} was found.",
        "Check that this is the right file, and that its columns are named.",
    )


def split_lines(text: str, separator: str | None) -> Iterator[Row]:
    """The rows that hold anything, without `#` comments. None separates by any white space."""
    lines = io.StringIO(text, newline=None)
    try:
        if separator is None:
            rows: Iterable[list[str]] = (re.findall(r"\S+(?: [\[(]\S+[\])])?", x) for x in lines)
        else:
            rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        yield from (row for row in _tidy(rows) if not _is_comment(row[1]))
    except csv.Error:
        raise InputError(
            "It has an endless cell.", "Check the file for a quotation mark left open."
        ) from None


def _is_comment(cells: list[str]) -> bool:
    """A colour such as `#ff0000` may start a row of data."""
    return re.match(r"#( |$)" if any(cells[1:]) else "#|```", cells[0]) is not None


def _tidy(rows: Iterable[Sequence[object]]) -> Iterator[Row]:
    for line, row in enumerate(rows, 1):
        if len(row) > MAX_COLUMNS:
            raise InputError(
                f"Line {line} has more than {MAX_COLUMNS:,} cells.", "Split the table."
            )
        cells = ["" if cell is None else str(cell).strip() for cell in row]
        if not "".join(cells).isascii():
            cells = [unicodedata.normalize("NFC", cell).replace("\xa0", " ") for cell in cells]
        if not all(map(numerals.is_missing, cells)):
            yield line, cells


def _layouts(source: "PathLike | pd.DataFrame") -> Iterator[Iterator[Row]]:
    """Each way to cut the source into rows: by each separator, or each sheet."""
    if (path := as_path(source)) is None:
        yield _tidy(_frame_rows(source))
        return
    content = read_bytes(path)
    if content.startswith(b"PK\x03\x04"):  # some PMOD files are workbooks under another name
        yield from map(_tidy, _sheets(content))
    elif content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("This is an old Excel workbook (.xls).", "Save it as .xlsx or .csv.")
    else:
        text = decode(content)
        yield from (split_lines(text, separator) for separator in ("\t", ";", ",", None))


def _exact(cell: object) -> object:
    """A true number in a form that no decimal mark can misread."""
    return f"{cell:.17e}" if isinstance(cell, float) and not cell.is_integer() else cell


def _frame_rows(frame: object) -> list[list[object]]:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"A {type(frame).__name__} is not a table.", "Give a path or a DataFrame.")
    frame = frame.reset_index(drop=not any(frame.index.names))
    cells = frame.astype(object).where(frame.notna(), None).to_numpy()
    return [list(frame.columns), *([_exact(cell) for cell in row] for row in cells)]


def _sheets(content: bytes) -> list[list[list[object]]]:
    import openpyxl

    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).filelist) > (
            MAX_TEXT_BYTES
        ):
            raise InputError(
                f"The workbook unpacks to more than {MAX_TEXT_BYTES >> 20} MB.",
                "Save the one sheet that is needed.",
            )
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs state them wrongly
            return [_padded(sheet.values) for sheet in book.worksheets]
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(f"The workbook is damaged ({error}).", "Save it again.") from None


def _padded(values: Iterable[tuple[object, ...]]) -> list[list[object]]:
    """A sheet's rows at one width, since a workbook leaves out the empty cells that end a row."""
    rows, width = [], 1
    for row in values:
        rows.append([_exact(cell) for cell in row])
        width = max(width, len(row))
        if len(rows) * width > MAX_CELLS:
            raise InputError(f"A sheet has more than {MAX_CELLS:,} cells.", "Split it.")
    return [row + [None] * (width - len(row)) for row in rows]


def _find_header(rows: list[Row], keys: set[str]) -> int | None:
    """The first row that names a key above data; a detail such as `Time: 12:00` is not one."""
    named = [index for index, (_, cells) in enumerate(rows) if keys & set(map(key_of, cells))]
    for index in named:
        below = [cells for _, cells in rows[index + 1 : index + 3] if not _is_unit_row(cells)]
        if below and any(map(numerals.is_number, below[0])):
            return index
    return named[0] if named else None


def _is_unit_row(cells: list[str]) -> bool:
    """Whether units are half of a row without numbers, and one of them is more than a letter."""
    units = [cell.strip("[]()") for cell in cells if cell]
    known = [unit for unit in units if is_time_unit(unit) or is_activity_unit(unit)]
    plain = any(len(unit) > 1 for unit in known) or len(known) == len(units)
    return plain and 2 * len(known) >= len(units) and not any(map(numerals.is_number, cells))
