"""Many fits with a real fault each, and what checkpoints cost.

DSVM_DATA=... python -m tests.benchmarks.faults [kills] [hosts] [simulated] [checkpoints]
"""

import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

from dsvm.stores.checkpoints import Checkpoints
from tests import clusters
from tests.benchmarks.cluster import estimator, running, stored, warm_up
from tests.benchmarks.watch import header, row, run_parts
from tests.cluster import faults
from tests.runtime import simulation

FITS, HOST_FITS, SCHEDULES = 52, 30, 1000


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


def hosts():
    """Needs root."""
    subprocess.run([sys.executable, "-m", "tests.cluster.host_faults", str(HOST_FITS)], check=True)


def simulated():
    counts = sum((simulation.run(seed).faults for seed in range(SCHEDULES)), Counter())
    header("Certified fits", *simulation.FAULTS)
    row(SCHEDULES, *(counts[it] for it in simulation.FAULTS))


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
    run_parts(__doc__, kills, hosts, simulated, checkpoints)
