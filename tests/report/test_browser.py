"""Reports in a real browser, with the network switched off."""

import io
import os
import shutil

import numpy as np
import PIL.Image
import pytest
from matplotlib import colormaps
from playwright.sync_api import sync_playwright
from scipy.spatial.transform import Rotation

from petbayes.report.sections import sections_of
from tests.report import samples

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
OBLIQUE = samples.grid((48, 48, 40), 4 * Rotation.from_euler("xz", [25, 35], True).as_matrix())
PERMUTED = samples.grid((32, 40, 48), ((0, 4, 0), (0, 0, -4), (4, 0, 0)))


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("PETBAYES_CHROMIUM") or shutil.which("chromium")
    if not program:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("Chromium is absent: put it on the PATH, or set PETBAYES_CHROMIUM.")
    with sync_playwright() as playwright:
        arguments = [*QUIET, "--disable-sync", "--enable-unsafe-swiftshader"]
        yield playwright.chromium.launch(executable_path=program, args=arguments)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a result's report. An error, an alert or a request for anything fails the test."""
    context, faults = browser.new_context(offline=True), []

    context.set_default_timeout(120_000)

    def open_report(result):
        result.save(tmp_path / "result")
        address = (tmp_path / "result" / "report.html").as_uri()
        page = context.new_page()
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith((address, "blob:")) or faults.append(r.url))
        page.goto(address)
        page.wait_for_selector("#viewer-status", state="detached")
        return page

    yield open_report
    context.close()
    assert not faults


def value_at(page, name, place):
    for axis, mm in zip("xyz", place, strict=True):
        page.fill(f"#viewer input[name={axis}]", str(mm))
        page.dispatch_event(f"#viewer input[name={axis}]", "change")
    return page.text_content(f"[data-name={name}]")


def pixels_of(locator, colour):
    """(n, 2) the x and y of the pixels that have this colour, and the picture's size."""
    picture = PIL.Image.open(io.BytesIO(locator.screenshot())).convert("RGB")
    near = np.abs(np.asarray(picture) - 255 * np.array(colour[:3])).max(axis=2) < 12
    return np.argwhere(near)[:, ::-1], np.array(picture.size)


@pytest.mark.parametrize("kind", ["image_fit", "reconstruction", "comparison", "cohort", "regions"])
def test_every_figure_is_drawn_and_nothing_spills_off_a_phone(opened, kind):
    many = [f"ctx-lh-rostralanteriorcingulate-{index}" for index in range(110)]
    result = samples.regional_fit(many) if kind == "regions" else getattr(samples, kind)()
    page = opened(result)
    inked = page.eval_on_selector_all(
        "figure img",
        """images => images.map(image => {
            const canvas = new OffscreenCanvas(200, 200).getContext("2d");
            canvas.drawImage(image, 0, 0, 200, 200);
            return canvas.getImageData(0, 0, 200, 200).data.filter(Boolean).length;
        })""",
    )
    assert len(inked) == sum(len(section.charts) for section in sections_of(result)) > 6
    assert min(inked) > 1000
    page.set_viewport_size({"width": 375, "height": 700})
    page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 375


@pytest.mark.parametrize("grid", [samples.grid(), PERMUTED], ids=["flipped", "permuted"])
def test_viewer_reads_the_right_value_at_a_known_point(opened, grid):
    page = opened(samples.image_fit(grid))
    assert value_at(page, "VT", samples.HOT_SPOT) == "7.25 mL/cm³"
    assert page.text_content("[data-name=status]") == "ok"
    for mirror in ([-1, 1, 1], [1, -1, 1], [1, 1, -2]):
        assert value_at(page, "VT", samples.HOT_SPOT * mirror) == "2.50 mL/cm³"
    assert value_at(page, "VT", [70, 90, 50]) == "–"


def test_viewer_shows_left_on_the_left_and_the_value_under_the_cursor(opened):
    page = opened(samples.reconstruction())
    assert value_at(page, "activity", [40, -40, 0]) == "2.50 Bq/mL"
    canvas = page.locator("#viewer canvas")
    hot, size = pixels_of(canvas, colormaps["inferno"](1.0))
    x, y = np.median(hot, axis=0)
    expected = 0.5 + samples.HOT_SPOT[:2] * [1, -1] / 192
    np.testing.assert_allclose([x, y] / size, expected, atol=0.03)
    canvas.hover(position={"x": x, "y": y})
    assert page.text_content("[data-name=activity]") == "7.25 Bq/mL"
    canvas.click(position={"x": x, "y": y})
    page.hover("h1")
    assert float(page.input_value("#viewer input[name=x]")) == pytest.approx(-30, abs=3)


def test_viewer_finds_the_world_position_and_value_in_an_oblique_image(opened):
    page = opened(samples.image_fit(OBLIQUE))
    assert value_at(page, "VT", samples.HOT_SPOT) == "7.25 mL/cm³"
    canvas = page.locator("#viewer canvas")
    hot, _ = pixels_of(canvas, colormaps["viridis"](1.0))
    x, y = np.median(hot[hot[:, 0] < hot[:, 0].min() + 60], axis=0)  # in the leftmost plane
    canvas.hover(position={"x": x, "y": y})
    place = [float(page.input_value(f"#viewer input[name={axis}]")) for axis in "xyz"]
    np.testing.assert_allclose(place, samples.HOT_SPOT, atol=5)
    assert page.text_content("[data-name=VT]") == "7.25 mL/cm³"


def test_viewer_switches_maps_and_shows_what_lies_below_the_colour_bar(opened):
    page = opened(samples.comparison())
    assert value_at(page, "difference_2", samples.HOT_SPOT) == "1.00 mL/cm³"
    page.select_option("#viewer select", label="VT, <b>sbl</b> − $2tcm^$")
    canvas, lowest = page.locator("#viewer canvas"), colormaps["berlin"](2)
    assert len(pixels_of(canvas, lowest)[0]) < 100
    page.fill("#viewer input[name=low]", "-0.1")
    page.dispatch_event("#viewer input[name=low]", "change")
    assert len(pixels_of(canvas, lowest)[0]) > 20_000


def test_names_stay_text(opened):
    page = opened(samples.regional_fit(samples.HOSTILE))
    names = page.locator("#estimates tbody td:first-child").all_text_contents()
    assert names == [name.replace("\t", r"\t").replace("\x1b", r"\x1b") for name in samples.HOSTILE]
    assert page.locator("script").count() == 0
