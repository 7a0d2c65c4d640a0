import numpy as np
import pytest
from scipy import stats

from petbayes.core.errors import InputError
from petbayes.reconstruction.regional import summarise_regions


@pytest.fixture
def draws():
    """Two log-normal regions that share a factor, and an exponential one."""
    rng = np.random.default_rng(0)
    shared, own = rng.standard_normal((2, 4, 10_000))
    return np.dstack(
        [np.exp(shared), 2 * np.exp(shared + 0.1 * own), rng.exponential(size=own.shape)]
    )


def test_ratios_keep_the_correlation_between_regions(draws):
    empty = np.array([False, False, True])
    table = summarise_regions(draws, empty, reference=np.array([5, 0, 0]), threshold=2.2)
    ratio = stats.lognorm(0.1, scale=2)
    assert (table["ratio_lo"][1], table["ratio_hi"][1]) == pytest.approx(ratio.interval(0.95), 0.01)
    assert table["p_above"][1] == pytest.approx(ratio.sf(2.2), abs=0.01)
    assert (table["lo"][2], table["hi"][2]) == pytest.approx((0, stats.expon.ppf(0.95)), 0.03)


def test_an_empty_reference_is_refused(draws):
    with pytest.raises(InputError, match="reference"):
        summarise_regions(draws, np.array([False, False, True]), reference=np.array([0, 0, 1]))
