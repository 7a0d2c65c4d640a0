"""A real Dask cluster on loopback, and tasks for it. Workers import this module by name."""

import os
import time
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def loopback_cluster(folder):
    """A scheduler and two spawned workers, which are restarted when they die."""
    import dask
    from distributed import LocalCluster

    settings = {
        "distributed.worker.multiprocessing-method": "spawn",
        "distributed.scheduler.allowed-failures": 1,
        "temporary-directory": str(folder),
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=50,
        ) as cluster,
    ):
        yield cluster


def where(item):
    time.sleep(0.02)
    return item, os.getpid()


def die_once(marker: Path, item):
    if item == 2 and not marker.exists():
        marker.touch()
        os._exit(1)
    return item


def die_always(item):
    return os._exit(1) if item == 2 else item
