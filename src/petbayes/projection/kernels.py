"""The projector's loops. An image is flat, with `depth` floats for each voxel of a plane.

In 3D, a step of a ray gives one column in z, and each segment is a sum of those columns, shifted.
In 2D the lanes of a vector hold frames or chains in place of planes.

A back projection covers only the steps in `slab`. Threads take different slabs, so they never
write to one voxel, and every voxel sums its terms in the same order whatever their number.
"""

import numpy as np
from numpy.typing import NDArray

from petbayes.core.jit import inlined, kernel
from petbayes.core.simd import LANES, NARROW, load, multiply_add, store, zeros
from petbayes.projection.rays import Rays, crossing, split, tof_share, trace, within

Singles = NDArray[np.float32]
ViewTable = NDArray[np.void]

CHUNK = 32
"""Columns held at once: they fit the first-level cache."""


@inlined
def _add(array: Singles, index: int, factor: float, vector: object) -> None:
    store(array, index, multiply_add(factor, vector, load(array, index, vector)))


@kernel
def forward_2d(image: Singles, views: ViewTable, rays: Rays, out: Singles) -> None:
    """Add the projection of an image of depth `LANES` to `out` (views, bins, LANES), flat."""
    zero = zeros(NARROW)
    distance = rays.distance
    for number in range(len(views)):
        view = views[number]
        gap = view["row_stride"] * LANES
        for bin_ in range(distance.shape[0]):
            lower, upper = zero, zero
            for ray in range(distance.shape[1]):
                first, end, _, p = trace(view, distance[bin_, ray], rays.radius)
                for step in range(first, end):
                    voxel, near, far = crossing(view, p, step)
                    lower = multiply_add(near, load(image, voxel * LANES, zero), lower)
                    upper = multiply_add(far, load(image, voxel * LANES + gap, zero), upper)
            line = (number * distance.shape[0] + bin_) * LANES
            _add(out, line, view["weight"], multiply_add(1.0, lower, upper))


@kernel
def back_2d(
    sinogram: Singles,
    views: ViewTable,
    rays: Rays,
    slab: tuple[int, int, int],
    squared: bool,
    image: Singles,
) -> None:
    """The transpose of `forward_2d`, for the steps `slab[1:]` along the axis `slab[0]`."""
    zero = zeros(NARROW)
    distance = rays.distance
    for number in range(len(views)):
        view = views[number]
        if view["axis"] != slab[0]:
            continue
        gap = view["row_stride"] * LANES
        weight = view["weight"] ** 2 if squared else view["weight"]
        for bin_ in range(distance.shape[0]):
            line = (number * distance.shape[0] + bin_) * LANES
            value = multiply_add(weight, load(sinogram, line, zero), zero)
            for ray in range(distance.shape[1]):
                first, end, _, p = trace(view, distance[bin_, ray], rays.radius)
                for step in range(max(first, slab[1]), min(end, slab[2])):
                    voxel, near, far = crossing(view, p, step)
                    if squared:
                        near, far = near * near, far * far
                    _add(image, voxel * LANES, near, value)
                    _add(image, voxel * LANES + gap, far, value)


@kernel
def forward_3d(
    image: Singles,
    depth: int,
    margin: int,
    width: tuple[int, ...],
    views: ViewTable,
    rays: Rays,
    columns: Singles,
    out: Singles,
) -> None:
    """Write the projection to `out` (views, bins, TOF bins, planes), which holds zeros.

    `columns` is room for `CHUNK` columns, with `margin` zeros around each.
    """
    zero, lanes, pitch = zeros(width), LANES * len(width), depth + margin
    segments, tof_bins, tof_reach = len(rays.rise), len(rays.tof_centre), rays.tof_reach
    tof_kernel = rays.tof_kernel
    sums = np.zeros(tof_bins * segments * depth, np.float32)
    for number in range(len(views)):
        view = views[number]
        gap, u_k = view["row_stride"] * depth, view["u_k"]
        for bin_ in range(rays.distance.shape[0]):
            is_hit = False
            for ray in range(rays.distance.shape[1]):
                first, end, u, p = trace(view, rays.distance[bin_, ray], rays.radius)
                for start in range(first, end, CHUNK):
                    is_hit, stop = True, min(start + CHUNK, end)
                    for step in range(start, stop):
                        voxel, near, far = crossing(view, p, step)
                        for z in range(0, depth, lanes):
                            value = multiply_add(near, load(image, voxel * depth + z, zero), zero)
                            other = load(image, voxel * depth + gap + z, zero)
                            at = (step - start) * pitch + margin + z
                            store(columns, at, multiply_add(far, other, value))
                    for segment in range(segments):
                        slope = -rays.rise[segment] / rays.half_chord[bin_]
                        z_0, z_k = margin + rays.first_z[segment] + slope * u, slope * u_k
                        length = (rays.planes[segment] - 1) * rays.z_step[segment] + 1
                        secant = rays.secant[bin_, segment]
                        for tof in range(tof_bins):
                            t_0, t_k = u * secant - rays.tof_centre[tof], u_k * secant
                            low, high = start, stop
                            if tof_reach:
                                low, high = within(t_0, t_k, -tof_reach, tof_reach, start, stop)
                            for z in range(0, length if low < high else 0, lanes):
                                at = (tof * segments + segment) * depth + z
                                lower, upper = load(sums, at, zero), zero
                                for step in range(low, high):
                                    plane, near, far = split(z_0 + z_k * step)
                                    if tof_reach:
                                        share = tof_share(tof_kernel, tof_reach, t_0 + t_k * step)
                                        near, far = near * share, far * share
                                    plane += (step - start) * pitch + z
                                    lower = multiply_add(near, load(columns, plane, zero), lower)
                                    upper = multiply_add(far, load(columns, plane + 1, zero), upper)
                                store(sums, at, multiply_add(1.0, lower, upper))
            if is_hit:
                _write_line(sums, depth, view["weight"], rays, bin_, out[number, bin_])


@inlined
def _write_line(
    sums: Singles, depth: int, weight: float, rays: Rays, bin_: int, line: Singles
) -> None:
    """Move `sums` (TOF bins, segments, depth) to `line` (TOF bins, planes), and leave zeros."""
    for tof in range(line.shape[0]):
        for segment in range(len(rays.rise)):
            factor = np.float32(weight * rays.secant[bin_, segment])
            source = sums[(tof * len(rays.rise) + segment) * depth :]
            target = line[tof, rays.first_plane[segment] :]
            if rays.z_step[segment] == 1:
                for plane in range(rays.planes[segment]):
                    target[plane] = factor * source[plane]
            else:
                for plane in range(rays.planes[segment]):
                    target[plane] = factor * source[2 * plane]
    for index in range(len(sums)):
        sums[index] = 0


@inlined
def _read_line(
    line: Singles, weight: float, squared: bool, rays: Rays, bin_: int, pitch: int, rows: Singles
) -> None:
    """Spread `line` (TOF bins, planes) over `rows` (TOF bins, segments, pitch)."""
    for tof in range(line.shape[0]):
        for segment in range(len(rays.rise)):
            factor = np.float32(weight * rays.secant[bin_, segment])
            if squared:
                factor *= factor
            source = line[tof, rays.first_plane[segment] :]
            target = rows[(tof * len(rays.rise) + segment) * pitch :]
            if rays.z_step[segment] == 1:
                for plane in range(rays.planes[segment]):
                    target[plane] = factor * source[plane]
            else:
                for plane in range(rays.planes[segment]):
                    target[2 * plane] = factor * source[plane]


@kernel
def back_3d(
    sinogram: Singles,
    depth: int,
    margin: int,
    width: tuple[int, ...],
    views: ViewTable,
    rays: Rays,
    slab: tuple[int, int, int],
    squared: bool,
    image: Singles,
) -> None:
    """The transpose of `forward_3d`, for the steps `slab[1:]` along the axis `slab[0]`."""
    zero, lanes, pitch = zeros(width), LANES * len(width), 2 * (depth + margin)
    segments, tof_bins, tof_reach = len(rays.rise), len(rays.tof_centre), rays.tof_reach
    first_z, rise, secant, centre = rays.first_z, rays.rise, rays.secant, rays.tof_centre
    tof_kernel, tof_width = rays.tof_kernel, (centre[-1] - centre[0]) / max(tof_bins - 1, 1)
    rows = np.zeros((tof_bins * segments + 1) * pitch, np.float32)
    for number in range(len(views)):
        view = views[number]
        if view["axis"] != slab[0]:
            continue
        gap = view["row_stride"] * depth
        for bin_ in range(rays.distance.shape[0]):
            is_read, per_chord = False, 1 / rays.half_chord[bin_]
            for ray in range(rays.distance.shape[1]):
                first, end, u_0, p = trace(view, rays.distance[bin_, ray], rays.radius)
                first, end = max(first, slab[1]), min(end, slab[2])
                if first < end and not is_read:
                    line, is_read = sinogram[number, bin_], True
                    _read_line(line, view["weight"], squared, rays, bin_, pitch, rows[pitch // 2 :])
                for step in range(first, end):
                    u = u_0 + view["u_k"] * step
                    fall = u * per_chord
                    voxel, left, right = crossing(view, p, step)
                    if squared:
                        left, right = left * left, right * right
                    for z in range(0, depth, lanes):
                        lower, upper = zero, zero
                        for segment in range(np.uint64(segments)):
                            plane, near, far = split(
                                margin + first_z[segment] - rise[segment] * fall
                            )
                            if squared:
                                near, far = near * near, far * far
                            at = np.int64(segment) * pitch + pitch // 2 + margin + z - plane
                            if not tof_reach:
                                lower = multiply_add(near, load(rows, at, zero), lower)
                                upper = multiply_add(far, load(rows, at - 1, zero), upper)
                                continue
                            t_0 = u * secant[bin_, segment] - centre[0]
                            low, high = within(t_0, -tof_width, -tof_reach, tof_reach, 0, tof_bins)
                            for tof in range(low, high):
                                share = tof_share(tof_kernel, tof_reach, t_0 - tof_width * tof)
                                share = share * share if squared else share
                                row = at + tof * segments * pitch
                                lower = multiply_add(near * share, load(rows, row, zero), lower)
                                upper = multiply_add(far * share, load(rows, row - 1, zero), upper)
                        column = multiply_add(1.0, lower, upper)
                        _add(image, voxel * depth + z, left, column)
                        _add(image, voxel * depth + gap + z, right, column)


@kernel
def list_entries(
    depth: int,
    views: ViewTable,
    rays: Rays,
    ends: NDArray[np.int64],
    indices: NDArray[np.int32],
    values: Singles,
) -> None:
    """Fill a CSR matrix from a packed image to a sinogram; with empty `values`, only `ends`."""
    row, count, reach = 0, 0, rays.tof_reach
    for number in range(len(views)):
        view = views[number]
        for bin_ in range(rays.distance.shape[0]):
            for tof in range(len(rays.tof_centre)):
                for segment in range(len(rays.rise)):
                    secant = rays.secant[bin_, segment]
                    slope = -rays.rise[segment] / rays.half_chord[bin_]
                    for line in range(rays.planes[segment]):
                        middle = rays.first_z[segment] + line * rays.z_step[segment]
                        for ray in range(rays.distance.shape[1]):
                            first, end, u_0, p = trace(view, rays.distance[bin_, ray], rays.radius)
                            for step in range(first, end):
                                u = u_0 + view["u_k"] * step
                                weight = view["weight"] * secant
                                if reach:
                                    offset = u * secant - rays.tof_centre[tof]
                                    weight *= tof_share(rays.tof_kernel, reach, offset)
                                voxel, left, right = crossing(view, p, step)
                                plane, near, far = split(depth + middle + slope * u)
                                for z in range(
                                    max(plane - depth, 0), min(plane - depth + 2, depth)
                                ):
                                    share = weight * (near if z == plane - depth else far)
                                    if share > 0 and len(values):
                                        indices[count] = voxel * depth + z
                                        indices[count + 1] = (
                                            voxel + view["row_stride"]
                                        ) * depth + z
                                        values[count], values[count + 1] = (
                                            share * left,
                                            share * right,
                                        )
                                    count += 2 if share > 0 else 0
                        row += 1
                        ends[row] = count
