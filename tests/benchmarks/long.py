"""The linear kernel on long, noisy tables.

    DSVM_DATA=... python -m tests.benchmarks.long [streamed] [workers] [repeated] [tutorial]

The stores of 10 and 100 million rows take 13 GB. They stay in build/long for the next run.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from scipy import sparse

import dsvm
from dsvm.cluster import allocator
from dsvm.stores.dataset import Dataset
from dsvm.stores.location import Location
from tests import clusters, problems
from tests.benchmarks.clock import critical_path
from tests.benchmarks.memory import LIMIT, watched
from tests.benchmarks.scaling import CALM
from tests.benchmarks.watch import header, peaks, row, run_parts, timed
from tests.test_docs import SNIPPET, shell

SIZES = 10_000_000, 100_000_000
REFERENCE = 27_607_131  # the objective of 100 million rows


def stored(rows):
    if not (store := Path(f"build/long/{rows}.zarr").absolute()).exists():
        X, y = [], []
        for start in range(0, rows, problems.LONG_CHUNK):
            chunk = dask.delayed(problems.long_chunk)(start, rows)
            count = min(problems.LONG_CHUNK, rows - start)
            X.append(da.from_delayed(chunk[0], (count, 30), np.float32))
            y.append(da.from_delayed(chunk[1], (count,), np.int8))
        dsvm.ingest(da.concatenate(X), store, target=da.concatenate(y))
    return str(store)


def read_share(store, share):
    """Every other part of the store, one stored chunk at a time, so that none is read twice."""
    allocator.adjust(has_jobs=True)
    source, start = Dataset.open(Location(store)), 0
    for number, part in enumerate(source.manifest.parts):
        step, end = part.arrays["X"]["chunk_rows"], start + part.rows
        for first in range(start, end, step) if number % 2 == share else ():
            source.part(first, min(first + step, end)).read()
        start = end


def bare_read(store):
    """Seconds in which two workers read each row once into an array: the median of three."""
    seconds = []
    with clusters.start(2, memory_limit=LIMIT) as client:
        for _ in range(3):
            start = time.perf_counter()
            client.gather(client.map(read_share, [store] * 2, range(2), pure=False))
            seconds.append(time.perf_counter() - start)
    return np.median(seconds)


def passes(history):
    """The first round is two passes."""
    return len(history) + 1


def streamed():
    """`dsvm train` and `dsvm verify` on two workers that are limited to 1 GB."""
    times = "Train, s", "Verify, s", "A pass, s", "A bare read, s"
    header("Rows", "Passes", "Objective", "Gap", *times, "Worker, MB", "Coordinator, MB")
    for rows in SIZES:
        store, model = stored(rows), f"build/long/{rows}.model"
        reading = bare_read(store)
        found, training, sizes = watched("train", store, model, "--kernel=linear", "--overwrite")
        again, verifying, others = watched("verify", model, store)
        history = dsvm.load(model).history_
        each = np.median(np.diff([it.seconds for it in history]))
        row(
            *(f"{rows:,}", passes(history), f"{found['objective']:,.1f}"),
            *(f"{again['kkt_gap']:.4f}", training, verifying, f"{each:.2f}", f"{reading:.2f}"),
            *(max(int(a), int(b)) for a, b in zip(sizes, others, strict=True)),
        )
        assert abs(again["objective"] / found["objective"] - 1) < 1e-9
    assert abs(found["objective"] / REFERENCE - 1) < 1e-6


def workers(counts=(1, 16)):
    """The whole fit of 100 million rows, with its survey, on the critical-path clock."""
    header("Workers", "Seconds", "Speed-up", "Passes", "Objective")
    store, seconds = stored(SIZES[-1]), []
    for count in counts:
        with dask.config.set(CALM), clusters.start(count, memory_limit=LIMIT) as client:
            model = dsvm.SVC(kernel="linear", client=client)
            model.fit(stored(SIZES[0]))  # the workers load their code
            with critical_path() as clock:
                model.fit(store)
        assert model.converged_
        seconds.append(clock.seconds)
        figures = passes(model.history_), f"{model.objective_:,.1f}"
        row(count, f"{clock.seconds:.1f}", f"{seconds[0] / clock.seconds:.1f}", *figures)


def repeated(rows=10_000_000):
    """Real tables, repeated and sorted by label. With C over the repeats, the optimum stays."""
    header("Table", "Rows", "Passes", "Seconds", "Objective", "Of the rows taken once")
    for name in ("covtype", "flights", "a9a"):
        problem = problems.load(name)
        X, y = problem.X.astype(np.float32), problem.y
        once, repeats = dsvm.SVC(kernel="linear").fit(X, y), -(-rows // len(y))
        with tempfile.TemporaryDirectory() as folder:
            store, model = f"{folder}/data.zarr", f"{folder}/model"
            for label in (-1, 1):
                some = np.tile(X[y == label], (repeats, 1))
                labels = np.full(len(some), label)
                some = sparse.csr_array(some) if name == "a9a" else some
                dsvm.ingest(some, store, target=labels, append=label > 0)
            found, seconds, _ = watched(
                "train", store, model, "--kernel=linear", f"-C{1 / repeats}"
            )
            watched("verify", model, store)
        objectives = (f"{it:,.3f}" for it in (found["objective"], once.objective_))
        row(name, f"{repeats * len(y):,}", found["rounds"] + 1, seconds, *objectives)
        assert abs(found["objective"] / once.objective_ - 1) < 1e-5


def tutorial():
    """The commands of docs/tutorial.md on ten times its files, which takes 30 GB under TMPDIR."""
    header("Command", "Seconds", "Largest process, MB")
    page = Path("docs/tutorial.md").read_text().replace("range(10)", "range(100)")
    making, *snippets = (it for kind, it in SNIPPET.findall(page) if kind == "sh")
    commands = "".join(snippets).splitlines()
    commands.append("dsvm predict model.zarr orders all.parquet --memory 600MB")
    with tempfile.TemporaryDirectory() as folder:
        shell(folder, "-c", making)
        for command in commands:
            with peaks(os.getpid()) as seen:
                out, seconds = timed(shell, folder, "-c", command)
            print(out, file=sys.stderr)
            most = max(size for pid, size in seen.items() if pid not in ("sum", os.getpid()))
            row(f"`{command}`", f"{seconds:.0f}", f"{most / 1e6:.0f}")


if __name__ == "__main__":
    run_parts(__doc__, streamed, workers, repeated, tutorial)
