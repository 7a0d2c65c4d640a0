from dataclasses import replace

import numpy as np
import pytest

from benchmarks.fit.tissues import FRAMES, PLASMA, REFERENCE, tissue
from petbayes.core.errors import InputError
from petbayes.core.frames import Frames
from petbayes.core.inputs import ReferenceInput
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.graphical import Logan, Mrtm1, Multilinear, Patlak
from petbayes.kinetics.model import Survey
from petbayes.kinetics.options import Options
from petbayes.kinetics.result import Status
from petbayes.simulation.curves import bolus_input, two_tissue_curves

SCAN = tissue("two tissues", 130, level=0.03)  # more curves than one pass of the kernel takes
WEIGHTS = SCAN.weights
LATE = FRAMES.middle >= 1200
OPTIONS = Options(tstar=1200, k2prime=0.15)


def integral(curve):
    return np.cumsum(curve * FRAMES.duration) - curve * FRAMES.duration / 2


def test_logan_is_the_weighted_line_through_the_plot():
    slopes = [
        np.polyfit((PLASMA.integral / y)[LATE], (integral(y) / y)[LATE], 1, w=WEIGHTS[LATE] ** 0.5)[
            0
        ]
        for y in SCAN.curves + 1e-9
    ]
    assert Logan(PLASMA, WEIGHTS, OPTIONS).fit(SCAN.curves)["VT"].value == pytest.approx(slopes)


def test_mrtm1_is_the_weighted_regression():
    curve, root = tissue("reference", 1).curves[0], np.sqrt(WEIGHTS)
    design = np.array([REFERENCE.integral, integral(curve), REFERENCE.mean])
    first, second, third = np.linalg.lstsq((design * root).T, curve * root)[0]
    fit = Mrtm1(REFERENCE, WEIGHTS, Options(tstar=0)).fit(curve)
    assert (fit["BPND"].value, fit["R1"].value) == pytest.approx((-first / second - 1, third))


@pytest.mark.parametrize(
    ("model", "drive", "constants"),
    [
        (Logan, PLASMA, (0.3, 0.06, 0, 0)),
        (Multilinear, PLASMA, (0.3, 0.06, 0, 0)),
        (Multilinear, REFERENCE, (0.3, 0.06, 0, 0)),
        (Mrtm1, REFERENCE, (0.3, 0.06, 0, 0)),
        (Patlak, PLASMA, (0.1, 0.5, 0.2, 0)),
    ],
)
def test_errors_are_the_scatter_of_the_estimates(model, drive, constants):
    clean = two_tissue_curves(PLASMA, constants)
    sd = 0.03 * clean.max()
    noisy = (
        clean
        + sd * (WEIGHTS / WEIGHTS[4]) ** -0.5 * np.random.default_rng(0).normal(size=(4000, 32)) / 3
    )
    tstar = 300 if model is Mrtm1 else 900
    fit = model(drive, WEIGHTS / WEIGHTS[4], replace(OPTIONS, tstar=tstar)).fit(noisy)
    assert fit.noise_variance.mean() == pytest.approx((sd / 3) ** 2, rel=0.1)
    for estimate in fit.parameters.values():
        assert np.sqrt(np.mean(estimate.sd**2)) == pytest.approx(estimate.value.std(), rel=0.08)


@pytest.mark.parametrize(
    ("model", "drive", "constants", "truth"),
    [
        (Logan, PLASMA, (0.3, 0.15, 0.1, 0.06), 16 / 3),
        (Multilinear, PLASMA, (0.3, 0.15, 0.1, 0.06), 16 / 3),
        (Patlak, PLASMA, (0.1, 0.14, 0.06, 0), 0.03),
        (Logan, REFERENCE, (0.36, 0.06, 0, 0), 2),
        (Multilinear, REFERENCE, (0.36, 0.06, 0, 0), 2),
        (Mrtm1, REFERENCE, (0.36, 0.06, 0, 0), 2),
    ],
)
def test_settings_chosen_from_the_scan_give_the_truth(model, drive, constants, truth):
    curve = two_tissue_curves(PLASMA, constants)
    survey = Survey(drive, curve, WEIGHTS, curve[None], np.ones(1), curve[None])
    options = model.choose(survey, Options())
    fit = model(drive, WEIGHTS, options).fit(curve, detail=True)
    line = FRAMES.middle >= options.tstar
    assert fit.main.value == pytest.approx(truth, rel=0.015)
    assert options.tstar <= (600 if drive.is_reference else 2400)
    assert np.isnan(fit.curve.value[~line]).all()
    assert fit.curve.value[line] == pytest.approx(curve[line], abs=0.03 * curve.max())


def test_patlak_chooses_its_tstar_where_nothing_is_trapped():
    curve = two_tissue_curves(PLASMA, (0.3, 0.3, 0, 0))[None]
    options = Patlak.choose(Survey(PLASMA, curve[0], WEIGHTS, curve, np.ones(1), curve), Options())
    assert Patlak(PLASMA, WEIGHTS, options).fit(curve)["Ki"].value == pytest.approx(0, abs=5e-4)


def test_reference_patlak_is_ki_over_the_references_volume():
    fast = Drive.of(FRAMES, bolus_input(clearance=0.002, metabolism=0))
    reference, target = two_tissue_curves(fast, [(0.5, 1.0, 0, 0), (0.5, 0.9, 0.1, 0)])
    drive = Drive.of(FRAMES, ReferenceInput(reference))
    fit = Patlak(drive, WEIGHTS, Options(tstar=1800)).fit(target)
    assert fit["Kiref"].value == pytest.approx(0.05 / 0.5, rel=0.01)


@pytest.mark.parametrize("model", [Logan, Multilinear])
def test_a_frame_without_weight_is_bridged_like_a_gap(model):
    clean = two_tissue_curves(PLASMA, (0.3, 0.06, 0, 0))
    spoilt, weights = clean.copy(), WEIGHTS.copy()
    spoilt[[18, 25]], weights[[18, 25]] = 0, 0
    kept = weights > 0
    gapped = Drive.of(Frames(FRAMES.start[kept], FRAMES.end[kept]), bolus_input())
    bridged = model(PLASMA, weights, OPTIONS).fit(spoilt)["VT"].value
    assert bridged == pytest.approx(
        model(gapped, weights[kept], OPTIONS).fit(clean[kept])["VT"].value
    )
    assert bridged == pytest.approx(5, rel=3e-3)


def test_a_late_scan_suits_patlak_alone():
    drive = Drive.of(Frames.from_durations(np.full(8, 300.0), 3000), bolus_input())
    curve = two_tissue_curves(drive, (0.1, 0.14, 0.06, 0))
    assert Patlak(drive, np.ones(8), OPTIONS).fit(curve)["Ki"].value == pytest.approx(
        0.03, rel=0.02
    )
    with pytest.raises(InputError, match="starts 3000 s after"):
        Logan(drive, np.ones(8), OPTIONS)


def test_a_tstar_that_leaves_no_line_is_refused():
    with pytest.raises(InputError, match=r"--tstar.*2 weighted frames"):
        Logan(PLASMA, WEIGHTS, Options(tstar=4200))


def test_logan_has_no_point_for_an_empty_frame():
    curves = np.tile(two_tissue_curves(PLASMA, (0.3, 0.06, 0, 0)), (2, 1))
    curves[0, -1] = curves[1, 24:] = 0
    fit = Logan(PLASMA, WEIGHTS, OPTIONS).fit(curves)
    assert fit["VT"].value[0] == pytest.approx(5, rel=3e-3)
    assert fit.status.tolist() == [Status.OK, Status.FAILED]
