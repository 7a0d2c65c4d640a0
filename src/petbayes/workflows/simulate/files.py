"""What a scan of the subject gives: blood, and an image or sinograms."""

from pathlib import Path

import numpy as np

from petbayes.core.frames import Curves
from petbayes.core.image import Image
from petbayes.core.nuclides import decay_constant
from petbayes.core.scanner import Geometry
from petbayes.core.sinogram import Sinogram
from petbayes.io.blood import write_blood
from petbayes.io.curves import write_curves
from petbayes.io.interfile import write_sinogram
from petbayes.io.sidecar import sidecar_keys, write_sidecar
from petbayes.projection.blur import Blur
from petbayes.simulation.counts import head_attenuation, simulate_counts
from petbayes.simulation.curves import noise_sd
from petbayes.workflows.simulate.options import Options
from petbayes.workflows.simulate.subject import Subject


def write_samples(folder: Path, subject: Subject) -> None:
    """`blood.tsv`, without noise."""
    time = subject.tracer.input(subject.frames.end[-1]).time
    plasma, parent, blood = subject.tracer.samples(time)
    write_blood(
        folder / "blood.tsv", time, plasma=plasma, whole_blood=blood, parent_fraction=parent
    )


def write_curves_of_image(
    folder: Path, subject: Subject, activity: Image, options: Options
) -> Image:
    """The true `activity` blurred and with noise. Its regional curves go to `tacs.tsv`."""
    grid, frames, tracer = subject.grid, subject.frames, subject.tracer
    values = np.array(Blur.gaussian(grid, options.psf or 0)(activity.values)).reshape(
        *grid.shape, -1
    )
    tissue = values.any(axis=3)
    sd = noise_sd(frames, values[tissue], options.noise or 0, decay_constant(tracer.nuclide))
    values[tissue] += sd * np.random.default_rng([options.seed, 3]).standard_normal(
        sd.shape, np.float32
    )
    means = subject.fractions.averaging() @ values.reshape(grid.size, -1)
    write_curves(folder / "tacs.tsv", Curves(frames, subject.regions, means))
    write_sidecar(folder / "tacs.json", frames, tracer.nuclide, TracerName=tracer.name)
    return Image(values, grid, sidecar_keys(frames, tracer.nuclide, TracerName=tracer.name))


def write_sinograms(folder: Path, subject: Subject, geometry: Geometry, options: Options) -> None:
    """For `recon`, a static scan's duration and decay go in mult, so that it gives Bq/mL."""
    frames, tracer = subject.frames, subject.tracer
    exposures = frames.duration * frames.mean_decay(decay_constant(tracer.nuclide))
    assert options.counts is not None
    scan = simulate_counts(
        map(subject.brain.frame, range(len(frames))),
        exposures,
        geometry,
        scale=subject.grid.voxel_size[0],
        counts=options.counts,
        rng=None if options.noise == 0 else np.random.default_rng([options.seed, 3]),
        mu_map=head_attenuation(subject.fine_labels),
        background=options.background,
        psf=options.psf,
    )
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
