"""The `mcmc` sampler: 16 Hamiltonian chains, and the warm-up that tunes them."""

import math
from dataclasses import fields

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.core.simd import LANES
from petbayes.reconstruction.prior import Prior
from petbayes.reconstruction.stored import StoredLikelihood
from petbayes.reconstruction.target import PosteriorTarget
from petbayes.stats import hmc

_WINDOW_ENDS = (4, 10, 20, 35, 55, 80)  # iterations after which the coordinates are tuned anew
_DURATION = 2.5  # of a trajectory: a Gaussian that the mass matches takes 2π to swing back
_MOST_SOFTNESS, _MOST_STEPS = 4.0, 64


class HamiltonianChains:
    """The chains' state. Each iteration depends only on it and on the generator passed in."""

    chains = LANES
    warm_up = 100
    most_draws = 2048

    def __init__(
        self, likelihood: StoredLikelihood, prior: Prior, rng: np.random.Generator
    ) -> None:
        self._target = target = PosteriorTarget(likelihood, prior)
        moments = target.moments(target.point(target.start()))
        position, self._metric = target.adapted(target.start(), moments, rng)
        noise = rng.standard_normal(position.shape, np.float32)
        self._point = target.point(position + self._metric.velocity(self._metric.momentum(noise)))
        self._duration = _DURATION * min(max(target.softness(), 1), _MOST_SOFTNESS)
        self._moments: Floats = np.zeros(len(moments))
        self._size = 0.5 * len(position) ** -0.25

    def advance(self, iteration: int, rng: np.random.Generator) -> None:
        """One trajectory of every chain."""
        size = self._size * rng.uniform(0.8, 1.2)
        most = min(_MOST_STEPS, 8 + iteration)
        count = min(math.ceil(self._duration * rng.uniform(0.6, 1.4) / self._size), most)
        self._point, acceptance = hmc.step(
            self._point, self._target, self._metric, size, count, rng
        )
        if iteration < self.warm_up:
            self._tune(iteration + 1, acceptance, rng)

    def draw(self) -> tuple[Floats, Floats]:
        """(n, chains) θ and (G, chains) ln β."""
        position = self._point.position
        return self._target.place(position), self._target.log_betas(position)

    def save(self) -> dict[str, Floats]:
        """The state, for `restore`."""
        state = {field.name: getattr(self._metric, field.name) for field in fields(hmc.Metric)}
        state |= {"centre": self._target.centre, "stiffness": self._target.stiffness}
        return state | {
            "position": self._point.position,
            "moments": self._moments,
            "size": np.array(self._size),
        }

    def restore(self, state: dict[str, Floats]) -> None:
        """Continue from what `save` returned."""
        self._metric = hmc.Metric(*(state[field.name] for field in fields(hmc.Metric)))
        self._target.centre, self._target.stiffness = state["centre"], state["stiffness"]
        self._point = self._target.point(state["position"])
        self._moments, self._size = state["moments"], float(state["size"])

    def _tune(self, done: int, acceptance: Floats, rng: np.random.Generator) -> None:
        settling = max(done - _WINDOW_ENDS[-1], 0)
        self._size = hmc.adapted_size(self._size, acceptance, 0.7 / (1 + settling / 2))
        if settling:
            return
        self._moments = self._moments + self._target.moments(self._point)
        if done in _WINDOW_ENDS:
            length = done - max(end for end in (0, *_WINDOW_ENDS) if end < done)
            position = self._point.position
            position, self._metric = self._target.adapted(position, self._moments / length, rng)
            self._point = self._target.point(position)
            self._moments = np.zeros_like(self._moments)
