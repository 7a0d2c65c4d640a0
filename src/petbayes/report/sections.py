"""Which sections a result has. They follow from its tables and images, not from its command."""

from dataclasses import replace

import numpy as np
import pandas as pd

from petbayes.core.errors import InputError
from petbayes.core.outputs import Outputs
from petbayes.report.blood import input_sections
from petbayes.report.cohort import cohort_sections
from petbayes.report.comparison import comparison_sections
from petbayes.report.content import Chart, Section
from petbayes.report.curves import curve_sections
from petbayes.report.digest import key_table, main_parameter
from petbayes.report.estimates import interval_charts
from petbayes.report.layers import layer, view_of
from petbayes.report.maps import map_chart, map_sections
from petbayes.report.reconstruction import reconstruction_sections
from petbayes.report.text import axis_label, tabulate, with_unit


def sections_of(outputs: Outputs) -> list[Section]:
    """The sections in the order of the page, the result first."""
    if "scans" in outputs.tables:
        return cohort_sections(outputs)
    if "agreement" in outputs.tables:
        return comparison_sections(outputs)
    if "accuracy" in outputs.tables:
        return _demo_sections(outputs)
    return [
        *map_sections(outputs),
        *_estimate_sections(outputs),
        *curve_sections(outputs),
        *input_sections(outputs),
        *reconstruction_sections(outputs),
    ]


def charts_named(outputs: Outputs, name: str | None) -> list[Chart]:
    """The charts of the section, or the one of the image, called `name`; by default the first."""
    charts = {section.name: section.charts for section in sections_of(outputs) if section.charts}
    if charts and (name is None or name in charts):
        return list(charts[name or next(iter(charts))])
    if name in outputs.images:
        shown = layer(outputs, name)
        return [map_chart(shown, view_of(shown.image))]
    wanted = "plot" if name is None else f"plot called {name!r}"
    known = ", ".join([*charts, *outputs.images]) or "none"
    raise InputError(f"This result has no {wanted}.", f"Its plots: {known}.")


def _estimate_sections(outputs: Outputs) -> list[Section]:
    table, units, parameter = key_table(outputs), outputs.record.units, main_parameter(outputs)
    if table is None or table.empty:
        return []
    charts = []
    if parameter in table and "region" in table:
        label = axis_label(parameter, units)
        columns = parameter, f"{parameter}_lo", f"{parameter}_hi"
        charts = interval_charts(table, "region", columns, label)
    elif "mean" in table and "region" in table:
        label = with_unit("Mean activity", units.get("mean") or units.get("activity") or "a.u.")
        charts = interval_charts(table, "region", ("mean", "lo", "hi"), label)
    tables = [tabulate(table, units), *(tabulate(each, {}) for each in _statuses(outputs))]
    title = "Estimates" if parameter or charts else "Result"
    return [Section("estimates", title, charts=charts, tables=tables)]


def _demo_sections(outputs: Outputs) -> list[Section]:
    jobs = outputs.tables["accuracy"]
    links = [f"{job.partition(':')[0]}/report.html" for job in jobs["job"]]
    table = replace(tabulate(jobs, outputs.record.units), links=links)
    caption = "A job's name opens its own report."
    view = view_of(next(iter(outputs.images.values())))
    charts = [map_chart(layer(outputs, name), view) for name in outputs.images]
    return [
        Section("accuracy", "Accuracy", caption, tables=[table]),
        Section("maps", "Maps", "The subject's left is on the left.", charts),
    ]


def _statuses(outputs: Outputs) -> list[pd.DataFrame]:
    """How many voxels have each status."""
    codes = outputs.record.summary.get("status_codes")
    if not codes or "status" not in outputs.images:
        return []
    status = outputs.images["status"].values
    rows = [(name, code, np.count_nonzero(status == code)) for name, code in codes.items()]
    return [pd.DataFrame([row for row in rows if row[2]], columns=["status", "code", "voxels"])]
