import json

import numpy as np
import pytest
from scipy.integrate import quad

from petbayes.core.errors import InputError
from petbayes.core.nuclides import decay_constant
from petbayes.io.acquisition import read_acquisition
from petbayes.io.sidecar import find_sidecar

START, DURATION = np.array([0.0, 30, 90, 300]), np.array([30.0, 60, 210, 600])
PLAIN = {
    "FrameTimesStart": START,
    "FrameDuration": DURATION,
    "Units": "Bq/mL",
    "TracerRadionuclide": "C11",
    "InjectionStart": 0,
    "ImageDecayCorrected": True,
    "ImageDecayCorrectionTime": 0,
}
DECAY = decay_constant("C11")


@pytest.mark.parametrize("corrected_to", [None, 0.0, 100.0, 160.0])
def test_any_clock_and_decay_correction_give_the_plain_case(corrected_to):
    """A level 1 Bq/mL at injection, as a scanner whose clock started 100 s earlier stores it."""
    present = [
        quad(lambda t: np.exp(-DECAY * t), start, start + length)[0] / length
        for start, length in zip(START, DURATION, strict=True)
    ]
    stored = present if corrected_to is None else np.exp(-DECAY * (corrected_to - 100))
    keys = {"FrameTimesStart": START + 100, "InjectionStart": 100, "ScanStart": 100}
    keys |= {"ImageDecayCorrected": corrected_to is not None, "Units": "kBq/ml"}

    scan = read_acquisition(PLAIN | keys | {"ImageDecayCorrectionTime": corrected_to})

    np.testing.assert_allclose(scan.frames.start, START)
    np.testing.assert_allclose(np.divide(stored, 1000) * scan.unit_scale * scan.decay_scale, 1)
    assert scan.warnings == ()


@pytest.mark.parametrize(
    ("start", "duration"),
    [([3000, 3300], [300, 300]), ([0, 60, 1800], [60, 60, 600]), ([0, 5, 60], [5, 55, 120])],
)
def test_late_starts_gaps_and_short_scans_are_kept(start, duration):
    frames = read_acquisition(PLAIN | {"FrameTimesStart": start, "FrameDuration": duration}).frames
    assert (frames.start.tolist(), frames.duration.tolist()) == (start, duration)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"FrameDuration": START + DURATION}, "holds the frames' end times"),
        ({"FrameDuration": DURATION + 10}, "before frame 1 ends"),
        ({"FrameDuration": 1000 * DURATION}, "in milliseconds"),
        ({"FrameTimesStart": 1000 * START, "FrameDuration": 1000 * DURATION}, "in milliseconds"),
        ({"FrameTimesStart": 1000 * START}, "in milliseconds"),
        ({"FrameTimesStart": START[::-1]}, "in order"),
        ({"FrameDuration": -DURATION}, "positive duration"),
        ({"FrameDuration": DURATION[1:]}, "4 values and FrameDuration 3"),
        ({"FrameDuration": None}, "No sidecar gives"),
        ({"InjectionStart": "10:30:00"}, "InjectionStart holds '10:30:00'"),
        ({"InjectionStart": 2000}, "ends before the injection"),
        ({"TracerRadionuclide": "banana"}, "'banana' is not known"),
        ({"TracerRadionuclide": None, "ImageDecayCorrected": False}, "no radionuclide"),
        ({"ImageDecayCorrectionTime": 45000}, "too far"),
    ],
)
def test_faults_name_the_cause_and_the_file(tmp_path, keys, message):
    (tmp_path / "a.json").write_text(json.dumps(PLAIN | keys, default=list))
    with pytest.raises(InputError, match=message) as error:
        read_acquisition(tmp_path / "a.json")
    assert error.value.source == str(tmp_path / "a.json")


def test_more_frame_times_than_volumes():
    with pytest.raises(InputError, match=r"3 frames, but .* lists 4"):
        read_acquisition(PLAIN, 3)


@pytest.mark.parametrize("content", ['{"Units": "Bq/mL",}', "[1]", "[" * 100_000, " "])
def test_malformed_json(tmp_path, content):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(InputError, match=r"a\.json"):
        read_acquisition(tmp_path / "a.json")


def test_what_is_assumed_is_said():
    scan = read_acquisition({"FrameTimesStart": START, "frameduration": DURATION, "ScanStart": 20})
    assert (scan.unit, scan.decay_constant, scan.regularised) == ("", 0, False)
    assert all(key in scan.warnings[0] for key in ("InjectionStart", "ImageDecayCorrected"))
    assert "before ScanStart" in scan.warnings[1]
    assert read_acquisition(PLAIN | {"RegularisedReconstruction": True}).regularised


def test_inheritance_and_the_raw_dataset(tmp_path):
    derived = "derivatives/petprep/sub-1/pet/sub-1_trc-a_desc-preproc_tacs"
    files = {
        "dataset_description.json": {},
        "pet.json": {"Units": "root", "TracerName": "root", "ScanStart": 1, "InjectionStart": 1},
        "trc-b_pet.json": {"TracerName": "another tracer"},
        "copy_of_pet.json": {"TracerName": "no BIDS name"},
        "sub-1/sub-1_pet.json": {"Units": "subject", "ScanStart": 2},
        "sub-1/pet/sub-1_trc-a_pet.json": {"Units": "scan", "InjectionStart": 3},
        "sub-1/pet/sub-1_trc-a_rec-x_pet.json": {"InjectionStart": 99},
        "derivatives/petprep/dataset_description.json": {},
        f"{derived}.json": {"Units": "derivative", "InjectionStart": None},
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content))

    def keys(path, given=None):
        found = find_sidecar(tmp_path / path, given).keys
        return found.Units, found.TracerName, found.ScanStart, found.InjectionStart

    assert keys("sub-1/pet/sub-1_trc-a_pet.nii.gz") == ("scan", "root", 2, 3)
    assert keys(f"{derived}.tsv") == ("derivative", "root", 2, 3)
    assert keys("derivatives/petfit/first/sub-1/sub-1_trc-a_tacs.tsv") == ("scan", "root", 2, 3)
    assert keys(f"{derived}.tsv", {"ScanStart": 4}) == ("derivative", "root", 4, 3)


@pytest.mark.parametrize(
    ("example", "outcome"),
    [
        ("pet001", "end times"),
        ("pet002", [32, 36, 36, 36]),
        ("pet003", "end times"),
        ("pet004", "end times"),
        ("pet005", [48, 48]),
        ("pet006", "milliseconds"),
    ],
)
def test_the_bids_examples_are_read_or_refused_for_their_fault(data, example, outcome):
    files = sorted((data / "bids_examples" / example).rglob("*_pet.json"))
    if isinstance(outcome, str):
        with pytest.raises(InputError, match=outcome):
            read_acquisition(files[0])
    else:
        assert [len(read_acquisition(file).frames) for file in files] == outcome


@pytest.mark.parametrize(("count", "message"), [(10_001, "at most 10000"), (2**21, "4 MB")])
def test_a_sidecar_past_the_limits(tmp_path, count, message):
    (tmp_path / "a.json").write_text(json.dumps({"FrameDuration": [1] * count}))
    with pytest.raises(InputError, match=message):
        read_acquisition(tmp_path / "a.json")
