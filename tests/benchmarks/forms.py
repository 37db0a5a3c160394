"""Ingest of embeddings beside Arrow's bare scan, and of wide CSV files beside pandas.

    python -m tests.benchmarks.forms embeddings [--rows 1000000] [--length 768] [--type float32]
    python -m tests.benchmarks.forms wide [--columns 10000 50000] [--size 200MB] [--memory 1GB]

Each contender is a fresh process, timed from start to exit, with the file in the page cache.
The exit status is 1 if ingest passes its budget, or takes over twice Arrow's time or pandas' CPU.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from tests.benchmarks.ingest import measure

MOST_TIMES_THE_PEER = 2
DRAWN_ROWS = 20_000
ARROW = """
import sys, pyarrow.parquet as pq
print(sum(map(len, pq.ParquetFile(sys.argv[1]).iter_batches(4096))))
"""
# Page by page, as ingest reads: Arrow's defaults buffer whole row groups, which is slower.
ARROW_BY_PAGE = ARROW.replace("argv[1]", "argv[1], buffer_size=2**16, pre_buffer=False")
PANDAS = "import sys, pandas; print(pandas.read_csv(sys.argv[1]).shape)"
# What a store costs before any parsing: its bytes, made durable.
DISK = """
import os, sys
block = os.urandom(2**22)
with open(sys.argv[1], "wb") as file:
    for _ in range(0, int(sys.argv[2]), len(block)):
        file.write(block)
    os.fsync(file.fileno())
"""


def write_embeddings(path, rows, length, dtype, group_rows):
    draw = np.random.default_rng(0)
    values = draw.standard_normal(DRAWN_ROWS * length, np.float32).astype(dtype)
    lists = pa.FixedSizeListArray.from_arrays(values, length)
    drawn = pa.table({"embedding": lists, "label": draw.integers(0, 10, DRAWN_ROWS)})
    table = pa.concat_tables([drawn] * -(-rows // DRAWN_ROWS))[:rows]
    pq.write_table(table, path, row_group_size=group_rows)


def write_wide(path, columns, size):
    draw = np.random.default_rng(0)
    rows = (",".join(map(str, draw.normal(size=columns).round(4).tolist())) for _ in range(16))
    block = "".join(f"{row},{at % 2}\n" for at, row in enumerate(rows))
    with path.open("w") as file:
        file.write("".join(f"gene{at}," for at in range(columns)) + "label\n")
        while file.tell() < size:
            file.write(block)


def compare(path, peers, judged_by, memory):
    """Prints a table, and says whether ingest keeps up with the first of the peers."""
    with path.open("ab") as file:
        os.fsync(file.fileno())  # or the first contender would compete with the write-back
    print(f"\n{path.name}: {path.stat().st_size / 1e6:,.0f} MB, {CPU_COUNT} cores")
    store = path.with_suffix(".zarr")
    runs = {name: measure("-c", *arguments) for name, arguments in peers.items()}
    ours = measure("-m", "dsvm", "ingest", path, store, "--target", "label", "--memory", memory)
    shutil.rmtree(store)
    peer = getattr(next(iter(runs.values())), judged_by)
    print(f"{'':12} {'seconds':>8} {'CPU s':>8} {'MB':>6} {'x ' + judged_by:>14}")
    for name, run in {**runs, "dsvm ingest": ours}.items():
        print(
            f"{name:12} {run.seconds:8.1f} {run.cpu_seconds:8.1f} {run.total_bytes / 1e6:6.0f} "
            f"{getattr(run, judged_by) / peer:14.2f}"
        )
    return ours.total_bytes <= memory and getattr(ours, judged_by) <= MOST_TIMES_THE_PEER * peer


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("form", choices=["embeddings", "wide"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--group-rows", type=int, default=20_000, help="of a row group")
    parser.add_argument("--length", type=int, default=768)
    parser.add_argument("--type", choices=["float16", "float32", "float64"], default="float32")
    parser.add_argument("--columns", type=int, nargs="+", default=[10_000, 50_000])
    parser.add_argument("--size", type=parse_bytes, default="200MB", help="of a CSV file")
    parser.add_argument("--memory", type=parse_bytes, default="1GB")
    parser.add_argument("--folder", help="for the file and the store, which are removed after")
    given, met = parser.parse_args(), []
    with tempfile.TemporaryDirectory(dir=given.folder) as folder:
        if given.form == "embeddings":
            path = Path(folder, f"{given.rows}x{given.length}.parquet")
            write_embeddings(path, given.rows, given.length, given.type, given.group_rows)
            written = DISK, Path(folder, "bytes"), 4 * given.rows * given.length
            scans = {"Arrow scan": (ARROW, path), "by page": (ARROW_BY_PAGE, path)}
            peers = {**scans, "bare write": written}
            met.append(compare(path, peers, "seconds", given.memory))
        else:
            for columns in given.columns:
                write_wide(path := Path(folder, f"{columns}-columns.csv"), columns, given.size)
                met.append(compare(path, {"pandas": (PANDAS, path)}, "cpu_seconds", given.memory))
    if not all(met):
        sys.exit("Ingest misses its target.")


if __name__ == "__main__":
    main()
