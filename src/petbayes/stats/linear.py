"""Many linear systems with one matrix, which SciPy's solvers would take one by one."""

from collections.abc import Callable

import numpy as np

from petbayes.core.arrays import Floats


def conjugate_gradients(
    product: Callable[[Floats], Floats],
    precondition: Callable[[Floats], Floats],
    right: Floats,
    start: Floats,
    steps: int,
) -> Floats:
    """`steps` iterations towards the (m, n) solutions of product(x) = `right`, all at once."""
    solution = start.astype(float)
    residual = right - product(solution)
    direction, previous = np.zeros_like(solution), np.ones((len(right), 1))
    tiny = np.finfo(float).tiny
    for _ in range(steps):
        scaled = precondition(residual)
        size = np.sum(residual * scaled, axis=1, keepdims=True)
        direction, previous = scaled + size / (previous + tiny) * direction, size
        change = product(direction)
        length = size / (np.sum(direction * change, axis=1, keepdims=True) + tiny)
        solution += length * direction
        residual -= length * change
    return solution
