"""Spectral analysis (Cunningham and Jones, 1993) and DEPICT (Gunn et al., 2002).

Both minimise ‖y − Φw‖² + λ‖w‖₁ over a basis of exponentials: the first with λ = 0 and w ≥ 0, the
second with w of either sign. That is the first's problem on the columns [Φ, −Φ], so one
solver serves both.
"""

from dataclasses import replace

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.kinetics.dictionary import Dictionary
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.model import Model, Survey
from petbayes.kinetics.nnls import Supports, nonnegative
from petbayes.kinetics.options import Options
from petbayes.kinetics.result import Fit, Status

PENALTIES = np.geomspace(1e-4, 0.1, 19)
"""What cross-validation chooses from. Curves and columns have unit norm, so λ has no unit."""

DEFAULT_PENALTY = 1e-3

_VALIDATED_CURVES = 100


class Spectral(Model):
    """Non-negative least squares on a basis of exponentials."""

    least_frames = 6

    def __init__(self, drive: Drive, weights: Floats, options: Options | None = None) -> None:
        super().__init__(drive, weights, options)
        self.dictionary = Dictionary.of(self)

    def solve(self, projections: Floats, energy: Floats) -> Supports:
        """From Φᵀy and yᵀy: the supports, their amplitudes and sizes, the RSS and the status."""
        return nonnegative(self.dictionary.gram, projections, energy)

    def fit_block(self, curves: Floats, detail: bool) -> Fit:
        projections, energy = self.dictionary.project(self.tissue(curves))
        support, amplitudes, sizes, residual, status = self.solve(projections, energy)
        status[sizes == 0] = Status.FAILED
        return self.dictionary.summarise(self, support, amplitudes, sizes, residual, status, detail)


class Depict(Spectral):
    """Basis pursuit denoising, with one penalty for the whole scan."""

    block_size = 1024

    def __init__(self, drive: Drive, weights: Floats, options: Options | None = None) -> None:
        super().__init__(drive, weights, options)
        count = len(self.dictionary.gram)
        # Every column appears with both signs, except that blood cannot be negative.
        self.columns = np.r_[:count, int(not drive.is_reference) : count]
        self.signs = np.where(np.arange(len(self.columns)) < count, 1.0, -1.0)
        self.gram = self.dictionary.gram[np.ix_(self.columns, self.columns)]
        self.gram *= np.outer(self.signs, self.signs)

    def solve(self, projections: Floats, energy: Floats) -> Supports:
        penalty = DEFAULT_PENALTY if self.options.penalty is None else self.options.penalty
        signed = projections.take(self.columns, axis=1) * self.signs
        support, amplitudes, sizes, residual, status = nonnegative(
            self.gram, signed, energy, penalty
        )
        return self.columns[support], amplitudes * self.signs[support], sizes, residual, status

    @classmethod
    def choose(cls, survey: Survey, options: Options) -> Options:
        if options.penalty is not None:
            return options
        sample = survey.curves[:: -(-len(survey.curves) // _VALIDATED_CURVES)]
        errors = cls(survey.drive, survey.weights, options).leave_one_out(sample)
        return replace(options, penalty=float(PENALTIES[errors.argmin()]))

    def leave_one_out(self, curves: Floats) -> Floats:
        """(PENALTIES,) the weighted squared error with which fits predict an omitted frame."""
        curves = self.tissue(curves)
        projections, energy = self.dictionary.project(curves)
        projections = projections.take(self.columns, axis=1) * self.signs
        basis = self.dictionary.curves[self.columns] * self.signs[:, None]
        errors = np.zeros(len(PENALTIES))
        for frame in np.flatnonzero(self.weights):
            row, measured, weight = basis[:, frame], curves[:, frame], self.weights[frame]
            gram = self.gram - weight * np.outer(row, row)
            others = projections - weight * np.outer(measured, row)
            for place, penalty in enumerate(PENALTIES):
                support, amplitudes, *_ = nonnegative(gram, others, energy, penalty)
                predicted = (row[support] * amplitudes).sum(axis=1)
                errors[place] += weight * np.sum((measured - predicted) ** 2)
        return errors
