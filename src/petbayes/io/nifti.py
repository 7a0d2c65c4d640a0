"""NIfTI images. nibabel reads the header; the values stream past it, through a faster gzip."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import nibabel
import numpy as np
from isal import igzip, isal_zlib
from nibabel.spatialimages import HeaderDataError
from numpy.typing import NDArray

from petbayes.core.errors import InputError, blame
from petbayes.core.image import Image
from petbayes.io.volumes import Volumes, allocate, checked_grid, truncated

_HEADERS = (nibabel.Nifti1Header, nibabel.Nifti2Header)
_MAX_OFFSET = 1 << 26
_MILLIMETRES = {1: 1e3, 3: 1e-3}
"""Per spatial unit's code: metres and micrometres."""

_DEFLATE_LIMIT = 1032
"""No gzip file unpacks to more than this many times its size."""
_BOMB_BYTES, _BOMB_RATIO = 1 << 30, 200
"""A file that unpacks to more than both holds next to nothing. Scans pack about 2 to 20 times."""
_CHUNK = 1 << 20


def open_nifti(path: Path) -> Volumes:
    """Check the header of a `.nii` or `.nii.gz` file. The values are read later."""
    with _reading(path) as stream:
        header = _read_header(stream)
        try:
            dtype, offset = header.get_data_dtype(), header.get_data_offset()
            slope, intercept = header.get_slope_inter()
            with np.errstate(all="ignore"):
                affine = header.get_best_affine()
            shape = header.get_data_shape()
        except (HeaderDataError, KeyError, ValueError, OverflowError) as error:
            raise InputError(f"Its header is damaged ({error}).", "Convert it again.") from None
        affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1.0)
        grid, count = checked_grid(shape, affine, dtype)
        offset = max(offset, header.single_vox_offset)
        packed = isinstance(stream, igzip.IGzipFile)
        _check_size(path, offset, grid.size * count * dtype.itemsize, packed)

    def read() -> Iterator[NDArray[Any]]:
        with _reading(path) as stream:
            stream.seek(offset)
            for _ in range(count):
                volume = _read_values(stream, grid.shape, dtype)
                if slope is not None and (slope, intercept) != (1, 0):
                    volume = volume * np.float32(slope) + np.float32(intercept)
                yield volume
            stream.read(1)  # reaching the end makes gzip verify its checksum

    return Volumes(grid, count, read, files=(path,))


def read_nifti(path: Path) -> Image:
    """Read a whole image."""
    with blame(path):
        return open_nifti(path).load()


def open_nibabel(image: Any) -> Volumes:
    """An image that nibabel holds. One that is still on disk stays there."""
    if image.affine is None:
        raise InputError("The image has no affine.", "Give it one, to say where its voxels lie.")
    grid, count = checked_grid(image.shape, image.affine, image.dataobj.dtype)
    file = getattr(image.dataobj, "file_like", None)
    if isinstance(file, str) and file.lower().endswith((".nii", ".nii.gz")):
        stored = open_nifti(Path(file))
        if (stored.grid.shape, stored.count) == (grid.shape, count):
            return replace(stored, grid=grid)
    return Volumes.of(Image(np.asarray(image.dataobj), grid))


def open_by_nibabel(path: Path) -> Volumes:
    """FreeSurfer's MGH and MGZ, and Analyze or NIfTI pairs."""
    try:
        return replace(open_nibabel(nibabel.load(path)), files=(path,))
    except InputError:
        raise
    except Exception as error:  # each of nibabel's formats fails in its own way
        raise InputError(
            f"It is damaged or incomplete ({error}).", "Copy or convert it again."
        ) from None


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
        to_nibabel(image).to_stream(stream)


@contextmanager
def _reading(path: Path) -> Iterator[IO[bytes]]:
    with blame(path), path.open("rb") as file:
        try:
            yield igzip.IGzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file  # type: ignore[misc]
        except (EOFError, igzip.BadGzipFile, isal_zlib.error):
            raise truncated() from None


def _read_header(stream: IO[bytes]) -> Any:
    block = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    for kind in _HEADERS:
        if kind.may_contain_header(block):
            return kind(block[: kind.sizeof_hdr], check=False)
    raise InputError("It has no whole NIfTI header.", "Check the file, or convert it again.")


def _check_size(path: Path, offset: int, values: int, packed: bool) -> None:
    size, needed = path.stat().st_size, offset + values
    if offset > _MAX_OFFSET or needed > size * (_DEFLATE_LIMIT if packed else 1):
        raise truncated()
    if needed > max(_BOMB_BYTES, _BOMB_RATIO * size):
        raise InputError(
            f"Its {size / 1e6:.1f} MB would unpack to {needed / 1e9:.1f} GB, as no scan's do.",
            "Check the file. If it is right, unpack it with gunzip first.",
        )


def _read_values(stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    volume = allocate(shape[::-1], dtype)
    target = volume.reshape(-1).view(np.uint8).data
    for start in range(0, len(target), _CHUNK):
        part = target[start : start + _CHUNK]
        if stream.readinto(part) != len(part):  # type: ignore[attr-defined]
            raise truncated()
    return volume.T.astype(dtype.newbyteorder("="), copy=False)
