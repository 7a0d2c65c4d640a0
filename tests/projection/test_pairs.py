import numpy as np
import pytest

from petbayes.core.errors import InputError
from petbayes.core.scanner import Geometry, Scanner
from petbayes.projection.pairs import Pairs

SCANNER = Scanner(6, 72, 150.0, 0.0, 5.0, 6.0, 35)
RECORDED = Geometry.of(SCANNER)


def test_the_line_between_two_crystals_is_their_bins_line():
    pairs = Pairs.of(RECORDED, RECORDED)
    angle = 2 * np.pi * pairs.detectors / 72
    x, y = 150 * np.sin(angle), -150 * np.cos(angle)
    phi, even = RECORDED.angles[:, None, None], slice(1, None, 2)  # odd bins lie half a view off
    distance = (x * np.cos(phi) + y * np.sin(phi))[:, even]
    along = x * np.sin(phi) - y * np.cos(phi)
    assert distance == pytest.approx(RECORDED.distances()[even, None] + 0 * distance, abs=1e-9)
    assert (along[..., 0] > 0).all()  # where a line of positive ring difference is lowest
    for segment, planes in zip(RECORDED.segments, RECORDED.segment_planes, strict=True):
        held = (planes.start <= pairs.plane) & (pairs.plane < planes.stop)
        assert (np.diff(pairs.rings[held]) == segment.lowest).all()


def test_span_and_mashing_keep_every_pair():
    compressed = Geometry.of(SCANNER, span=3, mashing=2)
    counts = Pairs.of(RECORDED, compressed).products(np.ones((72, 6)))
    assert counts.sum() == np.prod(RECORDED.shape)
    assert counts[0, 0, 0, compressed.segment_planes[2]].tolist() == [2, 4] * 5 + [2]


@pytest.mark.parametrize(("events", "limit"), [(3e6, 0.03), (500, 0.25)])
def test_randoms_follow_the_crystals_as_far_as_the_delayeds_show_them(events, limit):
    rng, pairs = np.random.default_rng(0), Pairs.of(RECORDED, RECORDED)
    live = np.ones((72, 6), bool)
    live[::9] = False
    singles = live * rng.gamma(100, size=live.shape) * np.linspace(0.9, 1.1, 6)
    truth = pairs.products(singles)
    truth *= events / truth.sum()
    delayeds = rng.poisson(truth)[:, :, 0, pairs.plane]
    fans = np.zeros(live.shape)
    for end in (0, 1):
        np.add.at(fans, (pairs.detectors[..., end, None], pairs.rings[:, end]), delayeds)
    estimate = pairs.products(pairs.randoms(fans, live))
    assert np.array_equal(estimate > 0, truth > 0)
    assert estimate.sum() == pytest.approx(delayeds.sum(), rel=1e-3)
    assert np.linalg.norm(estimate - truth) / np.linalg.norm(truth) < limit


def test_lines_that_were_not_recorded_are_refused():
    with pytest.raises(InputError, match="beyond"):
        Pairs.of(Geometry.of(SCANNER, max_ring_difference=2), RECORDED)
    with pytest.raises(InputError, match="arc-corrected"):
        Pairs.of(RECORDED, Geometry.of(SCANNER, arc_corrected=True))
