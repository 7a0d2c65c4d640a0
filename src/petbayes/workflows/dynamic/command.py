"""The public function: dynamic sinograms, anatomy and an input to kinetic maps."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from petbayes.core.arrays import Bools, Floats
from petbayes.core.errors import InputError, blame, choose
from petbayes.core.image import Image
from petbayes.core.inputs import PlasmaInput
from petbayes.core.progress import task
from petbayes.core.units import ACTIVITY_UNIT
from petbayes.direct.frame_counts import FrameCounts, late_frames, summed
from petbayes.direct.routes import ROUTES, Series
from petbayes.io.blood import read_blood
from petbayes.io.sidecar import Acquisition, SidecarSource, read_acquisition, sidecar_keys
from petbayes.io.text import as_path, source_name
from petbayes.kinetics.methods import PLASMA, REFERENCE, find_method
from petbayes.kinetics.options import Options as KineticOptions
from petbayes.reconstruction.count_checks import check_poisson
from petbayes.reconstruction.evidence import Pilot
from petbayes.reconstruction.likelihood import CountModel, count_model
from petbayes.reconstruction.priors import PRIORS
from petbayes.reconstruction.resolution import rescaled
from petbayes.spatial.coarse import body
from petbayes.workflows.dynamic.kinetics import Layout, fit_series, read_region, reference_source
from petbayes.workflows.fit.fitting import Fitting
from petbayes.workflows.fit.inputs import as_list, plasma_input
from petbayes.workflows.job import Job, running
from petbayes.workflows.recon.anatomy import Anatomy, fit_anatomy, read_anatomy
from petbayes.workflows.recon.counts import (
    Scanning,
    geometry_of,
    make_operator,
    read_frames,
    read_terms,
)
from petbayes.workflows.recon.options import Options
from petbayes.workflows.recon.outputs import counts_fit
from petbayes.workflows.recon.regions import place_regions, read_regions
from petbayes.workflows.recon.solving import choose_prior
from petbayes.workflows.result import PathLike, Result

DRAWS = 64
"""They give a standard deviation to 9%, which Student's t allows for."""


def dynamic(
    prompts: Any,
    *,
    sidecar: SidecarSource = None,
    blood: Any = None,
    reference: Any = None,
    mult: Any = None,
    norm: Any = None,
    attenuation: Any = None,
    additive: Any = None,
    background: Any = None,
    psf: float | None = None,
    like: Any = None,
    voxel_size: float | None = None,
    labels: Any = None,
    fractions: Any = None,
    anatomy: Any = None,
    regions: Any = None,
    mask: Any = None,
    register: bool = True,
    lesions: bool = True,
    route: str = "direct",
    prior: str | None = None,
    draws: int = DRAWS,
    method: str = "sbl",
    weights: Any = None,
    end: float | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    overwrite: bool = False,
    report: bool = True,
    threads: int | None = None,
    **kinetics: Any,
) -> Result:
    """Map V_T, BP_ND or Ki from dynamic counts, with intervals from draws of the whole chain.

    Frame f's mean counts are mult_f × (duration_f·A·x_f + additive_f). x_f is its mean activity,
    not decay-corrected, in the unit of the blood files.

    Parameters
    ----------
    prompts
        The counts as measured: one sinogram with frames, or a list with one per frame.
    sidecar
        A JSON file or dict with the frames' times and the nuclide; by default the file beside
        the prompts, under their name.
    blood, reference, method, weights, end, **kinetics
        As in `petbayes.fit`, whose `delay`, `vb`, `tstar` and so on may be given.
    mult, norm, additive, background
        As in `petbayes.recon`, once for all frames or per frame like the prompts.
    attenuation, psf, like, voxel_size, prior
        As in `petbayes.recon`.
    labels, fractions, anatomy, regions, register, lesions
        Likewise.
    mask
        The voxels to map; by default the head.
    route
        `direct` reconstructs temporal basis functions, and `frames` each frame alone.
    draws
        How many times to draw the frames from their posterior, and fit them.

    Returns
    -------
    Result
        The maps and tables of `petbayes.fit`, the decay-corrected image `frames`, and `findings`.
    """
    scanning = Scanning(mult, norm, attenuation, additive, background, psf, like, voxel_size)
    options = Options(prior=prior and prior.lower(), draws=draws, seed=seed)
    options.check()
    choose(PRIORS, prior or "quadratic", "--prior")
    build = choose(ROUTES, route, "--route")
    blood, reference = as_list(blood), as_list(reference)
    settings = _kinetic_options(method, kinetics, blood, reference)

    with running("dynamic", out=out, overwrite=overwrite, report=report, threads=threads) as job:
        with job.timed("read"):
            acquisition, model = _read_scan(job, as_list(prompts), sidecar, scanning)
            acquisition = _in_unit_of(blood, acquisition)
            fitting = Fitting.start(job, method, settings, acquisition, weights, end)
            plasma, blood_tables = plasma_input(job, blood, acquisition) if blood else (None, {})
            grid = model.operator.grid
            given = read_anatomy(job, grid, labels=labels, fractions=fractions, mri=anatomy)
            drawn = read_regions(job, regions, grid)
        frames = acquisition.frames
        exposures = frames.duration / acquisition.decay_scale / acquisition.unit_scale

        with blame(source_name(as_list(prompts)[0], "prompts")):
            pilot = Pilot.of(summed(model, exposures))
        placed = Anatomy(pilot)
        if given is not None:
            late = [summed(model, exposures, part) for part in late_frames(model)]
            placed = fit_anatomy(
                job, given, pilot, move=register, search=lesions, seed=seed, windows=late
            )
        inside = _head(placed, pilot)
        if mask is not None:
            inside = (
                read_region(fitting, "mask", mask, given, placed, grid).fractions.inside() >= 0.5
            )
        layout = Layout(
            grid, inside & pilot.model.support, place_regions(drawn, given, placed, grid), placed
        )
        source = plasma or reference_source(fitting, reference, given, layout)

        with job.timed("reconstruction"):
            assert placed.pilot is not None
            belief = choose_prior(job, placed.pilot.model, placed, options, None)
            counts = FrameCounts.of(rescaled(model, placed.factors), exposures, placed.pilot)
            series = build(counts, belief, np.random.default_rng([seed, 2]))
            mean = series.mean
        average = (mean @ (exposures / exposures.sum())).reshape(grid.shape).astype(np.float32)
        sample = _draws(job, series, average, placed.drift, draws, seed)
        tables, maps = fit_series(fitting, source, layout, mean, sample)
        job.record.settings.update(
            route=route.lower(), draws=draws, seed=seed, register=register, lesions=lesions
        )
        job.record.settings["input"] = PLASMA if blood else REFERENCE
        job.record.summary["counts"] = float(pilot.model.counts())
        job.record.units.update(frames=acquisition.unit, mean_activity=acquisition.unit)
        tables["counts_fit"] = counts_fit(placed.pilot.model, average)
        keys = sidecar_keys(
            frames,
            acquisition.nuclide,
            acquisition.unit,
            TracerName=acquisition.tracer,
            RegularisedReconstruction=True,
        )
        series_image = Image(mean.reshape(*grid.shape, -1), grid, keys)
        images = {"frames": series_image, "mean_activity": Image(average, grid)}
        return job.finish(tables | blood_tables, maps | images | placed.images)


def _kinetic_options(
    method: str, given: dict[str, Any], blood: list[Any], reference: list[Any]
) -> KineticOptions:
    if bool(blood) == bool(reference):
        raise InputError("A fit needs exactly one input.", "Pass either --blood or --reference.")
    for name in ("pool", "bootstrap"):
        if given.pop(name, None):
            raise InputError(
                "The prior and the draws do its work here.", "Leave it out.", f"--{name}"
            )
    options = KineticOptions(**given)
    find_method(method, PLASMA if blood else REFERENCE, options)
    return options


def _read_scan(
    job: Job, prompts: list[Any], sidecar: SidecarSource, scanning: Scanning
) -> tuple[Acquisition, CountModel]:
    """The frames' times, and the model of their counts. The counts are never decay-corrected."""
    if not prompts:
        raise InputError("There are no sinograms.", "Give one per frame, or one with frames.")
    geometry = geometry_of(prompts[0])
    if sidecar is None and (path := as_path(prompts[0])) and path.with_suffix(".json").exists():
        sidecar = path.with_suffix(".json")
    sidecars = [*as_list(sidecar), {"ImageDecayCorrected": False}]
    count = len(read_acquisition(sidecars).frames)
    operator = make_operator(
        job, geometry, scanning, sinograms=3 * count + 12, images=6 * count + 80
    )
    with blame(source_name(prompts[0], "prompts")):
        counts = read_frames(job, "prompts", prompts, geometry)
        acquisition = read_acquisition(sidecars, counts.shape[4] if len(counts.shape) > 4 else 1)
        if count == 1:
            raise InputError("It holds one frame.", "Give a dynamic scan, or use petbayes recon.")
        model = count_model(operator, counts, *read_terms(job, scanning, geometry, counts.shape))
    job.uses("sidecar", *acquisition.files)
    job.warn(*acquisition.warnings)
    return acquisition, model


def _in_unit_of(blood: list[Any], acquisition: Acquisition) -> Acquisition:
    """With blood, the activity is in its unit, whatever the sidecar says of images."""
    if not blood:
        return acquisition
    scales = (
        {1.0} if isinstance(blood[0], PlasmaInput) else read_blood(blood, acquisition).unit_scales
    )
    if len(scales) != 1:
        raise InputError(
            "Its columns differ in unit, and the counts are calibrated in the blood's.",
            "Give them all in one unit.",
            "--blood",
        )
    return replace(acquisition, unit=ACTIVITY_UNIT, unit_scale=min(scales))


def _head(anatomy: Anatomy, pilot: Pilot) -> Bools:
    return anatomy.labelled.inside() > 0.5 if anatomy.labelled else body(pilot.image)


def _draws(
    job: Job, series: Series, average: Floats, drift: Floats | None, count: int, seed: int
) -> Iterator[Floats]:
    """Draws of the frames, with the error of the model's matched sharpness; none without noise."""
    try:
        check_poisson(series.counts.pilot.model, average)
    except InputError as error:
        job.warn(f"{error.cause} There is therefore no sd or interval.")
        return
    rng = np.random.default_rng([seed, 3])
    shift = (
        0
        if drift is None
        else drift.reshape(-1, 1) / np.maximum(average, 0.1 * average.max()).reshape(-1, 1)
    )
    with task("Drawing and fitting the frames", count) as advance:
        for frames in series.draws(count, seed):
            yield frames * np.float32(1 + rng.standard_normal() * shift)
            advance(1)
