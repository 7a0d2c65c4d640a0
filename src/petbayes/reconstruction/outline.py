"""The outline of a lesion: the ellipsoid that best explains what the tissues leave unexplained.

Within a patch, H is nearly a convolution, so each trial outline costs an FFT and no projection.
The tissues' slow variation is fitted anew with every outline, since it had absorbed part of the
lesion.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, optimize

from petbayes.core.arrays import Floats, Ints
from petbayes.core.image import Grid
from petbayes.reconstruction.pilot import Pilot
from petbayes.reconstruction.tissue_fit import TissueFit

SMALLEST_RADIUS_MM = 3.0
_SHAPE_SD = 0.15  # of the logarithm of each axis against the ball of the same volume
_FINEST_SHARE = 1e-3


@dataclass(frozen=True, eq=False)
class Outline:
    """A lesion's place and extent.

    Attributes
    ----------
    voxels, shares
        (n,) flat indices into `grid`, and how much of each voxel the lesion fills.
    follows_tissue
        Whether it scales each tissue's activity, rather than replacing it with one level.
    evidence
        Twice the gain in log-likelihood, less the cost of its shape.
    contrast
        Its activity over that of the tissues' fit, less 1.
    """

    grid: Grid
    voxels: Ints
    shares: Floats
    follows_tissue: bool
    evidence: float
    contrast: float

    @property
    def centre(self) -> Floats:
        """(3,) RAS mm."""
        index = np.column_stack(np.unravel_index(self.voxels, self.grid.shape))
        return self.grid.to_world(np.average(index, axis=0, weights=self.shares))

    @property
    def diameter(self) -> float:
        """In mm, of the ball of the same volume, or in a slice the disc of the same area."""
        size = self.grid.voxel_size
        if self.grid.shape[2] == 1:
            return float(np.sqrt(self.shares.sum() * size[:2].prod() * 4 / np.pi))
        return float(np.cbrt(self.shares.sum() * size.prod() * 6 / np.pi))


class _Patch:
    """The least-squares problem for a change of the image within `reach` mm of one voxel."""

    def __init__(self, fit: TissueFit, seed: Ints, reach: float) -> None:
        grid = fit.grid
        half = np.ceil(reach / grid.voxel_size).astype(int)
        low, high = np.maximum(seed - half, 0), np.minimum(seed + half + 1, grid.shape)
        self._shape = tuple(high - low)
        self._padded = tuple(fft.next_fast_len(3 * size // 2, real=True) for size in self._shape)
        index = np.indices(self._shape).reshape(3, -1).T + low
        self.voxels = np.ravel_multi_index(tuple(index.T), grid.shape)
        self.positions = ((index - seed) * grid.voxel_size)[:, np.array(grid.shape) > 1]
        self._tissue = np.maximum(fit.image.ravel()[self.voxels], 0)
        self._scale = np.sqrt(fit.pilot.curvature.ravel()[self.voxels]).astype(np.float32)
        self._transfer = _transfer_function(fit.pilot, seed, self._padded)

        tents = fit.design[self.voxels]
        near = tents.sum(axis=0) > 0.1
        tents, held = tents[:, near].toarray().T, np.diag((near * fit.precision)[near])
        curved = np.array([self._curvature(tent) for tent in tents])
        values, vectors = np.linalg.eigh(curved @ tents.T + held)
        kept = values > 1e-5 * values.max()
        whitening = (vectors[:, kept] / np.sqrt(values[kept])).T
        self._score = fit.score.ravel()[self.voxels]
        self._absorbed = np.ascontiguousarray((whitening @ curved).T)

    def _curvature(self, change: Floats) -> Floats:
        scaled = (self._scale * change.astype(np.float32)).reshape(self._shape)
        padded = fft.irfftn(fft.rfftn(scaled, self._padded) * self._transfer, self._padded)
        return self._scale * padded[tuple(slice(size) for size in self._shape)].ravel()

    def gains(self, shares: Floats) -> list[tuple[float, float]]:
        """Twice the gain in log-likelihood, and the contrast, if the tissues there are replaced.

        Then the same if they are scaled.
        """
        filled = np.flatnonzero(shares)
        changes = np.array([shares, shares * self._tissue])
        curved = np.array([self._curvature(change)[filled] for change in changes])
        changes = changes[:, filled]
        absorbed = changes @ self._absorbed[filled]
        # u stands for a uniform lesion, and t for the tissues under it.
        (uu, ut), (_, tt) = changes @ curved.T - absorbed @ absorbed.T
        u, t = changes @ self._score[filled]
        if min(uu, tt) <= 0:
            return [(0.0, 0.0)] * 2
        level, factor = max((u + ut) / uu, 0.0), max(t / tt, -1.0)
        contrast = level * changes[0].sum() / changes[1].sum() - 1
        replaced = level * (2 * (u + ut) - level * uu) - 2 * t - tt
        return [(replaced, contrast), (factor * (2 * t - factor * tt), factor)]


def find_outline(fit: TissueFit, seed: Ints, radius: float) -> Outline:
    """Grow an outline from a ball of `radius` mm at the voxel with index `seed`."""
    grid = fit.grid
    edge = float(grid.voxel_size[:2].mean())
    radius = max(radius, 1.5 * edge)
    reach = max(24.0, 3 * radius)
    patch = _Patch(fit, seed, reach)
    head = fit.head.ravel()[patch.voxels]
    dimensions = patch.positions.shape[1]
    upper = np.triu_indices(dimensions)

    def shares_of(parameters: Floats) -> tuple[Floats, float]:
        """From the centre (in radii) and the matrix logarithm of the semi-axes; and their cost."""
        logarithm = np.zeros((dimensions, dimensions))
        logarithm[upper] = parameters[dimensions:]
        stretch, axes = np.linalg.eigh(logarithm, UPLO="U")
        semi_axes = np.clip(
            radius * np.exp(stretch), max(SMALLEST_RADIUS_MM, 1.25 * edge), 0.8 * reach
        )
        squares = ((patch.positions - radius * parameters[:dimensions]) @ axes) ** 2 + 1e-9
        level = np.sqrt(squares @ semi_axes**-2)
        depth = (1 - level) * level / np.sqrt(squares @ semi_axes**-4)
        cost = dimensions * np.var(stretch) / _SHAPE_SD**2
        return np.clip(0.5 + depth / edge, 0, 1) * head, float(cost)

    def loss(parameters: Floats) -> float:
        shares, cost = shares_of(parameters)
        return cost - max(patch.gains(shares))[0]

    size = dimensions + len(upper[0])
    simplex = np.vstack([np.zeros(size), 0.25 * np.eye(size)])
    options = {"initial_simplex": simplex, "xatol": 0.02, "fatol": 0.1, "maxfev": 40 * size}
    best = optimize.minimize(loss, simplex[0], method="Nelder-Mead", options=options)
    shares, _ = shares_of(best.x)
    replaced, scaled = patch.gains(shares)
    filled = shares > _FINEST_SHARE
    return Outline(
        grid,
        patch.voxels[filled],
        shares[filled],
        scaled > replaced,
        -best.fun,
        max(replaced, scaled)[1],
    )


def _transfer_function(pilot: Pilot, seed: Ints, padded: tuple[int, ...]) -> Floats:
    """The real FFT of H scaled to a unit diagonal, from its response to the voxel `seed`."""
    support = pilot.model.support
    spike = np.zeros(support.shape)
    spike[tuple(seed)] = 1
    scale = np.sqrt(pilot.curvature.astype(float) * support * pilot.curvature[tuple(seed)])
    response = np.divide(pilot.hessian(spike), scale, out=np.zeros_like(scale), where=scale > 0)

    def at_lags(values: Floats) -> Floats:
        """`values` around the seed, which moves to index 0, and zero beyond the grid."""
        wide = np.pad(values, [(size // 2, size) for size in padded])
        box = tuple(slice(at, at + size) for at, size in zip(seed, padded, strict=True))
        around = fft.ifftshift(wide[box])
        return around + np.roll(np.flip(around), 1, axis=(0, 1, 2))

    # H is even, so a lag that leaves the grid is known from the opposite one.
    even = at_lags(response) / np.maximum(at_lags(support.astype(float)), 1)
    return np.maximum(fft.rfftn(even).real, 0.01 * even.max()).astype(np.float32)
