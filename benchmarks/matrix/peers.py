"""How long another tool takes for a job, on one core and without reading or writing files."""

import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.matrix import kinetic_peers
from benchmarks.matrix.inputs import REFERENCE, Voxels, tissue_for
from benchmarks.scanners.speed import run_stir
from petbayes.io.images import read_image
from petbayes.io.interfile import read_sinogram, write_image
from petbayes.kinetics.drive import Drive
from petbayes.kinetics.scan import default_weights
from petbayes.projection.system import system_model
from petbayes.simulation.curves import CARBON_11

SUBSETS = 12
TSTAR = 1200.0

# SciPy is a quarter faster on these than on our wider basis with its column of blood.
_PAPER_RATES = np.geomspace(2.3e-4, 0.01, 100)

# These have no counterpart, or only a far slower one, so they are held against the nearest job.
_NEAREST = dict.fromkeys(["sbl", "bma", "depict"], "spectral")
_NEAREST |= {"nlls": "2tcm", "ma1": "logan"}


class Timing(NamedTuple):
    """A peer's CPU seconds for a job."""

    name: str
    seconds: float


def kinetic(method, scan, _folder):
    """From its speed on some of the curves."""
    found = kinetic_speed(method, scan.noise)
    return found and Timing(found[0], scan.count / found[1])


def kinetic_speed(method, noise):
    """The peer's name, curves per second and median estimate; None where it is absent."""
    if (method := _NEAREST.get(method, method)) == "spectral":
        return _run_peers(sys.executable, (method,), noise)[method]
    python = os.environ.get("PETBAYES_PEERS")
    others = tuple(name for name in kinetic_peers.PEERS if name != "spectral")
    return _run_peers(python, others, noise)[method] if python and method in others else None


@cache
def _run_peers(python, methods, noise):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{method}.npz") for method in methods]
        for path in paths:
            _save(path, Voxels(tissue=tissue_for(path.stem), noise=noise))
        one_thread = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
        printed = subprocess.check_output(
            [python, kinetic_peers.__file__, *paths], env=os.environ | one_thread
        )
    return json.loads(printed.splitlines()[-1])


def _save(path, scan):
    frames, curves = scan.timing, scan.noisy(kinetic_peers.PEERS[path.stem][2])[0]
    drive = Drive.of(frames, scan.blood)
    np.savez(
        path,
        curves=curves,
        start=frames.start,
        end=frames.end,
        minutes=frames.middle / 60,
        weights=default_weights(frames, curves.mean(axis=0), CARBON_11),
        time=drive.time,
        plasma=drive.values,
        mean=drive.mean,
        rates=_PAPER_RATES,
        basis=drive.convolve(_PAPER_RATES),
        reference=scan.reference,
        k2prime=REFERENCE[1],
        tstar=TSTAR,
    )


def stir(job, passes, _scan, folder):
    """STIR's ray tracing with its cache already full, timed on two subsets."""
    seconds = _stir_passes(folder)
    return Timing("STIR", passes * seconds[job]) if seconds else None


@cache
def _stir_passes(folder):
    write_image(image := folder / "activity.hv", read_image(folder / "activity.nii.gz"))
    return json.loads(run_stir("time", image, folder / "prompts.hs", SUBSETS, 2) or "{}")


def sparse_mlem(iterations, _scan, folder):
    """MLEM by SciPy's sparse products, on our own system matrix."""
    prompts, grid = (
        read_sinogram(folder / "prompts.hs"),
        read_image(folder / "activity.nii.gz").grid,
    )
    matrix = system_model(prompts.geometry, grid).matrix()
    counts, transposed = prompts.values.ravel(), matrix.T.tocsr()
    image = np.ones(grid.size, matrix.dtype)
    seconds, _ = kinetic_peers.least_cpu(
        lambda: image * (transposed @ (counts / (matrix @ image + 1)))
    )
    return Timing("SciPy", iterations * seconds)
