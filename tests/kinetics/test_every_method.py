"""What all of the classical methods and the paper's promise, and their peers' answers."""

import runpy
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.fit import kinfitr
from benchmarks.fit.coverage import CASES, choose
from benchmarks.fit.tissues import FRAMES, tissue
from benchmarks.kinetics_paper import noise, setting
from petbayes.kinetics.result import Status
from petbayes.simulation.curves import two_tissue_curves


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def case(request):
    name, kind = request.param
    scan = tissue(kind, 300, seed=7)
    return scan, choose(name, scan, voxels=True)


def test_intervals_cover_at_voxel_noise(case):
    scan, model = case
    estimate = model.fit(scan.curves).main
    assert np.nanmedian(estimate.value / scan.truth) == pytest.approx(1, abs=0.05)
    assert 0.87 < np.mean((estimate.lo < scan.truth) & (scan.truth < estimate.hi)) < 0.995


def test_any_curve_gets_a_status_and_spoils_no_other(case):
    scan, model = case[0], case[1].models[0]
    rng = np.random.default_rng(0)
    odd = [np.full(32, np.nan), np.zeros(32), -scan.curves[0], np.ones(32), *np.eye(32), FRAMES.end]
    curves = np.vstack([scan.curves[:3], odd, rng.normal(size=(60, 32)), scan.drive.mean])
    fit = model.fit(curves, detail=True)
    assert fit.status[3:6].tolist() == [Status.NOT_FINITE, Status.NO_SIGNAL, Status.NO_SIGNAL]
    assert fit.main.value[:3] == pytest.approx(model.fit(scan.curves[:3]).main.value)
    fitted, main = fit.status < Status.FAILED, fit.main
    assert np.isnan(main.value[~fitted]).all()
    assert np.all(((main.lo <= main.value) & (main.value <= main.hi) & (main.sd >= 0))[fitted])
    assert model.fit(curves[3:5]).parameters.keys() == fit.parameters.keys()


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_units_do_not_matter(case, factor):
    scan, model = case[0], case[1].models[0]
    drive = model.drive
    blood = None if drive.blood is None else factor * drive.blood
    drive = replace(drive, values=factor * drive.values, mean=factor * drive.mean, blood=blood)
    scaled = type(model)(drive, factor * model.weights, model.options).fit(
        factor * scan.curves[:20]
    )
    plain = model.fit(scan.curves[:20])
    assert scaled.main.value == pytest.approx(plain.main.value, rel=1e-4, nan_ok=True)
    assert scaled.main.sd == pytest.approx(plain.main.sd, rel=1e-2, nan_ok=True)


@pytest.mark.parametrize(
    ("study", "model"),
    [(study, model) for study, models in kinfitr.METHOD_OF.items() for model in models],
)
def test_kinfitrs_answers(data, study, model):
    difference = kinfitr.compare(data / study, model).difference
    assert difference.median(skipna=False) < (0.005 if study == "pbr28" else 0.01)


@pytest.mark.parametrize(
    ("drive", "truth", "published"),
    [(setting.PLASMA, 10, noise.PUBLISHED_VT), (setting.reference(), 4, noise.PUBLISHED_BP)],
    ids=["plasma", "reference"],
)
def test_the_papers_errors_at_voxel_noise(drive, truth, published):
    curves = np.tile(two_tissue_curves(setting.PLASMA, setting.TARGET), (600, 1))
    curves = setting.add_noise(np.random.default_rng(0), curves, 0.64)
    for name, errors in published.items():
        fit = setting.fit(name, drive, curves)
        assert 0.5 < np.mean((fit.main.value - truth) ** 2) / errors[6] < 1.5
        assert fit.noise_variance.mean() == pytest.approx(0.64, rel=0.15)


def test_the_papers_setting_matches_an_independent_simulation(data):
    if not (path := data.parent / "paper_protocol.py").exists():
        pytest.skip("paper_protocol.py does not lie beside the data.")
    protocol = runpy.run_path(path, run_name=__name__)
    for ours, theirs in ((setting.TARGET, "TARGET"), (setting.REFERENCE_TISSUE, "REFERENCE")):
        curve, decay = (
            two_tissue_curves(setting.PLASMA, ours),
            setting.FRAMES.mean_decay(setting.DECAY),
        )
        # Theirs decays within each frame too, which the ten-minute frames show.
        assert curve * decay == pytest.approx(
            protocol["Protocol"]().tac(protocol[theirs]), rel=0.01
        )
