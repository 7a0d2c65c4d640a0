"""Groups of voxels whose curves differ by more than their noise.

Each group gets weights and a slowest rate of its own, so a small region with slow kinetics must
come out as a group, and noise alone must never split one: the mean of voxels picked for their
noise has kinetics that no tissue has. Every voxel counts and nothing is drawn at random, so the
groups do not depend on the voxels' order or unit.
"""

import numpy as np

from petbayes.core.arrays import Bools, Floats, Ints
from petbayes.core.frames import Frames
from petbayes.core.jit import kernel
from petbayes.core.threads import blocks, map_threads

MOST_CLUSTERS = 48

# A curve is a point: its log amplitude and two measures of shape, in cells of these widths.
_CELLS = (41, 65, 65)
_SHAPE_CELL, _AMPLITUDE_CELL = 0.04, 0.25
_LEAST_RADIUS = 2.2  # cells
_NOISE_RADIUS = 4.5  # standard deviations
_LEAST_VOXELS = 4  # in the cell of a cluster's centre
_BLOCK = 6000  # not a power of two, whose rows would share their lines of the cache


def cluster(curves: Floats, usable: Bools, frames: Frames, mean: Floats, weights: Floats) -> Ints:
    """(n,) the cluster of each of (n, frames) curves, from 0 up, around their `mean`.

    Curves that are not `usable` play no part, and are put in cluster 0.
    """
    root = np.sqrt(weights)
    trends = (mean * root)[:, None] * np.vander(np.sqrt(np.abs(frames.middle)), 3, increasing=True)
    axes, triangle = np.linalg.qr(trends)
    axes *= np.copysign(1.0, np.diag(triangle))
    scale = np.linalg.norm(trends[:, 0])
    cells, noise = np.empty(len(curves), np.int32), np.empty(len(curves), np.float32)

    def locate(rows: slice) -> None:
        block = _by_frame(curves[rows])
        _locate(block, usable[rows], root / scale, axes, cells[rows], noise[rows])

    map_threads(locate, blocks(len(curves), _BLOCK))
    count, noise_sum = np.zeros((2, np.prod(_CELLS) + 1))
    _tally(cells, noise, count, noise_sum)
    occupied = np.flatnonzero(count[:-1])
    points = np.column_stack(np.unravel_index(occupied, _CELLS)).astype(float)
    variance = noise_sum[occupied] / count[occupied] / max(np.count_nonzero(weights) - 3, 1)
    label_of = np.zeros(len(count), np.uint8)
    label_of[occupied] = _cover(points, count[occupied], np.sqrt(variance) / _SHAPE_CELL)
    return label_of[cells]


def group_means(curves: Floats, groups: Ints, usable: Bools, count: int) -> tuple[Floats, Floats]:
    """The (count, frames) mean of each group's usable curves, and (count,) their number."""

    def add_up(rows: slice) -> Floats:
        sums = np.zeros((count + 1, curves.shape[1] + 1))
        _add_up(
            _by_frame(curves[rows]),
            np.where(usable[rows], groups[rows], count).astype(np.int32),
            sums,
        )
        return sums[:count]

    sums = np.sum(map_threads(add_up, blocks(len(curves), _BLOCK)), axis=0)
    return sums[:, :-1] / np.maximum(sums[:, -1:], 1), sums[:, -1]


def _by_frame(curves: Floats) -> Floats:
    """(frames, n) float32, which is how images lie in memory."""
    return np.array(curves.T, dtype=np.float32, order="C")


def _cover(points: Floats, count: Floats, noise: Floats) -> Ints:
    """Label (cells, 3) points. The fullest cell that no centre explains is the next centre."""
    least_radius = _LEAST_RADIUS
    while True:
        spread = (np.maximum(_NOISE_RADIUS * noise, least_radius) / _NOISE_RADIUS) ** 2
        waiting, best = count.copy(), np.full(len(count), -np.inf)
        labels = np.zeros(len(count), int)
        for label in range(MOST_CLUSTERS):
            distance = ((points - points[waiting.argmax()]) ** 2).sum(axis=1) / spread
            covered = distance < _NOISE_RADIUS**2
            belief = np.log(waiting[covered].sum()) - distance / 2
            labels[belief > best], best = label, np.maximum(best, belief)
            waiting[covered] = 0
            if waiting.max() < _LEAST_VOXELS:
                return np.unique(labels, return_inverse=True)[1]
        least_radius *= 1.3


@kernel
def _locate(
    block: Floats, usable: Bools, root: Floats, axes: Floats, cells: Ints, noise: Floats
) -> None:
    """Each curve's cell, and what the axes leave of it as a share of its squared amplitude."""
    sums = np.zeros((4, len(cells)))
    for frame in range(len(root)):
        first, second, third = axes[frame, 0], axes[frame, 1], axes[frame, 2]
        for i in range(len(cells)):
            value = block[frame, i] * root[frame]
            sums[0, i] += value * first
            sums[1, i] += value * second
            sums[2, i] += value * third
            sums[3, i] += value * value
    for i in range(len(cells)):
        amplitude = sums[0, i]
        if not (usable[i] and amplitude > 0):
            cells[i], noise[i] = _CELLS[0] * _CELLS[1] * _CELLS[2], 0.0
            continue
        cell, left = 0, sums[3, i] / amplitude**2 - 1
        for axis in range(3):
            shape = sums[axis, i] / amplitude
            place = shape / _SHAPE_CELL if axis else np.log(amplitude) / _AMPLITUDE_CELL
            cell = cell * _CELLS[axis] + int(
                min(max(place + _CELLS[axis] / 2, 0), _CELLS[axis] - 1)
            )
            left -= shape**2 if axis else 0.0
        cells[i], noise[i] = cell, min(max(left, 0.0), 1e6)


@kernel
def _tally(cells: Ints, noise: Floats, count: Floats, noise_sum: Floats) -> None:
    for i in range(len(cells)):
        count[cells[i]] += 1
        noise_sum[cells[i]] += noise[i]


@kernel
def _add_up(block: Floats, groups: Ints, sums: Floats) -> None:
    for i in range(len(groups)):
        for frame in range(len(block)):
            sums[groups[i], frame] += block[frame, i]
        sums[groups[i], len(block)] += 1
