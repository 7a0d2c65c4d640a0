"""The frames' posterior to maps and tables, through the kinetic model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from petbayes.core.anatomy import in_brain
from petbayes.core.arrays import Bools, Floats
from petbayes.core.errors import InputError, blame
from petbayes.core.image import Grid, Image
from petbayes.core.inputs import PlasmaInput, ReferenceInput
from petbayes.direct.chain import Chain
from petbayes.io.images import is_image
from petbayes.io.labels import read_mask
from petbayes.io.text import source_name
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.result import Fit, Status
from petbayes.reconstruction.pilot import Pilot
from petbayes.spatial.coarse import body
from petbayes.workflows.fit.fitting import Fitting
from petbayes.workflows.fit.inputs import named_regions, reference_curve
from petbayes.workflows.fit.tables import columns, curve_tables, input_tables, kinpar_table
from petbayes.workflows.job import record_files
from petbayes.workflows.recon.anatomy import Anatomy, Given, findings_table, probes
from petbayes.workflows.recon.regions import GivenRegions, Regions, place_regions

Source = PlasmaInput | ReferenceInput | Floats
"""An input, or the (voxels,) weights that give a reference curve from each draw of the frames."""


@dataclass(frozen=True, eq=False)
class Layout:
    """What is fitted: the (i, j, k) voxels of `mask`, the regions, and the anatomy's lesions."""

    grid: Grid
    mask: Bools
    regions: Regions | None
    anatomy: Anatomy

    @classmethod
    def of(
        cls,
        fitting: Fitting,
        pilot: Pilot,
        given: Given | None,
        anatomy: Anatomy,
        regions: GivenRegions | None,
        mask: Any,
    ) -> "Layout":
        """Without a `mask`, the head that the labels or else the pilot image show."""
        grid, filled = pilot.model.operator.grid, anatomy.labelled
        if mask is not None:
            filled = _read_region(fitting, "mask", mask, given, anatomy, grid).fractions
        inside = (filled.inside() >= 0.5 if filled else body(pilot.image)) & pilot.model.support
        if not inside.any():
            raise InputError("It holds no voxel of the image.", "Check its position.", "--mask")
        return cls(grid, inside, place_regions(regions, given, anatomy, grid), anatomy)


def _read_region(
    fitting: Fitting, role: str, source: Any, given: Given | None, anatomy: Anatomy, grid: Grid
) -> Regions:
    """A binary mask as one region, which moves with the anatomy as `--regions` do."""
    name = source_name(source, f"--{role}")
    with blame(name):
        mask = read_mask(source)
        drawn = GivenRegions(name, Image(mask.values.astype(np.uint8), mask.grid), {1: name})
    record_files(fitting.job, role, source)
    placed = place_regions(drawn, given, anatomy, grid)
    assert placed is not None
    return placed


def reference_source(
    fitting: Fitting, reference: list[Any], given: Given | None, layout: Layout
) -> Source:
    """`--reference`: names or numbers of regions, a mask, or a curve of its own."""
    regions = layout.regions
    if named_regions(fitting.job, reference, regions.by_label if regions else {}, numbered=True):
        assert regions is not None
        volumes = regions.volumes_of(fitting.job, reference)
        return volumes / volumes.sum() @ regions.averaging()
    if not is_image(reference[0]):
        return reference_curve(fitting.job, reference[0], fitting.acquisition)
    mask = _read_region(fitting, "reference", reference[0], given, layout.anatomy, layout.grid)
    return mask.averaging().toarray()[0]


def fit_series(
    fitting: Fitting, source: Source, layout: Layout, mean: Floats, draws: Iterable[Floats]
) -> tuple[dict[str, pd.DataFrame], dict[str, Image]]:
    """The tables and maps of `fit`, from the (voxels, frames) `mean` and `draws` of the frames."""
    job, kept = fitting.job, slice(len(fitting.frames))
    chains, probed = _start_chains(fitting, source, layout, mean), []
    with job.timed("draws"):
        for frames in (draw[:, kept] for draw in draws):
            reference = None
            if isinstance(source, np.ndarray):
                reference = Drive.of(fitting.frames, ReferenceInput(source @ frames), 0.0)
            fits = {name: chain.add(frames, reference) for name, chain in chains.items()}
            probed += [_proportional(fits["lesions"])] if "lesions" in fits else []

    tables = {}
    if regions := layout.regions:
        chain = chains["regions"]
        fit, measured = fitting.reportable(chain.result()), chain.curves @ mean[:, kept]
        tables["kinpar"] = kinpar_table(regions.names, fitting.method, chain.model, fit)
        tables |= curve_tables(regions.names, measured, chain.model, chain.model.groups, fit)
    if (lesions := layout.anatomy.lesions) is not None:
        values = _proportional(chains["lesions"].estimate) if lesions else np.zeros(0)
        tables["findings"] = findings_table(
            job, lesions, values, np.array(probed) if probed else None
        )
    fit = fitting.reportable(chains["voxels"].result())
    job.record.summary["status_codes"] = {code.text: code.value for code in Status}
    job.record.summary["voxels"] = int(np.count_nonzero(fit.status < Status.FAILED))
    first = next(iter(chains.values()))
    return tables | input_tables(first.model), _maps(fit, layout)


def _start_chains(
    fitting: Fitting, source: Source, layout: Layout, mean: Floats
) -> dict[str, Chain]:
    """The regions, the voxels and the lesions. The first of them makes the scan's choices."""
    driver = ReferenceInput(source @ mean) if isinstance(source, np.ndarray) else source
    chains: dict[str, Chain] = {}

    def start(name: str, curves: sparse.csr_array, brain: Bools | None = None) -> None:
        values, voxels = curves @ mean, name == "voxels"
        chooser = fitting.with_same_choices() if chains else fitting
        model = chooser.choose(driver, values, voxels=voxels, brain=brain)
        estimate = model.fit(values[:, : len(fitting.frames)], detail=not voxels)
        chains[name] = Chain(curves, model, estimate)

    if layout.regions:
        start("regions", layout.regions.averaging(), in_brain(layout.regions.names))
    every_voxel = sparse.eye_array(layout.grid.size, dtype=np.float32, format="csr")
    start("voxels", every_voxel[layout.mask.ravel()])
    if layout.anatomy.lesions:
        start("lesions", probes(layout.anatomy, layout.grid))
    return chains


def _proportional(fit: Fit) -> Floats:
    """The main parameter, or for BP_ND the ratio of volumes that it is 1 less than."""
    return fit.main.value + (next(iter(fit.parameters)) == "BPND")


def _maps(fit: Fit, layout: Layout) -> dict[str, Image]:
    """The residuals of a reconstructed curve say nothing of the noise, so they are left out."""
    maps = {}
    for name, values in (columns(fit, others=["sd"]) | {"status": fit.status}).items():
        outside = np.uint8(Status.OUTSIDE) if name == "status" else np.float32(np.nan)
        maps[name] = Image(np.full(layout.grid.shape, outside), layout.grid)
        maps[name].values[layout.mask] = values
    maps.pop("noise_variance", None)
    return maps
