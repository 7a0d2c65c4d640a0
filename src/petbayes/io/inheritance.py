"""Which sidecars apply to a file: BIDS's inheritance principle, and a derivative's raw dataset."""

import os
from pathlib import Path

from petbayes.io.text import absolute

DESCRIPTION = "dataset_description.json"


def stem_of(path: Path) -> str:
    """The name without its extension, which may be `.nii.gz`."""
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def entities_of(path: Path) -> dict[str, str]:
    """The `key-value` pairs of a BIDS name."""
    return dict(part.split("-", 1) for part in stem_of(path).split("_") if "-" in part)


def suffix_of(path: Path) -> str:
    """`pet`, `tacs`, `blood` and so on."""
    return stem_of(path).rsplit("_", 1)[-1]


def dataset_root(path: Path) -> Path | None:
    """The nearest folder above `path` that describes a BIDS dataset."""
    return next((folder for folder in absolute(path).parents if _is_dataset(folder)), None)


def applicable(path: Path, extension: str) -> list[Path]:
    """The metadata files of `path`, from the most general to the one that shares its name."""
    path = absolute(path)
    root = dataset_root(path)
    inherited = _inherited(root, path, suffix_of(path), extension) if root else []
    own = [file for file in _files(path.parent, extension) if file.stem == stem_of(path)]
    return [file for file in inherited if file not in own] + own


def raw_sidecars(path: Path) -> list[Path]:
    """The `_pet.json` files of the raw scan that a derivative came from, the most general first.

    The raw dataset is the one whose `derivatives` folder holds the file, or that lies in the
    derivative's `sourcedata`.
    """
    path, entities = absolute(path), entities_of(path)
    candidates = [folder.parent for folder in path.parents if folder.name == "derivatives"]
    if root := dataset_root(path):
        candidates += [root / "sourcedata" / "raw", root / "sourcedata"]
    if (raw := next(filter(_is_dataset, candidates), None)) is None:
        return []
    folders = [f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities]
    return _inherited(raw, raw.joinpath(*folders, "pet", path.name), "pet", ".json")


def _is_dataset(folder: Path) -> bool:
    return os.path.lexists(folder / DESCRIPTION)


def _files(folder: Path, extension: str) -> list[Path]:
    """By name, since a dataset's root has an entry per subject and is listed for every scan."""
    names = os.listdir(folder) if os.access(folder, os.R_OK) else []  # noqa: PTH208
    return [folder / name for name in sorted(names) if name.lower().endswith(extension)]


def _inherited(root: Path, path: Path, suffix: str, extension: str) -> list[Path]:
    entities = entities_of(path).items()
    found: list[Path] = []
    for folder in reversed(path.parents):
        if folder.is_relative_to(root):
            level = [
                file
                for file in _files(folder, extension)
                if suffix_of(file) == suffix
                and all("-" in part for part in file.stem.split("_")[:-1])
                and entities_of(file).items() <= entities
            ]
            found += sorted(level, key=lambda file: len(entities_of(file)))
    return found
