"""Simulated inputs, frames and tissue curves. Rate constants are per minute, times in seconds."""

import numpy as np
from numpy.typing import ArrayLike

from petbayes.core.arrays import Floats
from petbayes.core.frames import Frames
from petbayes.core.inputs import PlasmaInput
from petbayes.kinetics.drive import Drive

CARBON_11 = float(np.log(2) / 1221.8)
"""The decay constant in 1/s of the simulated scans, unless another is given."""


def standard_frames() -> Frames:
    """32 frames over 90 minutes."""
    return Frames.from_durations(np.repeat([15.0, 30, 60, 120, 300, 600], [8, 4, 4, 6, 6, 4]))


def bolus_samples(
    time: Floats, *, arrival: float = 15.0, clearance: float = 0.012, metabolism: float = 0.04
) -> tuple[Floats, Floats, Floats]:
    """Total plasma (Bq/mL), parent fraction and whole blood (Bq/mL) at `time`, after a bolus.

    A gamma-shaped first pass reaches the artery at `arrival` seconds. Two tails follow, the slower
    of which falls at `clearance`, and the parent fraction falls to 0.2 at `metabolism`.
    """
    minutes = np.maximum(time - arrival, 0) / 60
    first_pass = 90e3 * (minutes / 0.35) ** 2 * np.exp(2 - 2 * minutes / 0.35)
    tails = 14e3 * np.exp(-0.25 * minutes) + 4e3 * np.exp(-clearance * minutes)
    plasma = first_pass - tails * np.expm1(-minutes / 0.3)
    parent_fraction = 0.2 + 0.8 * np.exp(-metabolism * minutes)
    return plasma, parent_fraction, plasma * (0.9 - 0.2 * np.exp(-minutes / 20))


def bolus_input(end: float = 7200.0, **shape: float) -> PlasmaInput:
    """The input of `bolus_samples` up to `end`: each second for 5 minutes, then each 10 s."""
    time = np.concatenate([np.arange(0.0, 300), np.arange(300.0, max(end, 300) + 10, 10)])
    plasma, parent_fraction, whole_blood = bolus_samples(time, **shape)
    return PlasmaInput(time, plasma * parent_fraction, whole_blood)


def two_tissue_curves(drive: Drive, constants: ArrayLike, vb: ArrayLike = 0.0) -> Floats:
    """(..., frames) noise-free curves from (..., 4) constants K1, k2, k3, k4.

    k3 = 0 gives one tissue, and k4 = 0 a trapped tracer. `vb` is the fraction of whole blood.
    """
    constants = np.asarray(constants, dtype=float)
    k1, k2, k3, k4 = constants.reshape(-1, 4).T / 60
    total = k2 + k3 + k4
    fast = (total + np.sqrt(np.maximum(total**2 - 4 * k2 * k4, 0))) / 2
    slow = k2 * k4 / fast
    slow_share = np.divide(k3 + k4 - slow, fast - slow, out=np.ones_like(k1), where=fast > slow)
    tissue = k1 * (slow_share * drive.basis(slow)[0] + (1 - slow_share) * drive.basis(fast)[0])
    tissue = tissue.T.reshape(*constants.shape[:-1], -1)
    blood = np.asarray(vb, dtype=float)[..., None]
    return tissue if drive.blood is None else (1 - blood) * tissue + blood * drive.blood


def distribution_volume(constants: ArrayLike) -> Floats:
    """(...) V_T = K1/k2·(1 + k3/k4) of (..., 4) reversible constants."""
    k1, k2, k3, k4 = np.moveaxis(np.asarray(constants, dtype=float), -1, 0)
    return k1 / k2 * (1 + k3 / np.where(k3 > 0, k4, 1))


def influx_rate(constants: ArrayLike) -> Floats:
    """(...) Ki = K1·k3/(k2 + k3) of (..., 4) constants, in mL/cm³/min."""
    k1, k2, k3, _ = np.moveaxis(np.asarray(constants, dtype=float), -1, 0)
    return k1 * k3 / (k2 + k3)


def random_constants(
    rng: np.random.Generator,
    count: int,
    centre: ArrayLike = (0.3, 0.15, 0.1, 0.06),
    spread: float = 1.6,
) -> Floats:
    """(count, 4) constants, each log-uniform within a factor `spread` of its `centre`."""
    return np.asarray(centre) * spread ** rng.uniform(-1, 1, (count, 4))


def noise_sd(
    frames: Frames, curves: Floats, level: float, decay_constant: float = CARBON_11
) -> Floats:
    """(..., frames) the counting noise of decay-corrected curves.

    The variance is proportional to activity / (duration × decay). `level` is the relative sd of a
    one-minute frame, before any decay, at the mean curve's peak: about 0.01 for a region and 0.1
    for a voxel.
    """
    peak = curves.reshape(-1, len(frames)).mean(axis=0).max()
    minutes = frames.duration / 60 * frames.mean_decay(decay_constant)
    return level * np.sqrt(peak * np.maximum(curves, 0) / minutes)


def add_noise(
    rng: np.random.Generator,
    frames: Frames,
    curves: Floats,
    level: float,
    decay_constant: float = CARBON_11,
) -> Floats:
    """`curves` with independent Gaussian noise of `noise_sd`."""
    sd = noise_sd(frames, curves, level, decay_constant)
    return curves + sd * rng.standard_normal(curves.shape)
