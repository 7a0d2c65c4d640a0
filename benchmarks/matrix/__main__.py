"""Time every command and method, and print Markdown tables.

PETBAYES_PEERS names a Python that has petpal and niftypad, and PETBAYES_STIR one that has STIR.
Without them, only SciPy is compared.
"""

import argparse
import inspect
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import cache
from pathlib import Path

import petbayes
from benchmarks.matrix import kernels
from benchmarks.matrix.inputs import Table
from benchmarks.matrix.jobs import JOBS, fit, growth
from benchmarks.matrix.kernels import rounded
from benchmarks.parts import print_head, print_row
from petbayes.core.threads import using_threads
from petbayes.kinetics.methods import METHODS

PARTS = ("start-up", "small", "large", "growth", "kernels", "huge")
ROOT = tempfile.TemporaryDirectory(prefix="petbayes-matrix-")


@cache
def folder_of(source):
    source.write(folder := Path(tempfile.mkdtemp(dir=ROOT.name)))
    return folder


def launch(words, folder=None, **environment):
    """The wall seconds and the peak GB of `petbayes WORDS`."""
    command = [Path(__file__).with_name("launch.py"), Path(sys.executable).with_name("petbayes")]
    done = subprocess.run(
        [sys.executable, *command, *map(str, words)],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"petbayes {' '.join(map(str, words))} failed:\n{done.stderr}")
    return tuple(map(float, done.stdout.split()))


def by_command(job, **environment):
    """A new process, from the files to the result and its report."""
    folder, words = folder_of(job.input), [job.command, *job.arguments]
    shutil.rmtree(folder / "out", ignore_errors=True)
    for name, value in job.options.items():
        words += [f"--{name}"] if value is True else [f"--{name}", value]
    if job.command != "bids":
        words += ["--out", "out/lines.hs" if job.command == "project" else "out"]
    return launch(words, folder, **environment)


def by_python(job):
    """The wall seconds of the call in this process, which writes no more than it must."""
    function, folder, options = getattr(petbayes, job.command), folder_of(job.input), {}
    parameters = inspect.signature(function).parameters
    if "report" in parameters:
        options["report"] = False
    if parameters["out"].default is not None and job.command != "bids":
        options["out"] = "out"
    shutil.rmtree(folder / "out", ignore_errors=True)
    with chdir(folder):
        start = time.perf_counter()
        function(*job.arguments, **job.options, **options)
        return time.perf_counter() - start


def print_start_up():
    print_head("Start-up", "Seconds")
    for words in ("--help", "fit --help"):
        print_row(f"`petbayes {words}`", min(launch(words.split())[0] for _ in range(3)))
    first, _ = by_command(fit("small", Table()), NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=ROOT.name))
    print_row("The first `fit` of a table, which compiles", f"{first:.1f}")


def print_jobs(jobs, repeats):
    titles = ("Command, s", "Peak GB", "Python, s", "Peer, s", "Ratio: command", "Python")
    print_head("Job", "Input", *titles)
    for job in jobs:
        python = min(by_python(job) for _ in range(repeats))  # this compiles for the command too
        seconds, memory = min(by_command(job) for _ in range(repeats))
        if not 1.5 < python < seconds:  # loading or compiling its kernels may have counted
            python = min(python, by_python(job))
        rival = ["", "", ""]
        if peer := job.peer and job.peer(job.input, folder_of(job.input)):
            ratios = rounded(peer.seconds / seconds), rounded(peer.seconds / python)
            rival = [f"{peer.name} {rounded(peer.seconds)}", *ratios]
        print_row(f"`{job.name}`", job.input, f"{seconds:.1f}", memory, python, *rival)


def print_growth(pairs, repeats):
    print_head("Ten times the", "Job", "From", "Command, s", "Factor", "Peak GB", "Factor")
    for name, *jobs in pairs:
        before, after = (min(by_command(job) for _ in range(repeats)) for job in jobs)
        cells = [
            cell
            for old, new, digits in zip(before, after, (1, 2), strict=True)
            for cell in (f"{old:.{digits}f} → {new:.{digits}f}", f"{new / old:.1f}")
        ]
        print_row(name, f"`{jobs[0].name}`", jobs[0].input, *cells)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.matrix", description=__doc__)
    parser.add_argument("jobs", nargs="*", help="such as recon or 'fit sbl'; by default all")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:-1])
    parser.add_argument("--repeats", type=int, default=1, help="the quickest counts")
    given = parser.parse_args()

    def wanted(name):
        return any(f"{name} ".startswith(f"{start} ") for start in given.jobs) or not given.jobs

    for part in given.parts:
        if part == "start-up":
            print_start_up()
        elif part == "growth":
            print_growth([pair for pair in growth() if wanted(pair[1].name)], given.repeats)
        elif part == "kernels":
            with using_threads(1):
                kernels.print_methods([name for name in METHODS if wanted(f"fit {name}")])
                print()
                kernels.print_limits()
        else:
            print_jobs(
                [job for job in JOBS if job.size == part and wanted(job.name)], given.repeats
            )
        print()


if __name__ == "__main__":
    with ROOT:
        main()
