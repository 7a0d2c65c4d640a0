"""Exact integrals of a piecewise-linear input convolved with decaying exponentials."""

import math

import numpy as np

from petbayes.core.arrays import Floats, Ints
from petbayes.core.jit import kernel


def frame_averages(
    time: Floats, values: Floats, start: Floats, end: Floats, rates: Floats
) -> Floats:
    """The mean of input ⊗ exp(−νt) between each `start` and `end`.

    Parameters
    ----------
    time, values
        (samples,) the input: linear between samples, zero before the first, level after the last.
    start, end
        (...) seconds, in any order.
    rates
        (rates,) ν ≥ 0 in 1/s. Zero gives the input's running integral.

    Returns
    -------
    (..., rates) in the input's unit × s.
    """
    rates = np.array(rates, dtype=float, ndmin=1)
    knots, levels, edges = _with_edges(time, values, start, end)
    stops, where = np.unique(edges, return_inverse=True)
    areas = np.zeros((len(stops), len(rates)))
    _integrate(knots, levels, stops, rates, areas)
    return (areas[where[1]] - areas[where[0]]) / (end - start)[..., None]


def input_averages(time: Floats, values: Floats, start: Floats, end: Floats) -> Floats:
    """(...) the mean of the input itself between each `start` and `end`."""
    knots, levels, edges = _with_edges(time, values, start, end)
    area = np.concatenate([[0.0], np.cumsum(np.diff(knots) * (levels[1:] + levels[:-1]) / 2)])
    return (area[edges[1]] - area[edges[0]]) / (end - start)


def _with_edges(
    time: Floats, values: Floats, start: Floats, end: Floats
) -> tuple[Floats, Floats, Ints]:
    """The input with a sample at every edge, and the (2, ...) indices of those samples."""
    edges = np.maximum(np.stack([start, end]), time[0]).astype(float)
    knots = np.union1d(time[time < edges.max()], edges)
    return knots, np.interp(knots, time, values), np.searchsorted(knots, edges)


@kernel
def _integrate(knots: Floats, levels: Floats, stops: Ints, rates: Floats, areas: Floats) -> None:
    """Solve y′ = input − νy from knot to knot, and keep ∫y at the knots numbered in `stops`.

    With φ_k(z) = Σ_j z^j / (j + k)! at z = −νh, a step of h over which the input rises from c
    by d gives y ← y·φ₀ + h(c·φ₁ + d·φ₂), and adds h·y·φ₁ + h²(c·φ₂ + d·φ₃) to the integral.
    """
    count = len(rates)
    phi, y, area = np.empty((4, count)), np.zeros(count), np.zeros(count)
    known_step, knot = -1.0, 0
    for stop in range(len(stops)):
        while knot < stops[stop]:
            step = knots[knot + 1] - knots[knot]
            if abs(step - known_step) > 1e-10 * step:
                known_step = step
                for i in range(count):
                    z = -rates[i] * step
                    if z > -0.02:
                        phi[3, i] = (1 + z / 4 * (1 + z / 5 * (1 + z / 6 * (1 + z / 7)))) / 6
                        phi[2, i] = 0.5 + z * phi[3, i]
                        phi[1, i] = 1 + z * phi[2, i]
                        phi[0, i] = 1 + z * phi[1, i]
                    else:
                        phi[0, i] = math.exp(z)
                        phi[1, i] = (phi[0, i] - 1) / z
                        phi[2, i] = (phi[1, i] - 1) / z
                        phi[3, i] = (phi[2, i] - 0.5) / z
            level, rise = step * levels[knot], step * (levels[knot + 1] - levels[knot])
            for i in range(count):
                area[i] += step * (y[i] * phi[1, i] + level * phi[2, i] + rise * phi[3, i])
                y[i] = y[i] * phi[0, i] + level * phi[1, i] + rise * phi[2, i]
            knot += 1
        for i in range(count):
            areas[stop, i] = area[i]
