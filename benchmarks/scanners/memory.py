"""The peak memory of `petbayes recon` on an mMR at span 11, from files and on the natural grid.

python -m benchmarks.scanners.memory [osem] [map] [fbp]
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from petbayes.core.scanner import preset
from petbayes.core.sinogram import Sinogram
from petbayes.io.interfile import write_sinogram
from petbayes.projection.system import system_model

METHODS = {
    "osem": "--iterations 1",
    "map": "--prior rdp --beta 1 --iterations 24",
    "fbp": "",
}


def write_scan(folder):
    """A cylinder as wide as a head."""
    geometry = preset("mmr")
    grid = geometry.grid(50, 4.0)
    lines = system_model(geometry, grid).forward(geometry.field_of_view(grid))
    mult, additive = np.full_like(lines, 0.1), np.full_like(lines, 3)
    prompts = np.random.default_rng(0).poisson(mult * (lines + additive))
    for name, values in {"prompts": prompts, "mult": mult, "additive": additive}.items():
        write_sinogram(Path(folder, f"{name}.hs"), Sinogram(values, geometry))


def measure(folder, method):
    files = f"prompts.hs --mult mult.hs --additive additive.hs --out {method}"
    arguments = f"recon {files} --method {method} {METHODS[method]}".split()
    command = Path(sys.executable).with_name("petbayes")
    with subprocess.Popen([command, *arguments], cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{method} failed.")
    seconds = usage.ru_utime + usage.ru_stime
    print(f"| {method} {METHODS[method]} | {usage.ru_maxrss * 1024 / 1e9:.2f} | {seconds:.0f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        # A child's peak starts at its parent's size, so the scan is made in a process of its own.
        writer = multiprocessing.get_context("spawn").Process(target=write_scan, args=[folder])
        writer.start()
        writer.join()
        print("| Method | Peak memory, GB | CPU, s |\n|---|---|---|")
        for method in sys.argv[1:] or METHODS:
            measure(folder, method)
