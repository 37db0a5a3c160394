"""Many fits with a real fault each, and what checkpoints cost.

DSVM_DATA=... python -m tests.benchmarks.faults [kills] [checkpoints]
"""

import tempfile
import time
from collections import defaultdict
from pathlib import Path
from unittest import mock

from dsvm.storage.checkpoints import Checkpoints
from tests import clusters
from tests.benchmarks.cluster import estimator, running, stored, warm_up
from tests.benchmarks.watch import header, row, run_parts
from tests.cluster import faults

FITS = 52


def kills():
    """Each fit asserts that its fault landed, and that the independent certificate holds."""
    gaps = defaultdict(list)
    with clusters.start(faults.WORKERS) as client:
        for seed in range(FITS):
            with tempfile.TemporaryDirectory() as folder:
                fault, gap = faults.run(client, Path(folder), seed)
            gaps[fault].append(gap)
    header("Fault", "Fits", "Worst gap")
    for fault, found in gaps.items():
        row(fault, len(found), f"{max(found):.5f}")


def checkpoints():
    """The time within the writes, when one is asked for every second."""
    writes, save = [], Checkpoints.save

    def timed_save(*arguments):
        start = time.perf_counter()
        save(*arguments)
        writes.append(time.perf_counter() - start)

    with stored("covtype") as (problem, store), running(2) as client:
        warm_up(problem, client)
        model = estimator("dsvm", problem).set_params(client=client, checkpoint_every=1)
        start = time.perf_counter()
        with mock.patch.object(Checkpoints, "save", timed_save):
            model.set_params(checkpoint=f"{store}.kept").fit(store)
        seconds = time.perf_counter() - start
    header("Fit, s", "Checkpoints", "Writing, s", "Share")
    row(f"{seconds:.1f}", len(writes), f"{sum(writes):.2f}", f"{sum(writes) / seconds:.1%}")


if __name__ == "__main__":
    run_parts(__doc__, kills, checkpoints)
