"""A Gaussian approximation of the counts, and the βs that make them most probable under it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from scipy import ndimage

from petbayes.core.arrays import Floats
from petbayes.core.errors import InputError
from petbayes.core.progress import task
from petbayes.core.threads import map_threads
from petbayes.reconstruction.em import default_subsets, osem
from petbayes.reconstruction.likelihood import CountModel
from petbayes.reconstruction.prior import Prior

P = TypeVar("P", bound=Prior)

_PILOT_UPDATES = 24
_ROUNDS, _STEPS_PER_ROUND = 8, 6
_LEAST_MEAN = 0.05  # of the mean count: emptier bins would get all the weight


@dataclass(frozen=True, eq=False)
class Pilot:
    """A rough image, and −ln p(y | x) ≈ ½·xᵀHx − bᵀx with each bin's variance taken from it.

    Attributes
    ----------
    image
        (i, j, k) a smoothed OSEM image.
    weights
        mult² over the variance, for each bin: H = Aᵀ·diag(weights)·A.
    pull, curvature
        (i, j, k) b, and the diagonal of H.
    """

    model: CountModel
    image: Floats
    weights: Floats
    pull: Floats
    curvature: Floats

    @classmethod
    def of(cls, model: CountModel) -> "Pilot":
        """Reconstruct the pilot image."""
        if not model.counts() > 0:
            raise InputError(
                "The sinogram holds no counts in the bins that are used.",
                "Check the prompts, and that the multiplicative factors are not zero.",
            )
        subsets = default_subsets(model.operator.shape[0], 8 if model.counts() > 1e4 else 1)
        image = osem(model, math.ceil(_PILOT_UPDATES / subsets), subsets)
        image = ndimage.gaussian_filter(image, 1.0) * model.support
        prompts, mult, additive = model.terms()
        least = _LEAST_MEAN * model.counts() / np.count_nonzero(mult)
        precision = mult / np.maximum(model.mean(image), np.float32(least))
        pull = model.operator.adjoint(precision * (prompts - mult * additive))
        weights = precision * mult
        return cls(model, image, weights, pull, model.operator.diagonal(weights))

    def hessian(self, image: Floats) -> Floats:
        """H·x."""
        operator = self.model.operator
        return operator.adjoint(self.weights * operator.forward(image))

    def mean_activity(self) -> float:
        """The mean over the voxels that are estimated."""
        return float(self.image.mean(where=self.model.support, dtype=float))


def conjugate_gradients(
    product: Callable[[Floats], Floats],
    precondition: Callable[[Floats], Floats],
    right: Floats,
    start: Floats,
    steps: int,
) -> Floats:
    """`steps` iterations towards the solution of product(x) = `right`."""
    from scipy.sparse.linalg import LinearOperator, cg

    shape = len(right), len(right)
    matrix, inverse = (LinearOperator(shape, f, dtype=float) for f in (product, precondition))
    return cg(matrix, right.astype(float), start, rtol=1e-6, maxiter=steps, M=inverse)[0]


def choose_betas(prior: P, pilot: Pilot, rng: np.random.Generator) -> P:
    """The prior at the βs of greatest marginal likelihood, with the mode there as its start.

    They satisfy β_g = γ_g / (2·V_g) at the mode (MacKay 1992), but for the hyperprior's pull.
    γ_g, the number of the group's parameters that the counts determine, is its share of the trace
    of (H + Q)⁻¹·H, which random probes estimate. Positivity is left out.
    """
    gaussian = prior.quadratic_near(prior.start)
    curvature = 3 * prior.pull_back(pilot.curvature) * np.sqrt(np.maximum(prior.voxel_counts, 1))
    probes = 1 if prior.size > 50_000 else 3
    signs = rng.choice([-1.0, 1.0], (probes, prior.size)) * (prior.group >= 0)
    stiffness = np.maximum(gaussian.stiffness(prior.start), np.finfo(np.float32).tiny)
    scale = np.where(prior.group >= 0, gaussian.node_betas * stiffness, 1) ** -0.5

    def data_hessian(theta: Floats) -> Floats:
        return prior.pull_back(pilot.hessian(prior.image(theta.astype(np.float32))))

    rights = [prior.pull_back(pilot.pull)]
    rights += [data_hessian(prior.from_residuals(scale * sign)) for sign in signs]
    solutions = [prior.start, *np.zeros_like(signs)]
    with task("Choosing β", _ROUNDS) as advance:
        for round_ in range(_ROUNDS):
            steps = _STEPS_PER_ROUND * (1 if round_ else 2)
            solutions = _solve(gaussian, data_hessian, curvature, rights, solutions, steps)
            shares = [s * prior.residuals(x) for s, x in zip(signs, solutions[1:], strict=True)]
            determined = np.maximum(prior.group_sums(np.mean(shares, axis=0) / scale), 0)
            energies = prior.group_sums(gaussian.node_energies(prior.residuals(solutions[0]))[0])
            if round_ < _ROUNDS - 1:
                gaussian = gaussian.with_betas(_updated_betas(gaussian, determined, energies))
            advance(1)
    return replace(prior, betas=gaussian.betas, start=np.maximum(solutions[0], 0, dtype=np.float32))


def _solve(
    prior: Prior,
    data_hessian: Callable[[Floats], Floats],
    curvature: Floats,
    rights: list[Floats],
    starts: list[Floats],
    steps: int,
) -> list[Floats]:
    """Improve each solution of (H + Q)·θ = right."""
    precondition = prior.preconditioner(prior.start, curvature)

    def product(theta: Floats) -> Floats:
        return data_hessian(theta) + prior.value_and_gradient(theta)[1]

    def improve(index: int) -> Floats:
        return conjugate_gradients(product, precondition, rights[index], starts[index], steps)

    return map_threads(improve, range(len(rights)))


def _updated_betas(prior: Prior, determined: Floats, energies: Floats) -> Floats:
    """MacKay's update, with the hyperprior's pull on whichever side keeps both positive."""
    precision = prior.hyper_sd**-2
    pull = precision * (prior.hyper_mean - np.log(prior.betas))
    up = determined / 2 + precision + np.maximum(pull, 0)
    down = prior.betas * energies + precision + np.maximum(-pull, 0)
    return prior.betas * np.clip(up / down, 0.05, 20) ** 1.3  # the plain update falls short
