import errno
import os
import re
import signal
import subprocess
import sys

import pytest

import petbayes
from petbayes.cli.app import COMMANDS
from tests.report import samples

# A command that is busy on a thread, with its result half written.
BUSY = """
import sys, time
from pathlib import Path
from petbayes.cli import app, process
from petbayes.core.threads import map_threads
from petbayes.io.folder import staged

def work(*_, **__):
    with staged(Path(sys.argv[1]), overwrite=False) as folder:
        (folder / "half").touch()
        print("started", flush=True)
        map_threads(time.sleep, [60, 60])

app.build_app = lambda _: work
process.run()
"""
RUN = [sys.executable, "-c", "from petbayes.cli.process import run; run()"]


@pytest.fixture
def compared(tmp_path):
    """The arguments of a command that works."""
    for seed in (0, 1):
        samples.regional_fit(seed=seed).save(tmp_path / str(seed), report=False)
    return ["compare", tmp_path / "0", tmp_path / "1", "--out", tmp_path / "out", "--no-report"]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_plain_help_with_an_example_and_is_a_function(command, name):
    status, printed = command(name, "--help")
    assert status == 0
    assert re.search(rf"Examples?:\s+petbayes {name}\b", printed)
    assert not re.search("[\x1b│╭]", printed)
    assert callable(getattr(petbayes, name))


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from petbayes.cli.app import COMMANDS, main\n"
        "for name in [[], *([name] for name in COMMANDS)]: main([*name, '--help'])\n"
        "sys.exit(' '.join({'numpy', 'numba', 'pandas', 'matplotlib'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "arguments", [["nothing"], ["compare"], ["compare", "a", "b", "--out", "c", "--threads", "x"]]
)
def test_a_wrong_command_line_gets_one_line_and_status_2(command, arguments):
    status, printed = command(*arguments)
    assert status == 2
    assert re.fullmatch(r"Error: .* See petbayes( compare)? --help\n", printed)


def test_a_file_name_cannot_steer_the_terminal(command, tmp_path):
    status, printed = command("compare", "[red]\x1b[2J:smile:", "b", "--out", tmp_path)
    assert status == 2
    assert printed.startswith(r"Error: [red]\x1b[2J:smile:: Cannot open it")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "No space left on device. Free some"),
        (MemoryError(), "Out of memory"),
    ],
)
def test_a_full_disk_or_memory_gets_one_line_and_leaves_nothing(
    command, compared, tmp_path, monkeypatch, fault, message
):
    def fail(*_):
        raise fault

    monkeypatch.setattr("petbayes.workflows.result.write_manifest", fail)
    status, printed = command(*compared)
    assert status == 1
    assert re.fullmatch(f"Error: {message}.*\n", printed)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1"]


def test_a_closed_pipe_and_a_narrow_encoding_cost_nothing(compared, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*RUN, *compared], stdout=writer, stderr=subprocess.PIPE, env=ascii_only)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
    assert petbayes.load(tmp_path / "out")["pairs"] == 4


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_busy_threads_at_once_and_leaves_nothing(tmp_path, number):
    with subprocess.Popen(
        [sys.executable, "-c", BUSY, tmp_path / "out"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(number)
        _, errors = process.communicate(timeout=20)
    assert (process.returncode, errors) == (
        128 + number,
        "Stopped. Nothing was left half written.\n",
    )
    assert not list(tmp_path.iterdir())
