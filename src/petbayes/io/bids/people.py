"""What participants.tsv and the sessions tables say about each scan."""

import os
from collections.abc import Iterable
from pathlib import Path

from petbayes.core.errors import InputError, blame
from petbayes.io.numerals import is_missing
from petbayes.io.tables import read_table

Facts = dict[str, str]


def read_facts(root: Path, scans: Iterable[tuple[str, str | None]]) -> list[Facts]:
    """The cells, as text and by column, of each (subject, session). Missing ones are left out."""
    people = _read_rows(root / "participants.tsv", "participant_id", "sub-")
    facts = []
    for subject, session in scans:
        path = root / f"sub-{subject}" / f"sub-{subject}_sessions.tsv"
        sessions = _read_rows(path, "session_id", "ses-")
        facts.append(people.get(_plain(subject), {}) | sessions.get(_plain(session or ""), {}))
    return facts


def _plain(label: str) -> str:
    """A spreadsheet turns a bare `01` into `1`."""
    return label.casefold().lstrip("0")


def _read_rows(path: Path, key: str, prefix: str) -> dict[str, Facts]:
    if not os.path.lexists(path):
        return {}
    with blame(path):
        table = read_table(path, [key])
        names = table.require(key)
        others = [column for column in table.columns if column is not names]
        rows: dict[str, Facts] = {}
        for index, name in enumerate(names.cells):
            cells = {column.name.casefold(): column.cells[index] for column in others}
            row = {column: cell for column, cell in cells.items() if not is_missing(cell)}
            if rows.setdefault(_plain(name.casefold().removeprefix(prefix)), row) != row:
                raise InputError(f"{name} has two rows that differ.", "Keep one of them.")
    return rows
