"""The paper's scan, noise and methods, in decay-corrected terms.

Its input function and frame schedule are unpublished. The ones here are stand-ins: Feng's form of
a bolus, scaled so that least squares on the true model has the paper's error.
"""

from dataclasses import replace

import numpy as np

from petbayes.core.frames import Frames
from petbayes.core.inputs import PlasmaInput, ReferenceInput
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.methods import METHODS
from petbayes.kinetics.model import Survey
from petbayes.kinetics.options import Options
from petbayes.simulation.curves import two_tissue_curves

DECAY = 5.663e-4
"""1/s. The paper's curves are not decay-corrected, so each of its rates is ours plus this."""

FRAMES = Frames.from_durations(np.repeat([10.0, 30, 60, 120, 300, 600], [6, 6, 3, 4, 10, 3]))
TARGET, REFERENCE_TISSUE = (0.4, 0.2, 0.4, 0.1), (0.4, 0.4, 1.0, 1.0)
BASIS = Options(vb=0.0, slowest_rate=60 * (8e-4 - DECAY))
"""The paper's slowest rate. Its fastest, 0.01 /s, is below rates that it simulates, so the basis
keeps its default of 0.03 /s."""

LABELS = {
    "sbl-paper": "SBL",
    "depict": "Basis pursuit",
    "spectral": "NNLS",
    "nlls": "NLLS",
    "srtm": "SRTM",
}


def _bolus():
    time = np.concatenate([np.arange(0, 180, 0.1), np.arange(180, FRAMES.end[-1] + 1, 2.0)])
    peak, fast, slow = np.exp(-np.outer([4.134, 0.2, 0.02], time / 60))
    plasma = 0.075 * (851.1 * time / 60 * peak + 21.88 * (fast - peak) + 1.5 * (slow - peak))
    return PlasmaInput(time, plasma, plasma)


PLASMA = Drive.of(FRAMES, _bolus())


def reference(constants=REFERENCE_TISSUE):
    """The noise-free curve of a reference tissue, as an input."""
    return Drive.of(FRAMES, ReferenceInput(two_tissue_curves(PLASMA, constants)))


def variance(curves):
    """At noise level 1: the measured activity over the frame's duration, then decay-corrected."""
    return curves / (FRAMES.duration * FRAMES.mean_decay(DECAY))


def add_noise(rng, curves, level, replicates=None):
    """Noisy curves. Replicates come in pairs of opposite noise, which steadies their mean."""
    if replicates is None:
        noise = rng.standard_normal(curves.shape)
    else:
        half = rng.standard_normal((*curves.shape[:-1], -(-replicates // 2), len(FRAMES)))
        curves, noise = curves[..., None, :], np.concatenate([half, -half], axis=-2)
    return curves + np.sqrt(level * variance(curves)) * noise


def model(name, drive, curves, order=2):
    """A method set up as in the paper: one weighting and one penalty for (..., frames) `curves`."""
    flat = curves.reshape(-1, len(FRAMES))
    mean = flat.mean(axis=0)
    weights = 1 / variance(mean)
    options = replace(BASIS, vb=None) if drive.is_reference else BASIS
    options = replace(options, order=order) if name == "nlls" else options
    sample = flat[np.random.default_rng(0).permutation(len(flat))[:100]]
    method = METHODS[name].load()
    options = method.choose(Survey(drive, mean, weights, mean[None], np.ones(1), sample), options)
    return method(drive, weights, options)


def fit(name, drive, curves):
    """`curves` fitted by their own `model`."""
    return model(name, drive, curves).fit(curves)
