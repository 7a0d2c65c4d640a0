"""Paths, and small files read whole."""

import os
from pathlib import Path

import charset_normalizer

from petbayes.core.errors import InputError

PathLike = str | os.PathLike[str]

MAX_TEXT_BYTES = 64 << 20
MAX_LINES = 500_000


def as_path(source: object) -> Path | None:
    """None for a value passed from Python."""
    return Path(source) if isinstance(source, str | os.PathLike) else None


def source_name(source: object, role: str) -> str:
    """How a message names a file, or a value passed from Python."""
    return str(as_path(source) or role)


def read_bytes(path: Path) -> bytes:
    """The content of a table, sidecar or transform."""
    with path.open("rb") as stream:
        content = stream.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise InputError(
            f"It is larger than {MAX_TEXT_BYTES >> 20} MB, the limit for a table or sidecar.",
            "Check that this is the right file.",
        )
    if not content.strip():
        raise InputError("The file is empty.", "Export or copy it again.")
    return content


def decode(content: bytes) -> str:
    """Text saved as UTF-8, UTF-16 or Windows-1252."""
    encodings = ["ascii", "utf_8", "utf_16", "cp1252"]
    match = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=1).best()
    if match is None:
        raise InputError("This is not a text file.", "Check the file, and save it as UTF-8.")
    text = str(match)
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise InputError(f"It has more than {MAX_LINES:,} lines.", "Split it, or check the file.")
    return text


def read_text(path: Path) -> str:
    """A text file's content."""
    return decode(read_bytes(path))
