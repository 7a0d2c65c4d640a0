"""Paths, and small files read whole."""

import os
from pathlib import Path

import charset_normalizer

from petbayes.core.errors import InputError

PathLike = str | os.PathLike[str]

MAX_TABLE_BYTES = 64 << 20
MAX_SIDECAR_BYTES = 4 << 20
MAX_LINES = 500_000


def as_path(source: object) -> Path | None:
    """None for a value passed from Python."""
    return Path(source) if isinstance(source, str | os.PathLike) else None


def source_name(source: object, role: str) -> str:
    """How a message names a file, or a value passed from Python."""
    return str(as_path(source) or role)


def absolute(path: PathLike) -> Path:
    """Links are not followed: in a DataLad dataset they lead away from the sidecars."""
    return Path(os.path.normpath(Path(path).absolute()))


def read_bytes(path: Path, most: int) -> bytes:
    """The content of a file of at most `most` bytes."""
    with path.open("rb") as stream:
        content = stream.read(most + 1)
    if content.startswith(b"\x1f\x8b"):
        raise InputError("It is compressed.", "If it is the right file, unpack it with gunzip.")
    if len(content) > most:
        raise InputError(
            f"It is larger than {most >> 20} MB, the limit for a file of its kind.",
            "Check that this is the right file.",
        )
    if not content.strip():
        raise InputError("The file is empty.", "Export or copy it again.")
    return content


def decode(content: bytes) -> str:
    """Text saved as UTF-8, UTF-16 or Windows-1252, with a line feed for each line's end."""
    encodings = ["ascii", "utf_8", "utf_16", "cp1252"]
    match = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=1).best()
    if match is None:
        raise InputError("This is not a text file.", "Check the file, and save it as UTF-8.")
    text = str(match).replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") > MAX_LINES:
        raise InputError(f"It has more than {MAX_LINES:,} lines.", "Split it, or check the file.")
    return text


def read_text(path: Path, most: int = MAX_SIDECAR_BYTES) -> str:
    """A text file's content."""
    return decode(read_bytes(path, most))
