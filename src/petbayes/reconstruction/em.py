"""Maximum likelihood by expectation maximisation: MLEM, and OSEM over subsets of the views."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from petbayes.core.arrays import Singles
from petbayes.core.errors import InputError
from petbayes.core.jit import kernel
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
    first = model.uniform_image() if start is None else start * model.support
    image = np.ascontiguousarray(first, np.float32)
    smallest = _SMALLEST * float(image.max())
    with task("OSEM" if subsets > 1 else "MLEM", iterations * subsets) as advance:
        sensitivities = (
            map_threads(CountModel.back_mult, parts) if subsets > 1 else [model.sensitivity]
        )
        for part, sensitivity in list(zip(parts, sensitivities, strict=True)) * iterations:
            _update(image, part.back_ratio(image), sensitivity, smallest)
            advance(1)
    return image


def _update(image: Singles, ratio: Singles, sensitivity: Singles, smallest: float) -> None:
    """In place. A voxel that the subset does not see keeps its value."""

    def update(rows: slice) -> None:
        _scale(image[rows].ravel(), ratio[rows].ravel(), sensitivity[rows].ravel(), smallest)

    map_threads(update, blocks(len(image), 1 + _VOXELS_PER_BLOCK // image[0].size))


@kernel
def _scale(values: Singles, ratio: Singles, sensitivity: Singles, smallest: float) -> None:
    for i in range(len(values)):
        value = values[i] * ratio[i] / sensitivity[i] if sensitivity[i] > 0 else values[i]
        values[i] = value if value > smallest else 0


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
