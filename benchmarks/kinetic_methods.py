"""Every kinetic method's speed on one core, beside its peers.

    PETBAYES_PEERS=/path/to/python python -m benchmarks.kinetic_methods

That Python has `petpal` and `niftypad`; without it, only SciPy is compared. Times are the best of
three in CPU seconds, on noisy voxels of varied kinetics. Ours include the standard errors and
intervals, which no peer computes for voxels.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

import petbayes
from benchmarks.kinetic_peers import timed
from petbayes.core.inputs import ReferenceInput
from petbayes.core.threads import using_threads
from petbayes.io.sidecar import sidecar_keys
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.methods import METHODS
from petbayes.kinetics.model import Survey
from petbayes.kinetics.options import Options
from petbayes.simulation import curves as simulate

TSTAR = 1200.0
FRAMES = simulate.standard_frames()
PLASMA = Drive.of(FRAMES, simulate.bolus_input())
REFERENCE_CONSTANTS = (0.3, 0.15, 0, 0)
REFERENCE = Drive.of(
    FRAMES, ReferenceInput(simulate.two_tissue_curves(PLASMA, REFERENCE_CONSTANTS))
)


@dataclass(frozen=True)
class Tissue:
    """Noisy curves of varied kinetics, with the truth of their main parameter."""

    drive: Drive
    curves: np.ndarray
    truth: np.ndarray

    @property
    def weights(self):
        mean = self.curves.mean(axis=0)
        decay = FRAMES.mean_decay(simulate.CARBON_11)
        return FRAMES.duration * decay / np.maximum(mean, 0.05 * mean.max())


def tissue(kind, count, level=0.1, seed=0, spread=1.3):
    """`kind` is "one tissue", "two tissues", "trapped" or "reference"."""
    centre = {
        "one tissue": (0.3, 0.06, 0, 0),
        "two tissues": (0.3, 0.15, 0.1, 0.06),
        "trapped": (0.1, 0.13, 0.06, 0),
        "reference": (0.33, 0.06, 0, 0),
    }[kind]
    rng = np.random.default_rng(seed)
    constants = simulate.random_constants(rng, count, centre, spread)
    clean = simulate.two_tissue_curves(PLASMA, constants, vb=0 if kind == "reference" else 0.04)
    curves = simulate.add_noise(rng, FRAMES, clean, level)
    if kind == "trapped":
        return Tissue(PLASMA, curves, simulate.influx_rate(constants))
    volume = simulate.distribution_volume(constants)
    if kind == "reference":
        ratio = volume / simulate.distribution_volume(REFERENCE_CONSTANTS)
        return Tissue(REFERENCE, curves, ratio - 1)
    return Tissue(PLASMA, curves, volume)


# Method, tissue, curves timed.
JOBS = [
    ("spectral", "two tissues", 50_000),
    ("depict", "two tissues", 20_000),
    ("sbl-paper", "two tissues", 1000),
    ("nlls", "two tissues", 10_000),
    ("1tcm", "one tissue", 50_000),
    ("2tcm", "two tissues", 10_000),
    ("2tcm-irr", "trapped", 50_000),
    ("srtm", "reference", 100_000),
    ("srtm2", "reference", 100_000),
    ("mrtm1", "reference", 200_000),
    ("mrtm2", "reference", 200_000),
    ("logan", "two tissues", 200_000),
    ("ma1", "two tissues", 200_000),
    ("patlak", "trapped", 200_000),
]


def ours(name, scan):
    """Curves per second, the model's set-up included, and the median estimate."""
    method, weights = METHODS[name], scan.weights
    tstar = TSTAR if name in ("logan", "ma1", "patlak") else None
    mean = scan.curves.mean(axis=0)
    survey = Survey(scan.drive, mean, weights, mean[None], np.ones(1), scan.curves[:100])
    model = method.load()
    options = model.choose(survey, Options(tstar=tstar))
    return timed(
        lambda curves: np.nan_to_num(model(scan.drive, weights, options).fit(curves).main.value),
        scan.curves,
    )


def scipy_loop(scan):
    """Spectral analysis on the same 100 rates and blood column."""
    rates, root = METHODS["spectral"].load()(PLASMA, scan.weights).rates, np.sqrt(scan.weights)
    basis = np.column_stack([PLASMA.convolve(rates), PLASMA.blood]) * root[:, None]
    norms = np.linalg.norm(basis, axis=0)
    basis /= norms

    def fit(curves):
        amplitudes = np.array([nnls(basis, curve)[0] for curve in curves * root]) / norms
        return amplitudes[:, :-1] @ (1 / rates) / (1 - amplitudes[:, -1])

    return timed(fit, scan.curves[:3000])


def installed_peers(scans):
    """Rows of (method, peer, speed, median) from the other Python."""
    if not (python := os.environ.get("PETBAYES_PEERS")):
        print("PETPAL and NiftyPAD are skipped: set PETBAYES_PEERS to their Python.\n")
        return []
    inputs = {"time": PLASMA.time, "plasma": PLASMA.values, "mean": PLASMA.mean, "tstar": TSTAR}
    inputs |= {"start": FRAMES.start, "end": FRAMES.end, "reference": REFERENCE.mean}
    inputs |= {name: scans[name].curves for name in ("srtm", "logan", "patlak", "2tcm")}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "curves.npz", **inputs)
        printed = subprocess.check_output(
            [python, Path(__file__).with_name("kinetic_peers.py"), path],
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
    return json.loads(printed.splitlines()[-1])


def whole_brain(names):
    """The whole of `petbayes.fit`, its choices included, on an image of 200,000 voxels."""
    image = tissue("two tissues", 200_000).curves.reshape(100, 50, 40, -1)
    sidecar = sidecar_keys(FRAMES, "C11")
    print("| Method | CPU seconds for 200,000 voxels |\n|---|--:|")
    for name in names:
        fit = partial(petbayes.fit, blood=simulate.bolus_input(), sidecar=sidecar, method=name)
        fit(image[:4, :4, :4])
        start = time.process_time()
        fit(image)
        print(f"| `{name}` | {time.process_time() - start:.1f} |", flush=True)


def beside_peers(names):
    tissues = {kind: tissue(kind, 200_000) for kind in {kind for _, kind, _ in JOBS}}
    scans = {
        name: Tissue(tissues[kind].drive, tissues[kind].curves[:n], tissues[kind].truth[:n])
        for name, kind, n in JOBS
    }
    with using_threads(1):
        peers = installed_peers(scans)
        peers.append(("spectral", "SciPy's `nnls` in a loop", *scipy_loop(scans["spectral"])))
        print("| Method | Voxels/s | Peer | Its voxels/s | Ratio | Median: truth, ours, peer's |")
        print("|---|--:|---|--:|--:|---|")
        for name, scan in scans.items():
            if name not in names:
                continue
            speed, median = ours(name, scan)
            rivals = [
                (f"{peer} | {theirs:,.0f} | {speed / theirs:,.0f}", f", {estimate:.3g}")
                for method, peer, theirs, estimate in peers
                if method == name
            ]
            for comparison, estimate in rivals or [("| |", "")]:
                medians = f"{np.median(scan.truth):.3g}, {median:.3g}{estimate}"
                print(f"| `{name}` | {speed:,.0f} | {comparison} | {medians} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=[name for name, *_ in JOBS])
    parser.add_argument("--brain", action="store_true", help="time whole images instead")
    arguments = parser.parse_args()
    (whole_brain if arguments.brain else beside_peers)(arguments.methods)


if __name__ == "__main__":
    main()
