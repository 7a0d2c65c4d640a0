"""Whether a job's sinograms and images fit in memory, known before any is made."""

import math

import psutil

from petbayes.core.errors import InputError
from petbayes.core.image import Grid
from petbayes.core.scanner import Geometry

_BYTES = 4


def check_memory(
    geometry: Geometry, grid: Grid | None, frames: int = 1, *, sinograms: float, images: float
) -> None:
    """Refuse a job that holds this many sinograms and images of each frame, if they do not fit."""
    voxels = 0 if grid is None else grid.size
    if grid is not None:  # the projector's own copy lies on the scanner's planes
        voxels = max(voxels, grid.size // max(grid.shape[2], 1) * geometry.scanner.planes)
    bins = math.prod(geometry.shape)
    needed = _BYTES * frames * (sinograms * bins + images * voxels)
    if needed > (limit := psutil.virtual_memory().total):
        raise InputError(
            f"The job needs about {needed / 1e9:,.1f} GB of memory, for {frames * bins:,} bins and "
            f"{frames * voxels:,} voxels, and this machine has {limit / 1e9:,.1f} GB.",
            "Use larger voxels, a smaller grid or a sinogram with more span or mashing.",
        )
