"""Affine transforms in ITK's text format, as PETPrep and ANTs write them."""

import re

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.core.errors import InputError, blame
from petbayes.io.numerals import plain_numbers
from petbayes.io.text import PathLike, as_path, read_text, source_name

_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MATRIX_KINDS = re.compile(r"(AffineTransform|MatrixOffsetTransformBase|Rigid3DTransform)_\w+_3_3")


def read_transform(source: PathLike | Floats) -> Floats:
    """(4, 4) in RAS mm, from a point of the fixed space to the same point in the moving space.

    That is the direction that resampling needs: the fixed space holds the grid to resample onto.
    An array is taken to be such a matrix already.
    """
    with blame(source_name(source, "--transform")):
        path = as_path(source)
        matrix = _parse(read_text(path)) if path else np.asarray(source, dtype=float)
        if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or not np.linalg.det(matrix):
            raise InputError("This is not an invertible 4 × 4 transform.", "Check its numbers.")
    return matrix


def _parse(text: str) -> Floats:
    """ITK maps x to A·(x − c) + c + t, in LPS."""

    def entries(key: str) -> list[str]:
        return [line.split(":", 1)[1].strip() for line in lines if line.startswith(f"{key}:")]

    lines = [line.strip() for line in text.splitlines()]
    kinds = [kind for kind in entries("Transform") if not kind.startswith("Composite")]
    if len(kinds) != 1 or not _MATRIX_KINDS.fullmatch(kinds[0]):
        found = f"{len(kinds)} transforms" if len(kinds) != 1 else f"a {kinds[0][:60]}"
        raise InputError(
            f"It holds {found} in ITK's text format, where one 3D affine is needed.",
            "Give PETPrep's _xfm.txt, or convert the file with ANTs' ConvertTransformFile.",
        )
    parameters = plain_numbers(" ".join(entries("Parameters")).split()) or []
    centre = plain_numbers(" ".join(entries("FixedParameters")).split()) or []
    if (len(parameters), len(centre)) != (12, 3):
        raise InputError(
            "It lacks 12 Parameters and 3 FixedParameters.", "Check that the file is whole."
        )
    matrix = np.eye(4)
    matrix[:3, :3] = np.reshape(parameters[:9], (3, 3))
    matrix[:3, 3] = np.add(parameters[9:], centre) - matrix[:3, :3] @ centre
    return _LPS_TO_RAS @ matrix @ _LPS_TO_RAS
