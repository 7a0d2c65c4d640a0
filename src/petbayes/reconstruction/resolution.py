"""How sharp the counts are, against the model: the labels' borders measure it.

A blur of variance δ changes an image by δ·½∇²x, which is one more column in the tissues' fit.
Counts that are blurrier than the model show a point-spread function that it lacks. Counts that
are sharper show the model's own blur: a projector interpolates between voxels that are already
means. Left alone, that raises thin cortex by 2% at 2 mm, which is many standard deviations.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from petbayes.core.arrays import Floats
from petbayes.projection.blur import Blur, Blurred
from petbayes.projection.rays import FWHM_PER_SIGMA
from petbayes.reconstruction.likelihood import CountModel
from petbayes.reconstruction.pilot import Pilot
from petbayes.reconstruction.softening import blurred
from petbayes.reconstruction.tissue_fit import TissueFit, fit_counts, tissue_columns
from petbayes.spatial.fractions import Fractions

_ROUNDS = 3
_MOST_FWHM_MM = 12.0
_FACTOR_RANGE = 0.5, 1.5
# In squared voxels: δ where the counts are as sharp as their bins allow, and its spread. Bins that
# are single lines, as some simulations have, take it to the limit.
_USUAL, _LEEWAY, _SHARPEST = -0.1, 0.06, -0.25
# Voxels alias the finest detail, so the fitted δ is not quite the one that leaves means unbiased.
_RELATIVE_ERROR, _LEAST_ERROR = 0.2, 0.02


@dataclass(frozen=True, eq=False)
class Resolution:
    """The model matched to the counts' sharpness.

    Attributes
    ----------
    fit
        The tissues fitted under the matched model, so that what they leave is not blur.
    missing_fwhm
        In mm, of the blur that the model lacks, which a reconstruction then shows.
    factors
        A sinogram by which to multiply the model's means to take out its own blur, or None.
    drift
        (i, j, k) how the image changes for one standard deviation of that correction.
    """

    fit: TissueFit
    missing_fwhm: float = 0.0
    factors: Floats | None = None
    drift: Floats | None = None

    def softened(self, fractions: Fractions) -> Fractions:
        """As the image shows them, with the blur that the model lacks."""
        steps = fractions.grid.voxel_size[0] * fractions.stepped  # the prior smooths those itself
        if self.missing_fwhm <= steps:
            return fractions
        columns = tissue_columns(fractions, np.ones(fractions.grid.shape, bool))
        soft = blurred(columns, fractions.grid, (self.missing_fwhm**2 - steps**2) ** 0.5)[:, :-1]
        return replace(fractions, matrix=soft)

    def applied(self, model: CountModel) -> CountModel:
        """The model of other counts of the same scan, matched as that of `fit` is."""
        return replace(rescaled(model, self.factors), operator=self.fit.pilot.model.operator)


def match_resolution(fit: TissueFit) -> Resolution:
    """Measure δ, and correct the model for it."""
    excess, sd, response = _measure(fit)
    return _sharpened(fit, excess, sd, response) if excess < 2 * sd else _blurred(fit, excess)


def usual_sharpness(image: Floats) -> tuple[Floats, Floats]:
    """What to add to an image that has undone the projector's usual blur, and its error."""
    spreading = _spreading(image, 1.0)
    return -_USUAL * spreading, _LEEWAY * spreading


def _sharpened(fit: TissueFit, measured: float, sd: float, response: Floats) -> Resolution:
    """Without the projector's own blur, as the counts and what is usual together put it."""
    model, size = fit.pilot.model, fit.grid.voxel_size[0]
    measured, sd = measured / size**2, sd / size**2
    trust = _LEEWAY**2 / (_LEEWAY**2 + sd**2 + (_RELATIVE_ERROR * measured) ** 2)
    excess = size**2 * float(np.clip(_USUAL + trust * (measured - _USUAL), _SHARPEST, 0))
    error = size**2 * np.hypot(_LEEWAY * np.sqrt(1 - trust), _LEAST_ERROR)

    image = np.maximum(fit.image, 0)
    sharp, plain = model.mean(image + excess * _spreading(image, size)), model.mean(image)
    factors = np.divide(sharp, plain, out=np.ones_like(plain), where=plain > 0)
    np.clip(factors, *_FACTOR_RANGE, out=factors)
    pilot = Pilot.of(rescaled(model, factors))
    return Resolution(TissueFit.of(fit.fractions, pilot, fit.image), 0.0, factors, error * response)


def _blurred(fit: TissueFit, excess: float) -> Resolution:
    """With the Gaussian that the model lacks. A wide one takes a few rounds to find."""
    model = fit.pilot.model
    variance = fwhm = 0.0
    for _ in range(_ROUNDS):
        variance = max(variance + excess, 0)
        fwhm = min(FWHM_PER_SIGMA * variance**0.5, _MOST_FWHM_MM)
        wider = replace(model, operator=Blurred(model.operator, Blur.gaussian(fit.grid, fwhm)))
        fit = TissueFit.of(fit.fractions, Pilot.of(wider), fit.image)
        excess, sd, _ = _measure(fit)
        if abs(excess) < max(2 * sd, 0.1 * variance):
            break
    return Resolution(fit, fwhm)


def rescaled(model: CountModel, factors: Floats | None) -> CountModel:
    """The model with its means, in every frame, multiplied by a sinogram of `factors`."""
    if factors is None or model.mult is None:
        return model if factors is None else replace(model, mult=factors)
    mult = np.asarray(model.mult)
    return replace(model, mult=mult * (factors[..., None] if mult.ndim > 4 else factors))


def _measure(fit: TissueFit) -> tuple[float, float, Floats]:
    """δ in mm², its standard deviation, and what the tissues' fit absorbs of a unit of it."""
    pilot = fit.pilot
    change = _spreading(np.maximum(fit.image, 0), fit.grid.voxel_size[0]) * pilot.model.support
    amounts = fit_counts(fit.design, replace(pilot, pull=pilot.hessian(change)), change)
    absorbed = (fit.design @ amounts).reshape(change.shape)
    left = change - absorbed
    information = max(float(np.vdot(left, pilot.hessian(left))), np.finfo(float).tiny)
    return float(np.vdot(left, fit.score)) / information, information**-0.5, absorbed


def _spreading(image: Floats, size: float) -> Floats:
    """½∇²x, taking every axis in voxels of `size` mm, since a projector's blur scales with them."""
    return ndimage.laplace(image, mode="nearest") / (2 * size**2)
