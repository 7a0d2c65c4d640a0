import numpy as np
import pytest
from scipy import signal

from petbayes.stats.running import Running


def summarise(draws, capacity=64):
    running = Running.empty(*draws.shape[1:], capacity)
    for draw in draws:
        running.add(draw.astype(np.float32))
    return running


def autoregressive(correlation, shape):
    noise = np.random.default_rng(0).standard_normal((shape[0] + 200, *shape[1:]))
    return signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=0)[200:]


@pytest.mark.parametrize("length", [8, 14, 48, 320])
def test_moments_and_rhat_are_those_of_the_stored_draws(length):
    draws = (1e4 + autoregressive(0.8, (length, 5, 4))).astype(np.float32).astype(float)
    running = summarise(draws)
    assert running.can_diagnose
    np.testing.assert_allclose(running.mean(), draws.mean(axis=(0, 2)), atol=1e-3)
    np.testing.assert_allclose(running.variance(), draws.var(axis=(0, 2), ddof=1), rtol=1e-4)
    halves, half = np.concatenate(np.split(draws, 2), axis=2), length // 2
    within = halves.var(axis=0, ddof=1).mean(axis=1)
    pooled = (half - 1) / half * within + halves.mean(axis=0).var(axis=1, ddof=1)
    np.testing.assert_allclose(running.rhat(), np.sqrt(pooled / within), rtol=1e-4)


@pytest.mark.parametrize("correlation", [-0.3, 0, 0.8])
def test_ess_is_that_of_an_autoregressive_process(correlation):
    running = summarise(autoregressive(correlation, (512, 100, 16)))
    expected = 512 * 16 * (1 - correlation) / (1 + correlation)
    assert np.median(running.ess()) == pytest.approx(expected, rel=0.12)


def test_chains_that_are_apart_or_stuck_show():
    draws = autoregressive(0, (64, 3, 4))
    draws[:, 1, 0] += 1.5
    draws[:, 2] = draws[0, 2]
    good, apart, stuck = summarise(draws).rhat()
    assert good < 1.03 < 1.1 < apart < stuck


def test_memory_is_fixed_and_the_kept_draws_are_evenly_thinned():
    draws = autoregressive(0, (1000, 2, 16)).astype(np.float32)
    running = summarise(draws)
    assert running.kept.nbytes == summarise(draws[:8]).kept.nbytes
    np.testing.assert_array_equal(running.draws(), draws[::16].transpose(2, 0, 1))
    np.testing.assert_allclose(running.quantiles([0.5, 0.975]).T, [[0, 1.96]] * 2, atol=0.25)
