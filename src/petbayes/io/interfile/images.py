"""Images: `.hv` and `.v`."""

from pathlib import Path

import numpy as np

from petbayes.core.errors import InputError
from petbayes.core.frames import Frames
from petbayes.core.image import Grid, Image
from petbayes.core.scanner import POSITIONS
from petbayes.io.interfile.header import Header, Keys, write_header
from petbayes.projection.lattice import Alignment


def read_image(path: Path) -> Image:
    """(x, y, z[, frames]) in float32, with the affine that STIR gives it."""
    header = Header.read(path)
    if header.word("PET data type", "image") != "image":
        raise InputError("This is a sinogram, not an image.", "Give an image.", path)
    header.integer("number of dimensions", 3, 3, default=3)
    for axis, label in enumerate("xyz", 1):
        if header.word(f"matrix axis label [{axis}]", label) != label:
            raise header.refuse(f"matrix axis label [{axis}]", label)
    x, y, z = (header.integer(f"matrix size [{axis}]") for axis in (1, 2, 3))
    affine = np.eye(4)
    for axis, centre in enumerate((x // 2, y // 2, 0)):
        step = header.number(f"scaling factor (mm/pixel) [{axis + 1}]", 1e-3, 1e3)
        first = header.number(f"first pixel offset (mm) [{axis + 1}]", -1e5, 1e5, -centre * step)
        affine[axis, axis], affine[axis, 3] = step, first
    stored = header.map_frames(x * y * z)
    values = np.empty((x, y, z, len(stored)), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for frame, numbers in enumerate(stored):
            values[..., frame] = numbers.reshape(z, y, x).T * header.scales(frame, z)
    grid = Grid((x, y, z), np.diag([*POSITIONS[header.position], 1.0]) @ affine)
    return Image(values if len(stored) > 1 else values[..., 0], grid)


def write_image(
    path: Path, image: Image, *, position: str = "HFS", timing: Frames | None = None
) -> None:
    """Write the header `path` and its `.v`, with the axes in the scanner's order."""
    axes = Alignment.of(image.grid, np.diag([*POSITIONS[position], 1.0]))
    if axes is None:
        raise InputError("Interfile cannot hold an oblique image.", "Write it as NIfTI.", path)
    values, data = axes.view(image.values), path.with_suffix(".v")
    np.ascontiguousarray(values.T, "<f4").tofile(data)
    keys: Keys = [
        ("!PET data type", "Image"),
        ("process status", "Reconstructed"),
        ("number of dimensions", 3),
    ]
    for axis, label in enumerate("xyz"):
        keys += [
            (f"matrix axis label [{axis + 1}]", label),
            (f"!matrix size [{axis + 1}]", axes.shape[axis]),
            (f"scaling factor (mm/pixel) [{axis + 1}]", axes.step[axis]),
            (f"first pixel offset (mm) [{axis + 1}]", axes.first[axis]),
        ]
    frames = values.shape[3] if values.ndim == 4 else 1
    write_header(path, data, keys, position=position, frames=frames, timing=timing)
