"""The best fit of two exponentials to a mean curve, and the settings that are read off it."""

from dataclasses import dataclass

import numpy as np

from petbayes.core.arrays import Floats, Ints
from petbayes.core.jit import kernel
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.model import FASTEST_RATE, SLOWEST_RATE

TRAPPED_RATE = 7e-5
"""1/s. A component slower than this loses under a third in 90 minutes: its V_T is out of reach."""

PARTLY_TRAPPED, MOSTLY_TRAPPED = 0.25, 0.5
"""The trapped share from which a whole scan, and one region of a reversible scan, give Ki."""

_STEP = 1.08
_RATES = np.append(0.0, SLOWEST_RATE * _STEP ** np.arange(-26, 64))
_DEFAULT = 27  # the place of SLOWEST_RATE
_EVIDENCE = 7.0  # of (m − 5)·ln(RSS / best RSS), below which the data accept a floor
_MODEL_ERROR = 0.002**2  # of a curve's squared norm: inputs are never known better than this
_MARGIN = 1.2  # between the slowest rate found and the basis's


@dataclass(frozen=True, eq=False)
class PairFits:
    """For each rate as the slower of a pair, the best fit with any partner.

    Attributes
    ----------
    misfit
        (..., rates) the residual sum of squares, as a share of the curve's squared norm.
    partner
        (..., rates) the place of the faster rate.
    amplitudes
        (..., rates, 3) of the direct column, the slower and the faster.
    """

    misfit: Floats
    partner: Ints
    amplitudes: Floats


def fit_pairs(
    direct: Floats, basis: Floats, curve: Floats, weights: Floats, signed: bool
) -> PairFits:
    """Fit a (frames,) curve by a direct column and two columns of a basis.

    `direct` is (..., frames) and `basis` (..., frames, rates). Only `signed` allows a negative
    amplitude.
    """
    root, stack = np.sqrt(weights), direct.shape[:-1]
    columns = np.concatenate([direct[..., None], basis], axis=-1) * root[:, None]
    columns = columns.reshape(-1, *columns.shape[-2:])
    target = curve * root
    gram, projections = columns.transpose(0, 2, 1) @ columns, target @ columns
    shape = (len(columns), basis.shape[-1])
    explained, partner, amplitudes = np.zeros(shape), np.zeros(shape, int), np.zeros((*shape, 3))
    _best_partners(gram, projections, -np.inf if signed else 0.0, explained, partner, amplitudes)
    misfit = np.maximum(1 - explained / (float(target @ target) or 1.0), 0)
    return PairFits(
        misfit.reshape(*stack, -1), partner.reshape(*stack, -1), amplitudes.reshape(*stack, -1, 3)
    )


@dataclass(frozen=True, eq=False)
class Kinetics:
    """What two exponentials say about a mean curve.

    Attributes
    ----------
    fitted
        (frames,) the best fit.
    vb
        Its share of whole blood.
    trapped_share
        The share of the last frame that stays for longer than the scan can measure.
    slowest_rate, slowest_beside_trapping
        1/s. Where a basis should start for this curve, without and with a column of ν = 0.
    """

    fitted: Floats
    vb: float
    trapped_share: float
    slowest_rate: float
    slowest_beside_trapping: float


def describe(drive: Drive, curve: Floats, weights: Floats) -> Kinetics:
    """Read a (frames,) mean curve's kinetics.

    A basis that starts too low inflates V_T on real data, and one that starts too high cuts off a
    slow tracer. So it starts at the default, unless two exponentials fit clearly better from below.
    """
    basis = drive.basis(_RATES)[0]
    direct = drive.direct
    pairs = fit_pairs(direct, basis, curve, weights, drive.is_reference)
    best = int(pairs.misfit.argmin())
    parts = (
        np.column_stack([direct, basis[:, [best, pairs.partner[best]]]]) * pairs.amplitudes[best]
    )
    fitted = parts.sum(axis=1)

    misfit = pairs.misfit + _MODEL_ERROR
    accepted = (np.count_nonzero(weights) - 5) * np.log(misfit / misfit[best]) < _EVIDENCE
    floor = _RATES[min(np.flatnonzero(accepted)[-1], _DEFAULT)]
    last = np.flatnonzero(weights)[-1]
    staying = parts[last, 1:] @ (_RATES[[best, pairs.partner[best]]] < 2 * TRAPPED_RATE)
    share = staying / fitted[last] if floor < TRAPPED_RATE and fitted[last] > 0 else 0.0
    # A small remainder that never leaves is metabolites, or an error in the input's tail.
    is_slow = share > MOSTLY_TRAPPED or TRAPPED_RATE <= floor < SLOWEST_RATE
    slowest = max(floor / _MARGIN, _RATES[1]) if is_slow else SLOWEST_RATE
    beside = np.clip(_RATES[pairs.partner[0]] / 2, SLOWEST_RATE, FASTEST_RATE / 30)
    vb = 0.0 if drive.is_reference else min(pairs.amplitudes[best, 0], 0.9)
    return Kinetics(fitted, float(vb), float(share), float(slowest), float(beside))


@kernel
def _best_partners(
    gram: Floats, b: Floats, least: float, explained: Floats, partner: Ints, amplitudes: Floats
) -> None:
    """Try every rate alone and with every faster one, with the direct column 0 and without it."""
    for case in range(len(gram)):
        g, direct_b = gram[case], b[case, 0]
        for with_direct in range(2):
            inverse = 1 / g[0, 0] if with_direct and g[0, 0] > 0 else 0.0
            for i in range(1, len(g)):
                gii = g[i, i] - g[0, i] * g[0, i] * inverse
                bi = b[case, i] - g[0, i] * direct_b * inverse
                if not gii > 1e-10 * g[i, i]:
                    continue
                for j in range(i, len(g)):
                    gij = g[i, j] - g[0, i] * g[0, j] * inverse
                    gjj = g[j, j] - g[0, j] * g[0, j] * inverse - gij * gij / gii
                    bj = b[case, j] - g[0, j] * direct_b * inverse - gij * bi / gii
                    fast = bj / gjj if gjj > 1e-10 * g[j, j] else 0.0
                    slow = (bi - gij * fast) / gii
                    direct = (direct_b - g[0, i] * slow - g[0, j] * fast) * inverse
                    total = direct_b * direct_b * inverse + bi * bi / gii + bj * fast
                    if min(direct, slow, fast) >= least and total > explained[case, i - 1]:
                        explained[case, i - 1], partner[case, i - 1] = total, j - 1
                        amplitudes[case, i - 1, 0] = direct
                        amplitudes[case, i - 1, 1] = slow
                        amplitudes[case, i - 1, 2] = fast
