"""A study whose truth is known, as files that the other commands read."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from petbayes.core.errors import InputError, blame, choose
from petbayes.core.frames import Curves, Frames
from petbayes.core.image import Grid, Image
from petbayes.core.nuclides import decay_constant
from petbayes.core.progress import task
from petbayes.core.scanner import Geometry
from petbayes.core.sinogram import Sinogram
from petbayes.io.blood import write_blood
from petbayes.io.curves import write_curves
from petbayes.io.folder import staged
from petbayes.io.images import open_image
from petbayes.io.interfile import read_geometry, write_sinogram
from petbayes.io.labels import read_labels
from petbayes.io.sidecar import write_sidecar
from petbayes.io.tables import read_table
from petbayes.io.text import source_name
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.result import UNITS
from petbayes.projection.blur import Blur
from petbayes.projection.memory import check_memory
from petbayes.simulation.brain import Brain
from petbayes.simulation.counts import SCANNERS, finer, head_attenuation, simulate_counts
from petbayes.simulation.curves import noise_sd, standard_frames
from petbayes.simulation.phantom import TISSUE_NAMES, brain_labels
from petbayes.simulation.tracers import TRACERS, Constants, Tracer, constant_maps
from petbayes.spatial.fractions import tissue_fractions
from petbayes.spatial.resample import resample_labels
from petbayes.workflows.job import Job, running
from petbayes.workflows.result import PathLike, Result

_STATIC_FRAME = Frames(np.array([2400.0]), np.array([3600.0]))
_MOST_FRAMES = 1000
_HEAD_MM = 256.0


def simulate(
    *,
    out: PathLike,
    tracer: str = "diprenorphine",
    labels: Any = None,
    kinetics: Any = None,
    variation: float = 0.15,
    frames: str | Sequence[float] | None = None,
    static: bool = False,
    scanner: PathLike = "slice",
    psf: float | None = None,
    counts: float | None = None,
    background: float = 0.2,
    image: bool = False,
    noise: float | None = None,
    seed: int = 0,
    overwrite: bool = False,
    report: bool = True,
    threads: int | None = None,
) -> Result:
    """Simulate a scan of a brain, and write it with its blood, its labels and the truth.

    Parameters
    ----------
    tracer
        `diprenorphine`, `raclopride` or `fdg`: the nuclide, the blood and the phantom's kinetics.
    labels
        A segmentation in place of the phantom. It is moved to the middle of the scanner.
    kinetics
        A table with the columns `label`, `K1`, `k2`, `k3` and `k4`, per minute. Other labels
        have no activity.
    variation
        The relative spread of each constant within a tissue.
    frames
        Durations in seconds, or text such as `8x15,4x30,10x300`. By default 32 over 90 minutes.
    static
        One frame, from 40 to 60 minutes, for `recon`.
    scanner
        `slice`, `small`, `8-ring`, `hr+`, `mmr`, or an Interfile header.
    psf
        The FWHM in mm of the scanner's blur.
    counts, background
        The prompts of the whole scan (1e7, or if static 1e6), and the share of them that are
        randoms and scatter.
    image
        Write a 4D image and its regional curves, for `fit`, in place of sinograms.
    noise
        The image's relative noise in a one-minute frame at the peak; by default 0.1. For
        sinograms only 0 may be given, which writes the mean counts.

    Returns
    -------
    Result
        The truth: the image `activity`, a map and regional values of `VT` or `Ki`, and `labels`.
    """
    chosen = choose(TRACERS, tracer, "--tracer")
    timing = _frames(frames, static=static)
    _check_numbers(variation, counts, background, noise, image=image, static=static)
    counts = counts or (1e6 if static else 1e7)
    with running("simulate", out=out, overwrite=overwrite, report=report, threads=threads) as job:
        geometry, grid = _scanner(scanner)
        check_memory(geometry, grid, len(timing), sinograms=0 if image else 3, images=8)
        anatomy, names = _anatomy(job, labels, grid, seed)
        if kinetics is not None or labels is not None:
            chosen = replace(chosen, constants=_read_kinetics(job, kinetics, names), reference=None)
        fine = anatomy if labels is None else resample_labels(anatomy, finer(grid))
        drive = Drive.of(timing, chosen.input(timing.end[-1]), 0.0)
        brain = Brain(
            constant_maps(fine, chosen.constants, variation, seed), drive, chosen.blood_volume
        )
        job.record.settings.update(tracer=chosen.name, variation=variation, scanner=str(scanner))
        job.record.settings.update(psf=psf, noise=noise, seed=seed)
        tables, images = _truth(job, brain, chosen, fine, names, grid)
        rng = np.random.default_rng([seed, 3])
        with staged(Path(out), overwrite=overwrite) as folder, task("Simulating"):
            _write_blood(folder, chosen, timing)
            if image:
                level = 0.1 if noise is None else noise
                images["pet"] = _noisy_image(images["activity"], chosen, timing, psf, level, rng)
                _write_curves(folder, images["pet"], fine, names, chosen, timing)
            else:
                job.record.settings.update(counts=counts, background=background)
                options = {"counts": counts, "background": background, "psf": psf}
                options |= {"rng": None if noise == 0 else rng, "mu_map": head_attenuation(fine)}
                _write_counts(folder, brain, chosen, geometry, grid, options)
            result = job.result(tables, images | {"labels": anatomy})
            result.write_into(folder, report=report)
        return result


def _frames(frames: str | Sequence[float] | None, *, static: bool) -> Frames:
    if static and frames is not None:
        raise InputError("A static scan has its own frame.", "Leave it out.", "--frames")
    if frames is None:
        return _STATIC_FRAME if static else standard_frames()
    if isinstance(frames, str):
        runs = [
            re.fullmatch(r"(?:(\d{1,3})[x×])?(\d+\.?\d*)", run)
            for run in re.split(r"[,;]", frames.lower().replace(" ", ""))
        ]
        if not all(runs):
            raise InputError(
                f"{frames!r} is not a list of frames.",
                "Give seconds, as in 8x15,4x30,10x300.",
                "--frames",
            )
        frames = [float(run[2]) for run in runs if run for _ in range(int(run[1] or 1))]
    if len(frames) > _MOST_FRAMES or sum(frames) > 1e6:
        raise InputError(
            "There are too many, or they are too long.",
            f"Give at most {_MOST_FRAMES:,}, in seconds.",
            "--frames",
        )
    with blame("--frames"):
        return Frames.from_durations(np.array(frames, float))


def _check_numbers(
    variation: float,
    counts: float | None,
    background: float,
    noise: float | None,
    *,
    image: bool,
    static: bool,
) -> None:
    ranges = {
        "variation": (variation, 0, 0.5),
        "counts": (counts, 1, 1e13),
        "background": (background, 0, 0.95),
        "noise": (noise, 0, 10),
    }
    for option, (value, least, most) in ranges.items():
        if value is not None and not least <= value <= most:
            raise InputError(
                f"{value:g} is out of range.", f"Give {least:g} to {most:g}.", f"--{option}"
            )
    if image and (static or counts is not None):
        raise InputError(
            "--static and --counts are for sinograms.", "Set an image's --noise.", "--image"
        )
    if noise and not image:
        raise InputError(
            "A sinogram's noise follows from its counts.", "Give --counts, or --noise 0.", "--noise"
        )


def _scanner(scanner: PathLike) -> tuple[Geometry, Grid]:
    if Path(scanner).suffix:
        geometry = read_geometry(Path(scanner))
        size = min(round(_HEAD_MM / geometry.scanner.bin_size), geometry.grid().shape[0])
    else:
        geometry, size = choose(SCANNERS, str(scanner), "--scanner")
    return geometry, geometry.grid(size)


def _anatomy(job: Job, labels: Any, grid: Grid, seed: int) -> tuple[Image, dict[int, str]]:
    """The phantom, or the user's labels with their centre at the grid's."""
    if labels is None:
        return brain_labels(finer(grid), seed), TISSUE_NAMES
    job.uses("labels", *open_image(labels).files)
    image, names = read_labels(labels)
    affine = image.grid.affine.astype(float)
    middle = image.grid.to_world(np.argwhere(image.values).mean(axis=0))
    affine[:3, 3] += grid.to_world((np.array(grid.shape) - 1) / 2) - middle
    return Image(image.values, Grid(image.grid.shape, affine)), names


def _read_kinetics(job: Job, source: Any, names: dict[int, str]) -> dict[int, Constants]:
    if source is None:
        raise InputError(
            "The tracer's constants are for the phantom's tissues.",
            "Give --kinetics too.",
            "--labels",
        )
    with blame(source_name(source, "--kinetics")):
        table = read_table(source, ["label"])
        columns = [
            table.numbers(table.require(name), complete=True)
            for name in ("label", "K1", "k2", "k3", "k4")
        ]
        labels, values = np.round(columns[0]).astype(int), np.column_stack(columns[1:])
        if (values < 0).any() or (values > 100).any() or (values[values[:, 0] > 0, 1] == 0).any():
            raise InputError(
                "Its constants are out of range.",
                "Give them per minute, none negative, and k2 above 0.",
            )
        if unknown := sorted(set(labels.tolist()) - set(names)):
            raise InputError(
                f"The image has no label {unknown[0]}.", "List only the labels that it has."
            )
        if len(set(labels)) < len(labels) or not values[:, 0].any():
            raise InputError(
                "It lists a label twice, or none with a K1.", "Give a row for each tissue."
            )
    if isinstance(source, str | Path):
        job.uses("kinetics", Path(source))
    return {
        label: (k1, k2, k3, k4)
        for label, (k1, k2, k3, k4) in zip(labels.tolist(), values.tolist(), strict=True)
    }


def _truth(
    job: Job, brain: Brain, tracer: Tracer, fine: Image, names: dict[int, str], grid: Grid
) -> tuple[dict[str, pd.DataFrame], dict[str, Image]]:
    """The true maps, and their means over the regions as `fit --regions` weighs them."""
    name, truth = brain.truth_on(grid)
    fractions = tissue_fractions(fine, grid)
    activity = brain.frames_on(grid)
    static = activity.values.shape[3] == 1
    images = {name: truth, "activity": Image(activity.values[..., 0], grid) if static else activity}
    means = fractions.averaging() @ truth.values.ravel()
    table = pd.DataFrame({"region": [names[label] for label in fractions.classes], name: means})
    if static:
        table["activity"] = fractions.averaging() @ activity.values.ravel()
    if tracer.reference is not None:
        reference = means[fractions.classes == tracer.reference].item()
        images["BPND"], table["BPND"] = (
            Image(truth.values / reference - 1, grid),
            means / reference - 1,
        )
        job.record.summary["reference"] = names[tracer.reference]
    job.record.units.update({name: UNITS[name], "activity": "Bq/mL", "pet": "Bq/mL"})
    return {
        "truth": table,
        "labels": pd.DataFrame({"index": list(names), "name": list(names.values())}),
    }, images


def _write_blood(folder: Path, tracer: Tracer, frames: Frames) -> None:
    time = tracer.input(frames.end[-1]).time
    plasma, parent_fraction, whole_blood = tracer.samples(time)
    write_blood(
        folder / "blood.tsv",
        time,
        plasma=plasma,
        whole_blood=whole_blood,
        parent_fraction=parent_fraction,
    )


def _noisy_image(
    activity: Image,
    tracer: Tracer,
    frames: Frames,
    psf: float | None,
    level: float,
    rng: np.random.Generator,
) -> Image:
    values = activity.values.reshape(*activity.grid.shape, -1)
    values = Blur.gaussian(activity.grid, psf)(values) if psf else values.copy()
    tissue = values.any(axis=3)
    sd = noise_sd(frames, values[tissue], level, decay_constant(tracer.nuclide))
    values[tissue] += sd * rng.standard_normal(sd.shape, np.float32)
    return Image(values, activity.grid)


def _write_curves(
    folder: Path, pet: Image, fine: Image, names: dict[int, str], tracer: Tracer, frames: Frames
) -> None:
    fractions = tissue_fractions(fine, pet.grid)
    means = fractions.averaging() @ pet.values.reshape(-1, len(frames))
    write_curves(
        folder / "tacs.tsv",
        Curves(frames, tuple(names[label] for label in fractions.classes), means),
    )
    for name in ("pet.json", "tacs.json"):
        write_sidecar(folder / name, frames, tracer.nuclide, TracerName=tracer.name)


def _write_counts(
    folder: Path,
    brain: Brain,
    tracer: Tracer,
    geometry: Geometry,
    grid: Grid,
    options: dict[str, Any],
) -> None:
    """For `recon`, a static scan's duration and decay go in mult, so that it gives Bq/mL."""
    frames = brain.drive.frames
    exposures = frames.duration * frames.mean_decay(decay_constant(tracer.nuclide))
    images = map(brain.frame, range(len(frames)))
    scan = simulate_counts(images, exposures, geometry, scale=grid.voxel_size[0], **options)
    prompts, mult, additive = scan.prompts, scan.mult, scan.additive
    if len(frames) == 1:
        exposure = np.float32(exposures[0])
        prompts, mult, additive = prompts[..., 0], mult * exposure, additive[..., 0] / exposure
    write_sinogram(folder / "prompts.hs", Sinogram(prompts, geometry), timing=frames)
    write_sinogram(folder / "mult.hs", Sinogram(mult, geometry.without_tof()))
    write_sinogram(folder / "additive.hs", Sinogram(additive, geometry), timing=frames)
    write_sidecar(
        folder / "prompts.json",
        frames,
        tracer.nuclide,
        TracerName=tracer.name,
        ImageDecayCorrected=False,
    )
