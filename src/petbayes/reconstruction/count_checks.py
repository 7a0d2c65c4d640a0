"""Whether the counts behave as a posterior assumes: before sampling, and after."""

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.core.errors import InputError
from petbayes.reconstruction.likelihood import CountModel

_MOST_BINS = 2_000_000
_TILE = 6
_LEAST_PAIRS = 200
_DISPERSION_RANGE = 0.5, 2.0
_REMEDY = (
    "Give the prompts as measured, with the corrections in --mult and --additive, or use --method "
    "map, osem, mlem or fbp, which claim no uncertainty."
)


def check_poisson(model: CountModel, image: Floats) -> None:
    """Refuse counts that were corrected or scaled. `image` is any fair reconstruction of them."""
    model = _sample(model)
    prompts, mult, _ = model.terms()
    if np.any((np.abs(prompts - prompts.round()) > 1e-3) & (mult > 0)):
        raise InputError("The counts are not whole numbers, so they are not Poisson.", _REMEDY)
    spread = _dispersion(model, image)
    if not _DISPERSION_RANGE[0] < spread < _DISPERSION_RANGE[1]:
        raise InputError(
            f"The counts vary {spread:.2g} times as much as Poisson counts do from bin to bin, so "
            "they were corrected or scaled, or the detectors' efficiencies are missing.",
            _REMEDY,
        )


def predictive_p(model: CountModel, images: Floats, rng: np.random.Generator) -> float:
    """How often counts simulated from (i, j, k, draws) `images` fit worse than the measured ones.

    The misfit is Freeman and Tukey's Σ(√y − √μ)² over tiles of 6 views by 6 bins, which gather a
    wrong correction and average out the edges of voxels. Near 0, the model fails the counts.
    """
    model = _sample(model)
    prompts, mult, additive = (term[..., None] for term in model.terms())
    means = np.maximum(_tiled(mult * (model.operator.forward(images) + additive)), 0)
    measured, simulated = (
        np.sum((np.sqrt(counts) - np.sqrt(means)) ** 2, axis=(0, 1, 2, 3), dtype=float)
        for counts in (_tiled(prompts * (mult > 0)), rng.poisson(means))
    )
    return float(np.mean(simulated[:, None] > measured))


def _tiled(sinogram: Floats) -> Floats:
    for axis in (0, 1):
        sinogram = np.add.reduceat(sinogram, range(0, sinogram.shape[axis], _TILE), axis)
    return sinogram


def _sample(model: CountModel) -> CountModel:
    """Some of the views of a large sinogram."""
    shape = model.operator.shape
    return model.subset(0, min(-(-int(np.prod(shape)) // _MOST_BINS), shape[0]))


def _dispersion(model: CountModel, image: Floats) -> float:
    """The variance over the mean, from neighbouring views, where a model's errors mostly cancel.

    At very high counts even the rest would show, so an excess within 1.5% of the mean is excused.
    """
    means = model.mean(image)
    residuals = np.diff(model.terms()[0] - means, axis=0)
    variances = means[1:] + means[:-1]
    used = np.minimum(means[1:], means[:-1]) > 3
    if used.sum() < _LEAST_PAIRS:
        return 1.0
    squares, variances = residuals[used] ** 2 / 0.455, variances[used]  # χ²₁'s median
    plain = np.median(squares / variances)
    excused = np.median(squares / (variances + (0.015 * variances) ** 2 / 2))
    return float(plain if excused > _DISPERSION_RANGE[1] else min(plain, 1))
