"""Fits per second beside SciPy's NNLS in a loop, and the whole command from files to report.

python -m benchmarks.fit.speed [MILLIONS_OF_VOXELS]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
from isal import igzip
from scipy.optimize import nnls

from benchmarks.fit.setting import PAPER_BLOOD
from benchmarks.kinetics_paper import setting as paper
from benchmarks.kinetics_paper.output import print_table
from petbayes.core.frames import Curves
from petbayes.core.threads import using_threads
from petbayes.io.blood import write_blood
from petbayes.io.curves import write_curves
from petbayes.io.sidecar import write_sidecar
from petbayes.kinetics.scan import choose_model
from petbayes.simulation.curves import random_constants, two_tissue_curves

SIDE = 100  # the image is SIDE × SIDE × as many planes as it needs


def curves_at(rng, level, count):
    """Two-tissue curves, each constant within a factor of 1.5 of the paper's."""
    clean = two_tissue_curves(paper.PLASMA, random_constants(rng, count, paper.TARGET, 1.5), 0.04)
    return paper.add_noise(rng, clean, level)


def quickest(function, repeats=3):
    """Seconds of processor time."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def scipy_rate(curves):
    """Curves per second of the bare loop, on the paper's 100 bases."""
    root = 1 / np.sqrt(paper.variance(curves.mean(axis=0)))
    basis = paper.PLASMA.convolve(np.geomspace(8e-4, 0.01, 100) - paper.DECAY) * root[:, None]
    basis, some = basis / np.linalg.norm(basis, axis=0), curves[:3000] * root
    return len(some) / quickest(lambda: [nnls(basis, curve) for curve in some])


def our_rate(method, curves):
    model = choose_model(method, paper.FRAMES, PAPER_BLOOD, curves, decay_constant=paper.DECAY)
    return len(curves) / quickest(lambda: model.fit(curves))


def per_core(rng):
    rows = []
    for level in (0.16, 1.28, 5.12):
        curves = curves_at(rng, level, 200_000)
        peer, ours = scipy_rate(curves), [our_rate(method, curves) for method in ("sbl", "bma")]
        rows.append([f"{level:g}", f"{peer:,.0f}", *(f"{r:,.0f} ({r / peer:.0f}×)" for r in ours)])
    print_table(
        "Voxels per second on one core, with intervals", ["Noise", "SciPy", "sbl", "bma"], rows
    )


def write_inputs(rng, folder, planes):
    """A frame at a time, so that this process stays small. Returns some of the noisy curves."""
    clean = curves_at(rng, 0, 100_000).astype(np.float32)
    sd = np.sqrt(1.28 * paper.variance(clean)).astype(np.float32)
    header = nibabel.Nifti1Image(np.zeros((1, 1, 1, 1), np.float32), np.diag([2, 2, 2, 1])).header
    header.set_data_shape((SIDE, SIDE, planes, len(paper.FRAMES)))
    header.set_data_offset(352)
    with igzip.open(folder / "pet.nii.gz", "wb", compresslevel=1) as stream:
        header.write_to(stream)
        for mean, spread in zip(clean.T, sd.T, strict=True):
            noise = rng.standard_normal((planes // 10, len(clean)), np.float32)
            stream.write((mean + spread * noise).tobytes())
    names = tuple(f"region{number}" for number in range(100))
    write_curves(folder / "tacs.tsv", Curves(paper.FRAMES, names, curves_at(rng, 0.02, 100)))
    for name in ("pet", "tacs"):
        write_sidecar(folder / f"{name}.json", paper.FRAMES, "C11")
    values = PAPER_BLOOD.parent_plasma
    columns = {"plasma": values, "whole_blood": values, "parent_fraction": np.ones(len(values))}
    write_blood(folder / "recording-processed_blood.tsv", PAPER_BLOOD.time, **columns)
    return curves_at(rng, 1.28, 3000)


def run(folder, data, *options):
    """The wall time and peak memory in GB of one command."""
    command = [Path(sys.executable).with_name("petbayes"), "fit", folder / data, *options]
    command += ["--blood", folder / "recording-processed_blood.tsv", "--out", folder / "out"]
    start = time.perf_counter()
    process = subprocess.Popen([*command, "--overwrite"], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def whole_command(rng, millions):
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        bare = 1e6 * millions / scipy_rate(write_inputs(rng, folder, 100 * millions))
        run(folder, "tacs.tsv")  # to compile
        rows.append(["100 regions", f"{run(folder, 'tacs.tsv')[0]:.1f}", "", ""])
        for options in [(), ("--method", "bma"), ("--pool",)] if millions == 1 else [()]:
            seconds, memory = min(
                run(folder, "pet.nii.gz", *options) for _ in range(1 + (millions == 1))
            )
            job = " ".join([f"{millions},000,000 voxels", *options])
            rows.append([job, f"{seconds:.1f}", f"{bare / seconds:.0f}×", f"{memory:.2f}"])
    header = ["Job", "Seconds", f"Against the bare loop ({bare:.0f} s)", "Peak GB"]
    print_table("The whole command, 32 frames", header, rows)


if __name__ == "__main__":
    with using_threads(1):
        whole_command(np.random.default_rng(105), int(sys.argv[1]) if sys.argv[1:] else 1)
        if not sys.argv[1:]:
            per_core(np.random.default_rng(106))
