"""Maximum likelihood by expectation maximisation: MLEM, and OSEM over subsets of the views."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from petbayes.core.arrays import Singles
from petbayes.core.errors import InputError
from petbayes.core.progress import task
from petbayes.core.threads import blocks, map_threads
from petbayes.reconstruction.likelihood import CountModel

_VOXELS_PER_BLOCK = 1 << 18
_SMALLEST = 1e-20  # of the starting level: denormal numbers would slow every projection


def mlem(model: CountModel, iterations: int, start: NDArray[Any] | None = None) -> Singles:
    """x ← x·Aᵀ(mult·y/μ) / Aᵀmult, from `start` or else a flat image."""
    return osem(model, iterations, 1, start)


def osem(
    model: CountModel, iterations: int, subsets: int, start: NDArray[Any] | None = None
) -> Singles:
    """`iterations` passes over the data, with an EM update on each of the views k::subsets."""
    check_iterations(iterations)
    parts = model.subsets(subsets)
    image = model.uniform_image() if start is None else (start * model.support).astype(np.float32)
    smallest = np.float32(_SMALLEST) * image.max(axis=(0, 1, 2))
    with task("OSEM" if subsets > 1 else "MLEM", iterations * subsets) as advance:
        for part in parts * iterations:
            _update(image, part.back_ratio(image), part.sensitivity, smallest)
            advance(1)
    return image


def _update(image: Singles, ratio: Singles, sensitivity: Singles, smallest: Singles) -> None:
    """In place. A voxel that the subset does not see keeps its value."""

    def update(rows: slice) -> None:
        values, weights = image[rows], sensitivity[rows]
        np.divide(values * ratio[rows], weights, out=values, where=weights > 0)
        values *= values > smallest

    map_threads(update, blocks(len(image), 1 + _VOXELS_PER_BLOCK // image[0].size))


def default_subsets(views: int, wanted: int = 16) -> int:
    """The divisor of `views` nearest to `wanted` that leaves each subset 6 views or more."""
    divisors = [n for n in range(1, max(views // 6, 1) + 1) if views % n == 0]
    nearest = min(divisors, key=lambda n: abs(np.log(n / wanted)))
    return nearest if 2 * nearest > min(wanted, views // 6) else min(wanted, views // 6)


def check_iterations(iterations: int) -> None:
    """Refuse a number of passes that cannot be meant."""
    if not 1 <= iterations <= 100_000:
        raise InputError(
            f"{iterations} is not a number of iterations.", "Give 1 to 100,000.", "--iterations"
        )
