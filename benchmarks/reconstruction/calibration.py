"""Simulation-based calibration (Talts et al. 2018) of `mcmc` under `fields`, on a small problem.

    python -m benchmarks.reconstruction.calibration [SIMULATIONS]

Each image is drawn from the prior with NumPy, and its counts from the model. If the sampler is
right, the truth's rank among the posterior's draws is uniform, for every quantity.
"""

import sys
from dataclasses import replace

import numpy as np
from scipy import sparse, stats

from petbayes.core.image import Image
from petbayes.core.scanner import cylinder
from petbayes.projection.system import system_model
from petbayes.reconstruction.evidence import choose_betas
from petbayes.reconstruction.likelihood import count_model
from petbayes.reconstruction.pilot import Pilot
from petbayes.reconstruction.posterior import sample_posterior
from petbayes.reconstruction.tissue_levels import find_tissues
from petbayes.reconstruction.tissue_priors import fields
from petbayes.spatial.fractions import tissue_fractions


def small_problem():
    """Two discs of tissue on 10 × 10 voxels: the model, a proper prior, and what to rank."""
    geometry = cylinder(12, 12, 6.0)
    grid = geometry.grid(10)
    fine = grid.refined((3, 3, 1))
    radius = np.hypot(*(np.indices(fine.shape)[:2] - 16))
    fractions = tissue_fractions(Image((radius < 7.5) + (radius < 99) * 1, fine), grid)
    operator = system_model(geometry, grid)
    counts = operator.forward((fractions.dense() @ [1, 3]) * geometry.field_of_view(grid))
    model = count_model(operator, counts, np.ones_like(counts), np.full_like(counts, 0.5))
    prior = replace(fields(find_tissues(fractions, Pilot.of(model))), hyper_sd=0.7)
    prior = replace(prior, ridge=4 / prior.coarse / 3**2)  # levels of a few counts per voxel
    voxels = sparse.eye_array(grid.size, format="csr")[[55, 35, 25]]
    return model, prior, sparse.vstack([fractions.averaging(), voxels], format="csr")


def draw_from_prior(prior, rng):
    """θ and ln β. The coarse parameters are a Gaussian restricted to f ≥ 0, drawn by rejection."""
    knots = prior.graphs[0][1]
    hessian = np.zeros((prior.coarse, prior.coarse))
    hessian[knots, knots] = prior.knots.hessian().toarray()
    while True:
        log_betas = rng.normal(prior.hyper_mean, prior.hyper_sd)
        betas = np.append(np.exp(log_betas), 0)[prior.group]
        values, vectors = np.linalg.eigh(betas[: prior.coarse, None] * hessian)
        rising = values[values > 1e-5 * values.max()]
        coarse = vectors @ (
            rng.standard_normal(prior.coarse) / np.sqrt(values.clip(0) + prior.ridge)
        )
        # The prior's normaliser leaves the ridge out, which tilts β by this factor.
        if coarse.min() >= 0 and rng.random() < np.prod(rising / (rising + prior.ridge)) ** 0.5:
            break
    spread = 1 / (prior.voxels.scale * np.sqrt(betas[prior.coarse :]))
    uncut = prior.spread @ coarse + spread * rng.standard_normal(len(spread))
    corner = 0.5 / (prior.voxels.scale * np.sqrt(betas[prior.coarse :] + 25))
    return np.append(coarse, corner * np.logaddexp(0, uncut / corner)), log_betas


def ranks(simulations, seed=0):
    """The quantities' names, and (simulations, quantities) ranks scaled to 0…1."""
    model, prior, regions = small_problem()
    rng, rows = np.random.default_rng(seed), []
    for _ in range(simulations):
        theta, log_betas = draw_from_prior(prior, rng)
        image = prior.image(theta.astype(np.float32))
        scan = model.with_prompts(rng.poisson(model.mean(image)).astype(np.float32))
        started = choose_betas(prior, Pilot.of(scan), rng)
        posterior = sample_posterior(scan, started, regions=regions, rng=rng, most_draws=32)
        draws = np.concatenate([posterior.region_draws, np.log(posterior.beta_draws)], axis=2)
        rows.append(np.mean(draws < np.append(regions @ image.ravel(), log_betas), axis=(0, 1)))
    names = ["outer mean", "inner mean", "inner voxel", "border voxel", "outer voxel"]
    return [*names, *(f"β of {name}" for name in prior.names)], np.array(rows)


def main():
    names, found = ranks(int(sys.argv[1]) if sys.argv[1:] else 300)
    print("| Quantity | Kolmogorov–Smirnov p | In the central 95% | In the central 50% |")
    print("|---|---|---|---|")
    for name, column in zip(names, found.T, strict=True):
        within = (np.mean(abs(column - 0.5) < level / 2) for level in (0.95, 0.5))
        p_value = stats.kstest(column, "uniform").pvalue
        print(f"| {name} | {p_value:.2f} |", *(f"{share:.2f} |" for share in within))


if __name__ == "__main__":
    main()
