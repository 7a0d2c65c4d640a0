"""ML and MAP by restarted Fletcher–Reeves conjugate gradients, as in Gong et al. (2001).

The paper does not say how it keeps the image positive, or scales it. Here a step is bent at the
bound, and each restart takes the EM update's scaling anew.
"""

from dataclasses import dataclass

import numpy as np

from petbayes.core.arrays import Bools, Floats
from petbayes.core.progress import task
from petbayes.reconstruction.descent import (
    Estimate,
    Penalty,
    Point,
    Preconditioner,
    dot,
    em_curvature,
    has_settled,
    search,
)
from petbayes.reconstruction.em import check_iterations
from petbayes.reconstruction.likelihood import CountModel

_RESTART = 10


@dataclass(frozen=True, eq=False)
class _NoPrior:
    """The voxels of `support`, each free."""

    support: Bools
    start: Floats

    def image(self, theta: Floats) -> Floats:
        image = np.zeros(self.support.shape, np.float32)
        image[self.support] = theta
        return image

    def pull_back(self, image: Floats) -> Floats:
        return image[self.support]

    def value_and_gradient(self, theta: Floats) -> tuple[float, Floats]:
        return 0.0, np.zeros_like(theta)

    def preconditioner(self, theta: Floats, curvature: Floats) -> Preconditioner:
        return lambda gradient: gradient / curvature


def ml(model: CountModel, iterations: int = 50) -> Estimate:
    """Maximum likelihood, from a flat image."""
    flat = _NoPrior(model.support, model.uniform_image()[model.support])
    return map_fletcher_reeves(model, flat, iterations)


def map_fletcher_reeves(
    model: CountModel, prior: Penalty, iterations: int = 50, start: Floats | None = None
) -> Estimate:
    """The posterior's mode, as far as `iterations` passes reach from θ = `start`."""
    check_iterations(iterations)
    point = Point.at(model, prior, prior.start if start is None else start)
    values, age, length = [point.value], 0, 1.0
    direction, last_size = np.zeros_like(point.theta), np.inf
    with task("Conjugate gradients", iterations) as advance:
        while len(values) <= iterations:
            if age == 0:
                scale = prior.preconditioner(point.theta, em_curvature(model, prior, point.theta))
            free = point.is_free
            steepest = -free * scale(free * point.gradient)
            size = -dot(steepest, point.gradient)
            direction = steepest + np.float32(size / last_size if age else 0) * direction
            found = search(model, prior, point, np.float32(length) * direction) if size else None
            if found is None or found[0].value > point.value:
                if age == 0 and (length < 1e-3 or not size):
                    break
                age, length = 0, length / 4
                continue
            direction = np.maximum(direction, -point.theta / np.float32(length))
            point, last_size, age = found[0], size, (age + 1) % _RESTART
            # A bent step cannot be lengthened, so the next one aims beyond this one's end.
            length *= 1.5 * found[1]
            values.append(point.value)
            advance(1)
    converged = len(values) <= iterations or has_settled(values, len(point.theta))
    passes = np.arange(len(values), dtype=float)
    return Estimate(prior.image(point.theta), point.theta, passes, np.array(values), converged)
