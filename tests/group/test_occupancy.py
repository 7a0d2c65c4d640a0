import numpy as np
import pytest
from scipy.optimize import least_squares

from petbayes.group.estimates import Measured
from petbayes.group.occupancy import ScanError, fit_line, occupancy

BASELINE = np.linspace(2.5, 6, 20)


def scan(rng, share, noise, factor=1.0):
    truth = factor * (2 + (1 - share) * (BASELINE - 2))
    return Measured(rng.normal(truth, noise * truth), noise * truth)


def test_exact_values_give_the_occupancy_and_the_nondisplaceable_volume():
    rng = np.random.default_rng(0)
    line = fit_line(scan(rng, 0, 0), scan(rng, 0.7, 0))
    share, volume = occupancy(line, ScanError.known(0.0), rng)
    assert (share.lo, share.value, share.hi) == pytest.approx([0.7] * 3)
    assert (volume.lo, volume.value, volume.hi) == pytest.approx([2] * 3)


def test_the_line_is_that_of_a_fit_with_every_true_value_free():
    rng = np.random.default_rng(1)
    x, y = (Measured(s.value, 2 * s.sd) for s in (scan(rng, 0, 0.1), scan(rng, 0.5, 0.05)))

    def residuals(p):
        return np.r_[(x.value - p[2:]) / x.sd, (y.value - p[1] - p[0] * p[2:]) / y.sd]

    expected = least_squares(residuals, np.r_[1, 0, x.value], ftol=1e-12).x[:2]
    assert fit_line(x, y).coefficients == pytest.approx(expected, rel=1e-4)


def test_noise_at_baseline_does_not_inflate_the_occupancy():
    rng = np.random.default_rng(2)
    pairs = [(scan(rng, 0, 0.12), scan(rng, 0.3, 0.12)) for _ in range(100)]
    ordinary = np.mean([1 - np.polyfit(x.value, y.value, 1)[0] for x, y in pairs])
    assert ordinary > 0.38
    found = np.mean([1 - fit_line(x, y).coefficients[0] for x, y in pairs])
    assert found == pytest.approx(0.3, abs=0.03)


def test_scatter_beyond_what_repeats_show_is_not_laid_on_the_baseline():
    rng = np.random.default_rng(7)
    narrow = np.linspace(2.2, 3.2, 80)
    slopes = []
    for _ in range(30):
        x = Measured(rng.normal(narrow, 0.02 * narrow), 0.02 * narrow)
        y = Measured(rng.normal(1.4 + 0.3 * narrow, 0.22), np.full(80, 0.04))
        slopes.append([fit_line(x, y, most).coefficients[0] for most in (0.02, np.inf)])
    capped, shared = np.median(slopes, axis=0)
    assert capped == pytest.approx(0.3, abs=0.05)
    assert shared > 0.45


def test_no_blocking_leaves_the_nondisplaceable_volume_unbounded():
    rng = np.random.default_rng(3)
    line = fit_line(scan(rng, 0, 0.02), scan(rng, 0, 0.02))
    share, volume = occupancy(line, ScanError.known(0.05), rng)
    assert share.lo < 0 < share.hi
    assert np.isnan([volume.lo, volume.hi]).all()


def test_three_regions_give_no_line():
    rng = np.random.default_rng(4)
    assert fit_line(scan(rng, 0, 0.02)[:3], scan(rng, 0.5, 0.02)[:3]) is None


@pytest.mark.parametrize("size", [0.02, 0.2])
def test_repeated_scans_give_the_scan_error(size):
    repeats = np.random.default_rng(5).normal(0, size * np.sqrt(2), 200)
    assert ScanError.learned(0.07, repeats, []).mean == pytest.approx(size, rel=0.1)


def test_pairs_that_agree_bound_the_scan_error():
    rng = np.random.default_rng(6)
    lines = [fit_line(scan(rng, 0, 0.005), scan(rng, 0.4, 0.005)) for _ in range(12)]
    assert ScanError.learned(0.07, np.empty(0), lines).mean < 0.02
