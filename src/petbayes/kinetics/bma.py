"""Bayesian model averaging over all models of one or two exponentials.

Both orders have the same prior mass, the rates a log-uniform prior, and the amplitudes a flat one
on the scale of the curve. Amplitudes and noise integrate out, which leaves a support S of k columns
the weight π_S·(k − 1)!·(√π/‖y‖)^k·Γ((m − k)/2)·det(G_S)^(−½)·RSS^(−(m − k)/2).
"""

import math
from dataclasses import replace

import numpy as np

from petbayes.core.arrays import Floats, Ints
from petbayes.kinetics.dictionary import Dictionary
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.mixture import Mixture, average
from petbayes.kinetics.model import Model
from petbayes.kinetics.options import Options
from petbayes.kinetics.result import Estimate, Fit, Spectrum, Status, gather
from petbayes.kinetics.spectra import MERGE_FACTOR, MOST_BLOOD

VB_SD = 0.02
"""The prior sd of a curve's blood volume about that of its region or cluster."""

_GRIDS = np.array([40, 56, 80, 112, 160, 224])  # rates: the more precise a curve, the more it needs
_COARSEST_NOISE = 0.008  # a frame's noise over the curve's norm, above which the first grid will do
_LEAST_MISFIT = 3e-6  # of a curve's squared norm: single precision resolves no less
_SMOOTH_SHAPES = 7  # that span every curve of the basis, so that the rest of a curve is its noise


class Averaging(Model):
    """The posterior mean and sd of the parameters, and the probability of each model order."""

    block_size = 16384
    least_frames = 8

    def __init__(self, drive: Drive, weights: Floats, options: Options | None = None) -> None:
        super().__init__(drive, weights, options)
        self.log_rates = np.linspace(*np.log(self.rate_range), 64)
        self.root = np.sqrt(self.weights)
        self.direct = drive.mean if drive.blood is None else drive.blood
        columns = drive.basis(np.exp(self.log_rates))[0] * self.root[:, None]
        columns /= np.linalg.norm(columns, axis=0)
        steps = np.linalg.norm(np.diff(columns), axis=0)
        # V_T hangs on the slow rates, so they get more of the grid than their arc length would.
        self.arc = np.append(0, np.cumsum(steps / steps.sum() + np.linspace(2, 0, 63) / 126))
        span = np.column_stack(
            [columns, self.direct * self.root / np.linalg.norm(self.direct * self.root)]
        )
        shapes = np.linalg.svd(span, full_matrices=False)[0][
            :, : min(_SMOOTH_SHAPES, self.frame_count - 3)
        ]
        self.shapes = shapes * self.root[:, None]
        self.usual_vb = (self.options.usual_vb or 0.0) if self.fits_blood else 0.0

    def fit_block(self, curves: Floats, detail: bool) -> Fit:
        """Sort the curves by their noise, which sets the grid of rates and the pull on vB."""
        energy = curves**2 @ self.weights
        smooth = curves @ self.shapes
        left = np.maximum(energy - np.einsum("ij,ij->i", smooth, smooth), _LEAST_MISFIT * energy)
        noise = left / (self.frame_count - self.shapes.shape[1]) + np.finfo(float).tiny
        finer = np.log2(_COARSEST_NOISE**2 * energy / noise + 1e-9) / 1.5 + 1
        grid = np.clip(finer, 0, len(_GRIDS) - 1).astype(int) * (self.options.bases is None)
        pull = np.zeros(len(curves), int)
        if self.fits_blood:
            ratio = noise / (VB_SD**2 * (self.direct**2 @ self.weights))
            pull = np.clip(np.rint(np.log2(ratio) / 2), -10, 5).astype(int)

        kinds, parts = (pull + 10) * len(_GRIDS) + grid, []
        for kind in np.flatnonzero(np.bincount(kinds)):
            rows = np.flatnonzero(kinds == kind)
            count = self.options.bases or _GRIDS[grid[rows[0]]]
            ridge = 4.0 ** pull[rows[0]] if self.fits_blood else 0.0
            parts.append((rows, self._average(curves[rows], count, ridge, detail)))
        return gather(parts, np.zeros(len(curves), np.uint8))

    def _grid(self, count: int) -> tuple[Floats, Floats]:
        """Rates that lie evenly along the path of the normalised column, and their prior mass."""
        points = np.interp(np.linspace(0, self.arc[-1], 2 * count + 1), self.arc, self.log_rates)
        rates, mass = np.exp(points[1::2]), np.diff(points[::2])
        if self.options.trapped:
            rates, mass = np.append(0.0, rates), np.append(mass.sum(), mass)
        return rates, mass / mass.sum()

    def _average(self, curves: Floats, count: int, ridge: float, detail: bool) -> Fit:
        """Integrate the direct column out, under a prior of precision `ridge`; average the rest."""
        rates, mass = self._grid(count)
        dictionary, basis = Dictionary.of(self, rates), slice(1, 1 + len(rates))
        tissue = self.tissue(curves) - self.usual_vb * self.direct
        weighted = tissue * self.weights
        energy = np.einsum("ij,ij->i", weighted, tissue)
        norm = np.sqrt(energy) + np.finfo(float).tiny
        keep = dictionary.gram[0, 0] / (1 + ridge)
        overlap, direct = dictionary.gram[0, basis], keep * weighted @ dictionary.curves[0] / norm
        gram = dictionary.gram[basis, basis] - keep * np.outer(overlap, overlap)
        lengths = np.sqrt(np.maximum(np.diag(gram), 1e-12))
        columns = (
            dictionary.curves[basis] - keep * np.outer(overlap, dictionary.curves[0])
        ) / lengths[:, None]
        projections = (columns @ weighted.T / norm).astype(np.float32)
        left = 1 + _LEAST_MISFIT - direct**2 * (1 + ridge)

        # The direct amplitude is the last readout, and moves against every other amplitude.
        names = dictionary.names[:-1] if keep else dictionary.names
        places = [0, len(names) - 1, len(dictionary.names) - 1]
        of_direct = dictionary.readouts[0, places]
        readouts = (
            dictionary.readouts[basis, places].T - keep * np.outer(of_direct, overlap)
        ) / lengths
        unit = np.abs(readouts).max(axis=1, keepdims=True) + np.finfo(float).tiny
        problem = (gram / np.outer(lengths, lengths), projections, left, readouts / unit)
        mixtures, shares = self._mixtures(problem, rates, mass / lengths, detail)

        def mixed(values: list[Floats]) -> Floats:
            return sum(
                (share * each for share, each in zip(shares, values, strict=True)),
                start=np.zeros(1),
            )

        mean = mixed([each.mean for each in mixtures])
        apart = [each.mean - mean for each in mixtures]
        variance = mixed([each.variance + d * d for each, d in zip(mixtures, apart, strict=True)])
        covariance = mixed(
            [each.covariance + d * d[-1] for each, d in zip(mixtures, apart, strict=True)]
        )
        freedom = self.frame_count - 4
        noise = mixed([each.least for each in mixtures]) * energy / freedom
        unit, of_direct = unit * norm, of_direct[:, None]
        mean = mean * unit + of_direct * direct * norm
        variance = variance * unit**2 + keep * noise * of_direct**2
        covariance = covariance * unit * unit[-1] + keep * noise * of_direct * of_direct[-1]

        status = np.where(shares.sum(axis=0) > 0, Status.OK, Status.FAILED).astype(np.uint8)
        tissue_share = np.ones(len(curves))
        if self.fits_blood:
            mean[-1] += self.usual_vb
            status[mean[-1] >= MOST_BLOOD] = Status.FAILED
            tissue_share = 1 - np.minimum(mean[-1], MOST_BLOOD)
            mean[:-1] /= tissue_share
            variance[:-1] += mean[:-1] * (2 * covariance[:-1] + mean[:-1] * variance[-1])
            variance[:-1] /= tissue_share**2
        mean[:-1] -= names[0] == "BPND"
        sd = np.sqrt(np.maximum(variance, 0))
        parameters = {
            dictionary.names[place]: Estimate.student(mean[row], sd[row], freedom)
            for row, place in enumerate(places)
        }
        two = shares[2:].sum(axis=0)
        parameters |= {"P_order1": Estimate(1 - two), "P_order2": Estimate(two)}
        fit = Fit(parameters, status, 1.0 + (two > 0.5), noise * (1 - (self.options.vb or 0)) ** 2)
        if not detail:
            return fit

        amplitudes = mixed([each.amplitudes for each in mixtures]) * norm / lengths[:, None]
        fitted = amplitudes.T @ (columns * lengths[:, None]) + np.outer(
            direct * norm, dictionary.curves[0]
        )
        fitted = self.with_blood(fitted + self.usual_vb * self.direct)
        best = np.choose(shares.argmax(axis=0), [each.best for each in mixtures])
        band = _band(self, dictionary, best, amplitudes, noise * freedom)
        natural = 60 * amplitudes.T * dictionary.scales[basis] / tissue_share[:, None]
        spectrum = Spectrum(np.broadcast_to(60 * rates, natural.shape), natural)
        return replace(fit, curve=Estimate.student(fitted, band, freedom), spectrum=spectrum)

    def _mixtures(
        self,
        problem: tuple[Floats, Floats, Floats, Floats],
        rates: Floats,
        mass: Floats,
        detail: bool,
    ) -> tuple[list[Mixture], Floats]:
        """Average over single rates, over pairs close enough to be one, and over true pairs.

        Returns the three mixtures, and (3, n) their probabilities.
        """
        pairs = np.array(np.triu_indices(len(rates), 1))
        close = rates[pairs[1]] < MERGE_FACTOR * rates[pairs[0]]
        close[0] = True  # neither set may be empty
        sets = [np.tile(np.arange(len(rates)), (2, 1)), pairs[:, close], pairs[:, ~close]]
        mixtures, logs = [], []
        for supports, size in zip(sets, (1, 2, 2), strict=True):
            freedom = self.frame_count - size - self.drive.is_reference
            prior = size * mass[supports[:size]].prod(axis=0)
            if supports.size:
                how = {"freedom": freedom, "signed": self.drive.is_reference, "detail": detail}
                mixtures.append(average(*problem, np.ascontiguousarray(supports), prior, **how))  # type: ignore[arg-type]
                # With either sign allowed, the amplitudes' prior spreads twice as wide.
                width = math.sqrt(math.pi) / (1 + self.drive.is_reference)
                logs.append(
                    mixtures[-1].log_mass + size * math.log(width) + math.lgamma(freedom / 2)
                )
        shares = np.exp(logs - np.maximum(np.max(logs, axis=0), -1e30))
        return mixtures, shares / np.maximum(shares.sum(axis=0), 1)


def _band(
    model: Model, dictionary: Dictionary, best: Ints, amplitudes: Floats, rss: Floats
) -> Floats:
    """(n, frames) the sd of the fitted curve, from the (2, n) columns of its likeliest model."""
    sizes, status = 1 + (best[0] != best[1]), np.zeros(len(rss), np.uint8)
    share = np.repeat(np.abs(amplitudes).sum(axis=0)[:, None] / 2, 2, axis=1) + 1e-30
    curve = dictionary.summarise(model, 1 + best.T.copy(), share, sizes, rss, status, True).curve
    assert curve is not None
    assert curve.sd is not None
    return curve.sd
