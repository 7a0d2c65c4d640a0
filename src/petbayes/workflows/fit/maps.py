"""Voxels to maps, in slabs, so that memory holds little more than the curves and the maps."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from petbayes.core.arrays import Bools
from petbayes.core.image import Grid, Image
from petbayes.core.progress import task
from petbayes.core.threads import blocks, thread_count
from petbayes.io.scans import Voxels
from petbayes.kinetics.result import Status
from petbayes.kinetics.scan import ScanModel
from petbayes.workflows.fit.fitting import Fitting, Source
from petbayes.workflows.fit.tables import columns, curve_tables, input_tables

_CLUSTERS_SHOWN = 6


def fit_voxels(
    fitting: Fitting, source: Source, voxels: Voxels, grid: Grid, brain: Bools | None
) -> tuple[dict[str, NDArray[Any]], dict[str, pd.DataFrame]]:
    """The (voxels,) values of each map, and the tables that show how the clusters were fitted."""
    job, curves = fitting.job, voxels.values[:, : len(fitting.frames)]
    model = fitting.choose(source, voxels.values, voxels=True, brain=brain)
    fit_slab = model.fit
    if fitting.options.pool:
        from petbayes.kinetics.pooling import pool

        with job.timed("pool"):
            fit_slab = pool(model, curves, voxels.mask.T, grid.voxel_size[::-1]).fit  # type: ignore[assignment]
    status = np.empty(len(curves), np.uint8)
    maps = {model.parameter: np.full(len(curves), np.nan, np.float32)}
    with job.timed("fit"), task("Fitting voxels", len(curves)) as advance:
        for slab in blocks(len(curves), model.batch_size * max(thread_count(), 4)):
            fit = fitting.reportable(fit_slab(curves[slab], model.groups[slab], advance=advance))
            status[slab] = fit.status
            for name, values in columns(fit, others=["sd"]).items():
                if name not in maps:
                    maps[name] = np.full(len(curves), np.nan, np.float32)
                with np.errstate(over="ignore"):
                    maps[name][slab] = values

    counts = {code: int(np.count_nonzero(status == code)) for code in Status}
    job.record.summary["status_codes"] = {code.text: code.value for code in Status}
    job.record.summary["voxels"] = sum(counts[code] for code in Status if code < Status.FAILED)
    for code in (Status.TRAPPED, Status.NOT_FINITE):
        if counts[code]:
            job.warn(f"No {model.parameter} in {counts[code]:,} of the voxels: {code.reason}.")
    return maps | {"status": status}, _cluster_tables(fitting, model) | input_tables(model)


def place_maps(maps: dict[str, NDArray[Any]], voxels: Voxels, grid: Grid) -> dict[str, Image]:
    """Lay each map out on the grid. `maps` is emptied on the way."""
    return {
        name: Image(
            voxels.place(maps.pop(name), Status.OUTSIDE if name == "status" else np.nan), grid
        )
        for name in list(maps)
    }


def _cluster_tables(fitting: Fitting, model: ScanModel) -> dict[str, pd.DataFrame]:
    """`clusters`, and the fits to the mean curves of those that hold the most activity."""
    order = np.argsort(-model.sizes * model.means.sum(axis=1), kind="stable")
    names = [f"Cluster {rank + 1}" for rank in range(len(order))]
    options = [model.models[group].options for group in order]
    clusters = {
        "cluster": names,
        "voxels": model.sizes[order].astype(int),
        "slowest_rate": np.array([each.slowest_rate for each in options], dtype=float),
        "trapped": [bool(each.trapped) for each in options],
    }
    shown = order[:_CLUSTERS_SHOWN]
    fit = fitting.reportable(model.fit(model.means[shown], shown, detail=True))
    tables = curve_tables(names[: len(shown)], model.means[shown], model, shown, fit)
    return tables | {"clusters": pd.DataFrame(clusters)}
