"""Which of a scan's curves have a say in its settings."""

import numpy as np

from petbayes.core.arrays import Bools, Floats
from petbayes.core.errors import InputError
from petbayes.core.frames import Frames

_SURVEYED = 400  # curves that a method sees when it chooses its settings


def find_brain(
    curves: Floats, frames: Frames, brain: Bools | None, voxels: bool
) -> tuple[Bools, Bools, Floats]:
    """Which curves can be fitted, which of those are brain, and a sample of these by brightness."""
    with np.errstate(invalid="ignore", over="ignore"):
        area = curves @ frames.duration.astype(curves.dtype)
    usable = tame(area) & (area > 0)
    if not usable.any():
        raise InputError(
            "No curve can be fitted: each is zero, negative or has a missing value.",
            "Check the data, and the mask if there is one.",
        )
    if brain is not None and (brain & usable).any():
        brain = brain & usable
    else:
        brain = usable & (area > 0.4 * np.quantile(area[usable], 0.98)) if voxels else usable
    area[~brain] = 0
    rising = np.argsort(area)[-np.count_nonzero(brain) :]
    count = min(len(rising), _SURVEYED)
    sample = curves[rising[((np.arange(count) + 0.5) * len(rising) / count).astype(int)]]
    return usable, brain, sample.astype(float)


def tame(sizes: Floats) -> Bools:
    """Which of (n,) curves' sizes are finite, and not so wild that one alone would rule a mean."""
    sizes, finite = np.abs(sizes), np.isfinite(sizes)
    known = sizes[finite & (sizes > 0)]
    if len(known) < 3:
        return finite
    rank = len(known) - 2 - len(known) // 5000
    return finite & (sizes / 100 <= np.partition(known, rank)[rank])
