"""Posterior moments over every support of one or two columns, for many curves at once.

A support (i, j) is orthogonalised: a curve's coordinates are u = bᵢ and t = (bⱼ − g·bᵢ)/s, with g
the columns' correlation and s² = 1 − g². It leaves RSS = yᵀy − u² − t², and its weight is
prior × RSS^(−power). The loops run across curves, in single precision, and so vectorise.
"""

import math
from dataclasses import dataclass

import numpy as np

from petbayes.core.arrays import Floats, Ints
from petbayes.core.jit import inlined, kernel

READOUTS = 3
"""Linear functions of the amplitudes whose moments are found. The last is the direct amplitude."""

_WIDTH = 256  # curves per pass
_LARGEST = np.float32(2.0)  # amplitude, of a curve and columns of unit norm
_NEGLIGIBLE = 10.0  # a support is skipped where its likelihood is exp(−this) of the best

# Rows of a pass's work array. Their fixed offsets show the compiler that they do not overlap.
_ENERGY, _LEAST, _LIMIT, _WEIGHT = 0, _WIDTH, 2 * _WIDTH, 3 * _WIDTH
_CENTRE, _TOTAL, _FIRST, _SECOND, _CROSS = (row * _WIDTH for row in (4, 7, 8, 11, 14))
_END = 16 * _WIDTH


@dataclass(frozen=True, eq=False)
class Mixture:
    """What a set of supports says about n curves.

    Attributes
    ----------
    log_mass
        (n,) ln Σ prior × RSS^(−power) / s; −∞ where no support has admissible amplitudes.
    least, best
        (n,) the least RSS, and (2, n) the columns that give it.
    mean, variance
        (READOUTS, n) over the supports and within them.
    covariance
        (READOUTS, n) of each readout with the last.
    amplitudes
        (columns, n) the mean amplitudes, if they were asked for.
    """

    log_mass: Floats
    least: Floats
    best: Ints
    mean: Floats
    variance: Floats
    covariance: Floats
    amplitudes: Floats


def average(
    gram: Floats,
    projections: Floats,
    energy: Floats,
    readouts: Floats,
    supports: Ints,
    prior: Floats,
    *,
    freedom: int,
    signed: bool,
    detail: bool,
) -> Mixture:
    """Average over (2, supports) pairs of columns. A column paired with itself stands alone.

    Parameters
    ----------
    gram, projections, energy
        ΦᵀΦ of columns of unit norm, (columns, n) float32 Φᵀy, and (n,) yᵀy, which is at most 1.
    readouts
        (READOUTS, columns) what each column's amplitude adds.
    freedom
        The frames less the amplitudes in a support.
    """
    i, j = supports
    g = gram[i, j]
    inverse_s = np.where(i == j, 0.0, 1 / np.sqrt(np.maximum(1 - g * g, 1e-8)))
    prior = prior * np.maximum(inverse_s, 1)
    along, across = readouts[:, i], (readouts[:, j] - g * readouts[:, i]) * inverse_s
    within = [along**2 + across**2, along[:2] * along[2] + across[:2] * across[2]]
    rows = [g, inverse_s, prior / prior.max(), along, across, np.vstack(within) / (freedom - 2)]
    table = np.array(np.vstack(rows).T, dtype=np.float32, order="C")

    count = len(energy)
    work, best = np.empty((_END // _WIDTH, count), np.float32), np.empty(count, np.int32)
    amplitudes = np.zeros((len(gram), count if detail else 0), np.float32)
    lowest = -_LARGEST if signed else np.float32(0)
    _average(supports, table, projections, energy, freedom / 2, lowest, work, best, amplitudes)

    def part(offset: int, rows: int) -> Floats:
        return work[offset // _WIDTH :][:rows]

    least, total = part(_LEAST, 1)[0], part(_TOTAL, 1)[0]
    with np.errstate(divide="ignore"):
        log_mass = np.log(total * prior.max(), dtype=float) - freedom / 2 * np.log(
            least, dtype=float
        )
    scale = 1 / np.maximum(total, np.float32(1e-30))
    shift = part(_FIRST, 3) * scale
    variance = part(_SECOND, 3) * scale - shift**2
    covariance = np.vstack([part(_CROSS, 2) * scale - shift[:2] * shift[2], variance[2]])
    mean, amplitudes = part(_CENTRE, 3) + shift, amplitudes * scale if detail else amplitudes
    return Mixture(log_mass, least, supports[:, best], mean, variance, covariance, amplitudes)


@inlined
def _solve(
    u: float, bj: float, energy: float, g: float, inverse_s: float, lowest: float
) -> tuple[float, float]:
    """t and the RSS, which is more than any curve's where an amplitude is out of range."""
    t = (bj - g * u) * inverse_s
    second = t * inverse_s
    first = u - g * second
    allowed = (first >= lowest) & (second >= lowest) & (abs(second) <= _LARGEST)
    return t, (energy - u * u - t * t) if allowed else np.float32(100)


@inlined
def _likelihood(rss: float, least: float, power: float) -> float:
    """(rss / least)^(−power) by series, which vectorise where log and exp do not."""
    x = (rss - least) / (rss + least)
    z = power * x * (np.float32(1 / 8) + x * x * (np.float32(1 / 24) + x * x * np.float32(1 / 36)))
    root = np.float32(1) - z * (np.float32(1) - z * (np.float32(1 / 2) - z * np.float32(1 / 7)))
    root *= root
    root *= root
    root *= root
    return root * root


@kernel
def _average(
    supports: Ints,
    table: Floats,
    b: Floats,
    energy: Floats,
    power: float,
    lowest: float,
    results: Floats,
    best: Ints,
    amplitudes: Floats,
) -> None:
    """Find each curve's best support, then sum the weighted moments about that one's readouts."""
    work, place = np.empty(_END, np.float32), np.empty(_WIDTH, np.int32)
    reach, power32 = min(math.exp(_NEGLIGIBLE / power), 6.0), np.float32(power)
    for start in range(0, len(energy), _WIDTH):
        count, first = min(_WIDTH, len(energy) - start), np.uint64(start)
        for v in range(_END):
            work[v] = 0
        for v in range(count):
            work[_ENERGY + v], work[_LEAST + v], place[v] = energy[start + v], 2, 0

        for s in range(len(table)):
            i, j, g, inverse_s = supports[0, s], supports[1, s], table[s, 0], table[s, 1]
            for v in range(count):
                at = first + np.uint64(v)
                rss = _solve(b[i, at], b[j, at], work[_ENERGY + v], g, inverse_s, lowest)[1]
                place[v] = np.int32(s) if rss < work[_LEAST + v] else place[v]
                work[_LEAST + v] = min(rss, work[_LEAST + v])

        for v in range(count):
            s = best[start + v] = place[v]
            u, bj = b[supports[0, s], start + v], b[supports[1, s], start + v]
            t = _solve(u, bj, work[_ENERGY + v], table[s, 0], table[s, 1], lowest)[0]
            work[_LIMIT + v] = work[_LEAST + v] * reach
            for k in range(READOUTS):
                work[_CENTRE + k * _WIDTH + v] = u * table[s, 3 + k] + t * table[s, 6 + k]

        for s in range(len(table)):
            i, j, g, inverse_s = supports[0, s], supports[1, s], table[s, 0], table[s, 1]
            margin = np.int32(0)
            for v in range(count):
                at = first + np.uint64(v)
                rss = _solve(b[i, at], b[j, at], work[_ENERGY + v], g, inverse_s, lowest)[1]
                margin = max(margin, np.float32(work[_LIMIT + v] - rss).view(np.int32))
            if margin == 0:
                continue
            prior = table[s, 2]
            along = (table[s, 3], table[s, 4], table[s, 5])
            across = (table[s, 6], table[s, 7], table[s, 8])
            within = (table[s, 9], table[s, 10], table[s, 11], table[s, 12], table[s, 13])
            for v in range(count):
                at = first + np.uint64(v)
                u = b[i, at]
                t, rss = _solve(u, b[j, at], work[_ENERGY + v], g, inverse_s, lowest)
                w = prior * _likelihood(rss, work[_LEAST + v], power32)
                w = w if rss < work[_LIMIT + v] else np.float32(0)
                x = u * along[0] + t * across[0] - work[_CENTRE + v]
                y = u * along[1] + t * across[1] - work[_CENTRE + _WIDTH + v]
                z = u * along[2] + t * across[2] - work[_CENTRE + 2 * _WIDTH + v]
                work[_WEIGHT + v] = w
                work[_TOTAL + v] += w
                work[_FIRST + v] += w * x
                work[_FIRST + _WIDTH + v] += w * y
                work[_FIRST + 2 * _WIDTH + v] += w * z
                work[_SECOND + v] += w * (x * x + rss * within[0])
                work[_SECOND + _WIDTH + v] += w * (y * y + rss * within[1])
                work[_SECOND + 2 * _WIDTH + v] += w * (z * z + rss * within[2])
                work[_CROSS + v] += w * (x * z + rss * within[3])
                work[_CROSS + _WIDTH + v] += w * (y * z + rss * within[4])
            for v in range(count if amplitudes.size else 0):
                second = (b[j, start + v] - g * b[i, start + v]) * inverse_s**2
                amplitudes[i, start + v] += work[_WEIGHT + v] * (b[i, start + v] - g * second)
                amplitudes[j, start + v] += work[_WEIGHT + v] * second

        for row in range(len(results)):
            for v in range(count):
                results[row, start + v] = work[row * _WIDTH + v]
