"""Projections and an OSEM epoch on the HR+ and the mMR, beside STIR.

    PETBAYES_STIR=/path/to/python python -m benchmarks.scanners.speed [hr+] [mmr]

That Python has STIR, as from conda-forge; without it, only ours are timed. Both projectors cover
the cylinder inside the image. STIR's mMR times are those of one subset of 21, times 21.
Our epoch includes computing the subsets' sensitivities, and STIR's does not.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from petbayes.core.image import Image
from petbayes.core.scanner import preset
from petbayes.core.sinogram import Sinogram
from petbayes.core.threads import using_threads
from petbayes.io.interfile import write_image, write_sinogram
from petbayes.projection.system import system_model
from petbayes.reconstruction.em import osem
from petbayes.reconstruction.likelihood import CountModel

# Voxels across, their size in mm, subsets, and how many of those STIR is timed on.
CASES = {"hr+": (128, 2.25, 12, 12), "mmr": (172, 4.17252, 21, 1)}


def run_stir(*arguments):
    """What `stir_peer.py` prints last, or None where STIR is absent."""
    if not (python := os.environ.get("PETBAYES_STIR")):
        return None
    peer = Path(__file__).with_name("stir_peer.py")
    done = subprocess.run(
        [python, peer, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        check=False,
    )
    if done.returncode:
        raise RuntimeError(f"STIR failed:\n{done.stderr[-2000:]}")
    return done.stdout.strip().rpartition("\n")[2]


def seconds(job, clock):
    runs = []
    for _ in range(3):
        start = clock()
        job()
        runs.append(clock() - start)
    return min(runs)


def time_ours(model, image, subsets, clock):
    return {
        "forward": seconds(lambda: model.operator.forward(image), clock),
        "back": seconds(lambda: model.operator.adjoint(model.prompts), clock),
        "OSEM epoch": seconds(lambda: osem(model, 1, subsets, image), clock),
    }


def compare(name):
    size, voxel_size, subsets, timed = CASES[name]
    geometry = preset(name)
    grid = geometry.grid(size, voxel_size)
    operator = system_model(geometry, grid)
    image = geometry.field_of_view(grid).astype(np.float32)
    model = CountModel(operator, operator.forward(image))
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "image.hv"), Path(folder, "prompts.hs")
        write_image(files[0], Image(image, grid))
        write_sinogram(files[1], Sinogram(model.prompts, geometry))
        theirs = json.loads(run_stir("time", *files, subsets, timed) or "{}")
    osem(model.subset(0, subsets), 1, 1)  # loads the kernels
    with using_threads(1):
        one = time_ours(model, image, subsets, time.process_time)
    with using_threads(2):
        two = time_ours(model, image, subsets, time.perf_counter)
    for job, ours in one.items():
        peer = f"{theirs[job]:.2f} | {theirs[job] / ours:.0f}" if theirs else "absent | "
        print(f"| {name} | {job} | {ours:.3f} | {peer} | {two[job]:.3f} | {ours / two[job]:.2f} |")


if __name__ == "__main__":
    print("| Scanner | Job | One core, s | STIR, s | Ratio | Two threads, s | Gain |")
    print("|---|---|---|---|---|---|---|")
    for name in sys.argv[1:] or CASES:
        compare(name)
