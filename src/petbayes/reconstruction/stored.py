"""The Poisson likelihood of a prior's parameters, from a stored matrix, for 16 chains at once.

Only bins with counts need a row: an empty bin adds its mean to −ln p, and the sum of those is
linear in θ. Uniform parts of the image take one column each.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse

from petbayes.core.arrays import Floats, Ints
from petbayes.core.jit import borrowing, kernel
from petbayes.core.lanes import load, store, zero, zero_rows
from petbayes.core.threads import map_threads
from petbayes.projection.blur import Blurred
from petbayes.reconstruction.likelihood import FLOOR, CountModel
from petbayes.reconstruction.prior import Prior

_BINS_PER_PART = 25_000
_MOST_PARTS = 16


@dataclass(frozen=True, eq=False)
class Rows:
    """Bins with counts: their (bins, columns) matrix, their counts and their mean background."""

    matrix: sparse.csr_array
    counts: Floats
    background: Floats


class StoredLikelihood:
    """−ln p(y | θ) = Σ_rows (μ − y·ln μ) + `linear`·θ, with μ = matrix·`blur`·θ + background.

    It keeps working arrays, so it serves one caller at a time.

    Attributes
    ----------
    parts
        The rows, in pieces for the threads. How many there are depends only on the problem.
    blur
        (columns, n) the point-spread function, which would fill the matrix if folded into it.
    """

    def __init__(self, model: CountModel, prior: Prior) -> None:
        operator, columns = model.operator, prior.image_matrix()
        self.blur = None
        if isinstance(operator, Blurred):
            columns, self.blur = _factored(operator.blur.matrix() @ columns)
            self._blur_back = sparse.csr_array(self.blur.T)
            model = CountModel(operator.projector, model.prompts, model.mult, model.additive)
        bins = int(np.prod(operator.shape))
        count = min(2 * round(bins / _BINS_PER_PART / 2) or 1, _MOST_PARTS, operator.shape[0])
        built = map_threads(lambda part: _rows(part, columns), model.subsets(count))
        self.parts = [rows for rows, _ in built]
        linear = np.sum([linear for _, linear in built], axis=0)
        self.linear = linear if self.blur is None else self.blur.T @ linear
        self._linear_lanes = zero_rows(prior.size)
        self._linear_lanes += self.linear[:, None]
        self._blurred = zero_rows(columns.shape[1])
        self._means = [zero_rows(len(rows.counts)) for rows in self.parts]
        self._sums = [zero_rows(columns.shape[1]) for _ in self.parts]

    def gradient(self, theta: Floats) -> Floats:
        """(n, 16) at (n, 16) θ."""
        result = self._apply(theta, [rows.counts for rows in self.parts], linear=False)
        result += self._linear_lanes
        return result

    def value(self, theta: Floats) -> Floats:
        """(16,) up to a constant, at the θ that `gradient` was last given."""

        def half_deviance(index: int) -> Floats:
            counts = self.parts[index].counts
            ratio = self._means[index] / counts[:, None]
            ratio -= np.log(ratio) + 1
            return np.einsum("b,bc->c", counts, ratio, dtype=float)

        return self.linear @ theta + np.sum(map_threads(half_deviance, range(len(self.parts))), 0)

    def weights(self, theta: Floats) -> list[Floats]:
        """Each part's y/μ², the curvature in μ, at (n,) θ."""
        seen = theta if self.blur is None else self.blur @ theta
        means = [rows.matrix @ seen + rows.background for rows in self.parts]
        return [
            (rows.counts / np.maximum(mean, rows.counts / 2) ** 2).astype(np.float32)
            for rows, mean in zip(self.parts, means, strict=True)
        ]

    def hessian(self, weights: list[Floats], vectors: Floats) -> Floats:
        """The Hessian under `weights`, times (n, 16) `vectors`."""
        return self._apply(vectors, weights, linear=True).copy()

    def hessian_diagonal(self, weights: list[Floats]) -> Floats:
        """(n,) its diagonal, which is only roughly right with a blur."""
        pairs = zip(self.parts, weights, strict=True)
        diagonal = np.sum([rows.matrix.power(2).T @ weight for rows, weight in pairs], axis=0)
        return diagonal if self.blur is None else 2 * self.blur.power(2).T @ diagonal

    def folded(self) -> Rows:
        """All rows in one matrix over θ."""
        matrix = sparse.vstack([rows.matrix for rows in self.parts], format="csr")
        return Rows(
            matrix if self.blur is None else matrix @ self.blur,
            np.concatenate([rows.counts for rows in self.parts]),
            np.concatenate([rows.background for rows in self.parts]),
        )

    def _apply(self, theta: Floats, data: list[Floats], *, linear: bool) -> Floats:
        if self.blur is not None:
            _multiply(*csr_arrays(self.blur), theta, self._blurred)
            theta = self._blurred

        def run(index: int) -> Floats:
            rows, out = self.parts[index], self._sums[index]
            out.fill(0)
            terms = data[index], rows.background, linear
            _there_and_back(*csr_arrays(rows.matrix), *terms, theta, self._means[index], out)
            return out

        total = reduce(np.ndarray.__iadd__, map_threads(run, range(len(self.parts))))
        if self.blur is None:
            return total
        result = np.empty_like(self._linear_lanes)
        _multiply(*csr_arrays(self._blur_back), total, result)
        return result


def csr_arrays(matrix: sparse.csr_array) -> tuple[Ints, Ints, Floats]:
    """Row starts, columns and values for a kernel. Unsigned indices need no test for a sign."""
    starts, columns = (np.asarray(a, np.int32) for a in (matrix.indptr, matrix.indices))
    return starts.view(np.uint32), columns.view(np.uint32), np.asarray(matrix.data, np.float32)


def _compact(matrix: sparse.csr_array) -> sparse.csr_array:
    """In the types that `csr_arrays` need not copy."""
    starts, columns, values = csr_arrays(matrix)
    return sparse.csr_array((values, columns.view(np.int32), starts.view(np.int32)), matrix.shape)


def _rows(model: CountModel, columns: sparse.csr_array) -> tuple[Rows, Floats]:
    """The bins with counts, and the column sums of the empty ones."""
    counts, mult, additive = (term.ravel() for term in model.terms())
    system = model.operator.matrix()
    filled = np.flatnonzero((counts > 0) & (mult > 0))
    matrix = _compact(system[filled] @ _compact(columns))
    matrix.data *= np.repeat(mult[filled], np.diff(matrix.indptr))
    matrix.sort_indices()
    rows = Rows(matrix, counts[filled], (mult * additive)[filled] + np.float32(FLOOR))
    return rows, columns.T @ (system.T @ (mult * (counts == 0))).astype(float)


def _factored(blurred: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """(voxels, n) as (voxels, columns)·(columns, n). Voxels of one parameter share a column."""
    seen = np.diff(blurred.indptr)
    plain, mixed = np.flatnonzero(seen == 1), np.flatnonzero(seen > 1)
    first = blurred.indptr[plain]
    parameters, shared = np.unique(blurred.indices[first], return_inverse=True)
    values = np.concatenate([blurred.data[first], np.ones(len(mixed))])
    where = np.append(plain, mixed), np.append(shared, len(parameters) + np.arange(len(mixed)))
    columns = sparse.csr_array((values, where), (len(seen), len(parameters) + len(mixed)))
    picked = sparse.eye_array(blurred.shape[1], format="csr")[parameters]
    return columns, _compact(sparse.vstack([picked, blurred[mixed]], format="csr"))


@borrowing
def gather(starts: Ints, columns: Ints, values: Floats, row: int, vectors: Floats) -> Floats:
    """A row of a sparse matrix times (columns, 16) vectors. Four sums hide the adds' latency."""
    a, b, c, d = zero(vectors), zero(vectors), zero(vectors), zero(vectors)
    entry, end = np.uint64(starts[row]), np.uint64(starts[row + 1])
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    while entry + three < end:
        a += values[entry] * load(vectors, columns[entry])
        b += values[entry + one] * load(vectors, columns[entry + one])
        c += values[entry + two] * load(vectors, columns[entry + two])
        d += values[entry + three] * load(vectors, columns[entry + three])
        entry += four
    for rest in range(entry, end):
        a += values[rest] * load(vectors, columns[rest])
    return (a + b) + (c + d)


@borrowing
def scatter(
    starts: Ints, columns: Ints, values: Floats, row: int, amount: Floats, out: Floats
) -> None:
    """Add the row, times a vector of 16, to (columns, 16) `out`."""
    for entry in range(starts[row], starts[row + 1]):
        store(out, columns[entry], load(out, columns[entry]) + values[entry] * amount)


@kernel
def _multiply(starts: Ints, columns: Ints, values: Floats, vectors: Floats, out: Floats) -> None:
    for row in range(len(out)):
        store(out, row, gather(starts, columns, values, row, vectors))


@kernel
def _there_and_back(
    starts: Ints,
    columns: Ints,
    values: Floats,
    data: Floats,
    background: Floats,
    linear: bool,
    theta: Floats,
    means: Floats,
    out: Floats,
) -> None:
    """Add Mᵀ(1 − data/μ), or if `linear` Mᵀ(data·Mθ). Each row goes back while it is in cache."""
    for row in range(len(data)):
        line = gather(starts, columns, values, row, theta)
        mean = line + background[row]
        store(means, row, mean)
        residual = data[row] * line if linear else 1 - data[row] / mean
        scatter(starts, columns, values, row, residual, out)
