"""Small BIDS datasets with known truth, laid out as PETPrep does."""

import json
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np

from petbayes.core.frames import Curves
from petbayes.io.blood import write_blood
from petbayes.io.curves import write_curves
from petbayes.io.sidecar import sidecar_keys
from petbayes.kinetics.drive import Drive
from petbayes.simulation import curves as simulated

FRAMES = simulated.standard_frames()
REGIONS = ("Cerebellum", "Pons", "Thalamus", "Putamen", "ctx-insula", "ctx-cuneus", "Skull")
BINDING = np.array([0, 0.5, 1, 1.5, 2, 3, 0])
VND = np.array([2, 2, 2, 2, 2, 2, 0.3])
SHAPE = (24, 24, 12)
AFFINE = np.diag([4.0, 4, 4, 1])


def true_vt(occupancy=0.0):
    return VND * (1 + (1 - occupancy) * BINDING)


def tissue_curves(name, occupancy=0.0, dose=1.0):
    k3 = 0.08 * (1 - occupancy) * BINDING
    constants = np.column_stack([0.15 * VND, np.full(7, 0.15), k3, np.full(7, 0.08)])
    clean = simulated.two_tissue_curves(
        Drive.of(FRAMES, simulated.bolus_input(), 0.0), constants, 0.05
    )
    return dose * simulated.add_noise(
        np.random.default_rng(list(name.encode())), FRAMES, clean, 0.003
    )


def labels():
    """Six slabs of brain, side by side along x."""
    values = np.zeros(SHAPE, np.int16)
    values[3:21, 6:18, 3:9] = np.repeat(np.arange(1, 7), 3)[:, None, None]
    return values


@dataclass(frozen=True)
class Study:
    root: Path

    @classmethod
    def start(cls, root):
        study = cls(root)
        made = {"DatasetType": "derivative", "GeneratedBy": [{"Name": "PETPrep"}]}
        for folder, keys in ((root, {}), (study.petprep, made)):
            folder.mkdir(parents=True)
            keys = {"Name": "Simulated", "BIDSVersion": "1.10.0"} | keys
            (folder / "dataset_description.json").write_text(json.dumps(keys))
        return study

    @property
    def petprep(self):
        return self.root / "derivatives" / "petprep"

    @property
    def out(self):
        return self.root / "derivatives" / "petbayes"

    def file(self, name, root=None, kind="pet"):
        """The path of a file, by its name."""
        levels = [part for part in name.split("_") if part.startswith(("sub-", "ses-"))]
        folder = (root or self.root).joinpath(*levels, kind)
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name

    def blood(self, scan):
        return self.file(f"{scan}_recording-manual_blood.tsv")

    def curves(self, scan):
        return self.file(f"{scan}_desc-preproc_seg-gtm_tacs.tsv", self.petprep)

    def add_raw(self, scan, dose=1.0, **keys):
        keys = sidecar_keys(FRAMES, "C11", **{"TracerName": "sim"} | keys)
        self.file(f"{scan}_pet.json").write_text(json.dumps(keys))
        time = np.r_[0:180:3.0, 180:600:30.0, 600:5701:300.0]
        plasma, fraction, whole = simulated.bolus_samples(time)
        activities = {"plasma": dose * plasma, "whole_blood": dose * whole}
        write_blood(self.blood(scan), time, parent_fraction=fraction, **activities)

    def add(self, scan, occupancy=0.0, dose=1.0, **keys):
        """A scan with its blood and PETPrep's curves."""
        self.add_raw(scan, dose, **keys)
        values = tissue_curves(scan, occupancy, dose)
        write_curves(self.curves(scan), Curves(FRAMES, REGIONS, values))

    def add_image(self, name, root):
        volumes = np.vstack([np.zeros(len(FRAMES)), tissue_curves(name)])[labels()]
        nibabel.Nifti1Image(volumes.astype(np.float32), AFFINE).to_filename(self.file(name, root))

    def add_anatomy(self, subject, shift_mm=0.0):
        """PETPrep's labels and masks, in a space `shift_mm` to the right of the scan's."""
        affine = AFFINE.copy()
        affine[0, 3] = shift_mm
        images = {"seg-gtm_dseg": labels(), "desc-brain_mask": labels() > 0}
        for name, values in (images | {"label-cbl_desc-ref_mask": labels() == 1}).items():
            path = self.file(f"{subject}_{name}.nii.gz", self.petprep, "anat")
            nibabel.Nifti1Image(values.astype(np.int16), affine).to_filename(path)
        rows = "".join(f"{index}\t{name}\n" for index, name in enumerate(REGIONS, 1))
        self.file(f"{subject}_seg-gtm_dseg.tsv", self.petprep, "anat").write_text(
            f"index\tname\n{rows}"
        )
