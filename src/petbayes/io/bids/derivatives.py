"""The BIDS derivatives dataset that `petbayes bids` writes.

Each scan's result is an ordinary result folder. Its tables and maps are copied from there to the
names of the draft extension for PET derivatives (BEP023).
"""

import filecmp
import itertools
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from petbayes.core.errors import InputError
from petbayes.io.bids.names import Entities, as_label, name_of, pet_folder
from petbayes.io.folder import MANIFEST, check_free, listed_files
from petbayes.io.inheritance import DESCRIPTION, entities_of
from petbayes.io.metadata import read_json
from petbayes.io.writing import write_json

BIDS_VERSION = "1.10.1"

_TABLES = {"kinpar": "kinpar", "input": "bloodproc"}
_DRAFT_SUFFIXES = ("mimap", *_TABLES.values())
_README = """\
Kinetic parameters with their uncertainty, made by petbayes.

sub-*/               Regional parameters (_kinpar), maps (_mimap) and input functions (_bloodproc).
derivatives/fits/    Each scan's whole result, with report.html and run.json.
derivatives/group/   The group level's tables and report.html.
derivatives/earlier/ Results that were made again after their inputs or settings changed.
logs/                Why a scan failed.
"""


@dataclass(frozen=True)
class Derivatives:
    """Where things lie below `root`."""

    root: Path

    @property
    def fits(self) -> Path:
        """The folder of the scans' result folders."""
        return self.root / "derivatives" / "fits"

    @property
    def group(self) -> Path:
        """The group level's result folder."""
        return self.root / "derivatives" / "group"

    def failure(self, name: str) -> Path:
        """The file that says why a scan failed."""
        return self.root / "logs" / f"{name}.log"

    def failures(self) -> list[tuple[Entities, str]]:
        """The entities and the cause of each scan whose last fit failed."""
        logs = sorted((self.root / "logs").glob("sub-*.log"))
        return [(entities_of(log), log.read_text("utf-8").split("\n\n")[0]) for log in logs]

    def check(self, raw: Path) -> None:
        """Refuse a folder that holds another dataset, or cannot be written."""
        check_free(self.root, overwrite=True)
        description = self.root / DESCRIPTION
        makers = read_json(description).get("GeneratedBy") if description.exists() else "petbayes"
        if '"petbayes"' not in json.dumps(makers) or (self.root / MANIFEST).exists():
            raise InputError(
                "It holds a dataset or a result that this command did not make.",
                f"Give a folder of its own, such as {raw / 'derivatives' / 'petbayes'}.",
                self.root,
            )

    def describe(self, raw: Path) -> None:
        """Write the dataset's own files. Those that exist are the user's to edit, and stay."""
        description = {
            "Name": "Kinetic parameters by petbayes",
            "BIDSVersion": BIDS_VERSION,
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "petbayes", "Version": version("petbayes")}],
            "DatasetLinks": {"raw": Path(os.path.relpath(raw, self.root)).as_posix()},
        }
        contents = {
            DESCRIPTION: json.dumps(description, indent=2) + "\n",
            ".bidsignore": "".join(f"*_{suffix}.*\n" for suffix in _DRAFT_SUFFIXES),
            "README": _README,
        }
        for name, text in contents.items():
            if not (self.root / name).exists():
                with replacing(self.root / name) as path:
                    path.write_text(text, encoding="utf-8")

    @contextmanager
    def holding(self, folder: Path) -> Iterator[None]:
        """Wait until no other run works on the result `folder`. A killed run holds nothing."""
        locks = self.root / "derivatives" / ".locks"
        locks.mkdir(parents=True, exist_ok=True)
        with FileLock(locks / folder.name):
            yield

    def store(self, folder: Path, write: Callable[[Path], None], *, keep: bool) -> Path | None:
        """Have `write` make a result, and only then put it in place of the one in `folder`.

        With `keep` an earlier one with other numbers is set aside, and its new path is returned.
        """
        incoming = folder.with_name(f".{folder.name}.incoming")
        shutil.rmtree(incoming, ignore_errors=True)
        incoming.mkdir(parents=True)
        try:
            write(incoming)
            keep = keep and not _same_result(incoming, folder)
            earlier = self.set_aside(folder)
            incoming.rename(folder)
        finally:
            shutil.rmtree(incoming, ignore_errors=True)
        if earlier and not keep:
            _delete_result(earlier)
        return earlier if keep else None

    def set_aside(self, folder: Path) -> Path | None:
        """Move a result out of the way, if there is one. Returns where it went."""
        if not folder.exists():
            return None
        earlier = self.root / "derivatives" / "earlier"
        earlier.mkdir(exist_ok=True)
        places = (earlier / f"{folder.name}.{count}" for count in itertools.count(1))
        return folder.rename(next(place for place in places if not place.exists()))

    def withdraw(self, entities: Entities) -> None:
        """Delete the copies of a scan's result that bear BIDS names."""
        pattern = re.compile(
            rf"{re.escape(name_of(entities))}_(meas-.*_)?({'|'.join(_DRAFT_SUFFIXES)})\..*"
        )
        for path in pet_folder(self.root, entities).glob("sub-*"):
            if pattern.fullmatch(path.name):
                path.unlink()

    def publish(self, entities: Entities, sources: list[str]) -> None:
        """Copy a scan's tables and maps to whichever of their BIDS names is missing.

        `sources` are the input files' paths within the raw dataset.
        """
        name = name_of(entities)
        result, target = self.fits / name, pet_folder(self.root, entities)
        manifest = read_json(result / MANIFEST)
        origin = {
            "ModelName": entities["model"],
            "SoftwareName": "petbayes",
            "SoftwareVersion": manifest["product_version"],
            "Sources": [f"bids:raw:{path}" for path in sources],
        }
        for source, ending, keys in _published(result, manifest):
            extension = "".join(source.suffixes)
            sidecar, copy = (target / f"{name}_{ending}{end}" for end in (".json", extension))
            if not (sidecar.exists() and copy.exists()):
                with replacing(sidecar) as path:
                    write_json(path, origin | keys)
                with replacing(copy) as path:
                    shutil.copyfile(source, path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden path whose file takes the place of `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".petbayes-partial-{uuid.uuid4().hex[:8]}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _same_result(new: Path, old: Path) -> bool:
    """Whether the old result's tables and maps are all in the new one, byte for byte."""
    names = [name for name in listed_files(old) if name != "report.html"]
    return filecmp.cmpfiles(new, old, names, shallow=False)[0] == names != []


def _delete_result(folder: Path) -> None:
    """Delete a result's own files. The user's stay, and with them the folder."""
    for name in [*listed_files(folder), MANIFEST]:
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def _published(
    result: Path, manifest: dict[str, Any]
) -> Iterator[tuple[Path, str, dict[str, Any]]]:
    """Each file that has a BIDS name, with the end of that name and the keys of its sidecar."""
    units = manifest["units"]
    for table, suffix in _TABLES.items():
        if table in manifest["tables"]:
            own = result / f"{table}.json"
            with (result / f"{table}.tsv").open(encoding="utf-8") as stream:
                bare = {column: _split(column)[0] for column in stream.readline().split()}
            keys = {
                column: {"Units": units[name]} for column, name in bare.items() if units.get(name)
            }
            yield result / f"{table}.tsv", suffix, read_json(own) if own.exists() else keys
    for image in (name for name in manifest["images"] if name != "mean_activity"):
        measure, statistic = _split(image)
        ending = f"meas-{as_label(measure)}_" + (f"stat-{statistic}_" if statistic else "")
        keys = {"Units": units[measure]} if units.get(measure) else {}
        yield result / f"{image}.nii.gz", f"{ending}mimap", keys


def _split(name: str) -> tuple[str, str]:
    """`VT_sd` as the parameter and the statistic."""
    measure, _, statistic = name.rpartition("_")
    return (measure, statistic) if statistic in ("sd", "lo", "hi") else (name, "")
