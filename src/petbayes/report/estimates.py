"""Estimates with their intervals, a row each."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from petbayes.core.arrays import Floats
from petbayes.report.content import BLUE, GREY, Chart, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROWS_PER_CHART = 40
_MOST_ROWS = 240
_ROW_HEIGHT, _CHARACTER_WIDTH = 0.17, 0.062  # inches
_LONGEST_NAME = 32


def interval_charts(
    table: pd.DataFrame, name: str, columns: tuple[str, str, str], label: str
) -> list[Chart]:
    """Forest plots on one scale. `columns` are those of the estimate and its interval's ends."""
    table = table.head(_MOST_ROWS)
    if table.empty or columns[0] not in table:
        return []
    names = np.array([literal(text, _LONGEST_NAME) for text in table[name]], dtype=object)
    values = table.reindex(columns=columns).to_numpy(float)
    left = 0.2 + _CHARACTER_WIDTH * max(map(len, names))
    parts = np.array_split(np.arange(len(names)), -(-len(names) // _ROWS_PER_CHART))
    title = "Estimates and 95% intervals" if np.isfinite(values[:, 1:]).any() else "Estimates"
    return [
        Chart(
            title if len(parts) == 1 else f"{title}, {rows[0] + 1}–{rows[-1] + 1}",
            partial(_draw, names[rows].tolist(), values[rows], robust_limits(values), label),
            size=(max(3.7, left + 2.2), 0.6 + max(_ROW_HEIGHT * len(parts[0]), 1.5)),
            margins=(left, 0.45, 0.15, 0.1),
        )
        for rows in parts
    ]


def robust_limits(values: Floats) -> tuple[float, float]:
    """An axis range that holds 0 and the values, less any so wild as to flatten the others."""
    finite = values[np.isfinite(values)]
    if not finite.any():
        return 0.0, 1.0
    reach = 4 * np.percentile(np.abs(finite[finite != 0]), 75)
    tame = finite[np.abs(finite) <= reach]
    low, high = min(tame.min(), 0.0), max(tame.max(), 0.0)
    margin = 0.05 * (high - low)
    return float(low - margin if low < 0 else 0), float(high + margin)


def _draw(
    names: list[str], values: Floats, limits: tuple[float, float], label: str, axes: "Axes"
) -> None:
    rows = np.arange(len(names))
    estimate, low, high = np.clip(values, *limits).T
    axes.hlines(rows, *limits, color="#eeeeee", linewidth=0.6)
    axes.hlines(rows, low, high, color=BLUE, linewidth=1.4)
    for marker, chosen in (
        ("o", estimate == values[:, 0]),
        ("<", estimate > values[:, 0]),
        (">", estimate < values[:, 0]),
    ):
        if chosen.any():
            axes.plot(estimate[chosen], rows[chosen], marker, color=BLUE, ms=4, clip_on=False)
    if limits[0] < 0:
        axes.axvline(0, color=GREY, linewidth=0.8)
    beside = axes.get_yaxis_transform()
    for row, name in enumerate(names):  # a tick per row would take three times as long
        axes.text(-0.03, row, name, transform=beside, ha="right", va="center", fontsize=7.5)
    axes.set(xlim=limits, ylim=(len(names) - 0.4, -0.6), yticks=[], xlabel=literal(label))
