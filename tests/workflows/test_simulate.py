import numpy as np
import pandas as pd
import pytest

import petbayes
from petbayes.core.image import Grid, Image
from petbayes.io.interfile import read_sinogram


def test_the_image_fits_to_the_truth(tmp_path):
    truth = petbayes.simulate(out=tmp_path, image=True, noise=0, scanner="small", report=False)
    for data, more in (
        (tmp_path / "tacs.tsv", {}),
        (tmp_path / "pet.nii.gz", {"regions": tmp_path / "labels.nii.gz", "maps": False}),
    ):
        found = petbayes.fit(data, blood=tmp_path / "blood.tsv", **more).to_dataframe()
        assert found["region"].tolist() == truth["region"].tolist()
        np.testing.assert_allclose(found["VT"][1:], truth.to_dataframe()["VT"][1:], rtol=0.02)


def test_counts_background_and_frames_are_as_asked(command, tmp_path):
    options = "--scanner", "small", "--frames", "2x30, 3x600", "--counts", 2e5, "--background", 0.4
    status, printed = command("simulate", "--out", tmp_path, *options, "--no-report")
    assert status == 0, printed
    prompts, mult, additive = (
        np.asarray(read_sinogram(tmp_path / f"{name}.hs").values)
        for name in ("prompts", "mult", "additive")
    )
    assert prompts.shape[4] == 5
    assert prompts.sum() == pytest.approx(2e5, abs=4 * 2e5**0.5)
    assert (mult[..., None] * additive).sum() == pytest.approx(0.4 * 2e5, rel=1e-4)
    assert mult.min() / mult.max() == pytest.approx(np.exp(-0.096 * 17.7), rel=0.05)


def test_own_labels_and_kinetics(tmp_path):
    values = np.zeros((60, 60, 1), np.uint8)
    values[10:50, 10:50], values[20:30, 20:40] = 7, 9
    affine = np.array([[2, 0, 0, 300], [0, 2, 0, -70], [0, 0, 4, 55], [0, 0, 0, 1.0]])
    kinetics = pd.DataFrame(
        {"label": [7, 9], "K1": 0.2, "k2": 0.1, "k3": [0, 0.1], "k4": [0, 0.05]}
    )
    truth = petbayes.simulate(
        out=tmp_path,
        labels=Image(values, Grid(values.shape, affine)),
        kinetics=kinetics,
        variation=0,
        scanner="small",
        image=True,
        report=False,
    )
    assert np.median(truth["VT"][truth["VT"] > 0]) == pytest.approx(2)
    assert truth["VT"].max() == pytest.approx(6)


@pytest.mark.parametrize(
    "options",
    [
        ["--frames", "3 min"],
        ["--frames", "0"],
        ["--counts", "-1"],
        ["--tracer", "water"],
        ["--noise", "0.1"],
        ["--static", "--image"],
        ["--scanner", "x"],
    ],
)
def test_bad_options_are_refused(command, tmp_path, options):
    status, printed = command("simulate", "--out", tmp_path / "out", *options)
    assert status == 2
    assert options[-1] in printed or options[0] in printed
    assert not list(tmp_path.iterdir())
