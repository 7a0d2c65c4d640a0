"""Whether labels or a mask lie on the head that a PET image shows."""

import numpy as np

from petbayes.core.arrays import Bools, Floats
from petbayes.core.errors import InputError
from petbayes.core.image import Image
from petbayes.spatial.coarse import body, cell_size, coarsen

_DOUBTFUL, _MISPLACED = 0.04, 0.15  # of the labelled volume, in air


def share_in_air(inside: Floats | Bools, activity: Image) -> float:
    """The share of the (i, j, k) weights `inside` that lies where the image shows no tissue.

    Labels that are out of place leave as much tissue uncovered as they cover air, so no more than
    that counts: a labelled ventricle or sinus is not a misplacement.
    """
    cell = cell_size(activity.grid)
    labelled, tissue = coarsen(inside, cell), body(coarsen(activity.values, cell))
    in_air, uncovered = labelled[~tissue].sum(), (cell.prod() - labelled[tissue]).sum()
    return float(min(in_air, uncovered) / max(labelled.sum(), np.finfo(np.float32).tiny))


def check_placement(inside: Floats, activity: Image, source: str) -> list[str]:
    """Refuse the weights `inside` if they lie off the head, and warn if some of them do."""
    share = share_in_air(inside, activity)
    cause = f"{share:.0%} of its volume lies where the PET image shows no tissue."
    if share > _MISPLACED:
        raise InputError(
            f"It does not lie on the brain: {cause}", "Register it to the PET image.", source
        )
    return [f"{source}: {cause} Check its registration."] if share > _DOUBTFUL else []
