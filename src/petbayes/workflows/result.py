"""The result that every job returns."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import pandas as pd
from numpy.typing import NDArray

from petbayes.core.errors import InputError
from petbayes.core.outputs import Outputs
from petbayes.io.folder import staged
from petbayes.io.nifti import to_nibabel
from petbayes.io.results import read_outputs, write_manifest, write_outputs

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Result(Outputs):
    """A job's tables, images and record. The first table and the first image are the main ones."""

    def __getitem__(self, name: str) -> NDArray[Any]:
        """The values of the image called `name`, or else of that column of the main table."""
        if name in self.images:
            return self.images[name].values
        return self.to_dataframe()[name].to_numpy()

    def to_dataframe(self, name: str | None = None) -> pd.DataFrame:
        """The table called `name`; by default the main one."""
        return self.tables[_pick(list(self.tables), name, "table")].copy()

    def to_nifti(self, name: str | None = None) -> nibabel.Nifti1Image:
        """The image called `name`; by default the main one."""
        return to_nibabel(self.images[_pick(list(self.images), name, "image")])

    def save(self, out: PathLike, *, overwrite: bool = False, report: bool = True) -> None:
        """Write the result to the folder `out`, whole or not at all."""
        with staged(Path(out), overwrite=overwrite) as folder:
            self.write_into(folder, report=report)

    def write_into(self, folder: Path, *, report: bool) -> None:
        """Write the files into a staging folder, which may hold others of the same result."""
        start = time.perf_counter()
        write_outputs(folder, self)
        self.record.timings["write"] = time.perf_counter() - start
        write_manifest(folder, self)


def load(folder: PathLike) -> Result:
    """Read a saved result."""
    outputs = read_outputs(Path(folder))
    return Result(outputs.record, outputs.tables, outputs.images)


def _pick(names: list[str], name: str | None, kind: str) -> str:
    if name in names or (name is None and names):
        return name or names[0]
    wanted = kind if name is None else f"{kind} called {name!r}"
    raise InputError(f"This result has no {wanted}.", f"Its {kind}s: {', '.join(names) or 'none'}.")
