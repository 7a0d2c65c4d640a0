"""Effective draws per CPU second of `mcmc`, `mh-paper` and NumPyro's NUTS, on one posterior.

    PETBAYES_NUMPYRO=/path/to/python python -m benchmarks.reconstruction.speed [mh-paper] [nuts]

That Python has NumPyro; without it, NUTS is left out. The posterior is the slice's under
`membrane-paper`, with β sampled. Warm-up is not timed. One estimator gives every ESS, and the
figure is the median over the brain's voxels. Each mean is also compared with `mcmc`'s.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.reconstruction.slices import simulate
from petbayes.core.threads import using_threads
from petbayes.reconstruction.hamiltonian import HamiltonianChains
from petbayes.reconstruction.priors import make_prior
from petbayes.reconstruction.single_site import SingleSiteChains
from petbayes.reconstruction.stored import StoredLikelihood


def effective_size(draws):
    """(n,) from (draws, n, chains), by Geyer's initial positive sequence."""
    length = len(draws) // 2 * 2
    centred = draws[:length] - draws.mean(axis=(0, 2), keepdims=True)
    power = np.mean(np.abs(np.fft.rfft(centred, 2 * length, axis=0)) ** 2, axis=2)
    covariance = np.fft.irfft(power, axis=0)[:length]
    pairs = (covariance[::2] + covariance[1::2]) / covariance[0]
    time_constant = 2 * np.sum(pairs * np.cumprod(pairs > 0, axis=0), axis=0) - 1
    return length * draws.shape[2] / np.maximum(time_constant, 0.1)


def run_ours(sampler, likelihood, prior, count):
    """(draws, n, chains), and the seconds that they took."""
    rng = np.random.default_rng(1)
    chains, draws = sampler(likelihood, prior, rng), []
    for iteration in range(chains.warm_up):
        chains.advance(iteration, rng)
    began = time.process_time()
    for iteration in range(count):
        chains.advance(chains.warm_up + iteration, rng)
        draws.append(chains.draw()[0].copy())
    return np.array(draws), time.process_time() - began


def run_numpyro(python, likelihood, prior, ours):
    """It gets the same pruned matrix, a draw of ours to start from, and our posterior's scales."""
    rows, scale = likelihood.folded(), ours.std(axis=(0, 2))
    lifted = np.maximum(ours[-1, :, 0] / scale, 1e-4)
    levels = sparse.csr_array((prior.coarse, prior.coarse))
    hessian = sparse.block_diag([levels, prior.voxels.hessian()], "csr", np.float32)
    theta, rank = ours[-1, :, 0], prior.ranks()[0]
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "given.npz"), Path(folder, "draws.npz")
        sparse.save_npz(f"{source}.matrix.npz", rows.matrix, compressed=False)
        sparse.save_npz(f"{source}.hessian.npz", hessian)
        np.savez(
            source,
            counts=rows.counts,
            background=rows.background,
            linear=likelihood.linear,
            scale=scale,
            z=lifted + np.log(-np.expm1(-lifted)),
            log_beta=np.log(rank / (theta @ hessian @ theta)),
            rank=rank,
            hyper_mean=prior.hyper_mean[0],
            hyper_sd=prior.hyper_sd,
        )
        peer = Path(__file__).with_name("numpyro_peer.py")
        subprocess.run([python, peer, source, target, "10", "24"], check=True)
        with np.load(target) as found:
            return found["theta"][..., None], float(found["seconds"])


def main():
    scan, rng = simulate(100), np.random.default_rng(0)
    prior = make_prior("membrane-paper", scan.model, fractions=scan.fractions, rng=rng)
    likelihood, brain = StoredLikelihood(scan.model, prior), prior.source[scan.brain][::5]
    wanted, python = sys.argv[1:] or ["mh-paper", "nuts"], os.environ.get("PETBAYES_NUMPYRO")
    runs = {"mcmc": run_ours(HamiltonianChains, likelihood, prior, 64)}
    if "mh-paper" in wanted:
        runs["mh-paper"] = run_ours(SingleSiteChains, likelihood, prior, 300)
    if "nuts" in wanted and python:
        runs["NumPyro NUTS"] = run_numpyro(python, likelihood, prior, runs["mcmc"][0])
    print(
        "| Sampler | Effective draws/s | `mcmc` is faster by | Its means' RMS distance from ",
        end="",
    )
    print("`mcmc`'s, in Monte Carlo errors |\n|---|---|---|---|")
    first = None
    for name, (draws, seconds) in runs.items():
        draws = draws[:, brain]
        size = effective_size(draws)
        rate, mean = np.median(size) / seconds, draws.mean(axis=(0, 2))
        error = draws.var(axis=(0, 2)) / size
        first = first or (rate, mean, error)
        distance = np.sqrt(np.mean((mean - first[1]) ** 2 / (error + first[2])))
        print(f"| {name} | {rate:.3g} | {first[0] / rate:.3g} | {distance:.2f} |")
    if "nuts" in wanted and not python:
        print("\nNumPyro is left out: set PETBAYES_NUMPYRO to a Python that has it.")


if __name__ == "__main__":
    with using_threads(1):
        main()
