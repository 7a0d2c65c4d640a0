"""A brain scan on a real scanner, simulated on a grid twice as fine as the reconstruction's."""

from dataclasses import dataclass

import numpy as np

import petbayes
from petbayes.core.image import Image
from petbayes.core.scanner import preset
from petbayes.core.sinogram import Sinogram
from petbayes.projection.system import attenuation_factors, stir_scale
from petbayes.simulation.phantom import brain_activity, brain_labels

PSF = 4.5
BACKGROUND = 0.3  # of the counts
BOX_MM = 40.0


@dataclass(frozen=True)
class Scan:
    """The arguments of `recon` that describe the counts, the truth, and the anatomy."""

    counts: dict
    activity: Image
    labels: Image

    def regions(self):
        """Labels of white matter, cortex and deep grey matter within boxes, of 2 mL or more."""
        grid, tissue = self.labels.grid, self.labels.values
        axes = np.indices(grid.shape, sparse=True)
        i, j, k = (
            (index * size // BOX_MM).astype(np.int32)
            for index, size in zip(axes, grid.voxel_size, strict=True)
        )
        regions = np.where(tissue > 1, ((i * 20 + j) * 20 + k) * 5 + tissue, 0)
        is_large = np.bincount(regions.ravel()) * grid.voxel_size.prod() >= 2000
        return Image(np.where(is_large[regions], regions, 0), grid)


def simulate(scanner="hr+", size=128, counts=6e7, seed=1):
    """With 15% variation within each tissue, attenuation, blur and a flat background."""
    geometry = preset(scanner)
    grid = geometry.grid(size)
    labels = brain_labels(grid.refined((2, 2, 2)), seed)
    activity = brain_activity(labels, 0.15, seed)
    lines = petbayes.project(activity, geometry, psf=PSF, scale=stir_scale(grid)).values
    mult = attenuation_factors(
        Image(np.float32(0.096) * (labels.values > 0), labels.grid), geometry
    )
    mult *= (1 - BACKGROUND) * counts / np.sum(mult * lines, dtype=float)
    background = np.float32(BACKGROUND * counts / lines.size)
    prompts = np.random.default_rng(seed).poisson(mult * lines + background).astype(np.float32)
    arguments = {
        "prompts": Sinogram(prompts, geometry),
        "mult": mult,
        "additive": background / mult,
        "psf": PSF,
        "like": Image(np.zeros(grid.shape, np.uint8), grid),
    }
    return Scan(arguments, activity, labels)
