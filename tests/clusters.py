"""Real Dask clusters for tests and benchmarks, with every listener on loopback."""

import logging
from contextlib import contextmanager

from distributed import Client, LocalCluster

from dsvm.cluster.connect import hosting_workers


@contextmanager
def start(workers, threads=1, memory_limit="4GB", dashboard=False, **options):
    with (
        hosting_workers(),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": dashboard},
            silence_logs=logging.CRITICAL,
            **options,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
