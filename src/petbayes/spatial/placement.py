"""Whether labels or a mask lie on the head that a PET image shows."""

import numpy as np

from petbayes.core.arrays import Floats
from petbayes.core.image import Image
from petbayes.spatial.coarse import body, cell_size, coarsen


def share_in_air(inside: Floats, activity: Image) -> float:
    """The share of the (i, j, k) weights `inside` that lies where the image shows no tissue.

    Labels that are out of place leave as much tissue uncovered as they cover air, so no more than
    that counts: a labelled ventricle or sinus is not a misplacement.
    """
    cell = cell_size(activity.grid)
    labelled, tissue = coarsen(inside, cell), body(coarsen(activity.values, cell))
    in_air, uncovered = labelled[~tissue].sum(), (cell.prod() - labelled[tissue]).sum()
    return float(min(in_air, uncovered) / max(labelled.sum(), np.finfo(np.float32).tiny))
