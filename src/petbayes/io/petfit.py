"""petfit's long table of curves: a row for each scan, region and frame."""

from collections.abc import Collection

from petbayes.core.errors import InputError
from petbayes.core.units import per_millilitre
from petbayes.io.inheritance import entities_of
from petbayes.io.numerals import is_missing
from petbayes.io.sidecar import Sidecar
from petbayes.io.tables import Column, Table

_SCAN_COLUMNS = ("sub", "ses", "task", "trc", "rec", "run")


def one_scan(table: Table, sidecar: Sidecar) -> Table:
    """The rows of one scan of petfit's table of a study: that which the sidecar's name picks."""
    columns = [column for key in _SCAN_COLUMNS if (column := table.find(key))]
    wanted = entities_of(sidecar.files[-1]) if sidecar.files else {}
    scans: dict[str, list[int]] = {}
    for row in range(len(table.lines)):
        scan = {c.key: c.cells[row] for c in columns if not is_missing(c.cells[row])}
        if all(wanted.get(key, value) == value for key, value in scan.items()):
            scans.setdefault("_".join(map("-".join, scan.items())), []).append(row)
    if len(scans) != 1:
        raise InputError(
            f"The table holds {len(scans)} scans that match ({', '.join(list(scans)[:4])}), and "
            "one is fitted at a time.",
            "Pick one by passing its sidecar, as in --sidecar sub-01_ses-test_pet.json.",
        )
    return table.rows(*scans.values())


def widen(table: Table, units: dict[str, str], timing: Collection[str]) -> Table:
    """The columns whose keys are in `timing`, and one per region: in kBq/mL unless stated."""
    activity = table.require("TAC")
    unit = activity.unit or units.get("radioactivity") or "kBq"
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(table.require("region").cells):
        rows.setdefault(name, []).append(row)
    first = table.rows(next(iter(rows.values())))
    times = [column for column in first.columns if column.key in timing]
    curves = []
    for name, keep in rows.items():
        part = table.rows(keep)
        if any(part.require(column.title).cells != column.cells for column in times):
            raise InputError(
                f"The region {name!r} has other frames than the first.",
                "Give every region one row for each frame, in order.",
            )
        cells = part.require("TAC").cells
        curves.append(Column(name, per_millilitre(unit), cells))
    return Table(times + curves, first.lines, table.decimal_mark)
