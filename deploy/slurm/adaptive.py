"""Trains from a login node, on SLURM jobs that are submitted as the fit needs them.

Run it from a folder that all nodes see. It needs the `slurm` extra.
"""

import argparse

from dask_jobqueue import SLURMCluster
from distributed import Client

from dsvm import SVC
from dsvm.solver.records import Round


def show(record: Round) -> None:
    print(f"round {record.number}: gap {record.gap:.3g}, workers {len(record.workers)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("model")
    parser.add_argument("-C", type=float, default=1.0)
    parser.add_argument("--jobs", type=int, default=16, help="at most, one worker each")
    parser.add_argument("--cores", type=int, default=4, help="of a job")
    parser.add_argument("--memory", default="8GB", help="of a job")
    parser.add_argument("--minutes", type=int, default=60, help="the walltime of a job")
    parser.add_argument("--queue")
    parser.add_argument("--interface", help="of the network to use, such as ib0")
    given = parser.parse_args()

    # Workers leave before their walltime, and not all at once. New jobs take their place.
    lifetime = [f"--lifetime={54 * given.minutes}s", f"--lifetime-stagger={3 * given.minutes}s"]
    cluster = SLURMCluster(
        cores=given.cores,
        processes=1,
        memory=given.memory,
        walltime=str(given.minutes),
        queue=given.queue,
        interface=given.interface,
        worker_extra_args=[*lifetime, "--dashboard-address=127.0.0.1:0"],
        security=True,  # a certificate for this cluster alone
        shared_temp_directory=".",
        scheduler_options={"dashboard_address": "127.0.0.1:8787"},
    )
    with cluster, Client(cluster) as client:
        cluster.adapt(minimum_jobs=1, maximum_jobs=given.jobs)
        model = SVC(C=given.C, client=client, checkpoint="checkpoints", callback=show)
        model.fit(given.store).save(given.model)


if __name__ == "__main__":
    main()
