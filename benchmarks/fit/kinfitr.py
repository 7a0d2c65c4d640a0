"""The classical methods against kinfitr's answers on its own data, with its settings.

    python -m benchmarks.fit.kinfitr

The folders pbr28 and simref are found through PETBAYES_DATA.
"""

import sys

import numpy as np
import pandas as pd

import petbayes
from benchmarks.fit.setting import DATA

METHOD_OF = {
    "pbr28": {"1TCM": "1tcm", "2TCM": "2tcm", "Logan": "logan", "MA1": "ma1"},
    "simref": {"SRTM": "srtm", "refLogan": "logan", "MRTM1": "mrtm1", "MRTM2": "mrtm2"},
}


def settings(folder, row):
    """The arguments of `petbayes.fit` that say what kinfitr did for one row of its results."""
    weights = pd.read_csv(folder / f"{row.scan}_weights.tsv", sep="\t")
    chosen = {"weights": weights if row.weights == "file" else weights.assign(weight=1.0)}
    if row.model not in ("1TCM", "2TCM", "SRTM"):
        chosen["tstar"] = np.nan_to_num(row.tstar_s)
    if folder.name == "pbr28":
        blood = folder / f"{row.scan}_recording-processed_blood.tsv"
        return chosen | {"blood": blood, "delay": row.delay_s, "vb": row.vB}
    if np.isfinite(row.k2prime_fixed):
        chosen["k2prime"] = row.k2prime_fixed
    return chosen | {"reference": "Reference", "sidecar": folder / "sidecar.json"}


def compare(folder, model):
    """kinfitr's rows for one model, with our estimate and its relative difference from theirs."""
    results = pd.read_csv(folder / "kinfitr_results.tsv", sep="\t").query("model == @model")
    ours, theirs = ("VT", "Vt") if folder.name == "pbr28" else ("BPND", "bp")
    for scan, rows in results.groupby("scan"):
        result = petbayes.fit(
            folder / f"{scan}_tacs.tsv",
            method=METHOD_OF[folder.name][model],
            **settings(folder, rows.iloc[0]),
        )
        estimates = result.tables["kinpar"].set_index("region")[ours]
        results.loc[rows.index, "ours"] = estimates[rows.region].to_numpy()
    return results.assign(difference=(results.ours / results[theirs] - 1).abs())


def main():
    if not DATA.is_dir():
        sys.exit("kinfitr's data are absent: set PETBAYES_DATA to their folder.")
    print("| Data | Model | Fits | Median difference | 95th percentile | Largest |")
    print("|---|---|--:|--:|--:|--:|")
    for name, models in METHOD_OF.items():
        for model in models:
            difference = compare(DATA / name, model).difference.to_numpy()
            cells = " | ".join(f"{each:.2%}" for each in np.quantile(difference, [0.5, 0.95, 1]))
            print(f"| {name} | {model} | {len(difference)} | {cells} |")


if __name__ == "__main__":
    main()
