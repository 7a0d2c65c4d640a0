"""The size of a report and the time that it adds, and the start-up of the command.

Each time is the median of whole commands, each in a new process, with the kernels compiled.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from petbayes.core.frames import Curves
from petbayes.core.image import Grid, Image
from petbayes.io.blood import write_blood
from petbayes.io.curves import write_curves
from petbayes.io.nifti import to_nibabel
from petbayes.io.sidecar import write_sidecar
from petbayes.kinetics.drive import Drive
from petbayes.simulation import curves as simulated

FOLDER = Path(__file__).parent / "output" / "report"
COMMAND = Path(sys.executable).with_name("petbayes")
REPEATS = 3


def write_inputs() -> None:
    """Blood, tables of 6 and 110 regions, and 1,000,000 noisy voxels, which barely compress."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    rng, frames = np.random.default_rng(0), simulated.standard_frames()
    times = np.append(np.arange(0.0, 180, 5), np.arange(300, 5500, 300))
    plasma, parent, whole = simulated.bolus_samples(times)
    write_blood(
        FOLDER / "blood.tsv", times, plasma=plasma, whole_blood=whole, parent_fraction=parent
    )
    drive = Drive.of(frames, simulated.bolus_input())
    clean = simulated.two_tissue_curves(drive, simulated.random_constants(rng, 1000), vb=0.05)
    for count in (6, 110):
        names = tuple(f"ctx-lh-region-number-{index}" for index in range(count))
        values = simulated.add_noise(rng, frames, clean[:count], level=0.01)
        write_curves(FOLDER / f"{count}.tsv", Curves(frames, names, values))
        write_sidecar(FOLDER / f"{count}.json", frames, "C11")
    values = simulated.add_noise(rng, frames, np.tile(clean, (1000, 1)), level=0.1)
    image = Image(values.reshape(100, 100, 100, -1), Grid((100, 100, 100), np.diag([2.0, 2, 2, 1])))
    to_nibabel(image).to_filename(FOLDER / "image.nii")
    write_sidecar(FOLDER / "image.json", frames, "C11")


def run(*arguments: str) -> tuple[float, float]:
    """The wall and the CPU seconds of one command."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([COMMAND, *arguments], cwd=FOLDER, check=True, capture_output=True)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    write_inputs()
    print("| Command | Wall (s) | CPU (s) | Of the wall time, the report (s) | Page (MB) |")
    print("|---|---|---|---|---|")
    for arguments in (["--help"], ["fit", "--help"]):
        wall, cpu = np.median([run(*arguments) for _ in range(REPEATS)], axis=0)
        print(f"| `{' '.join(arguments)}` | {wall:.2f} | {cpu:.2f} | | |")
    jobs = {"6 regions": "6.tsv", "110 regions": "110.tsv", "1,000,000 voxels": "image.nii"}
    for name, data in jobs.items():
        runs, reports = [], []
        for _ in range(REPEATS):
            runs.append(run("fit", data, "--blood", "blood.tsv", "--out", "fit", "--overwrite"))
            reports.append(json.loads((FOLDER / "fit/run.json").read_bytes())["timings"]["report"])
        wall, cpu = np.median(runs, axis=0)
        size = (FOLDER / "fit" / "report.html").stat().st_size / 1e6
        report = np.median(reports)
        print(f"| `fit`, {name} | {wall:.2f} | {cpu:.2f} | {report:.2f} | {size:.1f} |")


if __name__ == "__main__":
    main()
