from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from petbayes.core.frames import Curves, Frames
from petbayes.core.image import Grid, Image
from petbayes.io.blood import write_blood
from petbayes.io.curves import write_curves
from petbayes.io.nifti import write_nifti
from petbayes.io.sidecar import sidecar_keys, write_sidecar
from petbayes.kinetics.drive import Drive
from petbayes.simulation import curves as simulated
from petbayes.simulation.phantom import brain_labels

NAMES = ("white", "cortex", "deep")
CONSTANTS = np.array([[0.12, 0.06, 0, 0.1], [0.3, 0.15, 0.1, 0.06], [0.3, 0.15, 0.2, 0.05]])
DELAY, VB = 9.0, 0.04


@dataclass
class Scan:
    """One simulated scan, in memory and as files. Labels 2, 3 and 4 are `NAMES`."""

    folder: Path
    frames: Frames
    labels: Image
    activity: np.ndarray
    truth = simulated.distribution_volume(CONSTANTS)
    delay = DELAY

    @property
    def keys(self):
        return sidecar_keys(self.frames, "C11")

    def __truediv__(self, name):
        return self.folder / name


@pytest.fixture(scope="session")
def scan(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("scan"), np.random.default_rng(0)
    frames, blood = simulated.standard_frames(), simulated.bolus_input()
    curves = simulated.two_tissue_curves(Drive.of(frames, blood, DELAY), CONSTANTS, VB)
    write_blood(
        folder / "blood.tsv",
        blood.time,
        plasma=blood.parent_plasma,
        whole_blood=blood.whole_blood,
        parent_fraction=np.ones(len(blood.time)),
    )
    regional = simulated.add_noise(rng, frames, curves, 0.005)
    write_curves(folder / "tacs.tsv", Curves(frames, NAMES, regional))
    write_sidecar(folder / "tacs.json", frames, "C11")

    affine = np.diag([6.0, 6, 6, 1])
    affine[:3, 3] = [-111, -123, -87]
    labels = brain_labels(Grid((38, 42, 30), affine), seed=0)
    clean = np.vstack([np.zeros((2, len(frames))), curves])[labels.values]
    sd = simulated.noise_sd(frames, curves, 0.05).mean(axis=0) * (labels.values > 1)[..., None]
    activity = (clean + sd * rng.standard_normal(clean.shape)).astype(np.float32)
    write_nifti(folder / "pet.nii.gz", Image(activity, labels.grid))
    write_sidecar(folder / "pet.json", frames, "C11")
    write_nifti(folder / "dseg.nii.gz", labels)
    rows = zip(range(1, 5), ("CSF", *NAMES), strict=True)
    (folder / "dseg.tsv").write_text(
        "index\tname\n" + "".join(f"{n}\t{name}\n" for n, name in rows)
    )
    return Scan(folder, frames, labels, activity)


@pytest.fixture(scope="session")
def blurred(scan):
    return gaussian_filter(scan.activity, (0.7, 0.7, 0.7, 0))
