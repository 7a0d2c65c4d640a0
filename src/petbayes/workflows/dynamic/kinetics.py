"""The frames' posterior to maps and tables, through the kinetic model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import lsqr

from petbayes.core.anatomy import in_brain
from petbayes.core.arrays import Floats
from petbayes.core.image import Image
from petbayes.core.inputs import PlasmaInput, ReferenceInput
from petbayes.direct.chain import Chain
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.result import Fit, Status
from petbayes.workflows.dynamic.frames import Reconstructed
from petbayes.workflows.dynamic.layout import Layout, Source
from petbayes.workflows.fit.fitting import Fitting
from petbayes.workflows.fit.tables import columns, curve_tables, input_tables, kinpar_table
from petbayes.workflows.recon.anatomy import findings_table, probes


@dataclass(frozen=True, eq=False)
class _Curves:
    """The curves that an (n, voxels) `operator` takes from the frames, and what drives them."""

    operator: sparse.csr_array
    source: Source

    def of(
        self, frames: Floats, moves: Floats | None
    ) -> tuple[Floats, PlasmaInput | ReferenceInput]:
        """From (voxels, frames). The curves' (n, frames) `moves` move their reference too."""
        values = self.operator @ frames + (0 if moves is None else moves)
        if not isinstance(self.source, np.ndarray):
            return values, self.source
        moved = 0 if moves is None else self._shares @ moves
        return values, ReferenceInput(self.source @ frames + moved)

    @cached_property
    def _shares(self) -> Floats:
        """(n,) the mixture of the curves that is nearest to the reference."""
        return lsqr(self.operator.T, self.source, atol=1e-10, btol=1e-10)[0]


def fit_series(
    fitting: Fitting, source: Source, layout: Layout, found: Reconstructed, draws: int, seed: int
) -> tuple[dict[str, pd.DataFrame], dict[str, Image]]:
    """The tables and maps of `fit`, from the frames' mean and `draws` draws of them."""
    job, kept, mean = fitting.job, slice(len(fitting.frames)), found.series.mean
    regions, lesions = layout.regions, layout.anatomy.lesions
    curves, shifts, moves = _curves(source, layout), {}, {}
    if regions:
        rng, is_sharp = np.random.default_rng([seed, 4]), layout.anatomy.factors is not None
        correction = found.series.correction(curves["regions"].operator, is_sharp=is_sharp, rng=rng)
        shifts["regions"], moves["regions"] = correction.mean, correction.draws(draws, rng)
        job.record.summary["debiased"] = float(correction.chance.mean())

    chains: dict[str, Chain] = {}
    for name, each in curves.items():
        values, driver = each.of(mean, shifts.get(name))
        chooser = fitting.with_same_choices() if chains else fitting
        brain = in_brain(regions.names) if regions and name == "regions" else None
        model = chooser.choose(driver, values, voxels=name == "voxels", brain=brain)
        chains[name] = Chain(model, model.fit(values[:, kept], detail=name != "voxels"))
    probed = []
    with job.timed("draws"):
        for number, frames in enumerate(found.draws(job, draws, seed)):
            for name, each in curves.items():
                values, driver = each.of(frames, moves[name][number] if name in moves else None)
                own = None
                if isinstance(driver, ReferenceInput) and driver is not source:
                    own = Drive.of(fitting.frames, ReferenceInput(driver.values[kept]), 0.0)
                fit = chains[name].add(values[:, kept], own)
                probed += [_proportional(fit)] if name == "lesions" else []

    tables = {}
    if regions:
        chain, measured = chains["regions"], curves["regions"].of(mean, shifts["regions"])[0]
        fit, model = fitting.reportable(chain.result()), chain.model
        tables["kinpar"] = kinpar_table(regions.names, fitting.method, model, fit)
        tables |= curve_tables(regions.names, measured[:, kept], model, model.groups, fit)
    if lesions is not None:
        values = _proportional(chains["lesions"].estimate) if lesions else np.zeros(0)
        drawn = np.array(probed) if probed else None
        tables["findings"] = findings_table(job, lesions, values, drawn)
    fit = fitting.reportable(chains["voxels"].result())
    job.record.summary["status_codes"] = {code.text: code.value for code in Status}
    job.record.summary["voxels"] = int(np.count_nonzero(fit.status < Status.FAILED))
    return tables | input_tables(next(iter(chains.values())).model), _maps(fit, layout)


def _curves(source: Source, layout: Layout) -> dict[str, _Curves]:
    """The regions, the voxels and the lesions. The first of them makes the scan's choices."""
    operators = {"regions": layout.regions.averaging()} if layout.regions else {}
    every_voxel = sparse.eye_array(layout.grid.size, dtype=np.float32, format="csr")
    operators["voxels"] = every_voxel[layout.mask.ravel()]
    if layout.anatomy.lesions:
        operators["lesions"] = probes(layout.anatomy, layout.grid)
    return {name: _Curves(operator, source) for name, operator in operators.items()}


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
