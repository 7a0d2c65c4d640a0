"""Cuts through images, with the subject's left on the left."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from nibabel.orientations import apply_orientation, io_orientation
from numpy.typing import NDArray

from petbayes.core.image import Grid, Image
from petbayes.core.outputs import Outputs
from petbayes.report.content import Chart, Section, literal
from petbayes.report.digest import finite_sample, main_parameter
from petbayes.report.text import unit_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TITLES = {
    "activity": "Activity",
    "anatomy": "Anatomy",
    "ess": "Effective sample size",
    "evidence": "Evidence against the anatomy",
    "findings": "Findings",
    "mean_activity": "Mean activity",
    "order": "Model order",
    "rhat": "R-hat",
    "status": "Status",
}
_SUFFIXES = {"sd": "standard deviation", "lo": "lower 95% limit", "hi": "upper 95% limit"}
_COUNTS = {"order": "components", "ess": "draws", "findings": "number", "status": "code"}
_UNDERLAYS = ("anatomy", "mean_activity")
# The axis that each plane cuts, with the directions to its left and right.
_PLANES = ((2, "LR"), (1, "LR"), (0, "PA"))


@dataclass(frozen=True, eq=False)
class Layer:
    """A 3D image with the way it is shown, in a chart and in the viewer alike."""

    name: str
    title: str
    image: Image
    unit: str
    colour_map: str
    limits: tuple[float, float]
    is_discrete: bool


def layer(outputs: Outputs, name: str) -> Layer:
    """The image called `name`. A series is shown by its mean."""
    image = outputs.images[name]
    stem, _, suffix = name.rpartition("_")
    title = _TITLES.get(name, name)
    if suffix in _SUFFIXES and stem:
        title = f"{_TITLES.get(stem, stem)}, {_SUFFIXES[suffix]}"
    if image.values.ndim > 3:
        image, title = Image(image.values.mean(axis=3), image.grid), f"{title}, mean of the series"
    unit = unit_of(name, outputs.record.units) or _COUNTS.get(name, "")
    if "activity" in name:
        unit = unit or unit_of("activity", outputs.record.units) or "arbitrary unit"
    values = finite_sample(image.values)
    is_discrete = name in ("order", "findings", "status") and bool((values % 1 == 0).all())
    colour_map = "viridis"
    if name in _UNDERLAYS:
        colour_map = "gray"
    elif suffix == "sd":
        colour_map = "magma"
    elif "activity" in name:
        colour_map = "inferno"
    if name.startswith("difference") or name == "evidence":
        colour_map = "berlin"
    limits = _limits(name, values, is_discrete, is_signed=colour_map == "berlin")
    return Layer(name, title, image, unit, colour_map, limits, is_discrete)


def main_image(outputs: Outputs) -> str | None:
    """The name of the image that matters most."""
    parameter = main_parameter(outputs)
    return parameter if parameter in outputs.images else next(iter(outputs.images), None)


def underlay(outputs: Outputs, grid: Grid) -> Layer | None:
    """The anatomy, or else the mean activity, on `grid`."""
    name = next((name for name in _UNDERLAYS if name in outputs.images), None)
    if name is None:
        return None
    image = outputs.images[name]
    if not image.grid.matches(grid):
        from petbayes.spatial.resample import resample

        image = resample(image, grid)
    return layer(Outputs(outputs.record, images={name: image}), name)


def centre_of(image: Image) -> tuple[int, ...]:
    """The voxel in the middle of what the image shows."""
    mass = np.nan_to_num(np.abs(image.values, dtype=np.float32), posinf=0)
    mass = (mass > 0) if np.isnan(image.values).any() else mass
    profiles = [mass.sum(axis=others, dtype=float) for others in ((1, 2), (0, 2), (0, 1))]
    return tuple(int(np.searchsorted(np.cumsum(p), p.sum() / 2)) for p in profiles)


def map_chart(
    shown: Layer, voxel: tuple[int, ...], below: Layer | None = None, title: str = ""
) -> Chart:
    """Three planes through `voxel`, or the one plane of a slice, over `below` if it is given."""
    size = (3.7, 3.7) if min(shown.image.grid.shape) == 1 else (5.6, 2.9)
    draw = partial(_draw_planes, shown, voxel, below)
    return Chart(title or shown.title, draw, size, margins=(0.1, 0.62, 0.1, 0.02))


def map_sections(outputs: Outputs) -> list[Section]:
    """The main map, its uncertainty and the model order, and the first two over the anatomy."""
    if (name := main_image(outputs)) is None:
        return []
    names = [name for name in (name, f"{name}_sd", "order") if name in outputs.images]
    layers = [layer(outputs, name) for name in names]
    voxel, grid = centre_of(layers[0].image), layers[0].image.grid
    charts = [map_chart(shown, voxel) for shown in layers]
    if (below := underlay(outputs, grid)) and below.name != name:
        if below.name == "anatomy":
            over = [shown for shown in layers if shown.name != "order"]
            charts += [map_chart(s, voxel, below, f"{s.title}, over the anatomy") for s in over]
        charts.append(map_chart(below, voxel))
    x, y, z = grid.to_world(np.array(voxel))
    caption = "The subject's left is on the left."
    if min(grid.shape) > 1:
        caption += f" The planes cross at x = {x:.0f}, y = {y:.0f}, z = {z:.0f} mm."
    return [Section("maps", "Maps", caption, charts)]


def _limits(
    name: str, values: NDArray[Any], is_discrete: bool, is_signed: bool
) -> tuple[float, float]:
    if not values.any():
        return (-1.0 if is_signed else 0.0), 1.0
    if is_discrete:
        return float(values.min()), float(max(values.max(), values.min() + 1))
    if name == "rhat":
        return 1.0, float(max(values.max(), 1.05))
    low, high = np.percentile(values[values != 0], [0.5, 99.5])
    if is_signed:
        reach = np.abs(values).max() if name == "evidence" else max(-low, high)
        return -float(reach), float(reach)
    return float(min(low, 0)), float(max(high, 0))


def _cuts(image: Image, voxel: tuple[int, ...]) -> list[tuple[NDArray[Any], float, float, str]]:
    """Per plane: its values with rows running up, its width and height in mm, and its sides."""
    orientation = io_orientation(image.grid.affine)
    values = apply_orientation(image.values, orientation)
    source = np.argsort(orientation[:, 0])
    extent = (image.grid.voxel_size * image.grid.shape)[source]
    index = np.where(orientation[:, 1] > 0, voxel, np.array(image.grid.shape) - 1 - voxel)[source]
    flat = [plane for plane in _PLANES if values.shape[plane[0]] == 1]
    return [
        (np.moveaxis(values, axis, 0)[index[axis]].T, *np.delete(extent, axis), sides)
        for axis, sides in flat[:1] or _PLANES
    ]


def _draw_planes(shown: Layer, voxel: tuple[int, ...], below: Layer | None, axes: "Axes") -> None:
    from matplotlib import colormaps
    from matplotlib.ticker import MaxNLocator

    cuts = _cuts(shown.image, voxel)
    gap = 0.05 * sum(width for _, width, _, _ in cuts)
    for each, alpha in [(below, 1.0), (shown, 0.55)] if below else [(shown, 1.0)]:
        (low, high), colours = each.limits, colormaps[each.colour_map]
        if each.is_discrete:
            low, high, colours = low - 0.5, high + 0.5, colours.resampled(int(high - low) + 1)
        left = gap
        for values, width, height, sides in _cuts(each.image, voxel):
            picture = axes.imshow(
                values.astype(np.float32),
                cmap=colours.with_extremes(bad="#ececec" if alpha == 1 else "none"),
                vmin=low,
                vmax=high,
                alpha=alpha,
                origin="lower",
                interpolation="none",
                extent=(left, left + width, -height / 2, height / 2),
            )
            if each is shown:
                for x, side in zip(
                    (left - 0.4 * gap, left + width + 0.4 * gap), sides, strict=True
                ):
                    axes.text(x, 0, side, ha="center", va="center")
            left += width + 1.8 * gap
    tallest = max(height for _, _, height, _ in cuts)
    axes.set(xlim=(0, left - 0.8 * gap), ylim=(-tallest / 2, tallest / 2), anchor="S")
    axes.set_axis_off()
    bar = axes.figure.colorbar(
        picture,
        cax=axes.inset_axes((0.15, -0.1, 0.7, 0.05)),
        orientation="horizontal",
        ticks=MaxNLocator(5, integer=shown.is_discrete),
        label=literal(f"{shown.title} ({shown.unit or 'no unit'})"),
    )
    bar.outline.set_visible(False)  # type: ignore[operator]
