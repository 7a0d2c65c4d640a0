"""What the labels alone can explain: each tissue filled with activity that varies slowly.

The image is x = M·c. A column of M is one tissue's fractions times a tent on a coarse lattice.
Registration and the search for lesions both rest on fitting c by least squares. The fit has no
prior, whose strength would give way to a lesion and hide it.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft, sparse
from scipy.sparse.linalg import LinearOperator, cg, splu

from petbayes.core.arrays import Bools, Floats
from petbayes.core.image import Grid
from petbayes.reconstruction.evidence import Pilot
from petbayes.spatial.fractions import Fractions

TISSUE_KNOTS_MM = (24.0, 18.0, 14.0)
"""Wide, so that a lesion stands out, and closer only where the counts show finer variation."""

OUTSIDE_KNOTS_MM = 12.0
"""Closer, since labels of the brain alone leave the scalp outside."""

_STEPS = 12
_GAIN_PER_KNOT = 3.0  # chance gives 1


@dataclass(frozen=True, eq=False)
class TissueFit:
    """The tissues fitted to the counts.

    Attributes
    ----------
    head
        (i, j, k) the reconstructed voxels that are mostly labelled.
    image, score
        (i, j, k) x = M·c, and b − H·x: where the counts ask for more activity than x has.
    """

    pilot: Pilot
    fractions: Fractions
    design: sparse.csr_array
    head: Bools
    image: Floats
    score: Floats
    knots_mm: float

    @classmethod
    def of(
        cls,
        fractions: Fractions,
        pilot: Pilot,
        near: Floats | None = None,
        knots_mm: float = TISSUE_KNOTS_MM[0],
    ) -> "TissueFit":
        """The fit, started from the (i, j, k) image `near`, or else the pilot's."""
        support = pilot.model.support
        design = tissue_design(fractions, support, knots_mm)
        image = (design @ fit_counts(design, pilot, near)).reshape(support.shape)
        head = (fractions.inside() > 0.5) & support
        return cls(
            pilot, fractions, design, head, image, pilot.pull - curve(pilot, image), knots_mm
        )

    def refined(self) -> "TissueFit":
        """With the knots as close as the counts call for."""
        fit = self
        for spacing in TISSUE_KNOTS_MM[1:]:
            finer = TissueFit.of(self.fractions, self.pilot, fit.image, spacing)
            added = finer.design.shape[1] - fit.design.shape[1]
            if finer.gain < fit.gain + _GAIN_PER_KNOT * max(added, 20):
                break
            fit = finer
        return fit

    @property
    def grid(self) -> Grid:
        """The grid of the images."""
        return self.fractions.grid

    @property
    def gain(self) -> float:
        """Twice the log-likelihood of x, less that of an empty image."""
        return float(np.vdot(self.image, self.pilot.pull + self.score))


def tissue_design(
    fractions: Fractions, support: Bools, knots_mm: float | None = TISSUE_KNOTS_MM[0]
) -> sparse.csr_array:
    """(voxels, columns) M within `support`, with the outside as one more tissue.

    With `knots_mm` None there are no tents, but one column per tissue.
    """
    outside = (support * (1 - fractions.inside())).reshape(-1, 1)
    inside = sparse.diags_array(support.ravel().astype(np.float32)) @ fractions.matrix
    parts = [
        (inside.tocoo(), knots_mm or 0.0),
        (sparse.coo_array(np.where(outside > 1e-4, outside, 0)), OUTSIDE_KNOTS_MM),
    ]
    columns = [_times_tents(part, fractions.grid, mm) if knots_mm else part for part, mm in parts]
    return sparse.hstack(columns, format="csr", dtype=float)


def fit_image(design: sparse.csr_array, image: Floats, weights: Floats | Bools) -> Floats:
    """The c that minimises Σ weights·(M·c − image)², for (i, j, k) `image` and `weights`."""
    return normal_inverse(design, weights)(design.T @ (weights * image).ravel())


def fit_counts(design: sparse.csr_array, pilot: Pilot, near: Floats | None = None) -> Floats:
    """The c that fits the counts best, by conjugate gradients from the fit to the image `near`."""

    def normal(amounts: Floats) -> Floats:
        return design.T @ curve(pilot, (design @ amounts).reshape(pilot.image.shape)).ravel()

    def guide(residual: Floats) -> Floats:
        """H is near D·(1/ramp)·D, so this is near (MᵀHM)⁻¹."""
        image = root * (design @ inverse(residual)).reshape(root.shape)
        filtered = fft.irfft2(fft.rfft2(image, axes=(0, 1)) * ramp, root.shape[:2], axes=(0, 1))
        return inverse(design.T @ (root * filtered).ravel())

    inverse, root = normal_inverse(design, pilot.curvature), np.sqrt(pilot.curvature)
    across, along = fft.fftfreq(root.shape[0])[:, None], fft.rfftfreq(root.shape[1])
    ramp = (np.hypot(across, along) + 1 / max(root.shape[:2]))[..., None]
    start = inverse(design.T @ (pilot.curvature * (pilot.image if near is None else near)).ravel())
    matrix, inner = (LinearOperator((len(start),) * 2, f, dtype=float) for f in (normal, guide))
    return cg(matrix, design.T @ pilot.pull.ravel(), start, rtol=1e-7, maxiter=_STEPS, M=inner)[0]


def curve(pilot: Pilot, image: Floats) -> Floats:
    """H·x for one (i, j, k) image."""
    return pilot.hessian(image[..., None])[..., 0]


def normal_inverse(design: sparse.csr_array, weights: Floats | Bools) -> Callable[[Floats], Floats]:
    """(Mᵀ·diag(weights)·M)⁻¹. Tents that share a few voxels are collinear, hence the ridge."""
    normal = design.T @ (sparse.diags_array(weights.ravel().astype(float)) @ design)
    ridge = 1e-6 * (normal.diagonal() + weights.mean())
    return splu(
        sparse.csc_array(normal + sparse.diags_array(ridge)),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    ).solve


def _times_tents(fractions: sparse.coo_array, grid: Grid, spacing: float) -> sparse.csr_array:
    """Each column times every tent that touches it."""
    index = np.array(np.unravel_index(fractions.row, grid.shape))
    position = index * (grid.voxel_size / max(spacing, 3 * grid.voxel_size[:2].max()))[:, None]
    cell = position.astype(np.int64)
    beyond = (position - cell).astype(np.float32)
    lattice = (fractions.shape[1], *(cell.max(axis=1, initial=0) + 2))
    knots, values = [], []
    for corner in itertools.product(*((0, 1) if size > 1 else (0,) for size in grid.shape)):
        upper = np.array(corner)[:, None]
        knots.append(np.ravel_multi_index((fractions.col, *(cell + upper)), lattice))
        values.append(fractions.data * np.where(upper, beyond, 1 - beyond).prod(axis=0))
    knot, value = np.concatenate(knots), np.concatenate(values)
    used, kept = np.bincount(knot, value) > 0, value > 0
    where = np.tile(fractions.row, len(knots))[kept], (np.cumsum(used) - 1)[knot[kept]]
    return sparse.csr_array((value[kept], where), shape=(grid.size, used.sum()))
