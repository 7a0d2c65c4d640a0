"""A job's anatomy, made safe to lean on: registered, and with a class for what it misses."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from petbayes.core.arrays import Floats
from petbayes.core.errors import InputError, blame
from petbayes.core.image import Grid, Image
from petbayes.core.progress import task
from petbayes.io.images import open_image
from petbayes.io.labels import read_labels
from petbayes.io.text import source_name
from petbayes.reconstruction.evidence import Pilot
from petbayes.reconstruction.lesions import Lesion, find_lesions
from petbayes.reconstruction.registration import FractionsAt, register
from petbayes.reconstruction.tissue_fit import TissueFit
from petbayes.spatial.fractions import Fractions, stacked_fractions, tissue_fractions
from petbayes.spatial.intensity import intensity_classes
from petbayes.spatial.placement import check_placement
from petbayes.spatial.resample import resample
from petbayes.workflows.job import Job
from petbayes.workflows.recon.counts import read_used_image

_POOR_FIT = 1.35  # true labels give 1.0 ± 0.1, and borders that are 1 mm off give 1.4 or more
_LARGE_MOTION_MM = 2.0


@dataclass(frozen=True, eq=False)
class Given:
    """The anatomy as the user gave it.

    Attributes
    ----------
    name
        How messages name it.
    image
        The labels, the first map of fractions, or the MR image.
    names
        Of each class. An MR image has none.
    """

    name: str
    image: Image
    fractions_at: FractionsAt
    names: dict[int, str]


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The anatomy on the reconstruction's grid.

    Attributes
    ----------
    transform
        (4, 4) from the PET's world to the anatomy's.
    labelled, fractions
        The user's classes, and those with the lesions' added.
    mri
        (i, j, k).
    images
        For the result.
    """

    transform: Floats = field(default_factory=lambda: np.eye(4))
    labelled: Fractions | None = None
    fractions: Fractions | None = None
    mri: Floats | None = None
    lesions: list[Lesion] | None = None
    images: dict[str, Image] = field(default_factory=dict)


def read_anatomy(job: Job, grid: Grid, *, labels: Any, fractions: Any, mri: Any) -> Given | None:
    """Whichever of the three was given. One that misses the grid is refused."""
    if sum(source is not None for source in (labels, fractions, mri)) > 1:
        raise InputError("One anatomy is enough.", "Give --labels, --fractions or --anatomy.")
    if labels is not None:
        job.uses("labels", *open_image(labels).files)
        image, names = read_labels(labels)
        name = source_name(labels, "--labels")
        given = Given(name, image, lambda at: tissue_fractions(image, grid, at), names)
    elif fractions is not None:
        sources = fractions if isinstance(fractions, list | tuple) else [fractions]
        maps = [volume for source in sources for volume in _volumes(job, source)]
        names = {index: str(index) for index in range(1, len(maps) + 1)}
        name = ", ".join(source_name(source, "--fractions") for source in sources)
        given = Given(name, maps[0], lambda at: stacked_fractions(maps, grid, at), names)
    elif mri is not None:
        image, name = read_used_image(job, "anatomy", mri), source_name(mri, "--anatomy")
        with blame(name):
            classes = intensity_classes(image)
        given = Given(name, image, lambda at: tissue_fractions(classes, grid, at), {})
    else:
        return None
    with blame(given.name):
        given.fractions_at(np.eye(4))
    return given


def fit_anatomy(
    job: Job, given: Given, pilot: Pilot, rng: np.random.Generator, *, move: bool, search: bool
) -> Anatomy:
    """Register the anatomy if `move`, and look for lesions if `search`. Both go in the record."""
    grid, transform = pilot.model.operator.grid, np.eye(4)
    with job.timed("registration"), task("Registering the anatomy"), blame(given.name):
        if move:
            motion, fit = register(given.fractions_at, pilot)
            transform = motion.inverse
            job.record.summary["registration"] = {
                "translation_mm": motion.translation.round(3),
                "rotation_deg": np.degrees(motion.rotation).round(3),
                "centre_mm": motion.centre.round(3),
            }
            if (
                distance := motion.displacement(grid.to_world(np.argwhere(fit.head)))
            ) > _LARGE_MOTION_MM:
                job.warn(
                    f"The anatomy lay {distance:.1f} mm from the counts, and was moved to them."
                )
        else:
            fit = TissueFit.of(given.fractions_at(transform), pilot)
        job.warn(*check_placement(fit.fractions.inside(), Image(pilot.image, grid), given.name))
    if not given.names:
        mri = resample(given.image, grid, transform)
        return Anatomy(transform, mri=mri.values, images={"anatomy": mri})
    anatomy = Anatomy(
        transform, fit.fractions, fit.fractions, images={"anatomy": fit.fractions.largest()}
    )
    if not search:
        return anatomy
    with job.timed("lesions"), task("Looking for what the labels miss"):
        found = find_lesions(fit, rng)
    job.record.summary["label_misfit"] = found.misfit
    if found.misfit > _POOR_FIT:
        job.warn(
            f"The labels fit the counts badly throughout: what they leave unexplained has "
            f"{found.misfit:.1f} times the variance of the noise. The tissue priors lean on them "
            "less for it, and only strong findings are listed. Check the segmentation and --psf."
        )
    return with_lesions(replace(anatomy, fractions=found.fractions), found.lesions, found.evidence)


def with_lesions(anatomy: Anatomy, lesions: list[Lesion], evidence: Floats) -> Anatomy:
    """With the lesions, and the images of their outlines and of the evidence."""
    grid = anatomy.images["anatomy"].grid
    outlines = np.zeros(grid.shape, np.uint8)
    for number, lesion in enumerate(lesions, 1):
        shares = lesion.outline.shares
        outlines.flat[lesion.outline.voxels[shares >= shares.max() / 2]] = number
    images = {"evidence": Image(evidence, grid), "findings": Image(outlines, grid)}
    return replace(anatomy, lesions=lesions, images=anatomy.images | images)


def findings_table(job: Job, lesions: list[Lesion], activity: pd.DataFrame) -> pd.DataFrame:
    """A row per lesion, from the `mean`, and perhaps `lo` and `hi`, of the activity in its core.

    Contrast is that activity over what the tissues around it would give, less 1.
    """
    centres = np.reshape([lesion.outline.centre for lesion in lesions], (-1, 3))
    table = pd.DataFrame(centres.round(1), columns=["x", "y", "z"])
    table.insert(0, "finding", np.arange(1, len(lesions) + 1))
    table["size"] = np.round([lesion.outline.diameter for lesion in lesions], 1)
    expected = np.array([lesion.expected if lesion.expected > 0 else np.nan for lesion in lesions])
    for name, column in {"contrast": "mean", "lo": "lo", "hi": "hi"}.items():
        if column in activity:
            table[name] = activity[column].to_numpy() / expected - 1
    table["activity"] = activity["mean"].to_numpy()
    table["z_score"] = np.sqrt([lesion.outline.evidence for lesion in lesions])
    job.record.units.update(dict.fromkeys(("x", "y", "z", "size"), "mm"))
    if lesions:
        job.warn(
            f"The labels do not explain the counts in {len(lesions)} "
            f"{'place' if len(lesions) == 1 else 'places'}, which got classes of their own: see "
            "the table of findings."
        )
    return table


def cores(lesions: list[Lesion] | None, grid: Grid) -> sparse.csr_array:
    """(lesions, voxels) the operator from a flat image to the mean in each lesion."""
    rows = [lesion.core for lesion in lesions or []]
    return sparse.vstack([sparse.csr_array((0, grid.size)), *rows], format="csr")


def _volumes(job: Job, source: Any) -> list[Image]:
    volumes = open_image(source)
    job.uses("fractions", *volumes.files)
    with blame(source_name(source, "--fractions")):
        return [Image(np.array(values), volumes.grid) for values in volumes.read()]
