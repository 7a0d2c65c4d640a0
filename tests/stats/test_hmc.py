from dataclasses import dataclass

import numpy as np

from petbayes.stats.hmc import Metric, Point, adapted_size, step


@dataclass
class Gaussian:
    precision: np.ndarray
    wall: float = -np.inf

    def gradient(self, position):
        return (self.precision @ position).astype(np.float32)

    def point(self, position):
        energy = np.sum(position * self.gradient(position), axis=0) / 2
        energy[position[0] < self.wall] = np.nan
        return Point(position, energy, self.gradient(position))


def run(target, metric, iterations=150, chains=200):
    rng, size, draws = np.random.default_rng(1), 0.1, []
    point = target.point(np.full((len(target.precision), chains), 0.01, np.float32))
    for iteration in range(iterations):
        point, acceptance = step(point, target, metric, size * rng.uniform(0.5, 1), 5, rng)
        if iteration < 50:
            size = adapted_size(size, acceptance, 0.5)
        else:
            draws.append(point.position)
    return np.hstack(draws)


def stiff_precision(size=40):
    directions = np.linalg.qr(np.random.default_rng(0).standard_normal((size, 3)))[0]
    return np.eye(size) + directions * [900, 100, 30] @ directions.T


def stiffened(precision):
    probes = np.random.default_rng(2).standard_normal((len(precision), 4), np.float32)
    plain = Metric.of(np.array([[1, 0.1], [0.1, 1]]), np.ones(len(precision) - 2))
    return plain.stiffened(Gaussian(precision).gradient, probes, 4)


def test_lanczos_finds_the_stiff_directions():
    precision = stiff_precision()
    conditioned = stiffened(precision).velocity(precision.astype(np.float32))
    assert np.ptp(np.linalg.eigvals(conditioned).real) < 0.4


def test_momentum_has_the_mass_matrix_as_its_covariance():
    metric = stiffened(stiff_precision())
    root = metric.momentum(np.eye(40, dtype=np.float32))
    np.testing.assert_allclose(metric.velocity(root @ root.T), np.eye(40), atol=2e-3)


def test_draws_have_the_targets_covariance():
    precision = stiff_precision()
    draws = run(Gaussian(precision), stiffened(precision))
    whitened = np.linalg.cholesky(precision).T @ draws
    np.testing.assert_allclose(np.cov(whitened), np.eye(40), atol=0.07)


def test_a_trajectory_that_ends_in_nan_is_rejected():
    draws = run(Gaussian(np.eye(1), wall=0), Metric.of(np.eye(1), np.ones(0)), 400)
    assert draws.min() >= 0
    assert abs(draws.mean() - np.sqrt(2 / np.pi)) < 0.03
