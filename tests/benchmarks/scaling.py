"""How far workers help: fits from Zarr on one-thread workers, on the critical-path clock.

    DSVM_DATA=... python -m tests.benchmarks.scaling [PROBLEM ...] [--workers 1 2 16] [--plot FILE]

The coordinator is a fresh process for each fit, apart from the scheduler. A small fit first loads
the code on all workers. Results are added to a JSON file, from which table and plot are made.
"""

import argparse
import json
import logging
import multiprocessing
import os
import tempfile
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import dask
import numpy as np
from distributed import Client

import dsvm
from dsvm.sizes import parse_bytes
from tests import clusters, hosts, problems
from tests.benchmarks.clock import critical_path
from tests.benchmarks.watch import hardware, header, peak, row

PROBLEMS = "flights100k", "delay100k", "flights100k-nu", "flights", "covtype", "shifted150k"
SHAPING = "tbf rate 1gbit burst 128kb latency 200ms"  # of each worker's link, both ways
# An idle worker's own housekeeping takes 4% of a core, which 32 of them on two cores would feel.
CALM = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.memory.monitor-interval": "2s",
}
_WARM_ROWS = 3000  # for each worker, so that all take part


def fit(address, params, store, warm_store, limited):
    kind = dsvm.NuSVC if "nu" in params else dsvm.SVR if "epsilon" in params else dsvm.SVC
    traffic, handler = [Counter()], logging.Handler()
    handler.emit = lambda record: record.msg.startswith("Traffic") and traffic.append(record.args)
    logging.getLogger("dsvm").addHandler(handler)
    logging.getLogger("dsvm").setLevel("DEBUG")
    with Client(address) as client, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cheap = {"nu": 0.02} if "nu" in params else {}
        kind(client=client, max_iter=1, tol=1.9, **params | cheap).fit(warm_store)
        with critical_path() as clock:
            start = time.perf_counter()
            model = kind(client=client, **params, **limited).fit(store)
            wall = time.perf_counter() - start
        workers_peak = max(client.run(peak).values())
    assert model.converged_
    assert not model.history_[-1].lost_workers
    return {
        "seconds": clock.seconds,
        "wall": wall,
        "peak": peak(),
        "worker's peak": workers_peak,
        "checkpoints": model.history_[-1].checkpoints,
        "objective": float(np.sum(model.objective_)),
        "scans": model.n_iter_ + 1,
        "support": len(model.support_),
        "free": model.history_[-1].free,
        "entries": sum(it.entries for it in model.history_),
        "worker_seconds": sum(it.worker_seconds for it in model.history_),
        **traffic[-1],
    }


def measure(names, counts, results, file, limit, shaped):
    with tempfile.TemporaryDirectory() as folder:
        limited = {
            "memory": int(0.7 * (limit or 0)),
            "checkpoint": f"{folder}/kept",
            "verbose": True,
        }
        for name in names:
            problem = problems.load(name)
            dsvm.ingest(problem.X, f"{folder}/{name}", target=problem.y)
        for count in counts:
            start = partial(hosts.cluster, shaping=SHAPING) if shaped else clusters.start
            with dask.config.set(CALM), start(count, memory_limit=limit or "4GB") as client:
                for name in names:
                    problem, warm = problems.load(name), f"{folder}/warm"
                    few = problem.first(max(13_000, _WARM_ROWS * count))
                    dsvm.ingest(few.X, warm, target=few.y)
                    arguments = client.scheduler.address, problem.params, f"{folder}/{name}", warm
                    os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)  # the nannies' leftover
                    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                        found = pool.submit(fit, *arguments, limited if limit else {}).result()
                    results.setdefault(name + ", 1 Gbit/s" * shaped, {})[str(count)] = found
                    file.write_text(json.dumps(results, indent=1))


def on_one_worker(results, name, otherwise):
    """A run on a shaped network is compared with the plain one."""
    return results.get(name.partition(",")[0], results[name]).get("1", otherwise)


def table(results):
    times = "Seconds", "Speed-up", "Objective", "Scans"
    counts = "Calls", "Coordinator, MB", "Its peak, MB", "Between workers, MB"
    header("Problem", "Workers", *times, *counts)
    for name, runs in results.items():
        for count in sorted(runs, key=int):
            run, one = runs[count], on_one_worker(results, name, runs[count])
            assert abs(run["objective"] / one["objective"] - 1) < 1e-5
            row(
                name,
                count,
                f"{run['seconds']:.1f}",
                f"{one['seconds'] / run['seconds']:.1f}",
                f"{run['objective']:.7g}",
                *(run[it] for it in ("scans", "calls")),
                *(f"{run.get(it, 0) / 1e6:.0f}" for it in ("coordinator", "peak", "peers")),
            )


def plot(results, file):
    from matplotlib.figure import Figure

    figure = Figure((6.4, 4), layout="constrained")
    axes = figure.subplots()
    for name, runs in results.items():
        counts = sorted(map(int, runs))
        times = [runs[str(count)]["seconds"] for count in counts]
        one = on_one_worker(results, name, runs[str(counts[0])])
        axes.plot(counts, [one["seconds"] / it for it in times], "o-", label=name)
    every = sorted({int(count) for runs in results.values() for count in runs})
    axes.set(xscale="log", xlabel="Workers", ylabel="Speed-up on the critical path", ylim=0)
    axes.set_xticks(every, every)
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(file, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", nargs="*", default=PROBLEMS)
    parser.add_argument("--workers", nargs="*", type=int, default=[1, 2, 4, 16, 32])
    parser.add_argument("--limit", type=parse_bytes, help="Of each worker; it adds checkpoints.")
    parser.add_argument("--results", type=Path, default=Path("build/scaling.json"))
    parser.add_argument("--plot", type=Path, default=Path("build/scaling.png"))
    parser.add_argument("--shaped", action="store_true", help="On links of 1 Gbit/s; needs root.")
    given = parser.parse_args()
    if given.shaped:
        hosts.enter()
    given.results.parent.mkdir(exist_ok=True)
    results = json.loads(given.results.read_text()) if given.results.exists() else {}
    print(hardware())
    if given.workers:
        measure(given.problems, given.workers, results, given.results, given.limit, given.shaped)
    table(results)
    plot(results, given.plot)


if __name__ == "__main__":
    main()
