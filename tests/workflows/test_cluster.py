import os
import signal
import socket
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

from petbayes.core.errors import InputError
from petbayes.io.writing import write_json
from petbayes.workflows import cluster as module
from petbayes.workflows.cluster import map_tasks
from tests.workflows.loopback import die_always, die_once, where


@pytest.fixture(params=["processes", "dask"])
def elsewhere(request):
    if request.param == "processes":
        return {"processes": 2}
    return {"scheduler": request.getfixturevalue("cluster").scheduler_address}


def test_results_come_in_order_from_other_processes(elsewhere):
    items = [(len, "abc"), *range(8)]  # the first looks like a task to Dask
    found, workers = zip(*map_tasks(where, items, **elsewhere), strict=True)
    assert list(found) == items
    assert os.getpid() not in workers


def test_everything_listens_on_loopback(cluster):
    ours = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [each for process in ours for each in process.net_connections()]
    hosts = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
    assert len(hosts) >= 3
    assert set(hosts) == {"127.0.0.1"}


def test_a_scheduler_file_and_a_client_serve_as_addresses(cluster, tmp_path):
    write_json(tmp_path / "scheduler.json", {"address": cluster.scheduler_address})
    assert list(map_tasks(abs, [-1], scheduler=tmp_path / "scheduler.json")) == [1]
    with cluster.get_client() as client:
        assert list(map_tasks(abs, [-2], scheduler=client)) == [2]
        assert client.status == "running"


def test_a_task_whose_worker_dies_is_run_again(elsewhere, tmp_path):
    marker = tmp_path / "died"
    assert list(map_tasks(partial(die_once, marker), range(5), **elsewhere)) == [0, 1, 2, 3, 4]
    assert marker.exists()


def test_a_task_that_always_kills_its_worker_costs_no_other(elsewhere):
    assert list(map_tasks(die_always, range(5), if_lost=str, **elsewhere)) == [0, 1, "2", 3, 4]


def test_a_worker_with_another_version_is_refused(cluster, monkeypatch):
    with cluster.get_client() as client:
        monkeypatch.setattr(client, "run", lambda *_, **__: {"tcp://127.0.0.1:1": "0.0.1"})
        with pytest.raises(InputError, match=r"has petbayes 0\.0\.1"):
            list(map_tasks(abs, [1], scheduler=client))


def test_a_lost_connection_is_an_error_and_no_hang(cluster):
    with cluster.get_client() as client:
        results = map_tasks(time.sleep, [0, 1, 1, 1], scheduler=client)
        next(results)
    with pytest.raises(ConnectionError, match="went away"):
        list(results)


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from petbayes.workflows.cluster import map_tasks\n"
        "print(list(map_tasks(abs, [-1, -2], processes=2)))\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("[1, 2]\n", "")


@pytest.mark.parametrize("stop", ["interrupt", "kill"])
def test_processes_end_quietly_with_their_parent(stop):
    script = (
        "import signal, time\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job ignores it
        "from petbayes.workflows.cluster import map_tasks\n"
        "def nap(seconds):\n"
        "    print(flush=True)\n"
        "    time.sleep(seconds)\n"
        "try:\n"
        "    list(map_tasks(nap, [90] * 9, processes=2))\n"
        "except KeyboardInterrupt:\n"
        "    pass\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True, **pipes) as run:
        assert [run.stdout.readline() for _ in range(2)] == ["\n", "\n"]
        if stop == "kill":
            run.kill()
        else:
            os.killpg(run.pid, signal.SIGINT)  # as a terminal does
        _, errors = run.communicate(timeout=60)  # the pipes close when the last process has ended
    assert "Traceback" not in errors


def test_a_scheduler_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr(module, "CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, and not listening
        for address in (f"tcp://127.0.0.1:{ours.getsockname()[1]}", "absent.json", ""):
            with pytest.raises(InputError, match="Cannot reach a scheduler"):
                list(map_tasks(abs, [1], scheduler=address))
