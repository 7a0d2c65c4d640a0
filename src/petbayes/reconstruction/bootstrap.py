"""The posterior bootstrap (Filipović et al. 2021): one MAP image per draw of perturbed data.

Each count gets an exponential weight, and the prior's mode is moved by a draw from the prior. For
a Gaussian model the images are then exact draws from the posterior. The βs stay fixed, and a
voxel near zero is cut off there, where the true posterior is pushed away from it.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from petbayes.core.arrays import Floats
from petbayes.core.errors import InputError
from petbayes.core.progress import shown_on, task
from petbayes.core.threads import blocks, map_threads, thread_count
from petbayes.reconstruction.count_checks import check_poisson, predictive_p
from petbayes.reconstruction.likelihood import CountModel
from petbayes.reconstruction.posterior import Posterior, misfit_warnings, without_activity
from petbayes.reconstruction.prior import Prior
from petbayes.reconstruction.solve import solve_map

Draw = tuple[Floats, bool]
Mapper = Callable[[Callable[[int], Draw], Iterable[int]], Iterable[Draw]]

DRAWS = 100
"""They give a standard deviation to 7%."""

LEAST_DRAWS, MOST_DRAWS = 20, 100_000

_TOLERANCE = 1e-3  # nats per parameter: the error is a few hundredths of a standard deviation
_PREDICTIVE_DRAWS = 16
_BINS_SIDE_BY_SIDE = 100_000_000  # in all the draws that threads hold at once


@dataclass(frozen=True, eq=False)
class _Drawer:
    """Draw number → θ, and whether its optimiser converged. `prior` starts at the mode."""

    model: CountModel
    prior: Prior
    seed: int

    def __call__(self, number: int) -> Draw:
        rng = np.random.default_rng([self.seed, 0, number])
        prompts = np.array(self.model.prompts, np.float32)
        for view in prompts:
            filled = view > 0
            view[filled] = rng.standard_gamma(view[filled], dtype=np.float32)
        model, prior = self.model.with_prompts(prompts), self.prior.perturbed(rng)
        with shown_on(None):
            estimate = solve_map(model, prior, subsets=1, tolerance=_TOLERANCE)
        return estimate.theta, estimate.converged


def bootstrap(
    model: CountModel,
    prior: Prior,
    *,
    regions: sparse.csr_array | None = None,
    rng: np.random.Generator,
    draws: int | None = None,
    map: Mapper | None = None,
) -> Posterior:
    """Independent draws, so that `rhat` is NaN and `ess` is their number.

    Parameters
    ----------
    regions
        (R, voxels) the operator from a flat image to its regional means.
    map
        Like the built-in `map`, and in order. Its function pickles. By default threads draw.
    """
    draws = DRAWS if draws is None else draws
    if not LEAST_DRAWS <= draws <= MOST_DRAWS:
        raise InputError(
            f"{draws} draws cannot serve.", f"Give {LEAST_DRAWS} to {MOST_DRAWS:,}.", "--draws"
        )
    check_poisson(model, prior.image(prior.start))
    regions = sparse.csr_array((0, prior.source.size)) if regions is None else regions
    mode = solve_map(model, prior, tolerance=_TOLERANCE / 10).theta
    drawer = _Drawer(model, replace(prior, start=mode), int(rng.integers(2**63)))
    sums, squares, means, unfinished = np.zeros(len(mode)), np.zeros(len(mode)), [], 0
    kept: list[Floats] = []
    results = _on_threads(drawer, draws) if map is None else map(drawer, range(draws))
    for theta, converged in results:
        sums += theta - mode
        squares += np.square(theta - mode, dtype=float)
        means.append(regions @ prior.image(theta).ravel())
        kept += [theta] if len(kept) < _PREDICTIVE_DRAWS else []
        unfinished += not converged
    mean = prior.image((mode + sums / draws).astype(np.float32))
    variance = np.maximum(squares - sums**2 / draws, 0) / (draws - 1)
    sd = prior.image(np.sqrt(variance).astype(np.float32))
    reach = float(special.stdtrit(draws - 1, 0.975) * math.sqrt(1 + 1 / draws)) * sd
    region_draws = np.array(means)[None]
    p_value = predictive_p(model, prior.image(np.stack(kept, axis=1)), rng)
    warning = f"{unfinished} of {draws} draws did not converge. Do not rely on the intervals."
    return Posterior(
        mean=mean,
        sd=sd,
        lo=np.maximum(mean - reach, 0),
        hi=mean + reach,
        rhat=np.full_like(mean, np.nan),
        ess=np.where(prior.source < 0, np.nan, draws).astype(np.float32),
        region_draws=region_draws,
        region_ess=np.full(regions.shape[0], float(draws)),
        region_empty=without_activity(region_draws, regions, mean, sd),
        beta_draws=np.tile(prior.betas, (1, draws, 1)),
        draws=draws,
        converged=not unfinished,
        predictive_p=p_value,
        warnings=((warning,) if unfinished else ()) + misfit_warnings(p_value),
    )


def _on_threads(drawer: _Drawer, draws: int) -> Iterator[Draw]:
    """A draw for each thread, or where memory forbids that, all threads for each draw."""
    fits = thread_count() * math.prod(drawer.model.prompts.shape) <= _BINS_SIDE_BY_SIDE
    with task("Drawing from the posterior", draws) as advance:
        for block in blocks(draws, thread_count() if fits else 1):
            for draw in map_threads(drawer, range(draws)[block]):
                advance(1)
                yield draw
