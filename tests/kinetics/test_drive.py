import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.stats import t as student

from petbayes.core.frames import Frames
from petbayes.core.inputs import PlasmaInput, ReferenceInput
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.result import student_quantile
from petbayes.simulation.curves import bolus_input, standard_frames, two_tissue_curves

RATES = np.array([0.0, 1e-5, 3e-4, 0.004, 0.03, 0.9])


def test_a_step_input_gives_the_closed_form():
    frames = Frames(np.array([0.0, 5, 40, 3000]), np.array([5.0, 30, 100, 3600]))
    step = PlasmaInput(np.array([7.0, 50]), np.ones(2), np.full(2, 3.0))
    drive = Drive.of(frames, step, delay=3)
    edges = np.maximum(np.stack([frames.start, frames.end]) - 10, 0)[..., None]
    rates = RATES[1:]
    area = edges / rates + np.expm1(-rates * edges) / rates**2
    expected = (area[1] - area[0]) / frames.duration[:, None]
    np.testing.assert_allclose(drive.convolve(rates), expected, rtol=1e-9)
    np.testing.assert_allclose(
        drive.integral, np.diff(edges[..., 0] ** 2 / 2, axis=0)[0] / frames.duration
    )
    np.testing.assert_allclose(drive.blood, [0, 3 * 20 / 25, 3, 3])


def test_two_tissue_curves_solve_the_compartments_equations():
    frames, blood = standard_frames(), bolus_input()
    k1, k2, k3, k4 = np.array([0.3, 0.2, 0.1, 0.05]) / 60

    def slope(time, state):
        free, bound, _ = state
        plasma = np.interp(time, blood.time, blood.parent_plasma)
        exchange = k3 * free - k4 * bound
        return [k1 * plasma - k2 * free - exchange, exchange, free + bound]

    edges = np.append(frames.start, frames.end[-1])
    area = solve_ivp(slope, (0, edges[-1]), [0, 0, 0], t_eval=edges, rtol=1e-8, max_step=10).y[2]
    curve = two_tissue_curves(Drive.of(frames, blood), [0.3, 0.2, 0.1, 0.05])
    np.testing.assert_allclose(curve, np.diff(area) / frames.duration, rtol=1e-4, atol=1e-2)


def test_the_interpolated_basis_and_its_slope_are_exact():
    drive = Drive.of(standard_frames(), bolus_input())
    values, slopes = drive.basis(RATES)
    np.testing.assert_allclose(values, drive.convolve(RATES), rtol=1e-6)
    differences = (drive.convolve(RATES * 1.0001) - drive.convolve(RATES / 1.0001)) / 2e-4
    np.testing.assert_allclose(slopes, differences, rtol=1e-3, atol=1e-6 * values.max())


@pytest.mark.parametrize("kept", [slice(None), np.r_[0:24, 25:32]], ids=["whole", "gap"])
def test_a_reference_known_by_its_frame_means_convolves_as_the_true_one(kept):
    every = standard_frames()
    frames = Frames(every.start[kept], every.end[kept])
    plasma = Drive.of(frames, bolus_input())
    efflux, rates = 0.004, np.array([3e-4, 2e-3, 0.01])
    reference = plasma.convolve([efflux])
    expected = (reference - plasma.convolve(rates)) / (rates - efflux)
    found = Drive.of(frames, ReferenceInput(reference[:, 0])).convolve(rates)
    assert np.abs((found - expected) / expected.max(axis=0)).max() < 3e-3


@pytest.mark.parametrize("freedom", [1, 2, 3, 5, 28, 300])
def test_student_quantile(freedom):
    assert student_quantile(freedom) == pytest.approx(student.ppf(0.975, freedom), rel=2e-3)
