"""The projector's loops for several rings, or time of flight.

An image is flat, with a column of `depth` floats in z for each voxel of a plane. Each step of a
ray interpolates one column, and every segment is a sum of those columns, shifted in z.

A back projection covers only a slab of the steps. Threads take different slabs, so they never
write to one voxel, and every voxel sums its terms in the same order whatever their number.
Nothing here counts references to arrays, for which the threads would contend.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from petbayes.core.arrays import Singles
from petbayes.core.jit import borrowing
from petbayes.core.simd import LANES, aligned_zeros, load_at, store_at, zeros
from petbayes.projection.rays import Rays, crossing, split, tof_share, trace, within

CHUNK = 32
"""Columns held at once: they fit the first-level cache."""


class Layout(NamedTuple):
    """The floats in a column, the zeros beside it that a shift may read, and the vectors' width."""

    depth: int
    margin: int
    width: tuple[int, ...]

    def forward_room(self, rays: Rays) -> tuple[Singles, Singles]:
        """One thread's `room` for `forward`."""
        sums = aligned_zeros(len(rays.tof_centre) * len(rays.rise) * self.depth)
        return aligned_zeros((CHUNK + 2) * (self.depth + self.margin)), sums

    def back_room(self, rays: Rays) -> Singles:
        """One thread's `rows` for `back`."""
        count = 2 * len(rays.tof_centre) * len(rays.rise) + 1
        return aligned_zeros(count * (self.depth + self.margin))


@borrowing
def forward(
    image: Singles,
    layout: Layout,
    views: NDArray[np.void],
    rays: Rays,
    room: tuple[Singles, Singles],
    out: Singles,
) -> None:
    """Write the projection to `out` (views, bins, TOF bins, planes), which holds zeros."""
    columns, sums = room
    for number in range(len(views)):
        view = views[number]
        for bin_ in range(len(rays.distance)):
            is_hit = False
            for ray in range(rays.distance.shape[1]):
                first, end, u, p = trace(view, rays.distance[bin_, ray], rays.reach[bin_, ray])
                for start in range(first, end, CHUNK):
                    is_hit, count = True, min(CHUNK, end - start)
                    _interpolate(image, layout, view, p, start, count, columns)
                    u_first = u + view["u_k"] * start
                    _add_shifted(columns, layout, rays, bin_, u_first, view["u_k"], count, sums)
            if is_hit:
                _write_line(sums, layout.depth, view["weight"], rays, bin_, out[number, bin_])


@borrowing
def _interpolate(
    image: Singles,
    layout: Layout,
    view: np.void,
    p: float,
    start: int,
    count: int,
    columns: Singles,
) -> None:
    """The columns of `count` steps from `start`."""
    depth, margin, width = layout
    like, gap = zeros(width), view["row_stride"] * depth
    for step in range(count):
        voxel, near, far = crossing(view, p, start + step)
        for z in range(0, depth, LANES * len(width)):
            at = voxel * depth + z
            column = near * load_at(image, at, like) + far * load_at(image, at + gap, like)
            store_at(columns, step * (depth + margin) + margin + z, column)


@borrowing
def _add_shifted(
    columns: Singles,
    layout: Layout,
    rays: Rays,
    bin_: int,
    u: float,
    u_step: float,
    count: int,
    sums: Singles,
) -> None:
    """Add the columns, of which the first lies at `u`, to `sums` (TOF bins, segments, depth)."""
    depth, margin, width = layout
    like, segments, reach = zeros(width), len(rays.rise), rays.tof_reach
    for segment in range(segments):
        slope, secant = -rays.rise[segment] / rays.half_chord[bin_], rays.secant[bin_, segment]
        shift, shift_step = margin + rays.first_z[segment] + slope * u, slope * u_step
        length = (rays.planes[segment] - 1) * rays.z_step[segment] + 1
        for tof in range(len(rays.tof_centre)):
            offset, offset_step = u * secant - rays.tof_centre[tof], u_step * secant
            first, end = (
                within(offset, offset_step, -reach, reach, 0, count) if reach else (0, count)
            )
            for z in range(0, length if first < end else 0, LANES * len(width)):
                total = (tof * segments + segment) * depth + z
                lower, upper = load_at(sums, total, like), like
                for step in range(first, end):
                    plane, near, far = split(shift + shift_step * step)
                    if reach:
                        share = tof_share(rays.tof_kernel, reach, offset + offset_step * step)
                        near, far = near * share, far * share
                    at = step * (depth + margin) + plane + z
                    lower += near * load_at(columns, at, like)
                    upper += far * load_at(columns, at + 1, like)
                store_at(sums, total, lower + upper)


@borrowing
def _write_line(
    sums: Singles, depth: int, weight: float, rays: Rays, bin_: int, line: Singles
) -> None:
    """Move `sums` (TOF bins, segments, depth) to `line` (TOF bins, planes), and leave zeros."""
    for tof in range(len(line)):
        for segment in range(len(rays.rise)):
            factor = np.float32(weight * rays.secant[bin_, segment])
            source = np.uint64((tof * len(rays.rise) + segment) * depth)
            target, step = np.uint64(rays.first_plane[segment]), np.uint64(rays.z_step[segment])
            for plane in range(np.uint64(rays.planes[segment])):
                line[tof, target + plane] = factor * sums[source + step * plane]
    for index in range(len(sums)):
        sums[index] = 0


@borrowing
def back(
    sinogram: Singles,
    layout: Layout,
    views: NDArray[np.void],
    rays: Rays,
    slab: tuple[int, int, int],
    squared: bool,
    rows: Singles,
    image: Singles,
) -> None:
    """Add the transpose of `forward`, for the steps `slab[1:]` along the axis `slab[0]`."""
    depth, _, width = layout
    for number in range(len(views)):
        view = views[number]
        if view["axis"] != slab[0]:
            continue
        gap = view["row_stride"] * depth
        for bin_ in range(len(rays.distance)):
            is_read = False
            for ray in range(rays.distance.shape[1]):
                first, end, u, p = trace(view, rays.distance[bin_, ray], rays.reach[bin_, ray])
                first, end = max(first, slab[1]), min(end, slab[2])
                if first < end and not is_read:
                    line, is_read = sinogram[number, bin_], True
                    _read_line(line, layout, view["weight"], squared, rays, bin_, rows)
                for step in range(first, end):
                    voxel, near, far = crossing(view, p, step)
                    if squared:
                        near, far = near * near, far * far
                    for z in range(0, depth, LANES * len(width)):
                        here = u + view["u_k"] * step
                        column = _column(rows, layout, rays, bin_, here, z, squared)
                        at = voxel * depth + z
                        store_at(image, at, load_at(image, at, column) + near * column)
                        store_at(image, at + gap, load_at(image, at + gap, column) + far * column)


@borrowing
def _read_line(
    line: Singles,
    layout: Layout,
    weight: float,
    squared: bool,
    rays: Rays,
    bin_: int,
    rows: Singles,
) -> None:
    """Spread `line` (TOF bins, planes) over `rows`, each after a column's length of zeros."""
    gap = layout.depth + layout.margin
    for tof in range(len(line)):
        for segment in range(len(rays.rise)):
            factor = np.float32(weight * rays.secant[bin_, segment])
            factor = factor * factor if squared else factor
            target = np.uint64((2 * (tof * len(rays.rise) + segment) + 1) * gap)
            source, step = np.uint64(rays.first_plane[segment]), np.uint64(rays.z_step[segment])
            for plane in range(np.uint64(rays.planes[segment])):
                rows[target + step * plane] = factor * line[tof, source + plane]


@borrowing
def _column(
    rows: Singles, layout: Layout, rays: Rays, bin_: int, u: float, z: int, squared: bool
) -> Any:
    """One vector, from plane `z`, of what all the lines of a bin give to the column at `u`."""
    depth, margin, width = layout
    like, gap, reach = zeros(width), depth + margin, rays.tof_reach
    segments, tof_bins, fall = len(rays.rise), len(rays.tof_centre), u / rays.half_chord[bin_]
    lower, upper = like, like
    for segment in range(np.uint64(segments)):  # an unsigned index needs no test for its sign
        plane, near, far = split(margin + rays.first_z[segment] - rays.rise[segment] * fall)
        if squared:
            near, far = near * near, far * far
        at = (2 * np.int64(segment) + 1) * gap + margin + z - plane
        if not reach:
            lower += near * load_at(rows, at, like)
            upper += far * load_at(rows, at - 1, like)
            continue
        offset = u * rays.secant[bin_, segment] - rays.tof_centre[0]
        for tof in range(*within(offset, -rays.tof_width, -reach, reach, 0, tof_bins)):
            share = tof_share(rays.tof_kernel, reach, offset - rays.tof_width * tof)
            share = share * share if squared else share
            lower += near * share * load_at(rows, at + 2 * tof * segments * gap, like)
            upper += far * share * load_at(rows, at + 2 * tof * segments * gap - 1, like)
    return lower + upper
