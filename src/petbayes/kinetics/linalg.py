"""Helpers of kernels: Cholesky's method on the leading rows of preallocated arrays.

A factor L of A = LLᵀ takes the place of A's lower triangle, with 1/Lᵢᵢ on the diagonal.
"""

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.core.jit import borrowing

LEAST_PIVOT = 1e-14
"""Of its diagonal entry: what rounding leaves of a column that the others span."""


@borrowing
def factor_row(matrix: Floats, row: int) -> None:
    """Extend the factor in the rows above by this row of A."""
    pivot = diagonal = matrix[row, row]
    for column in range(row):
        entry = matrix[row, column]
        for i in range(column):
            entry -= matrix[row, i] * matrix[column, i]
        entry *= matrix[column, column]
        matrix[row, column] = entry
        pivot -= entry * entry
    matrix[row, row] = 1.0 / np.sqrt(max(pivot, LEAST_PIVOT * diagonal))


@borrowing
def factor(matrix: Floats, size: int) -> None:
    """Replace the leading lower triangle of A by its factor."""
    for row in range(size):
        factor_row(matrix, row)


@borrowing
def solve_lower(lower: Floats, vector: Floats, size: int) -> None:
    """vector ← L⁻¹ vector."""
    for row in range(size):
        entry = vector[row]
        for i in range(row):
            entry -= lower[row, i] * vector[i]
        vector[row] = entry * lower[row, row]


@borrowing
def solve_upper(lower: Floats, vector: Floats, size: int) -> None:
    """vector ← L⁻ᵀ vector."""
    for row in range(size - 1, -1, -1):
        entry = vector[row]
        for i in range(row + 1, size):
            entry -= lower[i, row] * vector[i]
        vector[row] = entry * lower[row, row]
