"""Compartment models, fitted by weighted least squares from a global start."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

import numpy as np

from petbayes.core.arrays import Floats, Ints
from petbayes.core.errors import InputError
from petbayes.kinetics.drive import TABLE_SIZE, TABLE_START, TABLE_STEP, Drive
from petbayes.kinetics.k2prime import pooled_k2prime, required_k2prime
from petbayes.kinetics.model import FASTEST_RATE, Model, Survey
from petbayes.kinetics.nonlinear import ExponentialSum, Solution
from petbayes.kinetics.options import Options
from petbayes.kinetics.propagation import propagate
from petbayes.kinetics.result import Estimate, Fit, Spectrum, Status
from petbayes.kinetics.spectra import MOST_BLOOD

LEAST_WASHOUT = 0.05
"""The slowest rate of a reversible model × the scan's length. Anything slower is trapping."""


class Compartments(Model):
    """curve = Σ a_k·(input ⊗ exp(−ν_k·t)) + a₀·∫input + d·(whole blood or the reference).

    A subclass says which of these terms it has, and what its parameters make of them. The
    unknowns come in the order a_k, a₀, d, ν_k.
    """

    block_size = 2048
    count = 1
    """Exponentials whose rate is unknown."""
    trapping = False
    """Whether there is an a₀."""
    free_rates: ClassVar[bool] = False
    """Whether the rates may go down to trapping, rather than stop where a basis would."""

    def __init__(self, drive: Drive, weights: Floats, options: Options | None = None) -> None:
        super().__init__(drive, weights, options)
        self.solver = ExponentialSum(
            self.table(),
            self.fixed_columns(),
            self.weights,
            count=self.count,
            rate_range=self.rate_range,
            signed=self.signed,
        )
        if self.solver.freedom < 1:
            raise InputError(
                f"Only {self.frame_count} frames have a weight.",
                f"The model needs {self.frame_count - self.solver.freedom + 1}: choose a simpler.",
            )

    @property
    def signed(self) -> bool:
        """Whether amplitudes may be negative."""
        return self.drive.is_reference

    @property
    def rate_range(self) -> tuple[float, float]:
        if not self.free_rates:
            return super().rate_range
        slowest = LEAST_WASHOUT / self.drive.frames.end[-1]
        # With one tissue the rate is k2, which flow tracers take past any second tissue's.
        return slowest, max(FASTEST_RATE if self.count > 1 or self.trapping else 0.1, 10 * slowest)

    def table(self) -> Floats:
        """(TABLE_SIZE, frames) the curve of a unit amplitude at each rate of `Drive.table`."""
        return self.drive.table

    def fixed_columns(self) -> Floats:
        """(columns, frames) the curves of a₀ and d, where the model has them."""
        columns = [self.drive.integral] if self.trapping else []
        if self.drive.is_reference:
            columns.append(self.drive.mean)
        elif self.fits_blood and self.drive.blood is not None:
            columns.append(self.drive.blood)
        return np.reshape(columns, (-1, len(self.weights)))

    @abstractmethod
    def constants(self, amplitudes: Floats, rates: Floats, direct: Floats) -> dict[str, Floats]:
        """The parameters, main one first, of the tissue's (k, ...) amplitudes and rates per minute.

        a₀ is the last amplitude, at a rate of zero. `direct` is d.
        """

    def terms(self, unknowns: Floats) -> tuple[Floats, Floats, Floats]:
        """The arguments of `constants` from (p, ...) unknowns."""
        size = self.count + self.trapping
        amplitudes, rates = 60 * unknowns[:size], 60 * unknowns[-self.count :]
        if self.trapping:
            rates = np.concatenate([rates, np.zeros_like(rates[:1])])
        direct = unknowns[size] if len(unknowns) > size + self.count else np.zeros_like(rates[0])
        if self.fits_blood:
            amplitudes = amplitudes / np.where(direct < MOST_BLOOD, 1 - direct, np.nan)
        return amplitudes, rates, direct

    def _parameters(self, unknowns: Floats) -> dict[str, Floats]:
        amplitudes, rates, direct = self.terms(unknowns)
        parameters = self.constants(amplitudes, rates, direct)
        return parameters | {"vB": direct} if self.fits_blood else parameters

    def _curves(self, unknowns: Floats) -> dict[str, Floats]:
        amplitudes, rates, direct = self.terms(unknowns)
        columns = self.drive.basis(rates.ravel() / 60)[0].T.reshape(*rates.shape, -1)
        tissue, direct = (amplitudes[..., None] / 60 * columns).sum(axis=0), direct[..., None]
        if self.drive.blood is None:
            return {"curve": tissue + direct * self.drive.mean}
        return {"curve": self.with_blood((1 - direct) * tissue + direct * self.drive.blood)}

    def fit_block(self, curves: Floats, detail: bool) -> Fit:
        typical = self.options.start_rates
        # A region that traps the tracer, in a brain that does not, lacks the slowest rate.
        start = None if typical is None else np.sort(typical)[-self.count :] / 60
        solution = self.solver.fit(self.tissue(curves), start)
        unknowns, frames, freedom = solution.unknowns, self.frame_count, self.solver.freedom
        parameters = propagate(self._parameters, unknowns, solution.spread, freedom)
        residual_sum = solution.residual_sum * self.tissue_share**2
        mean_square = np.maximum(residual_sum / frames, np.finfo(float).tiny)
        parameters["AIC"] = Estimate(frames * np.log(mean_square) + 2 * len(unknowns))
        amplitudes, rates, _ = self.terms(unknowns)
        fit = Fit(
            parameters,
            self._status(solution, next(iter(parameters.values()))),
            order=np.count_nonzero(amplitudes, axis=0).astype(float),
            noise_variance=residual_sum / freedom,
        )
        if not detail:
            return fit
        curve = propagate(self._curves, unknowns, solution.spread, freedom)["curve"]
        return replace(fit, curve=curve, spectrum=Spectrum(rates.T, amplitudes.T))

    def _status(self, solution: Solution, main: Estimate) -> Ints:
        present = solution.unknowns[: self.count + self.trapping] != 0
        bound = solution.bound * present[: self.count]
        status = np.where(solution.converged, Status.OK, Status.NOT_CONVERGED).astype(np.uint8)
        status[bound.any(axis=0) | ~present.all(axis=0)] = Status.AT_BOUND
        failed = ~np.isfinite(main.value + solution.residual_sum)
        if not self.signed:
            failed |= ~present.any(axis=0)
        if self.free_rates:  # much goes into a compartment that should empty, and nothing leaves
            errors = np.linalg.norm(solution.spread[: self.count], axis=1)
            failed |= ((bound < 0) & (solution.unknowns[: self.count] > 3 * errors)).any(axis=0)
        status[failed] = Status.FAILED
        return status


class OneTissue(Compartments):
    """h(t) = K1·exp(−k2·t), and V_T = K1/k2."""

    free_rates = True

    def constants(self, amplitudes: Floats, rates: Floats, direct: Floats) -> dict[str, Floats]:
        return {"VT": amplitudes[0] / rates[0], "K1": amplitudes[0], "k2": rates[0]}


class TwoTissue(Compartments):
    """Two reversible tissues in series: V_T = K1/k2·(1 + k3/k4)."""

    count = 2
    free_rates = True

    def constants(self, amplitudes: Floats, rates: Floats, direct: Floats) -> dict[str, Floats]:
        constants = _rate_constants(amplitudes, rates)
        # Where the fit needs one tissue only, k3 is zero and k4 could be anything.
        k4 = np.where(amplitudes.all(axis=0), rates[0] * rates[1] / constants["k2"], np.nan)
        return {"VT": (amplitudes / rates).sum(axis=0), **constants, "k4": k4}


class TwoTissueIrreversible(Compartments):
    """Two tissues, the second of which keeps the tracer: Ki = K1·k3/(k2 + k3)."""

    trapping = True
    free_rates = True

    def constants(self, amplitudes: Floats, rates: Floats, direct: Floats) -> dict[str, Floats]:
        return {"Ki": amplitudes[1], **_rate_constants(amplitudes, rates)}


def _rate_constants(amplitudes: Floats, rates: Floats) -> dict[str, Floats]:
    """K1, k2 and k3 of two tissues in series, from the two terms of their impulse response."""
    k1, outflow = amplitudes.sum(axis=0), (amplitudes * rates).sum(axis=0)
    k3 = amplitudes.prod(axis=0) * (rates[0] - rates[1]) ** 2 / (k1 * outflow)
    return {"K1": k1, "k2": outflow / k1, "k3": k3}


class Exponentials(Compartments):
    """Nonlinear least squares as Peng et al. (2008) use it: a set number of exponentials.

    Every curve of a scan starts from the rates that fit the brain's mean curve.
    """

    def __init__(self, drive: Drive, weights: Floats, options: Options | None = None) -> None:
        options = options or Options()
        self.trapping = bool(options.trapped)
        self.count = max((options.order or 2) - self.trapping, 1)
        super().__init__(drive, weights, options)

    @classmethod
    def choose(cls, survey: Survey, options: Options) -> Options:
        model = cls(survey.drive, survey.weights, options)
        rates = model.solver.fit(model.tissue(survey.brain[None])).unknowns[-model.count :, 0]
        return replace(options, start_rates=tuple((60 * rates).tolist()))

    def constants(self, amplitudes: Floats, rates: Floats, direct: Floats) -> dict[str, Floats]:
        reference = self.drive.is_reference
        if self.trapping:
            main = {"Kiref" if reference else "Ki": amplitudes[-1]}
        else:
            volume = (amplitudes / rates).sum(axis=0)
            main = {"BPND": direct + volume - 1} if reference else {"VT": volume}
        return main | ({"R1": direct} if reference else {"K1": amplitudes.sum(axis=0)})


class Srtm(Compartments):
    """The simplified reference tissue model: R1·C_R + (k2 − R1·k2a)·C_R ⊗ exp(−k2a·t).

    BP_ND = k2/k2a − 1, and the reference's efflux rate is k2′ = k2/R1.
    """

    def constants(self, amplitudes: Floats, rates: Floats, direct: Floats) -> dict[str, Floats]:
        k2 = amplitudes[0] + direct * rates[0]
        return {
            "BPND": k2 / rates[0] - 1,
            "R1": direct,
            "k2": k2,
            "k2a": rates[0],
            "k2prime": k2 / direct,
        }


class Srtm2(Srtm):
    """SRTM with one k2′ for the whole scan: R1·(C_R + (k2′ − k2a)·C_R ⊗ exp(−k2a·t))."""

    @classmethod
    def choose(cls, survey: Survey, options: Options) -> Options:
        if options.k2prime:
            return options
        fit = Srtm(survey.drive, survey.weights, options).fit(survey.means)
        return replace(options, k2prime=pooled_k2prime(fit, survey.sizes))

    @property
    def signed(self) -> bool:
        return False

    def table(self) -> Floats:
        rates = np.exp(TABLE_START + TABLE_STEP * np.arange(TABLE_SIZE))
        k2prime = required_k2prime(self.options) / 60
        return self.drive.mean + (k2prime - rates[:, None]) * self.drive.table

    def fixed_columns(self) -> Floats:
        return np.empty((0, len(self.weights)))

    def terms(self, unknowns: Floats) -> tuple[Floats, Floats, Floats]:
        direct, rates = unknowns[0], 60 * unknowns[1:]
        return direct * (required_k2prime(self.options) - rates), rates, direct

    def constants(self, amplitudes: Floats, rates: Floats, direct: Floats) -> dict[str, Floats]:
        constants = super().constants(amplitudes, rates, direct)
        return {name: value for name, value in constants.items() if name != "k2prime"}
