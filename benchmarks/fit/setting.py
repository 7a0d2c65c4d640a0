"""What these benchmarks share."""

import os
from pathlib import Path

import numpy as np
from scipy import ndimage

import petbayes
from benchmarks.kinetics_paper import setting as paper
from petbayes.core.inputs import PlasmaInput
from petbayes.io.sidecar import sidecar_keys

DATA = Path(os.environ.get("PETBAYES_DATA", "../shared/data"))
PAPER_BLOOD = PlasmaInput(paper.PLASMA.time, paper.PLASMA.values, paper.PLASMA.values)
FWHM = 2.4
"""Voxels: of the scanner's blur, and of the noise's correlation."""


def fit(curves, frames=paper.FRAMES, nuclide="C11", **options):
    """`petbayes.fit` of an array, by default with the paper's frames and blood."""
    if "reference" not in options:
        options.setdefault("blood", PAPER_BLOOD)
    return petbayes.fit(curves, sidecar=sidecar_keys(frames, nuclide), **options)


def blur(values, **options):
    """An image of three or four axes, as a scanner would see it."""
    return ndimage.gaussian_filter(values, FWHM / 2.355, axes=(0, 1, 2), **options)


def covered(result, name, truth):
    """Whether each 95% interval holds the truth."""
    return (result[f"{name}_lo"] < truth) & (truth < result[f"{name}_hi"])


def ball(shape, centre, radius):
    """The voxels within `radius` of a point given in shares of the image's sides."""
    offsets = np.indices(shape).T - (np.array(shape) - 1) * centre
    return (np.linalg.norm(offsets, axis=-1) <= radius).T
