"""Rigid motion between the frames of a dynamic image, to flag it. Nothing is corrected."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.core.image import Grid
from petbayes.spatial.coarse import body, cell_size, neighbourhood

_LEAST_CELLS = 6  # along an axis, for motion along it to show
_LEAST_EXPLAINED = 0.3  # of the change between two frames: less is noise, or the tracer's doing


def displacements(coarse_frames: Sequence[Floats], grid: Grid) -> Floats:
    """(frames,) how far the head is from its place in the first frame: mm, RMS over the head.

    The change from one coarsened frame to the next is regressed on that which each small shift
    and rotation would cause, beside a gain that varies smoothly, as the tracer's kinetics make it.
    """
    spacing = cell_size(grid) * grid.voxel_size
    axes = [axis for axis in range(3) if coarse_frames[0].shape[axis] >= _LEAST_CELLS]
    frames = [_smooth(np.nan_to_num(frame, posinf=0, neginf=0), axes) for frame in coarse_frames]
    head = body(np.sum(frames, axis=0))
    if len(axes) < 2 or np.count_nonzero(head) < 50:
        return np.zeros(len(frames))
    place = (np.argwhere(head) * spacing)[:, axes]
    place -= place.mean(axis=0)

    # (motions, axes, cells) the velocity of each cell under each shift and each rotation.
    unit = np.eye(len(axes))
    shifts = [np.outer(along, np.ones(len(place))) for along in unit]
    turns = [
        np.outer(unit[a], place[:, b]) - np.outer(unit[b], place[:, a])
        for a in range(len(axes))
        for b in range(a)
    ]
    velocity = np.array(shifts + turns)
    terms = [np.ones(len(place)), *(place / np.abs(place).max()).T]
    gains = np.array([a * b for a, b in combinations_with_replacement(terms, 2)])

    # The square root lets the outline of the head count beside its hottest part.
    frames = [np.sqrt(np.maximum(f, 0) / max(f[head].mean(), 1e-30)) for f in frames]
    pose, moved = np.zeros(len(velocity)), np.zeros(len(frames))
    for index in range(1, len(frames)):
        middle, change = (frames[index] + frames[index - 1]) / 2, frames[index] - frames[index - 1]
        slopes = [np.subtract(*neighbourhood(middle, a))[head] / (2 * spacing[a]) for a in axes]
        level = middle[head]
        kinetic = np.vstack([gains * level, level**2, terms[0]])
        pose += _step(np.einsum("mac,ac->mc", velocity, slopes), kinetic, change[head])
        moved[index] = np.sqrt((np.tensordot(pose, velocity, 1) ** 2).sum(axis=0).mean())
    return moved


def _step(motion: Floats, kinetic: Floats, change: Floats) -> Floats:
    """The coefficients of the `motion` rows, or zeros where they explain little of `change`."""
    rows = np.vstack([motion, kinetic])
    gram, projections = rows @ rows.T, rows @ change
    gram[np.diag_indices_from(gram)] *= 1 + 1e-9
    gram += 1e-12 * np.eye(len(gram))
    rest = slice(len(motion), None)
    solution = np.linalg.solve(gram, projections)
    still = projections[rest] @ np.linalg.solve(gram[rest, rest], projections[rest])
    explained, left = solution @ projections - still, float(change @ change) - still
    return solution[: len(motion)] * (explained > _LEAST_EXPLAINED * left)


def _smooth(frame: Floats, axes: list[int]) -> Floats:
    for axis in axes:
        before, after = neighbourhood(frame, axis)
        frame = before + 2 * frame + after
    return frame
