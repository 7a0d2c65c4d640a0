"""Each command killed, on a full disk, in a read-only folder, and run twice at once."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

import petbayes
from petbayes.cli.app import COMMANDS
from petbayes.io.folder import files_in
from tests.workflows.studies import Study
from tests.workflows.test_histogram import steady_scan, write_scan

resource = pytest.importorskip("resource", reason="These faults are staged on POSIX systems.")

JOBS = ["fit", "compare", "simulate", "recon", "project", "histogram", "dynamic"]
JOBS += ["participant", "group"]
"""The demo is a series of these."""

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """A function from a job's name and its output folder to its arguments."""
    folder = tmp_path_factory.mktemp("inputs")
    study = Study.start(folder / "study")
    study.add("sub-01")
    curves, blood = study.curves("sub-01"), study.blood("sub-01")
    fitted, scan = folder / "fitted", folder / "scan"
    petbayes.fit(curves, blood=blood, out=fitted, report=False)
    petbayes.simulate(static=True, scanner="small", out=scan, report=False)
    series = folder / "series"
    petbayes.simulate(frames="4x60,4x1200", scanner="small", out=series, report=False)
    quick = ["--mult", series / "mult.hs", "--additive", series / "additive.hs", "--draws", 20]
    quick += ["--voxel-size", 14]
    commands = {
        "fit": ["fit", curves, "--blood", blood],
        "compare": ["compare", fitted, shutil.copytree(fitted, folder / "again")],
        "simulate": ["simulate", "--static", "--scanner", "small"],
        "recon": ["recon", scan / "prompts.hs", "--method", "mlem", "--iterations", 1],
        "project": ["project", scan / "activity.nii.gz", "--like", scan / "prompts.hs"],
        "histogram": ["histogram", write_scan(folder, steady_scan())],
        "dynamic": ["dynamic", series / "prompts.hs", "--blood", series / "blood.tsv", *quick],
        "demo": ["demo", "--scanner", "small"],
    }

    def arguments(job, out):
        if job in ("participant", "group"):
            words = ["bids", study.root, out, job]
        else:
            words = [*commands[job], "--out", out / "lines.hs" if job == "project" else out]
        return [*map(str, words), "--overwrite", "--no-report"]

    return arguments


@pytest.fixture
def earlier(jobs, command, tmp_path, tmp_path_factory):
    """Give a job an earlier result. Returns its arguments and its output folder."""

    def run(job):
        first = tmp_path_factory.getbasetemp() / f"first-{job}"
        if not first.exists():
            for each in ["participant", job] if job == "group" else [job]:
                assert command(*jobs(each, first))[0] == 0
        out = shutil.copytree(first, tmp_path / job)
        return jobs(job, out), out

    return run


def visible(folder):
    """What a user sees, other than the log of a failure."""
    names = (name for name in files_in(folder) if "/." not in f"/{name}" and name[:5] != "logs/")
    return {name: (folder / name).read_bytes() for name in names}


def victim(*commands, prefix=(), **environment):
    return subprocess.Popen(
        [*prefix, sys.executable, "-m", "tests.workflows.victim", *map(json.dumps, commands)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=REPOSITORY,
        env=os.environ | environment,
    )


@contextmanager
def full_disk():
    """No file can grow past 100 bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_every_command_is_among_the_jobs():
    assert set(COMMANDS) <= {*JOBS, "bids", "demo"}


@pytest.mark.parametrize("job", JOBS)
def test_a_killed_run_leaves_the_earlier_result_and_blocks_no_later_run(job, earlier, command):
    arguments, out = earlier(job)
    before, files = visible(out), files_in(out)
    with victim(arguments, STALL_IN=str(out)) as running:
        try:
            assert "writing\n" in iter(running.stdout.readline, "")
            if arguments[0] != "bids":  # which waits for its turn
                status, printed = command(*arguments)
                assert (status, "Another run" in printed) == (2, True)
        finally:
            running.kill()
    assert visible(out) == before
    assert command(*arguments)[0] == 0
    assert files_in(out) == files


@pytest.mark.parametrize("job", ["fit", "demo"])
def test_a_killed_first_run_shows_nothing(job, jobs, command, tmp_path):
    with victim(jobs(job, tmp_path / "out"), STALL_IN=str(tmp_path)) as running:
        try:
            assert "writing\n" in iter(running.stdout.readline, "")
            assert "Another run" in command(*jobs(job, tmp_path / "out"))[1]
        finally:
            running.kill()
    assert not visible(tmp_path)
    assert job == "demo" or not (tmp_path / "out").exists()


@pytest.mark.parametrize("job", JOBS)
def test_a_full_disk_is_reported_and_costs_nothing(job, earlier, command):
    arguments, out = earlier(job)
    before = visible(out)
    with full_disk():
        status, printed = command(*arguments)
    assert (status, "too large" in printed) == (1, True)
    assert visible(out) == before


@pytest.mark.parametrize("job", ["fit", "project", "participant", "demo"])
def test_a_first_run_on_a_full_disk_leaves_nothing(job, jobs, command, tmp_path):
    with full_disk():
        assert command(*jobs(job, tmp_path / "out"))[0] == 1
    assert not visible(tmp_path)


@pytest.mark.parametrize(
    "words",
    [
        "fit scan/tacs.tsv --blood scan/blood.tsv --out scan",
        "compare scan scan/VT.nii.gz --out scan",
        "fit curves.tsv --sidecar scan/tacs.json --reference cortex --out .",
    ],
)
def test_overwriting_never_costs_a_job_its_own_input(words, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    petbayes.simulate(image=True, scanner="small", out="scan", report=False)
    shutil.copy("scan/tacs.tsv", "curves.tsv")
    before = visible(tmp_path)
    status, printed = command(*words.split(), "--overwrite", "--no-report")
    assert (status, "It is an input" in printed) == (2, True)
    assert visible(tmp_path) == before


def test_a_read_only_folder_is_refused(earlier, jobs, tmp_path):
    prefix = []
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("Nothing is read-only to root, and setpriv is absent.")
        prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    commands = [earlier(job)[0] for job in JOBS]
    commands += [jobs(job, tmp_path / "new") for job in [*JOBS, "demo"]]
    before, folders = visible(tmp_path), [tmp_path, *tmp_path.rglob("*/")]
    for folder in folders:
        folder.chmod(0o555)
    try:
        printed, _ = victim(*commands, prefix=prefix).communicate()
    finally:
        for folder in folders:
            folder.chmod(0o755)
    *messages, statuses = printed.splitlines()
    assert json.loads(statuses) == [2] * len(commands)
    assert all("Cannot write here: Permission denied" in message for message in messages)
    assert visible(tmp_path) == before


def test_two_runs_of_a_study_at_once_fit_each_scan_once(tmp_path):
    study = Study.start(tmp_path / "study")
    for subject in range(3):
        study.add(f"sub-{subject}")
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(petbayes.bids, study.root, study.out, report=False) for _ in range(2)]
    statuses = zip(*(run.result()["status"] for run in runs), strict=True)
    assert [sorted(pair) for pair in statuses] == [["fitted", "unchanged"]] * 3
    assert len(list(study.out.rglob("*_kinpar.tsv"))) == 3
