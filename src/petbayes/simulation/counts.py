"""Sinograms of a known activity, projected on its own grid and not the reconstruction's."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.core.errors import InputError
from petbayes.core.image import Grid, Image
from petbayes.core.scanner import Geometry, cylinder, preset
from petbayes.projection.blur import Blur
from petbayes.projection.projector import Projector
from petbayes.projection.system import attenuation_factors

WATER = 0.096
"""μ in 1/cm at 511 keV."""

SCANNERS = {
    "slice": (cylinder(192, 192, 2.0), 128),
    "small": (cylinder(72, 64, 4.0), 56),
    "8-ring": (cylinder(64, 64, 4.0, rings=8, ring_spacing=6.0), 64),
    "hr+": (preset("hr+"), 128),
    "mmr": (preset("mmr"), 128),
}
"""Each one's sinogram, and the voxels across a grid that holds a head."""


@dataclass(frozen=True, eq=False)
class Scan:
    """Frame f's mean counts are mult × (exposure_f·A·x_f + additive_f).

    Attributes
    ----------
    prompts, additive
        (views, bins, TOF bins, planes, frames).
    mult
        (views, bins, 1, planes) the calibration times the attenuation.
    """

    prompts: Floats
    mult: Floats
    additive: Floats


def head_attenuation(labels: Image) -> Image:
    """Water wherever there is a label."""
    return Image(np.float32(WATER) * (labels.values != 0), labels.grid)


def simulate_counts(
    frames: Iterable[Image],
    exposures: Floats,
    geometry: Geometry,
    *,
    scale: float,
    counts: float,
    rng: np.random.Generator | None,
    mu_map: Image | None = None,
    background: float = 0.0,
    psf: float | None = None,
) -> Scan:
    """Project each frame, and draw Poisson counts; without `rng`, give their means.

    Parameters
    ----------
    exposures
        (frames,) each frame's duration times its mean decay, in seconds.
    scale
        The reconstruction's voxel size along x in mm, by which line integrals are divided.
    counts
        The expected prompts of the whole scan.
    background
        The share of each frame's prompts that are randoms and scatter, spread evenly.
    """
    factors = np.ones((*geometry.shape[:2], 1, geometry.planes), np.float32)
    if mu_map is not None:
        factors = attenuation_factors(mu_map, geometry)
    trues = np.empty((*geometry.shape, len(exposures)), np.float32)
    for index, frame in enumerate(frames):
        values = Blur.gaussian(frame.grid, psf)(frame.values) if psf else frame.values
        lines = Projector(geometry, frame.grid, scale=scale).forward(values)
        trues[..., index] = exposures[index] * factors * lines
    totals = trues.sum(axis=(0, 1, 2, 3), dtype=float)
    if not totals.sum() > 0:
        raise InputError("No activity lies in the scanner.", "Check the frames and the kinetics.")
    calibration = counts * (1 - background) / totals.sum()
    even = (totals * background / (1 - background) / np.prod(geometry.shape)).astype(np.float32)
    for view in trues:
        mean = calibration * (view + even)
        view[...] = mean if rng is None else rng.poisson(mean)
    additive = np.broadcast_to(even / factors[..., None], trues.shape)
    return Scan(trues, np.float32(calibration) * factors, additive)


def finer(grid: Grid) -> Grid:
    """Voxels of about 1 mm in the plane, at least two to each of `grid`'s, and half as thick."""
    across = max(2, round(grid.voxel_size[0]))
    return grid.refined((across, across, 1 if grid.shape[2] == 1 else 2))
