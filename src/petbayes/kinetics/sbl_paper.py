"""Sparse Bayesian learning as Peng et al. (2008) iterate it: their equations 19–27.

    Σ = (βΦᵀΦ + diag α)⁻¹,  μ = βΣΦᵀy,  γᵢ = 1 − αᵢΣᵢᵢ
    αᵢ ← γᵢ/μᵢ²,  β ← (m − Σγ)/‖y − Φμ‖²

The exponentials span only a dozen dimensions to within any scan's noise. Rotated into those, with
C = I/β + Φ·diag(1/α)·Φᵀ, the same numbers are μᵢ = φᵢᵀC⁻¹y/αᵢ and γᵢ = φᵢᵀC⁻¹φᵢ/αᵢ, so that each
iteration factors a 12 × 12 matrix instead of inverting a 100 × 100 one.
"""

from dataclasses import replace

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.core.jit import kernel
from petbayes.kinetics.dictionary import Dictionary, Sparse
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.linalg import factor, solve_lower
from petbayes.kinetics.model import Model
from petbayes.kinetics.options import Options
from petbayes.kinetics.result import Fit

ITERATIONS = 200
"""Neighbouring columns trade weight for thousands more, which no longer moves V_T."""

PRUNED = 1e12
"""The α past which a column is dropped. Curves and columns have unit norm."""

RESTART = -0.01
"""With plasma, a negative μ is multiplied by this."""

_LEAST_SINGULAR_VALUE = 1e-6
_LEAST_NOISE = 1e-11  # variance per frame, so that noise-free curves stay well posed
_NEGLIGIBLE = 1e-4  # of the curve: a column that is still on its way to being pruned


class PaperSparseBayes(Model):
    """The paper's estimate. Its interval is that of `sbl`: Σ takes the rates as known."""

    block_size = 256
    least_frames = 6

    def __init__(self, drive: Drive, weights: Floats, options: Options | None = None) -> None:
        super().__init__(drive, weights, options)
        self.dictionary = Dictionary.of(self)
        self.real = np.flatnonzero(self.dictionary.scales)
        self.basis = self.dictionary.curves[self.real] * np.sqrt(self.weights)
        left, singular, right = np.linalg.svd(self.basis, full_matrices=False)
        kept = singular > _LEAST_SINGULAR_VALUE
        self.rotated, self.rotation = (left * singular)[:, kept].T.copy(), right[kept]

    def posterior(self, weighted: Floats) -> tuple[Floats, Floats]:
        """(n, columns) μ and (n,) 1/β of (n, frames) weighted curves."""
        norms = np.maximum(np.linalg.norm(weighted, axis=1, keepdims=True), np.finfo(float).tiny)
        unit = weighted / norms
        inside = unit @ self.rotation.T
        outside = np.sum((unit - inside @ self.rotation) ** 2, axis=1)
        noise = np.maximum(unit[:, self.weights > 0].var(axis=1), _LEAST_NOISE)
        means = np.zeros((len(unit), len(self.basis)))
        signed = self.drive.is_reference
        _iterate(self.rotated, inside, outside, self.frame_count, signed, means, noise)
        return np.where(np.abs(means) > _NEGLIGIBLE, means * norms, 0.0), noise * norms[:, 0] ** 2

    def fit_block(self, curves: Floats, detail: bool) -> Fit:
        weighted = self.tissue(curves) * np.sqrt(self.weights)
        means, noise = self.posterior(weighted)
        residual = np.sum((weighted - means @ self.basis) ** 2, axis=1)
        sizes = np.count_nonzero(means, axis=1)
        columns = np.argsort(means == 0, axis=1, kind="stable")[:, : max(sizes.max(), 1)]
        amplitudes, status = np.take_along_axis(means, columns, axis=1), np.zeros(len(means), "u1")
        found = Sparse(self.real[columns], amplitudes, sizes, residual, status)
        fit = self.dictionary.summarise(self, found, detail)
        return replace(fit, noise_variance=noise * self.tissue_share**2)


@kernel
def _iterate(
    basis: Floats,
    inside: Floats,
    outside: Floats,
    frames: int,
    signed: bool,
    means: Floats,
    noise: Floats,
) -> None:
    """Fill in each curve's μ, and take `noise` from Var(y) to 1/β.

    `basis` is (rank, columns). `inside` is each curve's part in its span, `outside` the squared
    norm of the rest.
    """
    rank, columns = basis.shape
    active, solved = np.empty((rank, columns)), np.empty((rank, columns))
    variance, mu, gamma = np.empty(columns), np.empty(columns), np.empty(columns)
    index = np.empty(columns, np.int64)
    lower, whitened = np.empty((rank, rank)), np.empty(rank)
    for row in range(len(inside)):
        size = columns
        for i in range(columns):
            index[i], variance[i] = i, noise[row] / columns
            for a in range(rank):
                active[a, i] = basis[a, i]

        for _ in range(ITERATIONS):
            for a in range(rank):
                for b in range(a + 1):
                    total = noise[row] if a == b else 0.0
                    for i in range(size):
                        total += active[a, i] * variance[i] * active[b, i]
                    lower[a, b] = total
                whitened[a] = inside[row, a]
            factor(lower, rank)
            solve_lower(lower, whitened, rank)
            for i in range(size):
                mu[i] = gamma[i] = 0.0
            for a in range(rank):  # row a of L⁻¹Φ
                line, inverse, data = solved[a], lower[a, a], whitened[a]
                for i in range(size):
                    line[i] = active[a, i]
                for b in range(a):
                    entry, earlier = lower[a, b], solved[b]
                    for i in range(size):
                        line[i] -= entry * earlier[i]
                for i in range(size):
                    line[i] *= inverse
                    mu[i] += variance[i] * line[i] * data
                    gamma[i] += variance[i] * line[i] ** 2

            used = 0.0
            for i in range(size):
                mu[i] *= 1.0 if signed or mu[i] >= 0 else RESTART
                variance[i] = mu[i] ** 2 / gamma[i]
                used += gamma[i]
            misfit = outside[row]
            for a in range(rank):
                total = inside[row, a]
                for i in range(size):
                    total -= active[a, i] * mu[i]
                misfit += total**2
            noise[row] = max(misfit / (frames - used), _LEAST_NOISE)

            for i in range(size - 1, -1, -1):
                if not variance[i] * PRUNED > 1:
                    size -= 1
                    index[i], variance[i], mu[i] = index[size], variance[size], mu[size]
                    for a in range(rank):
                        active[a, i] = active[a, size]
        for i in range(size):
            means[row, index[i]] = mu[i]
