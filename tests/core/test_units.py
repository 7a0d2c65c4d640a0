import math

import pytest

from petbayes.core.errors import InputError
from petbayes.core.nuclides import decay_constant, nuclide_name
from petbayes.core.units import activity_scale, time_scale


@pytest.mark.parametrize(
    ("unit", "factor"),
    [
        ("Bq/mL", 1),
        ("BQML", 1),
        ("kBq/cc", 1e3),
        ("kBq / cm³", 1e3),
        ("kBq·ml⁻¹", 1e3),
        ("MBq/L", 1e3),
        ("nCi/ml", 37),
        ("µCi/cc", 37e3),
    ],
)
def test_activity_units(unit, factor):
    assert activity_scale(unit) == pytest.approx(factor)


@pytest.mark.parametrize("unit", ["", "Bq", "kBq/g", "SUV", "counts"])
def test_what_is_no_concentration_is_refused(unit):
    with pytest.raises(InputError, match="not an activity concentration"):
        activity_scale(unit)


def test_time_units():
    assert [time_scale(unit) for unit in ("s", "Minutes", "h", "ms")] == [1, 60, 3600, 1e-3]
    with pytest.raises(InputError, match="not a unit of time"):
        time_scale("m")


@pytest.mark.parametrize("spelling", ["C11", "11C", "[¹¹C]", "c-11", "^11^Carbon"])
def test_nuclide_spellings(spelling):
    assert nuclide_name(spelling) == "C11"
    assert math.log(2) / decay_constant(spelling) / 60 == pytest.approx(20.4, abs=0.05)


def test_an_unknown_nuclide_is_refused():
    with pytest.raises(InputError, match="'banana' is not known"):
        nuclide_name("banana")
