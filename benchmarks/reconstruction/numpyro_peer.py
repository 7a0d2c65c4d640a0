"""NumPyro's NUTS on the posterior in an .npz file. `speed.py` runs this in NumPyro's environment.

It writes the draws of θ, and the CPU seconds of sampling, without warm-up and compilation.
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from numpyro.infer import NUTS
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
    kernel = NUTS(potential_fn=energy, step_size=0.1, adapt_mass_matrix=False)  # scaled already
    state = kernel.init(jax.random.key(0), warm_up, start)
    step = jax.jit(lambda state: kernel.sample(state, (), {}))
    for _ in range(warm_up):
        state = jax.block_until_ready(step(state))
    began, positions, steps = time.process_time(), [], 0
    for _ in range(draws):
        state = step(state)
        positions.append(np.array(state.z["z"]))
        steps += int(state.num_steps)
    seconds = time.process_time() - began
    print(
        f"NUTS: {steps / draws:.0f} gradients a draw, {1e3 * seconds / steps:.1f} ms each.\n",
        flush=True,
    )
    np.savez(target, theta=given["scale"] * np.logaddexp(0, positions), seconds=seconds)


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
