"""The files that the jobs read. Each kind of input writes itself into a folder of its own.

The frames, the bolus, the kinetics and the seeds are used by no test and no other benchmark.
"""

import json
import math
from dataclasses import dataclass, replace

import nibabel
import numpy as np
from isal import igzip

import petbayes
from petbayes.core.frames import Curves, Frames
from petbayes.core.inputs import PlasmaInput, ReferenceInput
from petbayes.io.blood import write_blood
from petbayes.io.curves import write_curves
from petbayes.io.sidecar import write_sidecar
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.methods import METHODS, PLASMA
from petbayes.simulation import curves as simulated

SEED = 909
DURATIONS = np.repeat([10.0, 20, 60, 180, 300, 480], [6, 6, 5, 5, 6, 4])
BOLUS = {"arrival": 21.0, "clearance": 0.016, "metabolism": 0.03}
REFERENCE = (0.24, 0.13, 0, 0)
TISSUES = {
    "one tissue": (0.26, 0.05, 0, 0),
    "two tissues": (0.24, 0.13, 0.11, 0.07),
    "trapped": (0.09, 0.15, 0.07, 0),
    "reference": (0.26, 0.05, 0, 0),
}
"""K1, k2, k3 and k4. Each curve's lie within a factor of 1.6 of these."""

_TISSUE_OF = {"1tcm": "one tissue", "2tcm-irr": "trapped", "patlak": "trapped"}
_PLANE = (100, 100)
_DISTINCT = 100_000  # noise-free curves in an image


def tissue_for(method):
    """The kind of curves that a kinetic method is meant for."""
    plasma = PLASMA in METHODS[method].inputs
    return _TISSUE_OF.get(method, "two tissues") if plasma else "reference"


@dataclass(frozen=True)
class Table:
    """Regional curves in `tacs.tsv`, with `blood.tsv` and `reference.tsv`."""

    count: int = 100
    tissue: str = "two tissues"
    frames: int = 32
    samples: int = 5400
    noise: float = 0.01
    seed: int = SEED

    file = "tacs.tsv"

    def __str__(self):
        return f"{self.count:,} regions × {self.frames}, {self.samples:,} blood samples"

    @property
    def timing(self):
        parts = self.frames // len(DURATIONS)
        return Frames.from_durations(np.repeat(DURATIONS / parts, parts))

    @property
    def blood(self):
        return simulated.bolus_input(**BOLUS)

    @property
    def reference(self):
        return simulated.two_tissue_curves(Drive.of(self.timing, self.blood), REFERENCE)

    @property
    def source(self) -> PlasmaInput | ReferenceInput:
        return ReferenceInput(self.reference) if self.tissue == "reference" else self.blood

    def clean(self, count):
        """(count, frames) noise-free curves, and (count,) the truth of their main parameter."""
        rng = np.random.default_rng([self.seed, 0])
        constants = simulated.random_constants(rng, count, TISSUES[self.tissue])
        vb = 0 if self.tissue == "reference" else rng.uniform(0.03, 0.06, count)
        curves = simulated.two_tissue_curves(Drive.of(self.timing, self.blood), constants, vb)
        if self.tissue == "trapped":
            return curves, simulated.influx_rate(constants)
        volume = simulated.distribution_volume(constants)
        if self.tissue == "reference":
            return curves, volume / simulated.distribution_volume(REFERENCE) - 1
        return curves, volume

    def noisy(self, count):
        """As `clean`, with noise."""
        curves, truth = self.clean(count)
        rng = np.random.default_rng([self.seed, 1])
        return simulated.add_noise(rng, self.timing, curves, self.noise), truth

    def write(self, folder):
        self.write_curves(folder / self.file)
        self.write_blood(folder / "blood.tsv")
        write_sidecar(folder / f"{self.file.partition('.')[0]}.json", self.timing, "C11")
        write_curves(folder / "reference.tsv", Curves(self.timing, ("R",), self.reference[None]))

    def write_curves(self, path):
        names = tuple(f"ctx-lh-region-{number}" for number in range(self.count))
        write_curves(path, Curves(self.timing, names, self.noisy(self.count)[0]))

    def write_blood(self, path):
        """An autosampler's plasma and whole blood at even steps, and eight parent fractions."""
        time = np.linspace(0, 5400, self.samples, endpoint=False)
        plasma, parent, whole = simulated.bolus_samples(time, **BOLUS)
        measured = np.searchsorted(time, [60, 180, 300, 600, 1200, 2400, 3600, 4800])
        parent[~np.isin(np.arange(len(time)), measured)] = np.nan
        write_blood(path, time, plasma=plasma, whole_blood=whole, parent_fraction=parent)


@dataclass(frozen=True)
class Voxels(Table):
    """`pet.nii.gz` without any air, so that every voxel is fitted and gzip gains little."""

    count: int = 1_000_000
    noise: float = 0.1

    file = "pet.nii.gz"

    def __str__(self):
        return f"{self.count:,} voxels × {self.frames}"

    def write_curves(self, path):
        clean, rng = self.clean(min(self.count, _DISTINCT))[0], np.random.default_rng(self.seed)
        sd = simulated.noise_sd(self.timing, clean, self.noise)
        header = nibabel.Nifti1Image(np.zeros((1, 1, 1, 1), "f4"), np.diag([2, 2, 2, 1])).header
        header.set_data_shape((*_PLANE, self.count // math.prod(_PLANE), self.frames))
        header.set_data_offset(352)
        with igzip.open(path, "wb", compresslevel=1) as stream:
            header.write_to(stream)
            for mean, spread in zip(clean.T.astype("f4"), sd.T.astype("f4"), strict=True):
                noise = rng.standard_normal((self.count // len(clean), len(clean)), np.float32)
                stream.write((mean + spread * noise).tobytes())


@dataclass(frozen=True)
class Fits:
    """The results `sbl` and `2tcm` of one scan."""

    scan: Table

    def __str__(self):
        return f"Two fits of {self.scan}".partition(" ×")[0]

    def write(self, folder):
        self.scan.write(folder)
        for method in ("sbl", "2tcm"):
            options = {"blood": folder / "blood.tsv", "out": folder / method, "report": False}
            petbayes.fit(folder / self.scan.file, method=method, **options)


@dataclass(frozen=True)
class Study:
    """A BIDS dataset `study` of tests and retests, and if `fitted` their `results`."""

    scans: int
    fitted: bool = False

    def __str__(self):
        return f"{self.scans} scans of 100 regions"

    def write(self, folder):
        root = folder / "study"
        for number in range(self.scans):
            scan = replace(Table(), seed=SEED + number)
            subject, session = f"sub-{number // 2:03}", f"ses-{'re' * (number % 2)}test"
            raw, derived = (
                each / subject / session / "pet" / f"{subject}_{session}"
                for each in (root, root / "derivatives" / "petprep")
            )
            raw.parent.mkdir(parents=True), derived.parent.mkdir(parents=True)
            scan.write_curves(derived.with_name(f"{derived.name}_tacs.tsv"))
            scan.write_blood(raw.with_name(f"{raw.name}_recording-manual_blood.tsv"))
            write_sidecar(raw.with_name(f"{raw.name}_pet.json"), scan.timing, "C11")
        description = {"Name": "Test and retest", "BIDSVersion": "1.10.0"}
        (root / "dataset_description.json").write_text(json.dumps(description))
        if self.fitted:
            petbayes.bids(root, folder / "results", report=False)


@dataclass(frozen=True)
class Counts:
    """What `petbayes simulate` writes: sinograms, labels, blood and the true activity."""

    scanner: str
    counts: float
    static: bool = True

    def __str__(self):
        return f"`{self.scanner}`, {'one frame' if self.static else '32 frames'}"

    def write(self, folder):
        petbayes.simulate(out=folder, seed=SEED, report=False, **vars(self))


@dataclass(frozen=True)
class Events:
    """`scan.l.hdr`: an mMR's list mode, spread evenly over its lines. One in five is delayed."""

    count: int

    def __str__(self):
        return f"{self.count:,} events of an mMR"

    def write(self, folder):
        rng, per_millisecond = np.random.default_rng(SEED), 500
        with (folder / "scan.l").open("wb") as stream:
            for first in range(0, self.count // per_millisecond, 1000):
                words = rng.integers(4084 * 252 * 344, size=(1000, 1 + per_millisecond), dtype="u4")
                words[:, per_millisecond // 5 :] |= 1 << 30
                words[:, 0] = (1 << 31) + first + np.arange(1000)
                stream.write(words.astype("<u4").tobytes())
        keys = {
            "!INTERFILE": "",
            "!originating system": 2008,
            "name of data file": "scan.l",
            "data format": "CoincidenceList",
            "%patient orientation": "HFS",
            "%maximum ring difference": 60,
            "%number of projections": 344,
            "%number of views": 252,
        }
        (folder / "scan.l.hdr").write_text("".join(f"{key}:={keys[key]}\n" for key in keys))


@dataclass(frozen=True)
class Nothing:
    """For a job that reads no file."""

    about: str

    def __str__(self):
        return self.about

    def write(self, folder):
        pass
