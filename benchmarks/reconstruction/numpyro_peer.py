"""NumPyro's NUTS on the posterior in an .npz file. `speed.py` runs this in NumPyro's environment.

It writes the draws of θ, and the CPU seconds of sampling alone.
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from numpyro.infer import MCMC, NUTS
from scipy import sparse


def main(source, target, warm_up, draws):
    given = dict(np.load(source))
    matrix, hessian = (
        BCOO.from_scipy_sparse(sparse.load_npz(f"{source}.{name}.npz"))
        for name in ("matrix", "hessian")
    )
    counts, scale = jnp.array(given["counts"]), jnp.array(given["scale"])

    def energy(position):
        z, log_beta = position["z"], position["log_beta"]
        theta = scale * jax.nn.softplus(z)
        ratio = (matrix @ theta + given["background"]) / counts
        data = jnp.sum(counts * (ratio - 1 - jnp.log(ratio))) + given["linear"] @ theta
        prior = jnp.exp(log_beta) * theta @ (hessian @ theta) / 2 - given["rank"] * log_beta / 2
        hyper = ((log_beta - given["hyper_mean"]) / given["hyper_sd"]) ** 2 / 2
        return data + prior + hyper - jnp.sum(jax.nn.log_sigmoid(z))

    start = {"z": jnp.array(given["z"]), "log_beta": jnp.array(given["log_beta"])}
    sampler = MCMC(
        NUTS(potential_fn=energy), num_warmup=warm_up, num_samples=draws, progress_bar=False
    )
    sampler.warmup(jax.random.key(0), init_params=start)
    began = time.process_time()
    sampler.run(jax.random.key(1), extra_fields=["num_steps"])
    theta = np.array(scale * jax.nn.softplus(sampler.get_samples()["z"]))
    steps = np.mean(sampler.get_extra_fields()["num_steps"])
    np.savez(target, theta=theta, seconds=time.process_time() - began, steps=steps)


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
