import json
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import petbayes
from petbayes.core.errors import InputError
from petbayes.io import listmode
from petbayes.io.interfile import read_sinogram
from petbayes.projection.pairs import Pairs
from tests.fuzzing import fuzzed

KEYS = {
    "!INTERFILE": "",
    "name of data file": "scan.l",
    "data format": "CoincidenceList",
    "isotope name": "C-11",
    "number of rings": 3,
    "number of detectors per ring": 16,
    "inner ring diameter (cm)": 20,
    "distance between rings (cm)": 0.5,
    "%maximum ring difference": 2,
    "%number of projections": 7,
    "%number of views": 8,
    "%LM event and tag words format (bits)": 32,
    "%number of TOF time bins": 1,
    "%patient orientation": "HFS",
    "!data offset in bytes": 0,
}
BINS = 9 * 8 * 7
PROMPT, TIME = 1 << 30, 1 << 31


def write_scan(folder, words, keys=KEYS):
    (folder / "scan.l").write_bytes(np.array(words, "<u4").tobytes())
    text = "".join(f"{key}:={value}\n" for key, value in keys.items())
    (folder / "scan.l.hdr").write_text(text, encoding="utf-8")
    return folder / "scan.l.hdr"


def steady_scan():
    """For 100 ms: a tag, then two prompts at the address of the ms, a delayed and another tag."""
    rows = [(TIME + 5000 + ms, PROMPT + ms, PROMPT + ms, 5 * ms, 0xB0000001) for ms in range(100)]
    return np.ravel(rows)


@pytest.mark.parametrize("words_per_read", [7, 1 << 22])
def test_events_go_to_their_frames_and_bins(tmp_path, monkeypatch, words_per_read):
    monkeypatch.setattr(listmode, "_WORDS_PER_READ", words_per_read)
    write_scan(tmp_path, steady_scan())
    sidecar = {
        "TracerName": "FDG",
        "ScanStart": 60,
        "FrameTimesStart": [60, 60.03, 60.07],
        "FrameDuration": [0.02, 0.04, 1],
    }
    out = tmp_path / "out"
    result = petbayes.histogram(tmp_path / "scan.l", sidecar=sidecar, span=1, out=out, report=False)
    assert result["prompts"].tolist() == [40, 80, 60]
    assert result["delayeds"].tolist() == [20, 40, 30]
    assert "into frame 3" in result.record.warnings[0]
    second = read_sinogram(out / "prompts_002.hs")
    direct = second.values[:, :, 0, second.geometry.segment_planes[2]]
    assert np.flatnonzero(direct.transpose(2, 0, 1) == 2).tolist() == list(range(30, 70))
    assert read_sinogram(out / "background_002.hs").values.sum() == pytest.approx(40, rel=0.01)
    written = json.loads((out / "prompts.json").read_text())
    assert written["FrameTimesStart"] == pytest.approx(sidecar["FrameTimesStart"])
    assert written["FrameDuration"] == pytest.approx([0.02, 0.04, 0.03])
    assert (written["TracerName"], written["TracerRadionuclide"]) == ("FDG", "C-11")


def test_span_and_mashing_sum_the_bins_as_the_norm_counts_them(tmp_path):
    header = write_scan(tmp_path, [TIME, *range(PROMPT, PROMPT + BINS)])
    result = petbayes.histogram(header, span=3, mashing=2, out=tmp_path / "out", report=False)
    prompts, norm = (
        read_sinogram(tmp_path / "out" / n).values for n in ("prompts_001.hs", "norm.hs")
    )
    assert prompts.shape == (4, 7, 1, 7)
    assert prompts.sum() == BINS
    assert np.array_equal(prompts, norm)
    assert "no delayed events" in result.record.warnings[0]


@pytest.mark.parametrize(
    ("words", "keys", "options", "cause"),
    [
        ([TIME, PROMPT + BINS], {}, [], "scan.l: An event lies outside"),
        ([TIME + 9, TIME + 3], {}, [], "runs backwards"),
        ([PROMPT], {}, [], "no time tags"),
        ([], {}, [], "no whole number"),
        ([TIME, 0], {"!data offset in bytes": 2}, [], "no whole number"),
        ([TIME], {"%LM event and tag words format (bits)": 64}, [], "only words of 32 bits"),
        ([TIME], {"%number of TOF time bins": 13}, [], "without time of flight"),
        ([TIME], {"data format": "sinogram"}, [], "not the header of a list-mode file"),
        ([TIME], {}, ["--span", 4], "odd span"),
        ([TIME], {}, ["--span", 3, "--like", "a.hs"], "--like sets the geometry"),
        ([TIME], {}, ["--sidecar", "late.json"], "the events end at 0.001 s"),
    ],
)
def test_bad_input_leaves_nothing(command, tmp_path, monkeypatch, words, keys, options, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "late.json").write_text('{"FrameTimesStart": [5], "FrameDuration": [1]}')
    header = write_scan(tmp_path, words, KEYS | keys)
    status, printed = command("histogram", header, "--out", "out", *options)
    assert status == 2
    assert cause in printed
    assert len(list(tmp_path.iterdir())) == 3


@fuzzed(200)
@given(
    st.lists(
        st.integers(0, 2**32 - 1) | st.integers(PROMPT, PROMPT + BINS) | st.integers(0, BINS),
        max_size=9,
    ),
    st.dictionaries(
        st.sampled_from(list(KEYS)),
        st.integers(-1, 17) | st.sampled_from(["", "x", "1e99", "{1,2}", 8191]),
        max_size=2,
    ),
)
def test_damaged_words_and_keys_give_counts_or_an_input_error(tmp_path, words, keys):
    with suppress(InputError):
        events = listmode.open_listmode(write_scan(tmp_path, [TIME, *words], KEYS | keys))
        pairs = Pairs.of(events.geometry, events.geometry)
        (frame,) = listmode.histograms(events, pairs, None)
        read = np.fromfile(events.data, "<u4", offset=events.offset)
        assert frame.prompts.sum() == np.count_nonzero(read >> 30 == 1)
        assert frame.fans.sum() == 2 * np.count_nonzero(read >> 30 == 0)


def test_the_mmr_file_gives_stirs_histogram_bin_for_bin(data, command, tmp_path):
    folder, out = data / "stir_mmr_listmode", tmp_path / "out"
    header, like = folder / "PET_ACQ_small.l.hdr.STIR", folder / "Siemens_mMR_seg2.hs"
    assert command("histogram", header, "--like", like, "--out", out, "--no-report")[0] == 0
    ours = read_sinogram(out / "prompts_001.hs")
    theirs = pd.read_csv(folder / "stir_prompts_histogram_seg2.csv")
    first = np.array([planes.start for planes in ours.geometry.segment_planes])
    plane = first[theirs["ring_difference"] + 2] + theirs["axial_index"]
    expected = np.zeros(ours.geometry.shape, np.float32)
    expected[theirs["view"], theirs["tangential_index"], 0, plane] = theirs["counts"]
    assert np.array_equal(ours.values, expected)

    norm, background = (read_sinogram(out / n).values for n in ("norm.hs", "background_001.hs"))
    assert norm.mean() == pytest.approx((8 / 9) ** 2, rel=0.01)
    assert not expected[norm == 0].any()
    assert np.array_equal(background > 0, norm > 0)
    delayeds = petbayes.load(out)["delayeds"][0]
    assert background.sum() == pytest.approx(delayeds, abs=3 * delayeds**0.5)
