import io
import itertools

import numpy as np
import pytest
from matplotlib import pyplot

from petbayes import InputError
from petbayes.report.content import Chart
from petbayes.report.drawing import to_svg
from petbayes.report.estimates import robust_limits
from petbayes.report.layers import View, layer, view_of
from petbayes.report.maps import map_chart
from petbayes.report.sections import sections_of
from tests.report import samples


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_plot_draws_the_estimates_and_keeps_names_as_text():
    result = samples.regional_fit(samples.HOSTILE[:5])
    figure = result.plot()
    figure.savefig(io.BytesIO())
    np.testing.assert_allclose(figure.axes[0].lines[0].get_xdata(), result["VT"])
    assert figure.axes[0].get_xlabel() == "VT (mL/cm³)"
    result.plot("curves").savefig(io.BytesIO())


def test_curves_are_drawn_in_minutes_and_kilobecquerels():
    result = samples.regional_fit(["Putamen"])
    time, activity = result.plot("curves").axes[0].lines[1].get_data()
    assert time[-1] == pytest.approx(87.5)
    np.testing.assert_allclose(activity, result.tables["curves"]["measured"] / 1e3)


def test_each_analysis_of_a_study_has_plots_of_its_own():
    cohort = samples.cohort()
    scatters = (cohort.plot(name).axes[0].lines[1] for name in ("test_retest", "test_retest_2"))
    assert [len(points.get_xdata()) for points in scatters] == [12, 2]


def test_a_chart_on_shared_axes_is_the_same_as_on_its_own():
    results = samples.regional_fit(["a"]), samples.cohort(), samples.reconstruction()
    charts = [
        chart for each in results for section in sections_of(each) for chart in section.charts
    ]
    charts = [chart for chart in charts if chart.size == Chart.size]
    assert to_svg(charts) == [to_svg([chart])[0] for chart in charts]


def test_a_wrong_name_lists_the_plots():
    with pytest.raises(InputError, match=r"'nothing'.*maps, curves, residuals, blood, VT, VT_sd"):
        samples.image_fit().plot("nothing")


@pytest.mark.parametrize("kind", ["image_fit", "reconstruction", "comparison", "cohort"])
def test_every_axis_and_colour_bar_has_a_unit(kind):
    result, labels = getattr(samples, kind)(), []
    for section in sections_of(result):
        for axes in result.plot(section.name).axes if section.charts else []:
            if axes.images:
                labels += [bar.get_xlabel() for bar in axes.child_axes]
            else:
                labels += [axes.get_xlabel(), *[axes.get_ylabel()][: len(axes.get_yticks())]]
    assert len(labels) > 10
    assert {label for label in labels if not label.endswith(")")} <= {"Draw kept", "Counts"}


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_planes_show_the_subject_the_same_way_however_it_is_stored(order):
    signs = np.random.default_rng(order).choice([-1, 1], 3)
    axes = (np.diag([4, 3, 5]) * signs)[:, order]
    grid = samples.grid(tuple(np.array([40, 64, 26])[list(order)]), axes)
    voxel = np.linalg.solve(grid.affine, [*samples.HOT_SPOT, 1])[:3].round().astype(int)
    drawn = pyplot.figure().add_subplot()
    map_chart(
        layer(samples.image_fit(grid), "VT"),
        View(tuple(voxel), tuple(slice(0, size) for size in grid.shape)),
    ).draw(drawn)
    assert [text.get_text() for text in drawn.texts] == list("LRLRPA")
    field = np.array([160, 192, 130])
    for picture, plane in zip(drawn.images, ([0, 1], [0, 2], [1, 2]), strict=True):
        hot = np.asarray(picture.get_array()).T == samples.HOT
        place = ((np.argwhere(hot).mean(axis=0) + 0.5) / hot.shape - 0.5) * field[plane]
        assert picture.origin == "lower"
        np.testing.assert_allclose(place, samples.HOT_SPOT[plane], atol=2)


def test_a_view_holds_all_that_was_fitted_and_little_else():
    image = samples.image_fit(samples.grid((80, 90, 60))).images["VT"]
    part = image.values[view_of(image).box]
    assert np.isfinite(part).sum() == np.isfinite(image.values).sum() > part.size / 3


def test_one_wild_estimate_does_not_flatten_the_rest():
    assert robust_limits(np.array([2, 3, 4, 2.5, 3, 1e6, np.nan])) == pytest.approx((0, 4.2))
