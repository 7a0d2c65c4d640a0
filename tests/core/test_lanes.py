import numpy as np
import pytest

from petbayes.core.jit import kernel
from petbayes.core.lanes import load, store, zero, zero_rows


@kernel
def _mix(values, out):
    total = zero(values)
    for row in range(len(values)):
        value = load(values, row)
        total += 2 * value
        store(out, row, max(np.sqrt(abs(0.5 - value)) / 3, 0.1) - total)


@pytest.mark.parametrize("shape", [(5,), (5, 16)])
def test_one_kernel_serves_numbers_and_lanes(shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    out = np.empty_like(values)
    _mix(values, out)
    expected = np.maximum(np.sqrt(abs(0.5 - values)) / 3, 0.1) - 2 * values.cumsum(axis=0)
    np.testing.assert_allclose(out, expected, atol=1e-5)


def test_rows_start_on_cache_lines():
    assert all(zero_rows(rows).ctypes.data % 64 == 0 for rows in range(1, 20))
