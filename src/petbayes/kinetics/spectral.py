"""Spectral analysis (Cunningham and Jones, 1993) and DEPICT (Gunn et al., 2002).

Both minimise ‖y − Φw‖² + λ‖w‖₁ over a basis of exponentials: the first with λ = 0 and w ≥ 0, the
second with w of either sign. That is the first's problem on the columns [Φ, −Φ], so one
solver serves both.
"""

from dataclasses import replace

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.kinetics.dictionary import Sparse, SparseModel
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.model import Survey
from petbayes.kinetics.nnls import nonnegative
from petbayes.kinetics.options import Options

PENALTIES = np.geomspace(1e-4, 0.1, 19)
"""What cross-validation chooses from. Curves and columns have unit norm, so λ has no unit."""

DEFAULT_PENALTY = 1e-3

_VALIDATED_CURVES = 100


class Spectral(SparseModel):
    """Non-negative least squares on a basis of exponentials."""

    def solve(self, tissue: Floats) -> Sparse:
        return nonnegative(self.dictionary.gram, *self.dictionary.project(tissue))


class Depict(SparseModel):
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

    def solve(self, tissue: Floats) -> Sparse:
        penalty = DEFAULT_PENALTY if self.options.penalty is None else self.options.penalty
        found = nonnegative(self.gram, *self._project(tissue), penalty)
        amplitudes = found.amplitudes * self.signs[found.support]
        return found._replace(support=self.columns[found.support], amplitudes=amplitudes)

    def _project(self, tissue: Floats) -> tuple[Floats, Floats]:
        projections, energy = self.dictionary.project(tissue)
        return projections.take(self.columns, axis=1) * self.signs, energy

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
        projections, energy = self._project(curves)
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
