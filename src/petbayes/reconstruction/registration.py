"""Rigid registration of the anatomy to the counts.

A small motion δ changes an image by J·δ, so the motion is a few more columns in the fit of the
tissues' activities, and Gauss–Newton steps find it. The first steps fit a blurred pilot image,
which is cheap and reaches far. The last fit the counts, and so are free of the pilot's blur.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage, sparse

from petbayes.core.arrays import Floats
from petbayes.core.image import Grid
from petbayes.core.threads import map_threads
from petbayes.reconstruction.pilot import Pilot
from petbayes.reconstruction.tissue_fit import (
    TissueFit,
    fit_counts,
    fit_image,
    tissue_columns,
    tissue_design,
)
from petbayes.spatial.fractions import Fractions
from petbayes.spatial.rigid import Motion

FractionsAt = Callable[[Floats], Fractions]
"""From a (4, 4) transform, which takes the PET's world to the anatomy's, to the fractions."""

# Aligned labels are best left alone, so a motion must exceed the method's own error, and improve
# twice the log-likelihood by more than chance does.
_LEAST_MM, _LEAST_GAIN = 0.15, 25.0
_FAR_BLURS_MM = (8.0, 3.0)
_DIFFERENCE_MM = 0.5


@dataclass(frozen=True, eq=False)
class _Problem:
    fractions_at: FractionsAt
    pilot: Pilot
    free: Floats  # (directions, 6) the steps that the grid can show, each moving the head 1 mm

    def fractions(self, motion: Motion) -> Fractions:
        return self.fractions_at(motion.inverse)

    def far_step(self, blur: float, motion: Motion) -> Floats:
        """The step that fits uniform tissues to the pilot, both blurred by `blur` mm."""
        fractions, image = self.fractions(motion), self.pilot.image
        support = self.pilot.model.support
        design, grid = tissue_columns(fractions, support), fractions.grid
        fitted = (design @ fit_image(design, image, support)).reshape(grid.shape)
        change = _change_by_gradient(fitted, grid, motion) @ self.free.T
        # A difference of the image stands for the pilot's own blur, which is no motion.
        images = [
            *change.T.reshape(-1, *grid.shape),
            ndimage.laplace(fitted),
            support,
            fitted,
            image,
        ]
        width = blur / grid.voxel_size
        *columns, seen = map_threads(
            lambda x: ndimage.gaussian_filter(x, width, output=float).ravel(), images
        )
        normal = np.array(columns) @ np.transpose([*columns, seen])
        gains = np.linalg.lstsq(normal[:, :-1], normal[:, -1])[0]
        return gains[: len(self.free)] / max(gains[-1], 1.0)

    def sharp_change(self, motion: Motion) -> sparse.csr_array:
        """(voxels, directions) J, by differences of the fractions: it keeps the labels' edges."""
        fractions, support = self.fractions(motion), self.pilot.model.support
        *levels, outside = fit_counts(tissue_columns(fractions, support), self.pilot)
        contrast = dict(zip(fractions.classes, np.array(levels) - outside, strict=True))

        def image(step: Floats) -> Floats:
            moved = self.fractions(motion.stepped(step))
            return moved.matrix @ [contrast.get(c, 0.0) for c in moved.classes] * support.ravel()

        change = [image(step) - image(-step) for step in _DIFFERENCE_MM * self.free]
        return sparse.csr_array(np.transpose(change) / (2 * _DIFFERENCE_MM))

    def near_step(self, change: sparse.csr_array, motion: Motion) -> Floats:
        """The step that fits slowly varying tissues to the counts."""
        scale = self.pilot.image.max()
        design, _ = tissue_design(self.fractions(motion), self.pilot.model.support)
        both = sparse.hstack([design, change / scale], format="csr")
        return fit_counts(both, self.pilot)[design.shape[1] :] / scale

    def settle(
        self, step_at: Callable[[Motion], Floats], motion: Motion, mm: float, most: int
    ) -> Motion:
        """Take up to `most` steps, until one is shorter than `mm`."""
        for _ in range(most):
            step = step_at(motion)
            motion = motion.stepped(step @ self.free)
            if np.linalg.norm(step) < mm:
                break
        return motion


def register(fractions_at: FractionsAt, pilot: Pilot) -> tuple[Motion, TissueFit]:
    """The motion that lays the anatomy on the counts, and the tissues' fit there.

    A slice moves only within its plane.
    """
    unmoved = TissueFit.of(fractions_at(np.eye(4)), pilot)
    grid = unmoved.grid
    head = grid.to_world(np.argwhere(unmoved.fractions.inside() > 0))
    still = motion = Motion(head.mean(axis=0), np.zeros(3), np.zeros(3))
    radius = np.sqrt(head.var(axis=0).sum() + 1)
    free = np.kron(np.diag([1, 1 / radius]), (grid.affine[:3, :3] / grid.voxel_size).T)
    problem = _Problem(fractions_at, pilot, free[[0, 1, 5]] if grid.shape[2] == 1 else free)
    for blur in _FAR_BLURS_MM:
        motion = problem.settle(partial(problem.far_step, blur), motion, blur / 20, 15)
    near_step = partial(problem.near_step, problem.sharp_change(motion))
    motion = problem.settle(near_step, motion, 0.03, 5)
    if motion.displacement(head) > _LEAST_MM:
        moved = TissueFit.of(problem.fractions(motion), pilot)
        if moved.gain > unmoved.gain + _LEAST_GAIN:
            return motion, moved
    return still, unmoved


def _change_by_gradient(image: Floats, grid: Grid, motion: Motion) -> Floats:
    """(voxels, 6) how the image changes per mm along, and per radian about, each world axis."""
    per_index = [
        np.gradient(image, axis=axis) if size > 1 else np.zeros_like(image)
        for axis, size in enumerate(grid.shape)
    ]
    gradient = np.stack(per_index, axis=-1).reshape(-1, 3) @ np.linalg.inv(grid.affine[:3, :3])
    points = grid.to_world(np.indices(grid.shape).reshape(3, -1).T)
    return -np.hstack([gradient, np.cross(points - motion.centre - motion.translation, gradient)])
