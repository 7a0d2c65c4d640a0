"""A result's own files: `run.json`, tables and images."""

import json
import math
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from petbayes.core.errors import InputError, blame
from petbayes.core.image import Image
from petbayes.core.outputs import Outputs, Record
from petbayes.core.threads import map_threads
from petbayes.io.folder import MANIFEST, files_in
from petbayes.io.images import read_image

FORMAT_VERSION = 1
IMAGE_FORMATS = {"nifti": ".nii.gz", "interfile": ".hv"}

_MISSING = "n/a"
# Text that a spreadsheet would run as a formula, or a reader take for a missing cell, is written
# after an apostrophe.
_NEEDS_GUARD = re.compile(r"[=+\-@\t\r']|n/a$")


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write a BIDS table: tabs, `n/a` for missing cells, and text that stays text."""

    def guard(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and _NEEDS_GUARD.match(cell) else cell

    guarded = table.copy()
    for column in _text_columns(table):
        guarded[column] = table[column].map(guard)
    guarded.rename(columns=guard).to_csv(
        path, sep="\t", index=False, na_rep=_MISSING, float_format="%.9g", lineterminator="\n"
    )


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write strict JSON: NumPy's numbers as plain ones, paths as text and NaN as null."""
    text = json.dumps(_plain(content), indent=2, ensure_ascii=False)
    path.write_text(text + "\n", encoding="utf-8")


def write_outputs(folder: Path, outputs: Outputs) -> None:
    """Write the tables, each with the sidecar in its `attrs` if any, and the images."""
    for name, table in outputs.tables.items():
        write_table(folder / f"{name}.tsv", table)
        if "sidecar" in table.attrs:
            write_json(folder / f"{name}.json", table.attrs["sidecar"])
    settings = outputs.record.settings

    def write_image(name: str) -> None:
        path = _image_path(folder, name, settings)
        if sidecar := outputs.images[name].sidecar:
            write_json(folder / f"{name}.json", sidecar)
        if path.suffix == ".hv":
            from petbayes.io import interfile  # it loads Numba

            interfile.write_image(path, outputs.images[name], position=settings["position"])
        else:
            from petbayes.io.nifti import write_nifti  # a table's job need not load nibabel

            write_nifti(path, outputs.images[name])

    map_threads(write_image, outputs.images)


def write_manifest(folder: Path, outputs: Outputs) -> None:
    """Write `run.json`, once all the other files are in `folder`."""
    tables = {
        name: {"text_columns": _text_columns(table)} for name, table in outputs.tables.items()
    }
    contents = {"tables": tables, "images": list(outputs.images), "files": files_in(folder)}
    record = asdict(outputs.record)
    write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, **record, **contents})


def read_outputs(folder: Path) -> Outputs:
    """Read what `write_outputs` and `write_manifest` wrote."""
    with blame(folder / MANIFEST):
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if (version := manifest.pop("format_version")) > FORMAT_VERSION:
                raise InputError(f"Its format, {version}, is a later one.", "Upgrade petbayes.")
            tables, images, _ = (manifest.pop(key) for key in ("tables", "images", "files"))
            return Outputs(
                Record(**manifest),
                {
                    name: read_result_table(folder / f"{name}.tsv", **tables[name])
                    for name in tables
                },
                {
                    name: _read_image(_image_path(folder, name, manifest["settings"]))
                    for name in images
                },
            )
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"This is not a whole result of petbayes ({error}).",
                "Give the folder that a command's --out named.",
            ) from None


def _image_path(folder: Path, name: str, settings: dict[str, Any]) -> Path:
    return folder / (name + IMAGE_FORMATS[settings.get("format", "nifti")])


def _read_image(path: Path) -> Image:
    from petbayes.io.nifti import read_nifti

    image = read_image(path) if path.suffix == ".hv" else read_nifti(path)
    sidecar = path.with_name(path.name.partition(".")[0] + ".json")
    return replace(image, sidecar=json.loads(sidecar.read_bytes())) if sidecar.exists() else image


def _text_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns if not pd.api.types.is_numeric_dtype(table[name])]


def read_result_table(path: Path, text_columns: list[str]) -> pd.DataFrame:
    """Read a table that `write_table` wrote."""
    table = pd.read_csv(
        path,
        sep="\t",
        dtype={key: str for name in text_columns for key in (name, f"'{name}")},
        na_values=[_MISSING],
        keep_default_na=False,
    ).rename(columns=lambda name: name.removeprefix("'"))
    for column in text_columns:
        table[column] = table[column].str.removeprefix("'")
    if path.with_suffix(".json").exists():
        table.attrs["sidecar"] = json.loads(path.with_suffix(".json").read_bytes())
    return table


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
