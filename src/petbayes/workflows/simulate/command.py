"""The public function."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from petbayes.core.errors import choose
from petbayes.core.progress import task
from petbayes.core.units import ACTIVITY_UNIT
from petbayes.io.text import PathLike
from petbayes.kinetics.result import UNITS
from petbayes.projection.memory import check_memory
from petbayes.simulation.tracers import TRACERS
from petbayes.workflows.job import running
from petbayes.workflows.result import Result
from petbayes.workflows.simulate.files import write_curves_of_image, write_samples, write_sinograms
from petbayes.workflows.simulate.options import BACKGROUND, Options, read_frames, read_scanner
from petbayes.workflows.simulate.subject import Subject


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
    background: float = BACKGROUND,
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
    chosen, timing = choose(TRACERS, tracer, "--tracer"), read_frames(frames, static=static)
    options = Options(variation, psf, counts, background, noise, static, image, seed).checked()
    with running("simulate", out=out, overwrite=overwrite, report=report, threads=threads) as job:
        geometry, grid = read_scanner(job, scanner)
        check_memory(geometry, grid, len(timing), sinograms=0 if image else 3, images=8)
        subject = Subject.of(job, chosen, labels, kinetics, timing, grid, options)
        job.record.settings.update(asdict(options), tracer=chosen.name, scanner=str(scanner))
        with job.staging() as folder, task("Simulating"):
            images = subject.truth()
            tables = subject.tables(images)
            write_samples(folder, subject)
            if image:
                images["pet"] = write_curves_of_image(folder, subject, images["activity"], options)
            else:
                write_sinograms(folder, subject, geometry, options)
            units = UNITS | dict.fromkeys(("activity", "pet"), ACTIVITY_UNIT)
            job.record.units.update({name: units.get(name, "") for name in images})
            result = job.result(tables, images | {"labels": subject.labels})
            result.write_into(folder, report=report)
        return result
