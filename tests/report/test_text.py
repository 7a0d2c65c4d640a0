import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from petbayes.report.text import number, printable, tabulate


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (2.5, "2.50"),
        (9.996, "10.0"),
        (-0.0012345, "-0.00123"),
        (123456.7, "123,457"),
        (1e-7, "1.00e-07"),
        (0.0, "0"),
        (np.nan, "–"),
    ],
)
def test_number(value, text):
    assert number(value) == text


@settings(derandomize=True)
@given(st.floats(-1e30, 1e30, allow_subnormal=False))
def test_number_keeps_three_digits(value):
    assert float(number(value).replace(",", "")) == pytest.approx(value, rel=5.01e-3)


@settings(derandomize=True)
@given(st.text(st.characters(codec=None)))
def test_printable_text_is_one_line_that_can_be_saved(text):
    shown = printable(text)
    assert len(shown.splitlines()) <= 1
    assert b"\x1b" not in shown.encode()


def test_table_joins_an_intervals_ends_and_carries_units():
    frame = pd.DataFrame(
        {"region": ["a", "b", "c"], "VT": [2.0, np.nan, 1], "VT_sd": [0.25, np.nan, 1]}
        | {"VT_lo": [1.5, np.nan, 1], "VT_hi": [2.5, np.nan, 1], "order": [2, np.nan, 1]}
    )
    frame.loc[0, "VT"] = 2.004
    table = tabulate(frame, {"VT": "mL/cm³"}, most_rows=2)
    assert table.header == ["region", "VT (mL/cm³)", "SD", "95% interval", "order"]
    assert table.rows == [["a", "2.00", "0.250", "1.50 to 2.50", "2"], ["b", "–", "–", "–", "–"]]
    assert table.omitted == 1
