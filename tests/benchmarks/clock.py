"""The critical-path clock: how long a job would take if each of its threads had a core.

The kernel shares the cores evenly among the threads that want one. So while R of them do, a second
on c cores does the work of min(1, c / R) seconds on cores enough. A process of its own samples R.
It knows no network, and nothing else may run on the machine.
"""

import multiprocessing
import os
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

_SAMPLE_SECONDS = 0.002


def _integrate(pipe):
    cores, seconds = os.cpu_count(), 0.0
    with Path("/proc/loadavg").open("rb", buffering=0) as load:
        pipe.send("ready")
        before = time.monotonic()
        while True:
            time.sleep(_SAMPLE_SECONDS)
            load.seek(0)
            others = int(load.read(100).split()[3].partition(b"/")[0]) - 1
            now = time.monotonic()
            seconds, before = seconds + (now - before) * cores / max(cores, others), now
            if pipe.poll():
                return pipe.send(seconds)


@contextmanager
def critical_path():
    """Yields an object whose `seconds` are set at the end."""
    context, result = multiprocessing.get_context("spawn"), SimpleNamespace()
    ours, theirs = context.Pipe()
    sampler = context.Process(target=_integrate, args=[theirs])
    sampler.start()
    ours.recv()
    try:
        yield result
    finally:
        ours.send("stop")
        result.seconds = ours.recv()
        sampler.join()
