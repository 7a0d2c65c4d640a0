"""The projector's loops for one ring.

Images are (voxels,) and sinograms (bins,), or both have a last axis of 16 frames or chains, which
share the work of following a ray. See `volume_kernels` for what a slab is.
"""

import numpy as np
from numpy.typing import NDArray

from petbayes.core.arrays import Singles
from petbayes.core.jit import kernel
from petbayes.core.lanes import load, store, zero
from petbayes.projection.rays import Rays, crossing, trace


@kernel
def forward(image: Singles, views: NDArray[np.void], rays: Rays, out: Singles) -> None:
    """Write the projection to `out`."""
    bins, count = rays.distance.shape
    for number in range(len(views)):
        view = views[number]
        gap = view["row_stride"]
        for bin_ in range(bins):
            lower, upper = zero(image), zero(image)
            for ray in range(count):
                first, end, _, p = trace(view, rays.distance[bin_, ray], rays.reach[bin_, ray])
                for step in range(first, end):
                    voxel, near, far = crossing(view, p, step)
                    lower += near * load(image, voxel)
                    upper += far * load(image, voxel + gap)
            store(out, number * bins + bin_, np.float32(view["weight"]) * (lower + upper))


@kernel
def back(
    sinogram: Singles,
    views: NDArray[np.void],
    rays: Rays,
    slab: tuple[int, int, int],
    squared: bool,
    image: Singles,
) -> None:
    """Add the transpose of `forward`, for the steps `slab[1:]` along the axis `slab[0]`."""
    bins, count = rays.distance.shape
    for number in range(len(views)):
        view = views[number]
        if view["axis"] != slab[0]:
            continue
        gap = view["row_stride"]
        weight = np.float32(view["weight"] ** 2 if squared else view["weight"])
        for bin_ in range(bins):
            value = weight * load(sinogram, number * bins + bin_)
            for ray in range(count):
                first, end, _, p = trace(view, rays.distance[bin_, ray], rays.reach[bin_, ray])
                for step in range(max(first, slab[1]), min(end, slab[2])):
                    voxel, near, far = crossing(view, p, step)
                    if squared:
                        near, far = near * near, far * far
                    store(image, voxel, load(image, voxel) + near * value)
                    store(image, voxel + gap, load(image, voxel + gap) + far * value)
