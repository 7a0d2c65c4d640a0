import numpy as np
import pytest

from benchmarks.fit.tissues import tissue
from petbayes.kinetics.sbl_paper import ITERATIONS, PaperSparseBayes


def as_printed(basis, curve, signed):
    """Equations 19–27, with the sign heuristic and the pruning. Returns μ and 1/β."""
    frames, count = basis.shape
    alpha, beta, kept = np.full(count, count / curve.var()), 1 / curve.var(), np.arange(count)
    for _ in range(ITERATIONS):
        phi = basis[:, kept]
        sigma = np.linalg.inv(beta * phi.T @ phi + np.diag(alpha))
        mu = beta * sigma @ phi.T @ curve
        if not signed:
            mu[mu < 0] *= -0.01
        gamma = 1 - alpha * np.diag(sigma)
        alpha, beta = gamma / mu**2, (frames - gamma.sum()) / np.sum((curve - phi @ mu) ** 2)
        kept, mu, alpha = (each[alpha < 1e12] for each in (kept, mu, alpha))
    return np.bincount(kept, mu, count), 1 / beta


@pytest.mark.parametrize("kind", ["two tissues", "reference"])
@pytest.mark.parametrize("level", [0.01, 0.1])
def test_the_rotated_iteration_is_the_papers(kind, level):
    scan = tissue(kind, 4, level)
    model = PaperSparseBayes(scan.drive, scan.weights)
    curves = scan.curves * np.sqrt(scan.weights)
    curves /= np.linalg.norm(curves, axis=1, keepdims=True)
    for curve, mu, noise in zip(curves, *model.posterior(curves), strict=True):
        expected_mu, expected_noise = as_printed(model.basis.T, curve, scan.drive.is_reference)
        assert mu == pytest.approx(expected_mu, abs=2e-3)
        assert noise == pytest.approx(expected_noise, rel=1e-4)
