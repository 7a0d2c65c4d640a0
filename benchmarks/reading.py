"""Time and peak memory to read a 4D image, beside nibabel; and the time to refuse a gzip bomb.

    python -m benchmarks.reading [VOXELS_IN_MILLIONS ...]

Each reading runs in a process of its own, and excludes the imports. Small images are read three
times, and the quickest counts.
"""

import gzip
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nibabel
import numpy as np
from isal import igzip

from petbayes.core.errors import InputError
from petbayes.core.frames import Frames
from petbayes.io.scans import read_scan
from petbayes.io.sidecar import sidecar_keys

FRAMES = Frames.from_durations(np.full(32, 60.0))
FILE = Path(__file__).parent / "output" / "reading.nii.gz"


def write(millions, piece):
    """32 frames of 1000 × 1000 × `millions` voxels, from a million that are packed already."""
    header = nibabel.Nifti1Header()
    header.set_data_shape((1000, 1000, millions, len(FRAMES)))
    header["vox_offset"] = 352
    with FILE.open("wb") as file:
        file.write(gzip.compress(header.binaryblock + bytes(4)))
        file.writelines([piece] * (millions * len(FRAMES)))


def by_petbayes():
    return read_scan(FILE, sidecar_keys(FRAMES, "C11"), need_unit=True).voxels()


def by_nibabel():
    return nibabel.load(FILE).get_fdata(dtype=np.float32)


def refusing():
    resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
    try:
        by_petbayes()
    except InputError:
        return
    raise AssertionError("The bomb was read.")


def measured(read):
    start = time.perf_counter()
    read()
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def row(name, reader, read, runs=1):
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        seconds, gigabytes = min(pool.map(measured, [read] * runs))
    print(f"| {name} | {reader} | {seconds:.2f} s | {gigabytes:.2f} GB |")


def main():
    FILE.parent.mkdir(exist_ok=True)
    noise = np.random.default_rng(0).normal(5000, 1000, 10**6).astype(np.float32)
    print("| Image | Reader | Wall time | Peak memory |\n|---|---|--:|--:|")
    try:
        for millions in map(int, sys.argv[1:] or [1, 20]):
            write(millions, igzip.compress(noise.tobytes(), 1))
            row(f"{millions * 10**6:,} × 32", "petbayes", by_petbayes, 1 if millions > 5 else 3)
            if millions <= 5:  # it needs several times the image's size
                row(f"{millions * 10**6:,} × 32", "nibabel", by_nibabel, 3)
        write(100, gzip.compress(bytes(4 * 10**6)))
        row("A gzip bomb of 12.8 GB, under a cap of 2 GB", "petbayes refuses it", refusing)
    finally:
        FILE.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
