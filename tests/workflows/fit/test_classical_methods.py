"""The classical methods and the paper's, from files to files."""

import numpy as np
import pytest

import petbayes

WITH_BLOOD = ["sbl-paper", "spectral", "depict", "nlls", "2tcm", "logan", "ma1"]
WITH_REFERENCE = ["sbl-paper", "depict", "nlls", "srtm", "srtm2", "mrtm1", "mrtm2", "logan"]


@pytest.mark.parametrize(
    ("method", "parameter"),
    [(name, "VT") for name in WITH_BLOOD] + [(name, "BPND") for name in WITH_REFERENCE],
)
def test_regions_and_voxels_give_the_truth(scan, method, parameter):
    source = {"blood": scan / "blood.tsv"} if parameter == "VT" else {"reference": "white"}
    mask = np.isin(scan.labels.values, (3, 4)) & (np.arange(30) == 15)
    result = petbayes.fit(
        scan / "pet.nii.gz",
        method=method,
        regions=scan / "dseg.nii.gz",
        mask=type(scan.labels)(mask, scan.labels.grid),
        **source,
    )
    # A ratio of volumes. SRTM takes these two-tissue curves for one tissue, which costs it most.
    offset, truth = (0, scan.truth[1]) if parameter == "VT" else (1, scan.truth[1] / scan.truth[0])
    region = result.tables["kinpar"].set_index("region").loc["cortex"]
    voxels = result.images[parameter].values[mask & (scan.labels.values == 3)]
    assert region[parameter] + offset == pytest.approx(truth, rel=0.08)
    assert region[f"{parameter}_lo"] < region[parameter] < region[f"{parameter}_hi"]
    assert np.median(voxels) + offset == pytest.approx(truth, rel=0.08)


def test_the_command_takes_kinfitrs_settings_and_the_bootstrap(scan, command, tmp_path):
    settings = {"delay": scan.delay, "vb": 0.04, "tstar": 2400, "bootstrap": 50}
    flags = [word for name, value in settings.items() for word in (f"--{name}", value)]
    inputs = [scan / "tacs.tsv", "--blood", scan / "blood.tsv", "--method", "logan"]
    assert command("fit", *inputs, *flags, "--out", tmp_path / "logan")[0] == 0
    result = petbayes.load(tmp_path / "logan")
    assert settings.items() <= result.record.settings.items()
    assert result.tables["kinpar"].VT.to_numpy() == pytest.approx(scan.truth, rel=0.03)
    assert (result.tables["kinpar"].VT_sd > 0).all()
    assert not result.record.warnings
