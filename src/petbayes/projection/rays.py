"""Where each ray meets the image: Joseph's method, for every form of the projector.

A ray steps through the rows or columns of voxels that it crosses most steeply, and interpolates
linearly between two voxels in the plane and between two planes in z. All the lines of one view
and one bin take the same steps in the plane, and differ only in z.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from petbayes.core.arrays import Floats
from petbayes.core.jit import borrowing, inlined
from petbayes.core.scanner import MM_PER_PS, Geometry
from petbayes.projection.lattice import BORDER, Alignment

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))

_TOF_SIGMAS = 4.0
_TOF_SAMPLES = 512

VIEW = np.dtype(
    [
        # At step k of the ray at distance s, u = u0 + u_s·s + u_k·k mm along it, and it passes
        # voxel p = p0 + p_s·s + p_k·k of the row.
        *((name, "f8") for name in ("u0", "u_s", "u_k", "p0", "p_s", "p_k", "weight")),
        *((name, "i8") for name in ("axis", "steps", "row", "step_stride", "row_stride")),
    ]
)


class Rays(NamedTuple):
    """What the kernels know of the lines, apart from their views. z is in planes.

    Attributes
    ----------
    distance, reach
        (bins, rays) s in mm, and how far in u each is followed; negative if not at all.
    half_chord
        (bins,) mm from the middle of a line to its detectors.
    secant
        (bins, segments) length along the line per length in the plane.
    first_z, rise
        (segments,) z at the middle of the first line, and how far it falls by u = half_chord.
    first_plane, planes, z_step
        (segments,) where each lies in the sinogram, and planes from one line to the next.
    tof_centre, tof_width
        (TOF bins,) mm along the line, and from one to the next.
    tof_kernel, tof_reach
        The share of an event that a TOF bin takes, tabulated from its centre to `tof_reach` mm.
        `tof_reach` is 0 without time of flight.
    """

    distance: Floats
    reach: Floats
    half_chord: Floats
    secant: Floats
    first_z: Floats
    rise: Floats
    first_plane: NDArray[np.int64]
    planes: NDArray[np.int64]
    z_step: NDArray[np.int64]
    tof_centre: Floats
    tof_width: float
    tof_kernel: Floats
    tof_reach: float


def tabulate_views(angles: Floats, axes: Alignment, weight: float) -> NDArray[np.void]:
    """(views,) of `VIEW`. `weight` multiplies the length of a step."""
    normal = np.array([np.cos(angles), np.sin(angles)])
    direction = np.array([np.sin(angles), -np.cos(angles)])
    along = (np.abs(direction) / axes.step[:2, None]).argmax(axis=0)
    across, each = 1 - along, np.arange(len(angles))
    views = np.zeros(len(angles), VIEW)
    views["u0"] = axes.first[along] / direction[along, each]
    views["u_s"] = -normal[along, each] / direction[along, each]
    views["u_k"] = axes.step[along] / direction[along, each]
    drift = direction[across, each] / axes.step[across]
    views["p0"] = drift * views["u0"] - axes.first[across] / axes.step[across] + 1
    views["p_s"] = drift * views["u_s"] + normal[across, each] / axes.step[across]
    views["p_k"] = drift * views["u_k"]
    views["weight"] = weight * np.abs(views["u_k"])
    sizes, strides = np.array(axes.shape), np.array([axes.shape[1] + BORDER, 1])
    views["axis"], views["steps"], views["row"] = along, sizes[along], sizes[across]
    views["step_stride"], views["row_stride"] = strides[along], strides[across]
    return views


def tabulate_rays(geometry: Geometry, rays: int, radius: float) -> Rays:
    """`rays` rays spread evenly over each bin, followed to `radius` mm from the axis."""
    scanner, segments = geometry.scanner, geometry.segments
    shifts = (np.arange(rays) + 0.5) / rays - 0.5
    half_chord = np.sqrt(np.maximum(scanner.radius**2 - geometry.distances() ** 2, 1e-6))
    rise = np.array([segment.ring_difference for segment in segments])
    planes, z_step = np.array([(s.planes, s.step) for s in segments], np.int64).T.copy()
    distance = np.stack([geometry.distances(shift) for shift in shifts], axis=1)
    # A ray ends at its bin's detectors, so that its z stays within the kernels' margins.
    squares = np.minimum(radius**2 - distance**2, half_chord[:, None] ** 2)
    return Rays(
        distance,
        np.sign(squares) * np.sqrt(np.abs(squares)),
        half_chord,
        np.hypot(1, rise * scanner.plane_spacing / half_chord[:, None]),
        (scanner.planes - 1 - (planes - 1) * z_step) / 2,
        rise,
        np.cumsum(planes) - planes,
        planes,
        z_step,
        *_tabulate_tof(geometry),
    )


def _tabulate_tof(geometry: Geometry) -> tuple[Floats, float, Floats, float]:
    """A Gaussian, integrated over a bin."""
    if not geometry.tof_mashing:
        return np.zeros(1), 0.0, np.zeros(1), 0.0
    width = geometry.tof_mashing * geometry.scanner.tof_bin_time * MM_PER_PS
    sigma = geometry.scanner.tof_resolution * MM_PER_PS / FWHM_PER_SIGMA
    reach = width / 2 + _TOF_SIGMAS * sigma
    unit = sigma * math.sqrt(2)
    shares = [
        (math.erf((offset + width / 2) / unit) - math.erf((offset - width / 2) / unit)) / 2
        for offset in np.linspace(0, reach, _TOF_SAMPLES + 1)[:-1]
    ]
    centres = (np.arange(geometry.tof_bins) - (geometry.tof_bins - 1) / 2) * width
    return centres, float(width), np.array([*shares, 0.0, 0.0]), reach


@inlined
def within(
    start: float, slope: float, low: float, high: float, first: int, end: int
) -> tuple[int, int]:
    """The part of `range(first, end)` where low ≤ start + slope·k ≤ high."""
    if abs(slope) < 1e-9:
        return first, (end if low <= start <= high else first)
    one, other = (low - start) / slope, (high - start) / slope
    return max(first, math.ceil(min(one, other))), min(end, math.floor(max(one, other)) + 1)


@inlined
def trace(view: np.void, distance: float, reach: float) -> tuple[int, int, float, float]:
    """The ray's first step and the end of its steps in the image, and its u and p at step 0."""
    u, p = view["u0"] + view["u_s"] * distance, view["p0"] + view["p_s"] * distance
    if reach < 0:
        return 0, 0, u, p
    first, end = within(p, view["p_k"], 0.0, view["row"] + 1.0, 0, view["steps"])
    first, end = within(u, view["u_k"], -reach, reach, first, end)
    return first, end, u, p


@inlined
def split(position: float) -> tuple[int, np.float32, np.float32]:
    """The lower of the two neighbours of `position` ≥ 0, and the share of each."""
    lower = int(position)
    share = np.float32(max(position - lower, 0.0))
    return lower, np.float32(1) - share, share


@inlined
def crossing(view: np.void, p: float, step: int) -> tuple[int, np.float32, np.float32]:
    """The first of a step's two voxels, and the share of each. The other is `row_stride` on."""
    lower, near, far = split(p + view["p_k"] * step)
    return (step + 1) * view["step_stride"] + lower * view["row_stride"], near, far


@borrowing
def tof_share(kernel: Floats, reach: float, offset: float) -> np.float32:
    """The share of an event that a TOF bin takes, `offset` mm from its centre."""
    lower, near, far = split(min(abs(offset) / reach, 1.0) * _TOF_SAMPLES)
    return np.float32(near * kernel[np.uint64(lower)] + far * kernel[np.uint64(lower + 1)])
