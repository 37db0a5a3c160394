"""Generated data far larger than memory, on two workers that Dask limits to 1 GB each.

    python -m tests.benchmarks.memory [large] [noisy] [hard] [free_rows] [embeddings] [text]

The coordinator is `dsvm train`, by default with no --memory. Resident memory is sampled from
outside, every 20 ms. The stores take up to 10 GB under TMPDIR.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager

import dask.array as da
import numpy as np
import zarr

import dsvm
from tests import clusters, problems
from tests.benchmarks.watch import header, peaks, row, run_parts

LIMIT = 10**9
BUDGET = 700_000_000  # what dsvm allows itself under that limit
COLUMNS = (
    *("Run", "Store, GB", "Seconds", "Scans", "Support vectors", "Gap"),
    *("Worker's peak, MB", "Coordinator's peak, MB"),
)


def spills(dask_worker):
    return dask_worker.data.cumulative_metrics.get(("disk-write", "count"), 0)


def watched(*arguments, limit=LIMIT):
    """A command on a fresh cluster: its JSON, its seconds, and the peaks of a worker and itself."""
    with clusters.start(2, memory_limit=limit) as client:
        workers = client.run(os.getpid)
        command = [sys.executable, "-m", "dsvm", *arguments, "--json"]
        command += [f"--scheduler={client.scheduler.address}"]
        start = time.perf_counter()
        with peaks(os.getpid()) as seen, subprocess.Popen(command, stdout=subprocess.PIPE) as job:
            out = job.communicate()[0]
        seconds = time.perf_counter() - start
        assert job.returncode == 0
        assert client.run(os.getpid) == workers, "a worker restarted"
        assert not any(client.run(spills).values()), "a worker spilled"
        events = [event for it in workers for _, event in client.get_events(it)]
        assert not Counter(it.get("status") for it in events)["paused"], "a worker paused"
    sizes = max(seen[it] for it in workers.values()), seen[job.pid]
    assert max(sizes) < BUDGET * limit / LIMIT, sizes
    return json.loads(out), f"{seconds:.1f}", [f"{it / 1e6:.0f}" for it in sizes]


def train(name, size, store, *options, limit=LIMIT):
    found, seconds, sizes = watched("train", store, f"{store}.model", *options, limit=limit)
    assert found["converged"]
    figures = found["rounds"] + 1, f"{found['support_vectors']:,}", f"{found['kkt_gap']:.4f}"
    row(name, f"{size / 1e9:.1f}", seconds, *figures, *sizes)
    return found


def other(name, size, *arguments):
    _, seconds, sizes = watched(*arguments)
    row(name, f"{size / 1e9:.1f}", seconds, "", "", "", *sizes)


@contextmanager
def clouds(rows, apart):
    """The store of two clouds in 100 float32 columns, and its size."""
    random = da.random.default_rng(0)
    y = random.integers(0, 2, rows, chunks=50_000)
    X = random.standard_normal((rows, 100), dtype=np.float32, chunks=(50_000, 100))
    X += apart * y[:, None].astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        dsvm.ingest(X, f"{folder}/data.zarr", target=y)
        yield f"{folder}/data.zarr", X.nbytes


def large():
    """The RBF kernel needs a clear margin at this size."""
    header(*COLUMNS)
    for rows in (2_500_000, 25_000_000):
        with clouds(rows, 1.3) as (store, size):
            train(f"{rows:,} rows, RBF", size, store, "--gamma=0.001", "-C10")
            other("... predict", size, "predict", f"{store}.model", store, f"{store}.out.zarr")


def noisy():
    """The smaller model keeps its multipliers, and the larger does not."""
    header(*COLUMNS)
    for rows in (2_500_000, 25_000_000):
        with clouds(rows, 0.2) as (store, size):
            train(f"{rows:,} noisy rows, linear", size, store, "--kernel=linear")


def hard(rows=640_000, columns=1000):
    """A curved border in 12 hidden dimensions, spread over float64 columns, with wrong labels."""
    header(*COLUMNS)
    random = da.random.default_rng(0)
    hidden = random.standard_normal((rows, 12), chunks=(2000, 12))
    X = hidden @ np.random.default_rng(0).normal(size=(12, columns)) / np.sqrt(columns)
    X += random.normal(0, 0.1 / np.sqrt(columns), (rows, columns), chunks=(2000, columns))
    y = (hidden[:, 0] + hidden[:, 1] * hidden[:, 2] > 0) ^ (
        random.random(rows, chunks=2000) < 0.002
    )
    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/data.zarr"
        dsvm.ingest(X, store, target=y)
        found = train(f"{rows:,} x {columns:,}", X.nbytes, store, "-C10", "--gamma=0.03")
    assert X.nbytes >= 5 * LIMIT
    assert found["support_vectors"] >= 20_000


def free_rows(rows=12_000, columns=8192):
    """Wide noise, where every row lies on the margin."""
    header(*COLUMNS)
    random = da.random.default_rng(0)
    X = random.standard_normal((rows, columns), chunks=(500, columns))
    with tempfile.TemporaryDirectory() as folder:
        store, model = f"{folder}/data.zarr", f"{folder}/data.zarr.model"
        dsvm.ingest(X, store, target=random.integers(0, 2, rows, chunks=500))
        options = "-C10", f"--gamma={4 / columns}"
        train(f"{rows:,} x {columns:,}", X.nbytes, store, *options)
        assert dsvm.load(model).history_[-1].free * columns * X.itemsize > BUDGET
        other("... verify", X.nbytes, "verify", model, store)
        other("... predict", X.nbytes, "predict", model, store, f"{folder}/out.zarr")
        train("... on workers of 8 GB", X.nbytes, store, *options, limit=8 * LIMIT)


def embeddings(rows=400_000, columns=768, classes=50):
    """A bare float16 array of unit vectors around one centre a class, and labels in another."""
    header(*COLUMNS)
    random = np.random.default_rng(0)
    centres, y = random.normal(size=(classes, columns)), random.integers(0, classes, rows)
    with tempfile.TemporaryDirectory() as folder:
        store, labels = f"{folder}/X.zarr", f"{folder}/y.zarr"
        X = zarr.create_array(store, shape=(rows, columns), chunks=(4096, columns), dtype="float16")
        for at in range(0, rows, 4096):
            block = centres[y[at : at + 4096]]
            block += random.normal(size=block.shape)
            X[at : at + 4096] = block / np.linalg.norm(block, axis=1, keepdims=True)
        zarr.save_array(labels, y)
        name = f"{rows:,} x {columns}, {classes} classes"
        train(f"{name}, linear", X.nbytes, store, f"--labels={labels}", "--kernel=linear")


def text(parts=16, rows=250_000):
    """Mixed articles of news20, hashed to 2^20 columns. It needs DSVM_DATA, and 20 GB of memory."""
    header(*COLUMNS)
    with tempfile.TemporaryDirectory() as folder:
        store, size = f"{folder}/data.zarr", 0
        for seed in range(parts):
            X, y = problems.mixed(rows, seed)
            X = problems.hashed(X)
            dsvm.ingest(X, store, target=y > 10, append=seed > 0)
            size += X.data.nbytes + X.indices.nbytes
        del X
        options = "--kernel=linear", "-C0.1"
        found = train(f"{parts * rows:,} sparse rows", size, store, *options)
        assert size >= 5 * LIMIT
        assert found["support_vectors"] / (parts * rows) * size > LIMIT
        ample = train(
            "... with ample memory", size, store, *options, "--memory=15GB", limit=22 * LIMIT
        )
        assert abs(found["objective"] / ample["objective"] - 1) < 1e-5


if __name__ == "__main__":
    run_parts(__doc__, large, noisy, hard, free_rows, embeddings, text)
