"""The search for what the labels fail to explain."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy import ndimage, sparse

from petbayes.core.arrays import Floats, Ints
from petbayes.core.image import Grid
from petbayes.core.threads import map_threads
from petbayes.reconstruction.outline import Outline, find_outline
from petbayes.reconstruction.tissue_fit import TissueFit, normal_inverse, tissue_columns
from petbayes.spatial.fractions import Fractions

_RADII_MM = (4.0, 6.0, 9.0, 14.0)
_NOISE_DRAWS = 4
_ROUNDS, _CANDIDATES = 5, 8
_ECHO_MM = 30.0  # a fit that lacks a lesion is wrong this far around it
_SURROUNDINGS_MM = 8.0
_USUAL_MISFIT = 1.25  # true labels leave up to this, from variation between the knots
_LEAST_HEIGHT = 2.7  # of a peak whose outline can pass the bar
# Normal variation looks like a small lesion of this contrast, or like a wider and stronger one.
_VARIATION, _SMALL_MM, _WIDE_MM = 0.25, 10.0, 24.0
_LEAST_PART = 0.1  # of a lesion, for a tissue within it to become a class


@dataclass(frozen=True, eq=False)
class Lesion:
    """Something that the labels do not explain.

    Attributes
    ----------
    probes
        (2, voxels) the operator from a flat image to its mean over the voxels that the lesion
        fills, and to what that mean would be if the tissues there were as they are around it.
    """

    outline: Outline
    probes: sparse.csr_array


@dataclass(frozen=True, eq=False)
class Search:
    """What the search found.

    Attributes
    ----------
    fractions
        The tissues, and after them the lesions' classes.
    evidence
        (i, j, k) activity in excess of what the labels explain, in standard deviations of
        counting noise. NaN outside the head.
    misfit
        The variance that is left unexplained at the end, over that of counting noise.
    """

    fractions: Fractions
    lesions: list[Lesion]
    evidence: Floats
    misfit: float


def find_lesions(fit: TissueFit, rng: np.random.Generator) -> Search:
    """Give a class of its own to each blob whose evidence is beyond chance.

    Peaks of the filtered score are the candidates, and the likelihood of each one's best outline
    decides. The tissues are then fitted again, and the search repeats.
    """
    fit = fit.refined()
    labelled, spread = fit.fractions, _spread_of_blobs(fit, rng)
    first = fit.head * _blobs(fit.score, fit.grid) / spread
    outlines: list[Outline] = []
    for _ in range(_ROUNDS):
        if not (found := _significant(fit.tethered(), spread, first[0])):
            break
        outlines += found
        fit = TissueFit.of(
            reduce(with_lesion, found, fit.fractions), fit.pilot, fit.image, fit.knots_mm
        )
    lesions = [_described(outline, labelled, fit, outlines) for outline in outlines]
    evidence = np.where(fit.head, strongest(first), np.nan)
    last = _blobs(fit.score, fit.grid) / spread if outlines else first
    return Search(fit.fractions, lesions, evidence, _misfit(last[0][fit.head]))


def strongest(maps: Floats) -> Floats:
    """(n, i, j, k) to the value farthest from zero in each voxel."""
    return np.take_along_axis(maps, np.abs(maps).argmax(axis=0)[None], axis=0)[0]


def _described(
    outline: Outline, labelled: Fractions, fit: TissueFit, others: list[Outline]
) -> Lesion:
    voxels = outline.voxels[outline.shares >= 0.9 * outline.shares.max()]
    core = np.bincount(voxels, minlength=fit.grid.size) / len(voxels)
    points = fit.grid.to_world(np.moveaxis(np.indices(fit.grid.shape), 0, -1))
    beyond = np.linalg.norm(points - outline.centre, axis=-1) - outline.diameter / 2
    weights = np.exp(-0.5 * (beyond / _SURROUNDINGS_MM) ** 2) + 1e-4
    weights.flat[np.concatenate([other.voxels for other in others])] = 0
    design = tissue_columns(labelled, fit.pilot.model.support)
    expected = weights.ravel() * (design @ normal_inverse(design, weights)(core @ design))
    return Lesion(outline, sparse.csr_array(np.array([core, expected])))


def _significant(fit: TissueFit, spread: Floats, misfits: Floats) -> list[Outline]:
    """The outlines that pass the bar, and are not echoes of a stronger one.

    `spread` is that of `_blobs` under noise. `misfits` is the smallest blobs' z before any
    finding, so that no false one lowers the bar.
    """
    grid = fit.grid
    extended = np.array(grid.shape) > 1
    # Chance gains more the more places (of 4 mm) and shapes are tried.
    places = max(fit.head.sum() * np.prod(grid.voxel_size[extended] / 4.0), 100)
    dimensions = extended.sum()
    chance = 2 * np.log(places) + dimensions * (dimensions + 3)
    borders = _border_density(fit)
    voxels = np.argwhere(fit.head)

    def trial(peak: tuple[Ints, float]) -> Outline | None:
        """Wrong borders leave residuals all over the head, and most where borders are dense."""
        outline, seed = find_outline(fit, *peak), peak[0]
        far = np.linalg.norm((voxels - seed) * grid.voxel_size, axis=1) > _ECHO_MM
        excess = max(_misfit(misfits[fit.head][far]) - _USUAL_MISFIT, 0) if far.any() else 0
        bar = chance * (1 + excess * (3.5 + 5 * borders[tuple(seed)]))
        diameter = max(outline.diameter, _SMALL_MM)
        bar *= 1 + (diameter**2 - _SMALL_MM**2) / _WIDE_MM**2
        # The share of the evidence that normal variation could not give.
        beyond = 1 - _VARIATION**2 * diameter / _SMALL_MM / max(outline.contrast**2, 1e-6)
        return outline if beyond > 0 and beyond * outline.evidence > bar else None

    z = fit.head * _blobs(fit.score, grid) / spread
    heights = np.array([np.abs(blobs) / _misfit(blobs[fit.head]) ** 0.5 for blobs in z])
    kept: list[Outline] = []
    passed = filter(None, map_threads(trial, _peaks(heights, grid)))
    for outline in sorted(passed, key=lambda outline: -outline.evidence):
        gaps = (np.linalg.norm(outline.centre - o.centre) - o.diameter / 2 for o in kept)
        if all(gap > _ECHO_MM for gap in gaps):
            kept.append(outline)
    return kept


def _blobs(score: Floats, grid: Grid) -> Floats:
    """(radii, i, j, k) the score around each voxel less that of its surroundings."""
    volume = score.astype(np.float32)

    def blob(radius: float) -> Floats:
        width = np.where(np.array(grid.shape) > 1, 0.6 * radius / grid.voxel_size, 0)
        centre, surround = (
            ndimage.gaussian_filter(volume, w, truncate=3) for w in (width, 2 * width)
        )
        return centre - surround

    return np.array(map_threads(blob, _RADII_MM))


def _spread_of_blobs(fit: TissueFit, rng: np.random.Generator) -> Floats:
    """(radii, i, j, k) the standard deviation of `_blobs` of the score under counting noise alone.

    The fit absorbs some of the noise, and one draw that is fitted likewise shows how much.
    """
    grid, head, pilot = fit.grid, fit.head, fit.pilot
    prompts, mult, _ = pilot.model.terms()
    sd = np.divide(pilot.weights * np.sqrt(prompts), mult, np.zeros_like(mult), where=mult > 0)
    squares = np.zeros((len(_RADII_MM), *grid.shape), np.float32)
    for _ in range(_NOISE_DRAWS):
        pull = pilot.model.operator.adjoint(sd * rng.standard_normal(sd.shape, np.float32))
        squares += (last := _blobs(pull, grid) ** 2)
    fitted = TissueFit.of(fit.fractions, replace(pilot, pull=pull), 0 * pull, fit.knots_mm)
    left = np.sum(_blobs(fitted.score, grid)[:, head] ** 2, axis=1) / last[:, head].sum(axis=1)
    spread = np.ones_like(squares)
    for index, radius in enumerate(_RADII_MM):
        size = ((64 + 12 * radius) / grid.voxel_size).astype(int) | 1
        parts = (squares[index] * head, _NOISE_DRAWS * head)
        total, draws = (ndimage.uniform_filter(part, size, float)[head] for part in parts)
        spread[index, head] = np.sqrt(left[index] * total / draws)
    return spread


def _misfit(z: Floats) -> float:
    """The variance of `z` without its outliers."""
    variance = float(np.mean(z**2))
    for _ in range(5):
        variance = float(np.mean(np.minimum(z**2, 9 * variance)))
    return variance


def _border_density(fit: TissueFit) -> Floats:
    """(i, j, k) the squared contrast of the borders nearby, over its mean in the head."""
    grid = fit.grid
    image = np.maximum(fit.image, 0)
    axes = [axis for axis, size in enumerate(grid.shape) if size > 1]
    slopes = sum(np.gradient(image, grid.voxel_size[axis], axis=axis) ** 2 for axis in axes)
    density = ndimage.gaussian_filter(slopes, 4.0 / grid.voxel_size)
    return density / density[fit.head].mean()


def _peaks(height: Floats, grid: Grid) -> list[tuple[Ints, float]]:
    """The voxel and radius of the highest peaks of (radii, i, j, k)."""
    best = height.max(axis=0)
    tops = ndimage.maximum_filter(best, np.ceil(12 / grid.voxel_size).astype(int) | 1)
    index = np.argwhere((best == tops) & (best > _LEAST_HEIGHT))
    index = index[np.argsort(-best[tuple(index.T)])[:_CANDIDATES]]
    return [(at, _RADII_MM[height[:, *at].argmax()]) for at in index]


def with_lesion(fractions: Fractions, outline: Outline) -> Fractions:
    """Move the share of each voxel within the outline from its tissues to new classes."""
    shares = np.zeros(fractions.grid.size, np.float32)
    shares[outline.voxels] = outline.shares
    taken = sparse.diags_array(shares) @ fractions.matrix
    volumes = taken.sum(axis=0)
    if outline.follows_tissue:
        large = volumes >= min(_LEAST_PART * volumes.sum(), volumes.max())
        added, taken = taken[:, large], taken @ sparse.diags_array(large.astype(np.float32))
    else:
        added = sparse.csr_array(taken.sum(axis=1)[:, None])
    matrix = sparse.hstack([fractions.matrix - taken, added], format="csr", dtype=np.float32)
    matrix.data[matrix.data < 1e-4] = 0
    matrix.eliminate_zeros()
    classes = np.append(fractions.classes, fractions.classes.max() + 1 + np.arange(added.shape[1]))
    kept = matrix.sum(axis=0) > 0
    return replace(fractions, classes=classes[kept], matrix=matrix[:, kept])
