"""Output folders: a result appears whole or not at all, and never silently replaces another."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from petbayes.core.errors import InputError, blame

MANIFEST = "run.json"
"""A folder holds a result when it holds this file, which lists the result's other files."""

_REPLACED = ".petbayes-replaced"


def check_free(folder: Path, *, overwrite: bool) -> None:
    """Refuse a folder that cannot take a result, before any work is spent on it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError("This is a file.", "Give a folder to --out.", nearest)
    if (folder / MANIFEST).exists() and not overwrite:
        raise InputError(
            "It holds an earlier result.", "Choose another folder, or pass --overwrite.", folder
        )
    with blame(folder):
        _make_staging(nearest).rmdir()


@contextmanager
def staged(folder: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a hidden folder whose files move into `folder` if the block ends without an error.

    The files of an earlier result go, and the user's own stay.
    """
    check_free(folder, overwrite=overwrite)
    folder.absolute().parent.mkdir(parents=True, exist_ok=True)
    staging = _make_staging(folder if folder.exists() else folder.absolute().parent)
    try:
        yield staging
        try:
            staging.rename(folder)
        except OSError:  # the folder holds files, or the staging folder itself
            _swap(staging, folder, overwrite=overwrite)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def files_in(folder: Path) -> list[str]:
    """The relative path of every file below `folder`."""
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def _make_staging(parent: Path) -> Path:
    staging = parent / f".petbayes-partial-{uuid.uuid4().hex[:8]}"
    try:
        staging.mkdir()
    except OSError as error:
        raise InputError(
            f"Cannot write here: {error.strerror}.", "Choose another folder for --out.", parent
        ) from None
    return staging


def _listed_files(folder: Path) -> list[str]:
    """The files of the result in `folder`, as far as its manifest names them inside it."""
    try:
        names = json.loads((folder / MANIFEST).read_bytes())["files"]
        return [
            name for name in names if (folder / name).resolve().is_relative_to(folder.resolve())
        ]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _swap(staging: Path, folder: Path, *, overwrite: bool) -> None:
    """Move the old files aside and the new ones in, with the manifest out first and in last."""
    aside = folder / _REPLACED
    try:
        aside.mkdir()  # it is also the lock against another run
    except FileExistsError:
        raise InputError(
            "Another run is writing to this folder, or was killed while doing so.",
            f"Once none is running, take what you need from {aside} and delete it.",
            folder,
        ) from None
    done: list[tuple[Path, Path]] = []
    try:
        new = sorted(files_in(staging), key=lambda name: name == MANIFEST)
        names = dict.fromkeys([MANIFEST, *_listed_files(folder), *new])
        old = [name for name in names if (folder / name).is_file()]
        if old and not overwrite:
            raise InputError(
                "It exists already.", "Choose another folder, or pass --overwrite.", folder / old[0]
            )
        moves = [(folder / name, aside / name) for name in old]
        for source, target in moves + [(staging / name, folder / name) for name in new]:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        shutil.rmtree(aside)
        raise
    shutil.rmtree(aside)
