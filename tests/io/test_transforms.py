import numpy as np
import pytest

from petbayes.core.errors import InputError
from petbayes.io.transforms import read_transform

QUARTER_TURN = """#Insight Transform File V1.0
#Transform 0
Transform: AffineTransform_double_3_3
Parameters: 1 0 0 0 0 -1 0 1 0 1 2 3
FixedParameters: 0 10 0
"""


def test_a_point_moves_as_in_itk(tmp_path):
    """RAS (−5, −12, 1) is LPS (5, 12, 1), or (5, 2, 1) from the centre.

    It turns to (5, −1, 2), and the centre and the shift bring it to LPS (6, 11, 5).
    """
    (tmp_path / "xfm.txt").write_text(QUARTER_TURN)
    moved = read_transform(tmp_path / "xfm.txt") @ [-5, -12, 1, 1]
    np.testing.assert_allclose(moved, [-6, -11, 5, 1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (QUARTER_TURN * 2, "2 transforms"),
        ("1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1", "0 transforms"),
        (QUARTER_TURN.replace("Affine", "BSpline"), "a BSplineTransform"),
        (QUARTER_TURN[:-30], "lacks 12 Parameters"),
        (QUARTER_TURN.replace(": 1 0", ": 0 0"), "not an invertible"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    (tmp_path / "xfm.txt").write_text(content)
    with pytest.raises(InputError, match=message):
        read_transform(tmp_path / "xfm.txt")
