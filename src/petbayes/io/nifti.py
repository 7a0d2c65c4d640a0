"""NIfTI images."""

from pathlib import Path

import nibabel
import numpy as np
from isal import igzip

from petbayes.core.errors import blame
from petbayes.core.image import Grid, Image


def read_nifti(path: Path) -> Image:
    """Read a whole image."""
    with blame(path):
        image = nibabel.load(path)
        values = np.asarray(image.dataobj)
    return Image(values, Grid(values.shape[:3], image.affine))


def to_nibabel(image: Image) -> nibabel.Nifti1Image:
    """The image as nibabel holds it, in mm, with floats in single precision."""
    values = image.values
    if values.dtype.kind == "f":
        values = values.astype(np.float32, copy=False)
    elif values.dtype.kind == "b" or values.itemsize > 4:
        values = values.astype(np.uint8 if values.dtype.kind == "b" else np.int32)
    nifti = nibabel.Nifti1Image(values, image.grid.affine)
    nifti.header.set_xyzt_units("mm", "sec")
    return nifti


def write_nifti(path: Path, image: Image) -> None:
    """Write a `.nii.gz` file. Equal images give equal bytes."""
    with igzip.IGzipFile(path, "wb", compresslevel=1, mtime=0) as stream:
        stream.write(to_nibabel(image).to_bytes())
