"""A brain phantom, drawn from formulae so that it exists at any resolution.

The grid's middle plane cuts the deep grey nuclei and the ventricles. A seed gives one pattern of
folds, which differs between left and right.
"""

from collections.abc import Mapping

import numpy as np

from petbayes.core.arrays import Bools, Floats
from petbayes.core.image import Grid, Image

CSF, WHITE, CORTEX, DEEP_GREY = 1, 2, 3, 4
TISSUE_NAMES = {CSF: "CSF", WHITE: "white matter", CORTEX: "cortex", DEEP_GREY: "deep grey"}
FDG_LEVELS = {CSF: 0.0, WHITE: 1.0, CORTEX: 4.0, DEEP_GREY: 4.0}

Triple = tuple[float, float, float]

# All lengths are mm.
_BRAIN_RADII = (68.0, 86.0, 60.0)
_CSF_RIM = 2.5
_SULCUS_DEPTH, _SULCUS_WIDTH, _FOLD_WAVELENGTH = 17.0, 1.5, 32.0
_VARIATION_FWHM = 30.0
# The right hemisphere's structures: label, centre, radii, and degrees turned about z.
_STRUCTURES: list[tuple[int, Triple, Triple, float]] = [
    (DEEP_GREY, (11, -14, 0), (9, 15, 9), 15),  # thalamus
    (DEEP_GREY, (25, 7, 0), (5.5, 17, 11), 14),  # putamen
    (DEEP_GREY, (12, 19, 3), (5, 9, 11), -10),  # caudate
    (CSF, (6.5, 25, 5), (3.5, 13, 13), -25),  # frontal horn
    (CSF, (21, -38, 3), (4.5, 13, 11), 20),  # occipital horn
    (CSF, (0, -8, -2), (2, 14, 9), 0),  # third ventricle
]


def brain_labels(
    grid: Grid, seed: int = 0, *, cortex_mm: float = 4.0, centre: Triple | None = None
) -> Image:
    """The tissue at the centre of each voxel, and 0 outside the head.

    Parameters
    ----------
    cortex_mm
        The cortex's thickness.
    centre
        Where the brain lies in the world; by default at the middle of the grid.
    """
    local = _centred(grid, centre)
    x, y, z = _coordinates(local)
    depth = _depth_in_ellipsoid((x, y, z), _BRAIN_RADII)

    # Sulci are the sheets where a wavy field is zero, cut off at a depth.
    rng = np.random.default_rng([seed, 0])
    directions = rng.standard_normal((24, 3))
    waves = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    waves *= 2 * np.pi / _FOLD_WAVELENGTH
    phases = np.exp(2j * np.pi * rng.random(len(waves)))
    slope = np.sqrt(sum(_sum_of_waves(local, waves, 1j * k * phases) ** 2 for k in waves.T))
    to_sheet = np.abs(_sum_of_waves(local, waves, phases)) / slope
    to_sulcus = np.hypot(to_sheet, np.maximum(depth - _SULCUS_DEPTH, 0)) - _SULCUS_WIDTH / 2
    beyond_callosum = -_depth_in_ellipsoid((0 * x, y, np.maximum(z, 0)), (40.0, 46.0, 24.0))
    to_fissure = np.hypot(x, np.minimum(beyond_callosum, 0)) - _SULCUS_WIDTH
    below_surface = np.minimum(depth, np.minimum(to_sulcus, to_fissure))

    labels = np.where(depth > -_CSF_RIM, CSF, 0).astype(np.uint8)
    labels[below_surface > 0] = CORTEX
    labels[below_surface > cortex_mm] = WHITE
    for label, (x0, y0, z0), radii, degrees in _STRUCTURES:
        cos, sin = float(np.cos(np.radians(degrees))), float(np.sin(np.radians(degrees)))
        across, along = np.abs(x) - x0, y - y0
        turned = (cos * across + sin * along, cos * along - sin * across, z - z0)
        labels[sum((u / r) ** 2 for u, r in zip(turned, radii, strict=True)) < 1] = label
    return Image(labels, grid)


def smooth_field(grid: Grid, rng: np.random.Generator) -> Floats:
    """(i, j, k) a random field of mean 0 and variance 1, like white noise blurred by 30 mm FWHM."""
    sigma = _VARIATION_FWHM / np.sqrt(8 * np.log(2))
    waves = rng.standard_normal((128, 3)) / (np.sqrt(2) * sigma)
    phases = np.exp(2j * np.pi * rng.random(len(waves))) * np.sqrt(2 / len(waves))
    return _sum_of_waves(_centred(grid, None), waves, phases)


def brain_activity(
    labels: Image, variation: float = 0.0, seed: int = 0, levels: Mapping[int, float] = FDG_LEVELS
) -> Image:
    """Each tissue at its level, times its own smooth field of relative spread `variation`."""
    rng = np.random.default_rng([seed, 1])
    activity = np.zeros(labels.grid.shape, np.float32)
    for label, level in levels.items():
        tissue = labels.values == label
        factor = 1 + variation * smooth_field(labels.grid, rng)[tissue]
        activity[tissue] = level * np.maximum(factor, 0)
    return Image(activity, labels.grid)


def ball(grid: Grid, centre: Triple, diameter: float) -> Bools:
    """(i, j, k) the voxels whose centres lie in a ball, given in world mm."""
    squares = [(u - u0) ** 2 for u, u0 in zip(_coordinates(grid), centre, strict=True)]
    return squares[0] + squares[1] + squares[2] <= (diameter / 2) ** 2


def _centred(grid: Grid, centre: Triple | None) -> Grid:
    """The grid in coordinates whose origin is `centre`, by default its own middle."""
    affine = grid.affine.astype(float)
    affine[:3, 3] -= grid.to_world((np.array(grid.shape) - 1) / 2) if centre is None else centre
    return Grid(grid.shape, affine)


def _coordinates(grid: Grid) -> list[Floats]:
    """x, y and z of every voxel."""
    i, j, k = np.indices(grid.shape, dtype=np.float32, sparse=True)
    return [a * i + b * j + c * k + d for a, b, c, d in grid.affine[:3].tolist()]


def _depth_in_ellipsoid(point: tuple[Floats, Floats, Floats], radii: Triple) -> Floats:
    """The distance below an ellipsoid's surface, right to first order near it."""
    radius = np.sqrt(sum((u / r) ** 2 for u, r in zip(point, radii, strict=True)) + 1e-12)
    slope = np.sqrt(sum((u / r**2) ** 2 for u, r in zip(point, radii, strict=True)) + 1e-16)
    return (1 - radius) * radius / slope


def _sum_of_waves(grid: Grid, waves: Floats, amplitudes: np.ndarray) -> Floats:
    """Re Σ amplitude·exp(i wave·r) at every voxel. Each wave is a product over the grid's axes."""
    per_index = waves @ grid.affine[:3]
    along_i, along_j, along_k = (
        np.exp(1j * np.outer(np.arange(count), per_index[:, axis])).astype(np.complex64)
        for axis, count in enumerate(grid.shape)
    )
    along_k *= amplitudes * np.exp(1j * per_index[:, 3])
    across = (along_j[:, None] * along_k).reshape(-1, len(waves))
    return (along_i.real @ across.real.T - along_i.imag @ across.imag.T).reshape(grid.shape)
