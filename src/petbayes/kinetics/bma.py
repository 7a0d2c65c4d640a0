"""Bayesian model averaging over all models of one or two exponentials.

Both orders have the same prior mass, the rates a log-uniform prior, and the amplitudes a flat one
on the scale of the curve. Amplitudes and noise integrate out, which leaves a support S of k columns
the weight π_S·(k − 1)!·(√π/‖y‖)^k·Γ((m − k)/2)·det(G_S)^(−½)·RSS^(−(m − k)/2).
"""

from dataclasses import replace

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.kinetics.candidates import LEAST_MISFIT, Candidates, Posterior
from petbayes.kinetics.dictionary import Sparse
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.model import Model
from petbayes.kinetics.options import Options
from petbayes.kinetics.result import Estimate, Fit, Spectrum, Status, gather
from petbayes.kinetics.spectra import MOST_BLOOD

VB_SD = 0.02
"""The prior sd of a curve's blood volume about that of its region or cluster."""

_GRIDS = (32, 56, 80, 112, 160, 224)  # rates: the more precise a curve, the more it needs
_COARSEST_NOISE = 0.008  # a frame's noise over the curve's norm, above which the first grid will do
_RIDGES = 8.0 ** np.arange(-7, 4)
_SMOOTH_SHAPES = 7  # that span every curve of the basis, so that the rest of a curve is its noise


class Averaging(Model):
    """The posterior mean and sd of the parameters, and the probability of each model order."""

    block_size = 16384
    least_frames = 8

    def __init__(self, drive: Drive, weights: Floats, options: Options | None = None) -> None:
        # Two exponentials leave none to spare that could stand in for blood.
        super().__init__(drive, weights, options and replace(options, tissue_rate=None))
        self.log_rates = np.log(np.geomspace(*self.rate_range, 64))
        root = np.sqrt(self.weights)[:, None]
        columns = np.column_stack([drive.direct, drive.basis(np.exp(self.log_rates))[0]]) * root
        columns /= np.linalg.norm(columns, axis=0)
        steps = np.linalg.norm(np.diff(columns[:, 1:]), axis=0)
        # V_T hangs on the slow rates, so they get more of the grid than their arc length would.
        self.arc = np.append(0, np.cumsum(steps / steps.sum() + np.linspace(2, 0, 63) / 126))
        shapes = np.linalg.svd(columns, full_matrices=False)[0]
        self.shapes = shapes[:, : min(_SMOOTH_SHAPES, self.frame_count - 3)] * root
        self.usual_vb = (self.options.usual_vb or 0.0) if self.fits_blood else 0.0
        self._known: dict[tuple[int, int], Candidates] = {}

    def fit_block(self, curves: Floats, detail: bool) -> Fit:
        """Sort the curves by their noise, which sets the grid of rates and the pull on vB."""
        tissue = self.tissue(curves) - self.usual_vb * self.drive.direct
        energy = np.einsum("ij,ij->i", tissue * self.weights, tissue) + np.finfo(float).tiny
        smooth = tissue @ self.shapes
        left = np.maximum(energy - np.einsum("ij,ij->i", smooth, smooth), LEAST_MISFIT * energy)
        noise = left / (self.frame_count - self.shapes.shape[1])
        finer = np.log2(_COARSEST_NOISE**2 * energy / noise) / 1.5 + 1
        grid = np.clip(finer, 0, len(_GRIDS) - 1).astype(int) * (self.options.bases is None)
        ridge = noise / (VB_SD**2 * (self.drive.direct**2 @ self.weights))
        pull = np.searchsorted(np.sqrt(_RIDGES[1:] * _RIDGES[:-1]), ridge) * self.fits_blood

        kinds, parts = pull * len(_GRIDS) + grid, []
        for kind in np.flatnonzero(np.bincount(kinds)):
            rows = np.flatnonzero(kinds == kind)
            candidates = self._candidates(grid[rows[0]], pull[rows[0]], keep=len(curves) > 64)
            posterior = candidates.posterior(tissue[rows], energy[rows], detail)
            fit = self._summarise(candidates, posterior)
            parts.append((rows, self._with_detail(fit, candidates, posterior) if detail else fit))
        return gather(parts, np.zeros(len(curves), np.uint8))

    def _candidates(self, grid: int, pull: int, keep: bool) -> Candidates:
        """The models on rates that lie evenly along the path of the normalised column."""
        if (grid, pull) in self._known:
            return self._known[grid, pull]
        count = self.options.bases or _GRIDS[grid]
        points = np.interp(np.linspace(0, self.arc[-1], 2 * count + 1), self.arc, self.log_rates)
        rates, mass = np.exp(points[1::2]), np.diff(points[::2])
        if self.options.trapped:
            rates, mass = np.append(0.0, rates), np.append(mass.sum(), mass)
        ridge = _RIDGES[pull] if self.fits_blood else 0.0
        candidates = Candidates.of(self, rates, mass / mass.sum(), ridge)
        if keep:  # a cluster's curves come back for them; a region's do not
            self._known[grid, pull] = candidates
        return candidates

    def _summarise(self, candidates: Candidates, posterior: Posterior) -> Fit:
        mean, variance, two = posterior.mean.copy(), posterior.variance.copy(), posterior.two
        status = np.where(posterior.noise > 0, Status.OK, Status.FAILED).astype(np.uint8)
        if self.fits_blood:  # V_T and K1 are per volume of tissue
            mean[-1] += self.usual_vb
            status[mean[-1] >= MOST_BLOOD] = Status.FAILED
            tissue_share = 1 - np.minimum(mean[-1], MOST_BLOOD)
            mean[:-1] /= tissue_share
            variance[:-1] += mean[:-1] * (2 * posterior.covariance + mean[:-1] * variance[-1])
            variance[:-1] /= tissue_share**2
        sd, freedom = np.sqrt(np.maximum(variance, 0)), self.frame_count - 4
        least = -np.inf if self.drive.is_reference else 0.0
        parameters = {
            name: Estimate.student(mean[row] - (name == "BPND"), sd[row], freedom, least)
            for row, name in enumerate(candidates.names)
        }
        parameters |= {"P_order1": Estimate(1 - two), "P_order2": Estimate(two)}
        noise = posterior.noise * self.tissue_share**2
        return Fit(parameters, status, 1.0 + (two > 0.5), noise)

    def _with_detail(self, fit: Fit, candidates: Candidates, posterior: Posterior) -> Fit:
        """Add the mean curve and spectrum. The curve's band is that of the likeliest model."""
        dictionary, amplitudes = candidates.dictionary, posterior.amplitudes
        used, freedom = slice(amplitudes.shape[1]), self.frame_count - 4
        fitted = amplitudes @ dictionary.curves[used] + self.usual_vb * self.drive.direct
        support = 1 + posterior.best.T.copy()
        shared = np.abs(amplitudes[:, 1:]).mean(axis=1) * amplitudes.shape[1] / 2 + 1e-30
        likeliest = (support, np.column_stack([shared, shared]), 1 + np.ptp(support, 1).clip(0, 1))
        found = Sparse(*likeliest, posterior.noise * freedom, fit.status.copy())
        band = dictionary.summarise(self, found, True).curve
        assert band is not None
        assert band.sd is not None

        share = 1 - fit["vB"].value[:, None].clip(0, MOST_BLOOD) if self.fits_blood else 1.0
        natural = (60 * amplitudes * dictionary.scales[used] / share)[:, 1:]
        rates = np.broadcast_to(60 * dictionary.rates[used][1:], natural.shape)
        curve = Estimate.student(self.with_blood(fitted), band.sd, freedom)
        return replace(fit, curve=curve, spectrum=Spectrum(rates, natural))
