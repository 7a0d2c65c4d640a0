"""A rough segmentation of an MR image, by its intensities alone."""

import numpy as np

from petbayes.core.errors import InputError
from petbayes.core.image import Image

_CLASSES, _ITERATIONS, _BINS = 6, 30, 512


def intensity_classes(image: Image) -> Image:
    """Labels by k-means on the histogram, rising with intensity. The darkest, 0, is the air."""
    values = image.values
    if not np.isfinite(values).all() or values.min() == values.max():
        raise InputError(
            "It is uniform, or some of its voxels are NaN or infinite.", "Give an MR image."
        )
    lowest = float(values.min())
    highest = float(np.quantile(values[values > lowest], 0.995))
    counts, edges = np.histogram(values, _BINS, (lowest, highest))
    levels, centres = (edges[1:] + edges[:-1]) / 2, np.linspace(lowest, highest, _CLASSES)
    for _ in range(_ITERATIONS):
        member = np.digitize(levels, (centres[1:] + centres[:-1]) / 2)
        sizes = np.bincount(member, counts, _CLASSES)
        np.divide(np.bincount(member, counts * levels, _CLASSES), sizes, centres, where=sizes > 0)
    return Image(np.digitize(values, (centres[1:] + centres[:-1]) / 2).astype(np.uint8), image.grid)
