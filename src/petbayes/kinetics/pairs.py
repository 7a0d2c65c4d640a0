"""The best fit of two exponentials to a curve, by trying every pair of rates."""

from dataclasses import dataclass

import numpy as np

from petbayes.core.arrays import Floats, Ints
from petbayes.core.jit import kernel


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
