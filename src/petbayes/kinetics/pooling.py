"""Pooling: each voxel's curve becomes its posterior mean under a prior learnt from the image.

Every kinetic curve lies in the span of a few shapes. The rest of a voxel's curve is noise, and so
shows how strong the noise is at each place and each spatial scale. With that, the images of the
shapes' coefficients go through an adaptive Wiener filter.
"""

from dataclasses import dataclass, replace

import numpy as np

from petbayes.core.arrays import Bools, Floats, Ints
from petbayes.core.errors import InputError
from petbayes.core.progress import Advance
from petbayes.core.threads import blocks
from petbayes.kinetics.brain import tame
from petbayes.kinetics.result import Estimate, Fit
from petbayes.kinetics.scan import ScanModel
from petbayes.spatial.wiener import find_noise

SHAPES = 8
LEAST_FRAMES, LEAST_VOXELS = 14, 500

_NOISE_IMAGES = 4
_SAMPLED = 20_000
_BLOCK = 60_000
_RARE = 0.05  # of the voxels
_DOUBT_MARGIN = 1.5  # on the filter's variance, which takes a prior learnt from one image as known
_SCATTER_KEPT = 0.25  # for the estimates: enough to keep a fit from chasing the filter's ripples


@dataclass(frozen=True, eq=False)
class PooledModel:
    """A scan's model for pooled curves. The matrix `scatter` gives the noise left in a curve."""

    model: ScanModel
    scatter: Floats

    def fit(self, curves: Floats, groups: Ints, *, advance: Advance | None = None) -> Fit:
        """As `ScanModel.fit`.

        The curves' scatter stands for the error that pooling has left, and sets the errors and the
        order. But a fit that sees it shrinks towards fewer components, which the image's prior has
        done already. So the estimates come from a second fit, with most of the scatter taken off.
        """
        half = advance and (lambda done: advance(done / 2))
        fit = self.model.fit(curves, groups, advance=half)
        with np.errstate(invalid="ignore", over="ignore"):
            calm = curves - curves @ ((1 - _SCATTER_KEPT) * self.scatter).astype(curves.dtype)
        sharp = self.model.fit(calm, groups, advance=half)
        parameters = {name: _moved(each, sharp[name]) for name, each in fit.parameters.items()}
        return replace(fit, parameters=parameters)


def pool(model: ScanModel, curves: Floats, mask: Bools, spacing: Floats) -> PooledModel:
    """Pool (n, frames) `curves` in place: the voxels of `mask` in C order, `spacing` mm apart."""
    with np.errstate(invalid="ignore", over="ignore"):
        area = curves.sum(axis=1)
    usable = tame(area) & (area != 0)
    typical = int(np.argmax(model.sizes * model.means.sum(axis=1)))
    frame_count = model.models[typical].frame_count
    if frame_count < LEAST_FRAMES or np.count_nonzero(usable) < LEAST_VOXELS:
        raise InputError(
            f"It learns from the image, and needs {LEAST_FRAMES} frames and {LEAST_VOXELS} voxels.",
            "Leave it out.",
            "--pool",
        )
    rows = np.flatnonzero(usable)
    sample = curves[rows[:: -(-len(rows) // _SAMPLED)]].astype(float)
    analysis, synthesis = _temporal_axes(model, typical, sample)
    scatter = analysis[:, SHAPES:] @ synthesis[SHAPES:]

    inside = np.zeros(mask.shape, bool)
    inside[mask] = usable
    inside = inside[tuple(slice(each.min(), each.max() + 1) for each in np.nonzero(inside))]
    voxels = np.flatnonzero(inside)
    images: Floats = np.zeros((SHAPES + _NOISE_IMAGES + 1, inside.size), np.float32)
    for block in blocks(len(rows), _BLOCK):
        parts = (curves[rows[block]] @ analysis).T
        variance = (parts[SHAPES:] ** 2).mean(axis=0)
        images[:, voxels[block]] = np.vstack([parts[:SHAPES], parts[-_NOISE_IMAGES:], variance])

    direction = _sensitivity(model, typical, np.sqrt(images[-1, voxels].mean()) * synthesis)
    images = images.reshape(-1, *inside.shape)
    noise, doubt = find_noise(
        images[:SHAPES], images[SHAPES:-1], images[-1], inside, spacing, direction
    )
    noise, groups = noise.reshape(SHAPES, -1)[:, voxels], model.groups[rows]
    noise -= _signal_in(noise, groups)[:, groups]
    kept = np.sqrt(np.minimum(_DOUBT_MARGIN * doubt.ravel()[voxels, None], 1))
    for block in blocks(len(rows), _BLOCK):
        own = curves[rows[block]]
        found = noise[:, block].T @ synthesis[:SHAPES]
        curves[rows[block]] = own - found - (1 - kept[block]) * (own @ scatter)
    return PooledModel(model, scatter)


def _signal_in(noise: Floats, groups: Ints) -> Floats:
    """(shapes, groups) the signal of each cluster that is in the (shapes, n) `noise` found.

    The filter draws a rare tissue towards the common ones, which shows as a mean in its noise.
    The rest of that mean is true noise, by which voxels were put in the cluster.
    """
    sizes = np.bincount(groups)
    means = np.array([np.bincount(groups, each) for each in noise]) / np.maximum(sizes, 1)
    return (0.7 * means * (sizes < _RARE * len(groups))).astype(np.float32)


def _temporal_axes(model: ScanModel, typical: int, sample: Floats) -> tuple[Floats, Floats]:
    """Matrices from a curve to coordinates with equal, independent noise, and back.

    The first `SHAPES` coordinates hold the kinetics. Each frame's noise is measured in the rest.
    """
    drive, weights = model.models[typical].drive, model.models[typical].weights
    used = weights > 0
    basis = drive.basis(np.geomspace(1e-4, 0.02, 24))[0]
    columns = np.column_stack([drive.direct, basis, *3 * [sample.mean(axis=0)]])[used]
    better = np.sqrt(weights[used] / np.mean(sample**2 @ weights))
    for _ in range(3):
        root = better
        weighted = columns * root[:, None]
        axes = np.linalg.svd(weighted / np.linalg.norm(weighted, axis=0))[0]
        rest = axes[:, SHAPES:] @ axes[:, SHAPES:].T
        left = ((sample[:, used] * root @ rest) ** 2).mean(axis=0) / np.diag(rest)
        better = root / np.sqrt(np.clip(left / np.median(left), 0.3, 3))
    embed = np.eye(len(weights))[used]
    return embed.T @ (root[:, None] * axes), (axes.T / root) @ embed


def _sensitivity(model: ScanModel, typical: int, noise_shapes: Floats) -> Floats:
    """(SHAPES,) the direction in which noise moves the main parameter of a typical voxel."""
    draws = np.random.default_rng(0).standard_normal((1000, len(noise_shapes)))
    curves = model.means[typical] + 0.5 * draws @ noise_shapes
    values = np.nan_to_num(model.models[typical].fit(curves).main.value)
    slopes = (values - values.mean()) @ draws[:, :SHAPES] + np.finfo(np.float32).tiny
    return slopes / np.linalg.norm(slopes)


def _moved(estimate: Estimate, to: Estimate) -> Estimate:
    if estimate.lo is None or estimate.hi is None:
        return estimate
    shift = np.nan_to_num(to.value - estimate.value)
    return Estimate(estimate.value + shift, estimate.sd, estimate.lo + shift, estimate.hi + shift)
