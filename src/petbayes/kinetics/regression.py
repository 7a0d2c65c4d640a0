"""The linear least squares behind every graphical method, with errors that allow for its noise.

Each method is an equation that is linear in a few coefficients g, on the frames from t* on:

    term_p = Σ_a g_a·term_a,    term_a = fixed_a + α_a·C + β_a·∫C

The noisy curve C stands on both sides, and its integral carries every earlier frame's noise, so the
residuals are neither independent nor equally variable and the textbook errors are far too small.
Here the residuals r are traced back to the frames: δr = (α + β∫)·δC with α = α_p − Σ g_a·α_a, and
β likewise. That gives the coefficients' covariance, and the frames' noise variance from Σr².
"""

from dataclasses import dataclass

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.core.frames import Frames
from petbayes.core.jit import kernel

_LANES = 128  # curves per pass: their columns stay in the cache, and the loops over them vectorise


@dataclass(frozen=True)
class Term:
    """fixed + curve·C + integral·∫C, where `fixed` is (frames,) or zero."""

    fixed: Floats | float = 0.0
    curve: float = 0.0
    integral: float = 0.0


def integral_steps(frames: Frames) -> Floats:
    """(2, frames) seconds: what a frame's value adds to ∫C in that frame, and in later ones.

    A straight line bridges any gap, and the time from injection to the first frame.
    """
    gaps = frames.start - np.append(min(frames.start[0], 0.0), frames.end[:-1])
    own = (frames.duration + gaps) / 2
    return np.array([own, own + (frames.duration + np.append(gaps[1:], 0.0)) / 2])


class Regression:
    """The fit of the last of `terms` by the others, on the frames from number `first` on.

    Parameters
    ----------
    weights
        (frames,) they multiply the squared residuals, and C's variance is in inverse proportion.
    plotted
        Divide the equation by C first, as Logan's plot does. A frame without activity is left out.
    """

    def __init__(
        self, terms: list[Term], frames: Frames, weights: Floats, first: int, plotted: bool
    ) -> None:
        self.first, self.plotted = first, plotted
        self.fixed = np.array([np.broadcast_to(term.fixed, len(frames))[first:] for term in terms])
        self.mix = np.array([(term.curve, term.integral) for term in terms], dtype=float)
        self.steps = integral_steps(frames)
        sd = np.divide(1, np.sqrt(weights), out=np.zeros(len(frames)), where=weights > 0)
        inherited = np.append(0.0, np.cumsum((self.steps[1] * sd) ** 2)[:-1])
        # Per frame from t* on: the two steps, √weight, and per unit of noise the sd of C and the
        # variance that ∫C has from earlier frames.
        self.late = np.array([*self.steps, np.sqrt(weights), sd, inherited])[:, first:].copy()
        self.freedom = int(np.count_nonzero(weights[first:])) - (len(terms) - 1)

    def fit(self, curves: Floats) -> tuple[Floats, Floats, Floats]:
        """The (p, n) coefficients of (n, frames) curves, their spread, and the noise variance."""
        size, count = len(self.mix) - 1, len(curves)
        results = np.empty((size + 1, size, count))
        variance = np.empty(count)
        before = curves[:, : self.first] @ self.steps[1, : self.first]
        _regress(curves, before, self.fixed, self.mix, self.late, self.plotted, results, variance)
        return results[size], results[:size].swapaxes(0, 1), variance

    def predict(self, curves: Floats, coefficients: Floats) -> Floats:
        """(..., n, frames) the curves that obey the equation exactly from t* on; NaN before."""
        signed = np.concatenate([-coefficients, np.ones_like(coefficients[:1])])
        alpha, beta = np.tensordot(self.mix, signed, (0, 0))
        fitted = np.full((*alpha.shape, curves.shape[1]), np.nan)
        area = curves[:, : self.first] @ self.steps[1, : self.first]
        for j, fixed in enumerate(np.tensordot(self.fixed, signed, (0, 0)), self.first):
            fitted[..., j] = -(fixed + beta * area) / (alpha + beta * self.steps[0, j])
            area = area + self.steps[1, j] * fitted[..., j]
        return fitted


@kernel
def _orthogonalise(columns: Floats, count: int, rows: int, upper: Floats, lanes: int) -> None:
    """Gram-Schmidt in each lane: the leading (count, rows) `columns` become Q of X = QU.

    U has ones on its diagonal, where `upper` holds the squared norms of Q instead.
    """
    for a in range(count):
        for b in range(a + 1):
            column, other, product = columns[a], columns[b], upper[b, a]
            for v in range(lanes):
                product[v] = 0.0
            for j in range(rows):
                for v in range(lanes):
                    product[v] += column[j, v] * other[j, v]
            if b < a:
                for v in range(lanes):
                    product[v] /= upper[b, b, v]
                for j in range(rows):
                    for v in range(lanes):
                        column[j, v] -= product[v] * other[j, v]


@kernel
def _back_substitute(upper: Floats, vector: Floats, lanes: int) -> None:
    """(p, lanes) vector ← U⁻¹ vector."""
    for a in range(len(vector) - 1, 0, -1):
        for b in range(a):
            for v in range(lanes):
                vector[b, v] -= upper[b, a, v] * vector[a, v]


@kernel
def _lay_out(
    curves: Floats,
    before: Floats,
    fixed: Floats,
    mix: Floats,
    late: Floats,
    plotted: bool,
    columns: Floats,
    scale: Floats,
) -> None:
    """Fill in the (terms, rows, lanes) `columns`, each row times its (rows, lanes) `scale`."""
    lanes, rows = len(curves), fixed.shape[1]
    first, level, area = curves.shape[1] - rows, np.empty(lanes), before.copy()
    for j in range(rows):
        own, carried, root_weight = late[0, j], late[1, j], late[2, j]
        for v in range(lanes):
            level[v] = curves[v, first + j]
        for v in range(lanes):
            divisor = (level[v] if level[v] > 0 else np.inf) if plotted else 1.0
            scale[j, v] = root_weight / divisor
        for a in range(len(mix)):
            constant, of_curve, of_area = fixed[a, j], mix[a, 0] + own * mix[a, 1], mix[a, 1]
            for v in range(lanes):
                columns[a, j, v] = (constant + of_curve * level[v] + of_area * area[v]) * scale[
                    j, v
                ]
        for v in range(lanes):
            area[v] += carried * level[v]


@kernel
def _trace_noise(
    mix: Floats,
    late: Floats,
    scale: Floats,
    coefficients: Floats,
    columns: Floats,
    expected: Floats,
) -> None:
    """Follow a unit of noise variance from the frames to the residuals.

    `expected` becomes Σr² before the fit takes its share. Each column of Q becomes its product
    with the residuals that each frame's noise causes; a last row stands for the frames before t*.
    """
    size, rows, lanes = len(coefficients), len(scale), len(expected)
    alpha, beta, later = np.empty(lanes), np.empty(lanes), np.empty(lanes)
    for v in range(lanes):
        alpha[v], beta[v], expected[v] = mix[size, 0], mix[size, 1], 0.0
    for a in range(size):
        for v in range(lanes):
            alpha[v] -= mix[a, 0] * coefficients[a, v]
            beta[v] -= mix[a, 1] * coefficients[a, v]
    for j in range(rows):
        own, sd, inherited = late[0, j], late[3, j], late[4, j]
        for v in range(lanes):
            present = ((alpha[v] + beta[v] * own) * sd) ** 2
            expected[v] += scale[j, v] ** 2 * (present + beta[v] ** 2 * inherited)
    for a in range(size):
        for v in range(lanes):
            later[v] = 0.0
        for j in range(rows - 1, -1, -1):
            own, carried, sd = late[0, j], late[1, j], late[3, j]
            for v in range(lanes):
                entry = columns[a, j, v] * scale[j, v]
                columns[a, j, v] = (
                    alpha[v] * entry + beta[v] * (own * entry + carried * later[v])
                ) * sd
                later[v] += entry
        sd = np.sqrt(late[4, 0])
        for v in range(lanes):
            columns[a, rows, v] = beta[v] * later[v] * sd


@kernel
def _regress(
    curves: Floats,
    before: Floats,
    fixed: Floats,
    mix: Floats,
    late: Floats,
    plotted: bool,
    results: Floats,
    variance: Floats,
) -> None:
    """Fill (p + 1, p, n) `results` with the p directions of the spread, then the coefficients."""
    size, rows = len(mix) - 1, fixed.shape[1]
    columns, scale = np.empty((size + 1, rows + 1, _LANES)), np.empty((rows, _LANES))
    upper, noise = np.empty((size + 1, size + 1, _LANES)), np.empty((size, size, _LANES))
    vectors = np.empty((size + 1, size, _LANES))
    for start in range(0, len(curves), _LANES):
        stop = min(start + _LANES, len(curves))
        lanes, out = stop - start, variance[start:stop]
        _lay_out(curves[start:stop], before[start:stop], fixed, mix, late, plotted, columns, scale)
        _orthogonalise(columns, size + 1, rows, upper, lanes)
        for a in range(size):
            for v in range(lanes):
                vectors[size, a, v] = upper[a, size, v]
        _back_substitute(upper, vectors[size], lanes)

        _trace_noise(mix, late, scale, vectors[size], columns, out)
        _orthogonalise(columns, size, rows + 1, noise, lanes)
        for b in range(size):  # the noise along direction b, as the fit's own columns take it up
            for a in range(size):
                for v in range(lanes):
                    entry = noise[b, a, v] if b < a else 1.0 if b == a else 0.0
                    vectors[b, a, v] = entry * np.sqrt(noise[b, b, v]) / upper[a, a, v]
                    out[v] -= vectors[b, a, v] ** 2 * upper[a, a, v]
            _back_substitute(upper, vectors[b], lanes)
        for v in range(lanes):
            out[v] = upper[size, size, v] / out[v]
        for b in range(size + 1):
            for a in range(size):
                result = results[b, a, start:stop]
                for v in range(lanes):
                    result[v] = vectors[b, a, v] * (np.sqrt(out[v]) if b < size else 1.0)
