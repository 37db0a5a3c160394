"""Real Dask clusters for tests and benchmarks, with every listener on loopback."""

import json
import logging
import subprocess
import sys
import time
from contextlib import contextmanager

from distributed import Client, LocalCluster

from dsvm.cluster.connect import hosting_workers


@contextmanager
def start(workers, threads=1, memory_limit="4GB", dashboard=False, host="127.0.0.1", **options):
    with (
        hosting_workers(),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            memory_limit=memory_limit,
            host=host,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": dashboard},
            silence_logs=logging.CRITICAL,
            **options,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def outside(folder):
    """A client of a scheduler that `dask scheduler` started, under a prefix, without workers.

    `client.add_worker()` starts one, and `client.processes` lists the scheduler, then them.
    """
    file, processes = folder / "scheduler.json", []
    common = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]

    def launch(*words):
        processes.append(subprocess.Popen([sys.executable, "-m", "dask", *words, *common]))

    try:
        launch("scheduler", "--port", "0", "--dashboard-prefix", "team")
        until(lambda: file.exists() and file.stat().st_size)
        with Client(scheduler_file=str(file), set_as_default=False) as client:
            port = json.loads(file.read_text())["services"]["dashboard"]
            client.site, client.processes = f"http://127.0.0.1:{port}/team", processes
            client.add_worker = lambda: launch(
                "worker", "--nthreads", "1", "--no-nanny", "--memory-limit", "4GB"
            )
            yield client
    finally:
        for process in processes:
            process.kill()
            process.wait()


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result
