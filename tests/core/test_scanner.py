from dataclasses import replace

import numpy as np
import pytest

from petbayes.core.errors import InputError
from petbayes.core.image import Grid
from petbayes.core.scanner import MMR, Geometry, cylinder, preset
from petbayes.core.sinogram import Sinogram, check_same_lines


def test_presets_have_the_vendors_segment_tables():
    assert [s.planes for s in preset("HR+").segments] == [35, 53, 63, 53, 35]
    assert [s.planes for s in preset("mmr").segments][5:] == [127, 115, 93, 71, 49, 27]
    assert preset("hr+").shape == (144, 288, 1, 239)
    assert Geometry.of(MMR, max_ring_difference=60).shape == (252, 344, 1, 4084)


@pytest.mark.parametrize(
    "options", [{"span": 2}, {"span": -1}, {"max_ring_difference": 64}, {"mashing": 5}]
)
def test_a_sinogram_that_the_scanner_cannot_make_is_refused(options):
    with pytest.raises(InputError):
        Geometry.of(MMR, **options)


def test_the_natural_grid_covers_the_field_with_a_voxel_on_the_axis():
    geometry = preset("hr+")
    grid = geometry.grid()
    middle = grid.shape[0] // 2
    assert grid.to_world(np.array([middle, middle, 62])) == pytest.approx([0, 0, -31 * 4.85])
    assert 0 <= middle * 2.25 - geometry.field_radius < 2.25


def test_only_a_centred_square_loses_its_corners():
    geometry = cylinder()
    square = geometry.grid(64)
    assert geometry.reconstructed_radius(square) == 62
    assert geometry.reconstructed_radius(square.refined((4, 4, 1))) == pytest.approx(62.75)
    assert geometry.field_of_view(Grid((64, 50, 1), square.affine)).all()


def test_terms_on_other_lines_are_refused_by_name():
    geometry = cylinder(rings=3)
    check_same_lines(replace(geometry, scanner=replace(geometry.scanner, name="other")), geometry)
    turned = replace(geometry, scanner=replace(geometry.scanner, view_offset=2.0))
    others = {"first view": turned, "segments": cylinder(rings=3, span=3)}
    others["views"] = cylinder(96, rings=3)
    for cause, other in others.items():
        with pytest.raises(InputError, match=cause):
            check_same_lines(other, geometry)
    with pytest.raises(InputError, match="shape"):
        Sinogram(np.zeros((192, 192)), geometry)
