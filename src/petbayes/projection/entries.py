"""The projector as a stored matrix, for slices and small volumes."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from petbayes.core.errors import InputError
from petbayes.core.jit import borrowing
from petbayes.projection.lattice import Lattice
from petbayes.projection.rays import Rays, crossing, split, tof_share, trace

MAX_ENTRIES = 400_000_000
"""3.2 GB, and twice that while the matrix is built."""

Entries = tuple[NDArray[np.int32], NDArray[np.float32]]


def system_matrix(lattice: Lattice, views: NDArray[np.void], rays: Rays) -> sparse.csr_array:
    """(bins, voxels) in float32, between arrays flattened in C order."""
    rows = len(views) * len(rays.distance) * len(rays.tof_centre) * int(rays.planes.sum())
    ends, nothing = np.zeros(rows + 1, np.int64), (np.empty(0, np.int32), np.empty(0, np.float32))
    if not _list_entries(lattice.planes, views, rays, MAX_ENTRIES, ends, nothing):
        raise InputError(
            f"The system matrix would hold more than {MAX_ENTRIES:,} entries.",
            "Choose a method that stores no matrix, or a coarser grid.",
        )
    indices, values = np.empty(ends[-1], np.int32), np.empty(ends[-1], np.float32)
    _list_entries(lattice.planes, views, rays, MAX_ENTRIES, ends, (indices, values))
    packing = lattice.matrix()
    packed = sparse.csr_array((values, indices, ends.astype(np.int32)), (rows, packing.shape[0]))
    matrix = packed @ packing
    matrix.sort_indices()
    return matrix


@borrowing
def _list_entries(
    depth: int,
    views: NDArray[np.void],
    rays: Rays,
    most: int,
    ends: NDArray[np.int64],
    entries: Entries,
) -> bool:
    """Fill in `ends`, and `entries` unless they are empty. False if there are over `most`."""
    row = 0
    for number in range(len(views)):
        for bin_ in range(len(rays.distance)):
            for tof in range(len(rays.tof_centre)):
                for segment in range(len(rays.rise)):
                    for line in range(rays.planes[segment]):
                        place = bin_, tof, segment, line
                        ends[row + 1] = _list_row(
                            depth, views[number], rays, place, ends[row], entries
                        )
                        row += 1
            if ends[row] > most:
                return False
    return True


@borrowing
def _list_row(
    depth: int,
    view: np.void,
    rays: Rays,
    place: tuple[int, int, int, int],
    count: int,
    entries: Entries,
) -> int:
    (bin_, tof, segment, line), (indices, values) = place, entries
    secant, slope = rays.secant[bin_, segment], -rays.rise[segment] / rays.half_chord[bin_]
    middle = rays.first_z[segment] + line * rays.z_step[segment]
    for ray in range(rays.distance.shape[1]):
        first, end, u_0, p = trace(view, rays.distance[bin_, ray], rays.reach[bin_, ray])
        for step in range(first, end):
            u, weight = u_0 + view["u_k"] * step, view["weight"] * secant
            if rays.tof_reach:
                offset = u * secant - rays.tof_centre[tof]
                weight *= tof_share(rays.tof_kernel, rays.tof_reach, offset)
            voxel, left, right = crossing(view, p, step)
            plane, near, far = split(depth + middle + slope * u)  # `depth` keeps it positive
            for z in range(max(plane - depth, 0), min(plane - depth + 2, depth)):
                share = weight * (near if z == plane - depth else far)
                if share > 0 and len(values):
                    indices[count], values[count] = voxel * depth + z, share * left
                    indices[count + 1] = (voxel + view["row_stride"]) * depth + z
                    values[count + 1] = share * right
                count += 2 if share > 0 else 0
    return count
