"""The base of every kinetic method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from petbayes.core.arrays import Floats, Ints
from petbayes.core.errors import InputError
from petbayes.core.threads import blocks, map_threads
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.options import Options
from petbayes.kinetics.result import Fit, Status, gather

SLOWEST_RATE = 2.3e-4
"""1/s. The basis starts here unless the data call for a slower rate: 1.3 over a 95-minute scan."""

FASTEST_RATE = 0.03
"""1/s. Anything faster cannot be told from blood."""

BASES = 100

SHORT_SCAN = 1500.0
"""Seconds. A scan that ends sooner can miss a slow compartment altogether."""


@dataclass(frozen=True, eq=False)
class Survey:
    """What a method sees of a scan when it makes its choices for the whole of it.

    Attributes
    ----------
    brain, weights
        (frames,) the mean curve of the brain, and its weights.
    means, sizes
        (groups, frames) the brain's regions or clusters of voxels, and (groups,) their shares.
    curves
        (n, frames) some of the brain's curves as they will be fitted, noise and all.
    """

    drive: Drive
    brain: Floats
    weights: Floats
    means: Floats
    sizes: Floats
    curves: Floats


class Model(ABC):
    """A method, set up for curves that share their frames, input and weights.

    A method implements `fit_block`, and `choose` if it takes settings from the scan.

    Parameters
    ----------
    weights
        (frames,) factors of the squared residuals. Frames of zero weight are left out.
    options
        A setting that is None takes the method's fixed default: nothing is chosen from data here.
    """

    block_size: ClassVar[int] = 4096
    """Curves per call of `fit_block`."""

    least_frames: ClassVar[int] = 5
    """The fewest weighted frames that the method can fit."""

    def __init__(self, drive: Drive, weights: Floats, options: Options | None = None) -> None:
        self.drive, self.options = drive, options or Options()
        self.weights = np.asarray(weights, dtype=float)
        self.frame_count = self.check_frames(self.weights)

    @classmethod
    def check_frames(cls, weights: Floats) -> int:
        """The number of frames that have a weight, provided that it is enough."""
        if (count := int(np.count_nonzero(weights))) < cls.least_frames:
            raise InputError(
                f"Only {count} frames have a weight.",
                f"This method needs a dynamic scan of at least {cls.least_frames}.",
            )
        return count

    @classmethod
    def choose(cls, survey: Survey, options: Options) -> Options:
        """`options` with the settings that this method takes from the scan filled in."""
        return options

    @abstractmethod
    def fit_block(self, curves: Floats, detail: bool) -> Fit:
        """Fit (n, frames) curves on this thread: float64, C-ordered, finite, and n ≥ 1."""

    def fit(self, curves: Floats, *, detail: bool = False) -> Fit:
        """Fit (..., frames) curves. `detail` adds the fitted curves and spectra."""
        curves = np.asarray(curves)
        flat = curves.reshape(-1, len(self.weights))
        status = np.empty(len(flat), np.uint8)

        def fit_rows(rows: slice) -> tuple[slice | Ints, Fit]:
            block = np.require(flat[rows], float, ["C", "W"])
            status[rows] = screen(block, self.drive.frames.duration)
            if len(block) and not status[rows].any():
                return rows, self.fit_block(block, detail)
            good = np.flatnonzero(status[rows] == Status.OK)
            # With no curve to fit, the input stands in, so that the result has its parameters.
            fit = self.fit_block(block[good] if good.size else self.drive.mean[None].copy(), detail)
            return rows.start + good, fit.map(lambda array: array[: good.size])

        parts = map_threads(fit_rows, blocks(len(flat), self.block_size) or [slice(0, 0)])
        return gather(parts, status).reshape(curves.shape[:-1])

    @property
    def rate_range(self) -> tuple[float, float]:
        """The slowest and fastest rate of a basis, in 1/s."""
        slowest, fastest = self.options.slowest_rate, self.options.fastest_rate
        return slowest / 60 if slowest else SLOWEST_RATE, fastest / 60 if fastest else FASTEST_RATE

    @property
    def tissue_rate(self) -> float:
        """1/s. A faster exponential is partly blood, and adds less than its amplitude to K1."""
        return (self.options.tissue_rate or np.inf) / 60

    @property
    def rates(self) -> Floats:
        """(bases,) log-spaced rates in 1/s, rising. The first is zero if the tracer is trapped."""
        rates = np.geomspace(*self.rate_range, self.options.bases or BASES)
        if not self.options.bases:  # past the tissue's own, every fourth rate will do
            rates = rates[(rates <= self.tissue_rate) | (np.arange(BASES)[::-1] % 4 == 0)]
        return np.append(0.0, rates) if self.options.trapped else rates

    @property
    def fits_blood(self) -> bool:
        """Whether the blood volume is an unknown: the input is plasma, and vB is not set."""
        return not self.drive.is_reference and self.options.vb is None

    @property
    def tissue_share(self) -> float:
        """1 − vB if that is set, and else 1."""
        return 1 - (self.options.vb or 0.0)

    def tissue(self, curves: Floats) -> Floats:
        """(..., frames) the tissue in curves = (1 − vB)·tissue + vB·blood, if vB is set."""
        vb = self.options.vb
        return (curves - vb * self.drive.direct) / self.tissue_share if vb else curves

    def with_blood(self, tissue: Floats) -> Floats:
        """The inverse of `tissue`."""
        vb = self.options.vb
        return self.tissue_share * tissue + vb * self.drive.direct if vb else tissue


def screen(curves: Floats, durations: Floats) -> Ints:
    """(n,) the `Status` that (n, frames) curves have before any fit."""
    with np.errstate(invalid="ignore", over="ignore"):
        area = curves @ durations
    status = np.where(area > 0, Status.OK, Status.NO_SIGNAL)
    return np.where(np.isfinite(area), status, Status.NOT_FINITE).astype(np.uint8)
