import base64
import gzip
import html
import re
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import matplotlib
import nibabel
import numpy as np
import pandas as pd
import pytest

import petbayes
from petbayes.core.image import Image
from petbayes.report import viewer
from petbayes.report.page import render
from petbayes.workflows.result import Result
from tests.report import samples


def plot_texts(page):
    """The texts of each chart, which must be well-formed SVG."""
    charts = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    trees = (ElementTree.fromstring(base64.b64decode(chart)) for chart in charts)
    return [[text.text for text in tree.findall(".//{*}text")] for tree in trees]


def unpacked(volume):
    return nibabel.Nifti1Image.from_bytes(gzip.decompress(base64.b64decode(volume["file"])))


def test_page_opens_with_the_result_and_its_warnings():
    result = samples.regional_fit()
    header = render(result).split("<main>")[0]
    assert f"a median of {np.median(result['VT']):.2f} mL/cm³ over 4 regions" in header
    assert "The fit of Frontal is poor." in header


def test_names_stay_text_in_the_plots_and_the_notebook():
    result = samples.regional_fit(samples.HOSTILE)
    forest = plot_texts(render(result))[0]
    assert {"<script>alert(1)</script>", "=1+1", "$x^$", r'tab\tand "quotes"'} <= set(forest)
    shown = result._repr_html_()
    assert "<script>" not in shown
    assert "<td>&lt;script&gt;alert(1)&lt;/script&gt;</td>" in shown


def test_each_of_110_regions_is_named_in_a_plot_and_has_its_curve():
    names = [f"region {index}" for index in range(110)]
    page = render(samples.regional_fit(names))
    named = [[text for text in texts if text in names] for texts in plot_texts(page)]
    assert [name for chart in named for name in chart] == names
    assert max(map(len, named)) <= 40
    assert re.findall(r'role="img" aria-label="([^"]+)"', page) == names


def test_cohort_lists_failures_then_outliers_then_warnings_and_links_the_scans():
    scans = render(samples.cohort()).split('id="scans"')[1].split("</section>")[0]
    first = re.findall(r"<tr><td>(?:<a href=\"([^\"]*)\">)?([^<]*)", scans)[:3]
    assert [html.unescape(name) for _, name in first] == [
        "sub-04_<i>",
        "sub-03_ses-1",
        "sub-01_ses-2",
    ]
    assert [link for link, _ in first[:2]] == ["", "./sub-03_ses-1%20%231/report.html"]


def test_a_million_voxels_of_noise_fit_in_15_mb_and_keep_their_values():
    values = np.random.default_rng(0).lognormal(size=(100, 100, 100)).astype(np.float32)
    result = samples.image_fit(samples.grid(values.shape), values)
    assert len(render(result).encode()) < 15e6
    volumes = {each["name"]: each for each in viewer.viewer_content(result)["volumes"]}
    assert {"VT", "VT_sd", "order"} <= set(volumes)
    np.testing.assert_allclose(unpacked(volumes["VT"]).get_fdata(), values, rtol=1.3e-4)


def test_a_volume_too_large_for_the_page_is_thinned_in_place(monkeypatch):
    monkeypatch.setattr(viewer, "_MOST_VOXELS", 10_000)
    content = viewer.viewer_content(samples.image_fit())
    thinned = unpacked(content["volumes"][0])
    assert content["step"] == 2
    expected = samples.phantom(samples.Grid(thinned.shape, thinned.affine))
    np.testing.assert_array_equal(thinned.get_fdata(), expected)


@pytest.mark.parametrize("fill", [np.nan, 0.0, np.inf])
def test_a_result_without_one_usable_number_still_has_a_page(fill):
    result = samples.image_fit()
    for image in result.images.values():
        if image.values.dtype.kind == "f":
            image.values[:] = fill
    result.tables["kinpar"] = samples.regional_fit().tables["kinpar"].assign(VT=fill, VT_lo=fill)
    result.tables["curves"] = result.tables["curves"].assign(measured=fill, fitted=np.nan)
    assert len(plot_texts(render(result))) > 10


def test_an_unknown_job_shows_its_table_and_image():
    series = Image(np.ones((4, 5, 6, 3)), samples.grid((4, 5, 6)))
    table = pd.DataFrame({"frame": [1, 2], "prompts": [1234567, 7]})
    page = render(Result(samples.record("other"), {"frames": table}, {"series": series}))
    assert "1234567" in page
    assert len(plot_texts(page)) == 1


def test_page_depends_neither_on_threads_nor_on_the_users_style():
    result = samples.cohort()
    with (
        matplotlib.rc_context({"text.usetex": True, "font.size": 30}),
        ThreadPoolExecutor(2) as pool,
    ):
        pages = list(pool.map(render, [result] * 2))
        assert matplotlib.rcParams["font.size"] == 30
    assert pages == [render(result)] * 2


def test_a_loaded_result_has_the_same_plots(tmp_path):
    result = samples.regional_fit(samples.HOSTILE)
    result.save(tmp_path / "fit")
    saved = (tmp_path / "fit" / "report.html").read_text(encoding="utf-8")
    assert plot_texts(render(petbayes.load(tmp_path / "fit"))) == plot_texts(saved)


def test_a_report_that_fails_does_not_cost_the_numbers(tmp_path):
    result = samples.regional_fit()
    del result.tables["curves"]["frame_end"]
    result.save(tmp_path / "fit")
    loaded = petbayes.load(tmp_path / "fit")
    np.testing.assert_allclose(loaded["VT"], result["VT"])
    assert "The report could not be drawn" in loaded.record.warnings[-1]
    assert not (tmp_path / "fit" / "report.html").exists()
