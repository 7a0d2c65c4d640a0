"""`dynamic` against the usual route, on a slice with 32 frames and 1e7 counts.

    python -m benchmarks.dynamic [--scans N] [accuracy] [frames] [borders] [patch] [units]

The counts come from a 1 mm grid on which every rate constant varies by 15% within each tissue,
with attenuation and 20% of background. The usual route is 50 iterations of MLEM per frame, the
Gaussian smoothing that is best against the truth, and spectral analysis. With a reference, whose
weights take either sign, the best of DEPICT and SRTM stands in for that.
"""

import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage

import petbayes
from benchmarks.parts import out_of, print_head, print_row, run_parts
from benchmarks.reconstruction.accuracy import sectors
from petbayes.core.image import Image
from petbayes.core.inputs import ReferenceInput
from petbayes.core.sinogram import Sinogram
from petbayes.io.sidecar import sidecar_keys
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.scan import choose_model
from petbayes.projection.system import system_model
from petbayes.reconstruction.em import mlem
from petbayes.reconstruction.likelihood import count_model
from petbayes.simulation.brain import Brain
from petbayes.simulation.counts import SCANNERS, Scan, finer, head_attenuation, simulate_counts
from petbayes.simulation.curves import CARBON_11, standard_frames
from petbayes.simulation.mistakes import shifted_border
from petbayes.simulation.phantom import CORTEX, DEEP_GREY, ball, brain_labels
from petbayes.simulation.tracers import TRACERS, Tracer, constant_maps
from petbayes.spatial.fractions import tissue_fractions
from petbayes.spatial.resample import resample

FIRST_SEED = 200  # the method was developed on seeds below 10
GEOMETRY, SIZE = SCANNERS["slice"]
GRID = GEOMETRY.grid(SIZE)
FRAMES = standard_frames()
EXPOSURES = FRAMES.duration * FRAMES.mean_decay(CARBON_11)


@dataclass(frozen=True, eq=False)
class Study:
    tracer: Tracer
    labels: Image
    brain: Brain
    scan: Scan

    @classmethod
    def of(cls, tracer, seed, *, change=None, noise=True):
        tracer, labels = TRACERS[tracer], brain_labels(finer(GRID), seed)
        constants = constant_maps(labels, tracer.constants, 0.15, seed)
        if change:
            change(constants.values)
        brain = Brain(
            constants, Drive.of(FRAMES, tracer.input(FRAMES.end[-1]), 0.0), tracer.blood_volume
        )
        scan = simulate_counts(
            map(brain.frame, range(len(FRAMES))),
            EXPOSURES,
            GEOMETRY,
            scale=GRID.voxel_size[0],
            counts=1e7,
            rng=np.random.default_rng(seed) if noise else None,
            mu_map=head_attenuation(labels),
            background=0.2,
        )
        return cls(tracer, labels, brain, scan)

    @property
    def name(self):
        return "BPND" if self.tracer.reference else "VT"

    def reference(self):
        """(voxels,) the weights of the reference curve."""
        return tissue_fractions(self.labels, GRID).averaging().toarray()[self.tracer.reference - 1]

    def truth(self):
        volumes = self.brain.truth_on(GRID)[1].values
        if not self.tracer.reference:
            return volumes
        return volumes / (self.reference() @ volumes.ravel()) - 1

    def rmse(self, values):
        """Over voxels that are mostly grey or white matter. A failed fit counts as no uptake."""
        brain = tissue_fractions(self.labels, GRID).dense()[..., 1:].sum(axis=3) > 0.5
        values = np.nan_to_num(values, nan=-1 if self.tracer.reference else 0)
        return np.sqrt(np.mean((values - self.truth())[brain] ** 2))

    def run(self, **options):
        if self.tracer.reference:
            mask = self.labels.values == self.tracer.reference
            options["reference"] = Image(mask, self.labels.grid)
        else:
            options["blood"] = self.tracer.input(FRAMES.end[-1])
        return petbayes.dynamic(
            Sinogram(self.scan.prompts, GEOMETRY),
            sidecar=sidecar_keys(FRAMES, "C11"),
            mult=self.scan.mult,
            additive=self.scan.additive,
            like=Image(np.zeros(GRID.shape), GRID),
            **{"labels": self.labels} | options,
        )

    def usual_rmse(self):
        terms = self.scan.prompts, self.scan.mult, self.scan.additive
        frames = mlem(count_model(system_model(GEOMETRY, GRID), *terms), 50) / EXPOSURES
        head, errors = tissue_fractions(self.labels, GRID).inside() > 0.5, []
        for width in np.arange(0, 1.3, 0.2):
            smooth = ndimage.gaussian_filter(frames, width, axes=(0, 1))
            source, methods = self.tracer.input(FRAMES.end[-1]), ["spectral"]
            if self.tracer.reference:
                source = ReferenceInput(self.reference() @ smooth.reshape(-1, len(FRAMES)))
                methods = ["depict", "srtm"]
            for method in methods:
                model = choose_model(
                    method, FRAMES, source, smooth[head], decay_constant=CARBON_11, voxels=True
                )
                values = np.zeros(GRID.shape)
                values[head] = model.fit(smooth[head]).main.value
                errors.append(self.rmse(values))
        return min(errors)


def covered(study, result, regions):
    truth = tissue_fractions(regions, GRID).averaging() @ study.truth().ravel()
    table, name = result.to_dataframe("kinpar"), study.name
    return np.mean((table[f"{name}_lo"] <= truth) & (truth <= table[f"{name}_hi"]))


def accuracy(seeds, route="direct"):
    print_head("Parameter", "RMSE", "Usual route's", "Ratio", "Regions covered", "Voxels", "CPU s")
    for tracer in ("diprenorphine", "raclopride"):
        rows = []
        for seed in seeds:
            study = Study.of(tracer, seed)
            regions, truth, name = sectors(study.labels), study.truth(), study.name
            start = time.process_time()
            result = study.run(regions=regions, route=route)
            seconds = time.process_time() - start
            inside = (result[f"{name}_lo"] <= truth) & (truth <= result[f"{name}_hi"])
            voxels = inside[np.isfinite(result[name])].mean()
            errors = study.rmse(result[name]), study.usual_rmse()
            rows.append(
                [*errors, errors[0] / errors[1], covered(study, result, regions), voxels, seconds]
            )
        print_row(f"{name}, {route}", *np.mean(rows, axis=0))


def borders(seeds):
    """Regional V_T where the prior is biased. Errors are relative, and averaged over sectors."""
    print_head("Labels", "Regions covered", "Error in white matter", "In cortex", "Median SD")
    cases = {"grey 1 mm thicker": lambda labels: shifted_border(labels, 1), "none": lambda _: None}
    for name, spoil in cases.items():
        rows = []
        for seed in seeds:
            study = Study.of("diprenorphine", seed)
            regions = sectors(study.labels)
            result = study.run(regions=regions, labels=spoil(study.labels))
            truth = tissue_fractions(regions, GRID).averaging() @ study.truth().ravel()
            table = result.to_dataframe("kinpar")
            errors, sd = table["VT"] / truth - 1, np.median(table["VT_sd"] / truth)
            rows.append(
                [covered(study, result, regions), errors[:8].mean(), errors[8:16].mean(), sd]
            )
        share, *relative = np.mean(rows, axis=0)
        print_row(name, share, *(f"{value:.1%}" for value in relative))


def patch(seeds):
    """A ball of 12 mm whose V_T is 40% lower, by less delivery or by less binding."""
    print_head("Tissue", "Lower", "Found", "Contrast kept", "Least")
    for tissue, title in ((DEEP_GREY, "deep grey"), (CORTEX, "cortex")):
        for constant in ("K1", "k3"):
            rows = [_patch(seed, tissue, constant) for seed in seeds]
            found, kept = np.transpose(rows)
            print_row(title, constant, out_of(found), kept.mean(), kept.min())


def _patch(seed, tissue, constant):
    labels, rng = brain_labels(finer(GRID), seed), np.random.default_rng(seed)
    share = ndimage.gaussian_filter((labels.values == tissue).astype(float), 3)
    centre = labels.grid.to_world(rng.choice(np.argwhere(share > 0.9 * share.max())))
    inside = ball(labels.grid, centre, 12.0)

    def lower(constants):
        k = constants[inside & (constants[..., 0] > 0)]
        if constant == "K1":
            k[:, 0] *= 0.6
        else:
            k[:, 2] = np.maximum(0.6 * (k[:, 2] + k[:, 3]) - k[:, 3], 0)
        constants[inside & (constants[..., 0] > 0)] = k

    study = Study.of("diprenorphine", seed, change=lower)
    healthy = replace(
        study.brain, constants=constant_maps(labels, study.tracer.constants, 0.15, seed)
    )
    result = study.run(draws=20)
    weights = resample(Image(inside, labels.grid), GRID).values
    before, after, seen = (
        np.sum(weights * np.nan_to_num(values))
        for values in (healthy.truth_on(GRID)[1].values, study.truth(), result["VT"])
    )
    places = result.to_dataframe("findings")[["x", "y", "z"]].to_numpy()
    return (np.linalg.norm(places - centre, axis=1) < 6).any(), (before - seen) / (before - after)


def units(seeds):
    """Mean counts in place of a draw: decay, uneven frames and the calibration must cancel."""
    study = Study.of("diprenorphine", seeds[0], noise=False)
    table = study.run().to_dataframe("kinpar")
    truth = tissue_fractions(study.labels, GRID).averaging() @ study.truth().ravel()
    print_head("Tissue", "V_T", "Truth", "Error")
    for name, found, true in zip(
        ("white", "cortex", "deep grey"), table["VT"][1:], truth[1:], strict=True
    ):
        print_row(name, found, true, f"{found / true - 1:+.1%}")


if __name__ == "__main__":
    parts = {
        "accuracy": accuracy,
        "frames": partial(accuracy, route="frames"),
        "borders": borders,
        "patch": patch,
        "units": units,
    }
    run_parts(parts, FIRST_SEED)
