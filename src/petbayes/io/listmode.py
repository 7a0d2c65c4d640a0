"""Siemens' 32-bit list mode (PETLINK), streamed into frames.

A word that starts with the bits 01 is a prompt and with 00 a delayed event, and the rest is its
place in a sinogram of span 1. One that starts with 100 is the time in ms. Others are skipped.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from petbayes.core.arrays import Bools, Floats, Singles
from petbayes.core.errors import InputError, blame
from petbayes.core.frames import Frames
from petbayes.core.jit import kernel
from petbayes.core.progress import task
from petbayes.core.scanner import MMR, Geometry
from petbayes.io.interfile.header import Header
from petbayes.io.interfile.scanners import read_scanner
from petbayes.projection.pairs import Indices, Pairs

_WORDS_PER_READ = 1 << 22
_TIME_TAG, _TIME_MASK, _ADDRESS_MASK = 0b100, (1 << 29) - 1, (1 << 30) - 1
_GAP_EVERY = {MMR.name: 9}
"""In these scanners the gap between two blocks counts as the first crystal of a block."""

# A stream's state: ms now, ms at the first time tag or −1, and the frame's prompts and delayeds.
_NOW, _ORIGIN, _PROMPTS, _DELAYEDS = range(4)


@dataclass(frozen=True, eq=False)
class ListMode:
    """A file of events.

    Attributes
    ----------
    geometry
        The sinogram that the events address.
    offset, words
        The bytes before the first word, and the number of words.
    """

    data: Path
    offset: int
    words: int
    geometry: Geometry
    isotope: str | None
    warnings: tuple[str, ...]

    @property
    def live(self) -> Bools:
        """(detectors, rings) the crystals that exist."""
        scanner = self.geometry.scanner
        live = np.ones((scanner.detectors, scanner.rings), bool)
        if scanner.name in _GAP_EVERY:
            live[:: _GAP_EVERY[scanner.name]] = False
        return live


@dataclass(frozen=True, eq=False)
class Histogram:
    """One frame of events.

    Attributes
    ----------
    start, end
        Seconds since the first time tag, as far as the file covers the frame.
    prompts
        (views, bins, 1, planes) counts.
    fans
        (detectors, rings) the delayed events at each crystal.
    prompt_count, delayed_count
        The events in the sinogram's bins.
    """

    start: float
    end: float
    prompts: Singles
    fans: Floats
    prompt_count: int
    delayed_count: int


def open_listmode(path: Path) -> ListMode:
    """Read the header of a list-mode file. Given the data, it looks for `NAME.hdr` beside them."""
    beside = path.with_name(f"{path.name}.hdr")
    header = Header.read(beside if beside.is_file() else path)
    if header.word("data format", "") != "coincidencelist":
        raise InputError(
            "This is not the header of a list-mode file.",
            "Give Siemens' header, which has 'data format := CoincidenceList'.",
            header.path,
        )
    _refuse_unsupported(header)
    scanner = read_scanner(header)
    header.integer("number of views", scanner.detectors // 2, scanner.detectors // 2)
    most = header.integer("maximum ring difference", 0, scanner.rings - 1)
    geometry = replace(
        Geometry.of(scanner, max_ring_difference=most),
        bins=header.integer("number of projections", 1, scanner.detectors - 1),
        position=header.position,
    )
    if math.prod(geometry.shape) > _ADDRESS_MASK + 1:
        raise header.refuse("number of projections", "small enough for addresses of 30 bits")
    offset = header.integer("data offset in bytes", 0, 1 << 52, default=0)
    words, rest = divmod(header.data_size() - offset, 4)
    if rest or words <= 0:
        raise InputError(
            "It holds no whole number of 32-bit words.", "Copy it again.", header.data_file
        )
    stated = header.integer("total listmode word counts", 0, 1 << 52, default=words)
    warning = f"The header lists {stated:,} words, and the list-mode file holds {words:,}."
    isotope = header.text("isotope name", "") or None
    warnings = () if stated == words else (warning,)
    return ListMode(header.data_file, offset, words, geometry, isotope, warnings)


def histograms(events: ListMode, pairs: Pairs, frames: Frames | None) -> Iterator[Histogram]:
    """Each frame in turn, or one of everything. Times are seconds since the first time tag."""
    edges = [(0.0, math.inf)] if frames is None else zip(frames.start, frames.end, strict=True)
    scanner, state = events.geometry.scanner, np.array([0, -1, 0, 0], np.int64)
    chunks, words = _chunks(events), np.zeros(0, np.uint32)
    for number, (start, end) in enumerate(edges, 1):
        prompts = np.zeros(pairs.geometry.shape, np.float32)
        fans = np.zeros((scanner.detectors, scanner.rings))
        state[_PROMPTS] = state[_DELAYEDS] = 0
        span = round(1000 * start), round(min(1000 * end, 2.0**40))
        while state[_NOW] < span[1] and (len(words) or len(words := next(chunks, words))):
            tables = pairs.detectors, pairs.rings, pairs.plane
            used = _count(words, *span, *tables, state, prompts[:, :, 0], fans)
            if used < 0:
                raise _corrupt(events, int(words[~used]))
            words = words[used:]
        reached = (state[_NOW] + 1) / 1000
        if state[_ORIGIN] < 0:
            raise InputError("It holds no time tags.", "Check that it is list mode.", events.data)
        if reached <= start:
            raise InputError(
                f"Frame {number} starts at {start:g} s, and the events end at {reached:g} s.",
                "Give frames within the scan, in seconds.",
                events.data,
            )
        counts = int(state[_PROMPTS]), int(state[_DELAYEDS])
        yield Histogram(start, min(end, reached), prompts, fans, *counts)


def _refuse_unsupported(header: Header) -> None:
    wanted = {
        "LM event and tag words format (bits)": (32, "words of 32 bits"),
        "axial compression": (1, "events that name their rings"),
        "number of TOF time bins": (1, "events without time of flight"),
    }
    for key, (value, what) in wanted.items():
        if header.integer(key, default=value) != value:
            raise InputError(
                f"Its '{key}' is {header.text(key)}, and petbayes reads only {what}.",
                "Make the sinograms with the scanner's tools or STIR's lm_to_projdata.",
                header.path,
            )


def _chunks(events: ListMode) -> Iterator[NDArray[np.uint32]]:
    with blame(events.data), events.data.open("rb") as stream:
        stream.seek(events.offset)
        with task("Reading events", events.words) as advance:
            while len(words := np.fromfile(stream, "<u4", _WORDS_PER_READ)):
                yield words
                advance(len(words))


def _corrupt(events: ListMode, word: int) -> InputError:
    fault = "Its clock runs backwards" if word >> 31 else "An event lies outside the sinogram"
    return InputError(
        f"{fault} (the word {word:#010x}).",
        "Check that the file is whole, and that the header belongs to it.",
        events.data,
    )


@kernel
def _count(
    words: NDArray[np.uint32],
    start: int,
    end: int,
    detectors: Indices,
    rings: Indices,
    plane: Indices,
    state: NDArray[np.int64],
    prompts: Singles,
    fans: Floats,
) -> int:
    """Count the events until `end` ms. It returns the words used, or ~index of a corrupt one."""
    views, bins = np.uint32(detectors.shape[0]), np.uint32(detectors.shape[1])
    mashing, trimmed = views // prompts.shape[0], bins // 2 - prompts.shape[1] // 2
    for index in range(len(words)):
        word = words[index]
        if word >> 29 == _TIME_TAG:
            if state[_ORIGIN] < 0:
                state[_ORIGIN] = word & _TIME_MASK
            now = np.int64(word & _TIME_MASK) - state[_ORIGIN]
            if now < state[_NOW]:
                return ~index
            state[_NOW] = now
            if now >= end:
                return index + 1
        elif word >> 31 == 0 and state[_NOW] >= start:
            address = np.uint32(word & _ADDRESS_MASK)
            row = np.uint32(address // bins)
            bin_, view, pair = address % bins, row % views, row // views
            if pair >= len(plane):
                return ~index
            kept = np.int64(bin_) - trimmed
            is_held = plane[pair] >= 0 and 0 <= kept < prompts.shape[1]
            if word >> 30:
                if is_held:
                    prompts[view // mashing, kept, plane[pair]] += 1
                    state[_PROMPTS] += 1
            else:
                fans[detectors[view, bin_, 0], rings[pair, 0]] += 1
                fans[detectors[view, bin_, 1], rings[pair, 1]] += 1
                state[_DELAYEDS] += is_held
    return len(words)
