"""Seeded fits on six hosts, each with one real fault in the middle of its parallel steps.

    python -m tests.cluster.host_faults FITS

Each asserts that its fault landed, and that the independent certificate holds.
"""

import asyncio
import os
import signal
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import ExitStack
from unittest import mock

import numpy as np

import dsvm
from dsvm.cluster.executor import DaskExecutor
from tests import hosts, oracle
from tests.benchmarks.watch import header, row
from tests.clusters import until
from tests.runtime.scripted import in_groups, planned, rings

WORKERS = 6  # the second passes calls on to the sixth


def kill(client, victim, stack):
    os.kill(client.run(os.getpid, workers=[victim])[victim], signal.SIGKILL)


def kill_and_await(client, victim, stack):
    """The fit does not look while it is away, and finds it at its old address."""
    before = client.run(os.getpid, workers=[victim])[victim]
    os.kill(before, signal.SIGKILL)
    until(lambda: before not in client.run(os.getpid, on_error="ignore").values())
    client.wait_for_workers(WORKERS, timeout=120)


def leave(client, victim, stack):
    """As at the end of its --lifetime."""

    def go(dask_worker):
        dask_worker.leaving = asyncio.ensure_future(dask_worker.close_gracefully(restart=True))

    client.run(go, workers=[victim], on_error="ignore")


def pause(client, victim, stack):
    def at(fraction, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = fraction

    client.run(at, 1e-9, workers=[victim])
    time.sleep(1.5)
    client.run(at, 0.8, workers=[victim])


def part(client, victim, stack):
    stack.enter_context(hosts.apart(victim, set(client.nthreads()) - {victim}))


def crowd(client, victim, stack):
    tasks = client.map(lambda _: time.sleep(1), range(200), pure=False)
    stack.callback(client.cancel, tasks)


# What is done, whether the fit waits meanwhile, and whether a worker is lost for it.
FAULTS = {
    "SIGKILL to a worker": (kill, False, True),
    "A worker restarts at its address, unseen": (kill_and_await, True, True),
    "A worker leaves gracefully, and restarts": (leave, False, True),
    "A worker pauses for 1.5 s": (pause, False, True),
    "A worker is cut off from its peers": (part, False, False),
    "Another user's queue of tasks": (crowd, False, False),
}


def run(client, store, seed):
    random, fault = np.random.default_rng(seed), list(FAULTS)[seed % len(FAULTS)]
    action, waits, loses = FAULTS[fault]
    X, y = rings(8000, columns=6, noise=1.0, seed=seed)
    dsvm.ingest(X, store, target=y)
    until(lambda: len(client.run(os.getpid, on_error="ignore")) == WORKERS, 120)
    victim = sorted(client.nthreads())[random.choice([0, 1, 5])]
    steps, moment, call, detours = [], random.integers(2, 20), DaskExecutor.call, []

    def counted(executor, message, *watching):
        steps.extend([1] * (message.name == "groups"))
        if len(steps) == moment and message.name == "groups":
            striker.start()
            waits and striker.join()
        reply = call(executor, message, *watching)
        detours.extend(reply.detours)
        return reply

    with ExitStack() as stack, planned(**in_groups(500)):
        striker = threading.Timer(random.uniform(0, 0.03), action, [client, victim, stack])
        with mock.patch.object(DaskExecutor, "call", counted):
            model = dsvm.SVC(C=10, gamma=0.5, client=client).fit(store)
        striker.join()
    last, gap = model.history_[-1], oracle.certificate(model, X, y).gap
    assert len(steps) > moment + 5, "the fault missed the parallel steps"
    assert (last.lost_workers > 0) == loses, (fault, last.lost_workers)
    assert bool(detours) or action is not part
    assert model.converged_
    assert gap <= model.tol
    return fault, gap, last.seconds


def main(fits):
    hosts.enter()
    found = defaultdict(list)
    with hosts.cluster(WORKERS) as client:
        for seed in range(fits):
            with tempfile.TemporaryDirectory() as folder:
                fault, *figures = run(client, f"{folder}/store", seed)
            found[fault].append(figures)
            print(f"{seed}: {fault}", file=sys.stderr)
    header("Fault", "Fits", "Worst gap", "Longest fit, s")
    for fault, figures in found.items():
        gap, seconds = np.max(figures, axis=0)
        row(fault, len(figures), f"{gap:.5f}", f"{seconds:.0f}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
