"""Ingest of a generated CSV file beside the bare scans of Arrow, which parses it, and DuckDB.

    python -m tests.benchmarks.ingest [--size 2GB] [--memory 1GB] [--workers N]

Each contender is a fresh process, timed from start to exit, with the file in the page cache.
Its resident memory, summed over all its processes, is sampled from outside. The exit status is 1
if ingest passes the budget in total, or takes over three times as long as Arrow's scan.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from tests.benchmarks.watch import peaks

MOST_TIMES_THE_SCAN = 3
ARROW = """
import sys, pyarrow.csv
print(sum(batch.num_rows for batch in pyarrow.csv.open_csv(sys.argv[1])))
"""
DUCKDB = """
import sys, duckdb
database = duckdb.connect(config={"autoinstall_known_extensions": False})
print(database.execute("SELECT max(COLUMNS(*)) FROM read_csv(?)", [sys.argv[1]]).fetchall())
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    total_bytes: int  # the peak of the sum over processes, in which shared pages count again
    largest_bytes: int  # the peak of any one process


def write_csv(path, size):
    """Twenty measurements, a count, a category, a column with gaps and a text label."""
    draw, rows = np.random.default_rng(0), 50_000
    frame = pd.DataFrame(draw.normal(size=(rows, 20)).round(6)).add_prefix("x")
    frame["count"] = draw.integers(0, 1000, rows)
    frame["region"] = draw.choice(["north", "south", "east", "west"], rows)
    frame["age"] = np.where(draw.random(rows) < 0.05, np.nan, draw.integers(18, 90, rows))
    frame["label"] = draw.choice(["yes", "no"], rows)
    header, _, block = frame.to_csv(index=False).encode().partition(b"\n")
    with path.open("wb") as file:
        file.write(header + b"\n")
        while file.tell() < size:
            file.write(block)
        os.fsync(file.fileno())  # or the first contender would compete with the write-back


def measure(*arguments):
    start, cpu = time.perf_counter(), sum(os.times()[2:4])  # of ended children
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    with peaks(process.pid, every=0.05) as seen:
        if process.wait():
            sys.exit(f"{arguments} failed.")
        seconds = time.perf_counter() - start
    return Run(seconds, sum(os.times()[2:4]) - cpu, seen.pop("sum"), max(seen.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=parse_bytes, default="2GB")
    parser.add_argument("--memory", type=parse_bytes, default="1GB", help="for all processes")
    parser.add_argument("--workers", type=int, help="by default, as the command chooses")
    parser.add_argument("--folder", help="for the file and the store, which are removed after")
    given = parser.parse_args()
    options = ["--target", "label", "--memory", given.memory // (given.workers or 1)]
    options += [] if given.workers is None else ["--workers", given.workers]
    with tempfile.TemporaryDirectory(dir=given.folder) as folder:
        path = Path(folder, "data.csv")
        write_csv(path, given.size)
        print(f"{path.stat().st_size / 1e6:,.0f} MB of CSV, {CPU_COUNT} cores")
        scan, duckdb = measure("-c", ARROW, path), measure("-c", DUCKDB, path)
        ingest = measure("-m", "dsvm", "ingest", path, Path(folder, "data.zarr"), *options)
    print(f"{'':12} {'seconds':>8} {'x Arrow':>8} {'total MB':>9} {'largest MB':>11}")
    for name, run in ("Arrow scan", scan), ("DuckDB scan", duckdb), ("dsvm ingest", ingest):
        print(
            f"{name:12} {run.seconds:8.1f} {run.seconds / scan.seconds:8.2f} "
            f"{run.total_bytes / 1e6:9.0f} {run.largest_bytes / 1e6:11.0f}"
        )
    if ingest.total_bytes > given.memory or ingest.seconds > MOST_TIMES_THE_SCAN * scan.seconds:
        sys.exit("Ingest misses its target.")


if __name__ == "__main__":
    main()
