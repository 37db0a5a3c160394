"""One seeded fit with one real fault at a random moment. The tests run a few, a benchmark many."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np

import dsvm
from tests import oracle
from tests.runtime.scripted import rings

FAULTS = ("kill one", "kill all", "retire one", "kill coordinator")
WORKERS = 2


def problem(random, rows=12_000):
    """Rows, labels and the options of `dsvm train`. Each must take four rounds or more."""
    seed, kind = random.integers(1000), random.integers(4)
    X, y = rings(2 * rows if kind == 1 else rows, columns=5, noise=1.0, seed=seed)
    match kind:
        case 0:
            return X, y, {"C": 10, "gamma": 0.5}
        case 1:  # dealt in groups; with fewer rows, the first working set would hold them all
            return X[:, :2], y, {"C": 30, "gamma": 20}
        case 2:
            return X, y + (X[:, 2] > 0.5).astype(int), {"C": 3, "gamma": 0.5}
    return X, y + X[:, 2], {"C": 3, "gamma": 0.5, "epsilon": 0.3}


def worker_ids(client):
    client.wait_for_workers(WORKERS, timeout=120)
    return {it: pid for it, pid in client.run(os.getpid, on_error="ignore").items()}


def hit_workers(client, fault, store, options, after_round, delay):
    victims = dict(list(worker_ids(client).items())[: None if fault == "kill all" else 1])

    def strike():
        if fault == "retire one":
            client.retire_workers(list(victims))
            return
        for pid in victims.values():
            os.kill(pid, signal.SIGKILL)

    striker = threading.Timer(delay, strike)

    def on_round(record):
        if record.number == after_round:
            striker.start()
        elif record.number == after_round + 1:
            striker.join()

    estimator = dsvm.SVR if "epsilon" in options else dsvm.SVC
    model = estimator(client=client, callback=on_round, **options).fit(store)
    assert model.history_[-1].lost_workers >= len(victims), "the fault missed the fit"
    if fault == "retire one":
        client.cluster.scale(len(client.cluster.worker_spec) + 1)  # its successor
    return model


def hit_coordinator(client, store, options, after_round, delay):
    """With a checkpoint at every chance, so that many kills land within a write."""
    output = store.with_name("model.zarr")
    command = [sys.executable, "-m", "dsvm", "train", store, output, "--checkpoint-every=0"]
    command += [f"--checkpoint={store.with_name('checkpoints')}", f"-C{options['C']}"]
    command += [f"--{name}={value}" for name, value in options.items() if name != "C"]
    command += ["--task=regress"] * ("epsilon" in options)
    joined = [*command, f"--scheduler={client.scheduler.address}"]
    with subprocess.Popen(joined, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith(f"round {after_round}:") for line in process.stderr)
        threading.Event().wait(delay)
        process.kill()
    assert process.returncode == -signal.SIGKILL, "the fault missed the fit"
    assert not output.exists()
    again = joined if after_round % 2 else [*command, "--workers=0"]
    resumed = subprocess.run(again, capture_output=True, text=True, check=True)
    assert after_round == 1 or "round 1:" not in resumed.stderr
    return dsvm.load(output)


def run(client, folder, seed):
    """Returns the fault, and the gap recomputed independently."""
    random, fault = np.random.default_rng(seed), FAULTS[seed % len(FAULTS)]
    X, y, options = problem(random)
    dsvm.ingest(X, folder / "data.zarr", target=y)
    moment = int(random.integers(1, 4)), random.uniform(0, 0.25)
    if fault == "kill coordinator":
        model = hit_coordinator(client, folder / "data.zarr", options, *moment)
    else:
        model = hit_workers(client, fault, folder / "data.zarr", options, *moment)
    gap = oracle.certificate(model, X, y).gap
    assert model.converged_
    assert gap <= model.tol
    return fault, gap
