"""What the benchmarks share: memory sampled from outside, and tables."""

import argparse
import platform
import re
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from dsvm.kernels.threads import usable_cores


@contextmanager
def peaks(pid, every=0.02):
    """The peak resident bytes of a process and of each descendant, by id; and of their "sum"."""
    seen, done = Counter(), threading.Event()

    def sample():
        turn, family = 0, []
        while not done.wait(every):
            with suppress(psutil.NoSuchProcess):
                if turn % 10 == 0:  # listing all processes costs more than the samples
                    family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
                sizes = Counter({it.pid: it.memory_info().rss for it in family})
                seen.__ior__(sizes + Counter(sum=sizes.total()))
            turn += 1

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield seen
    finally:
        done.set()
        sampler.join()


def peak():
    """The most resident bytes that this process has had."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def hardware():
    info = Path("/proc/cpuinfo")
    names = (
        [it for it in info.read_text().splitlines() if "model name" in it] if info.exists() else []
    )
    name = names[0].partition(": ")[2] if names else platform.processor()
    return f"{name}, {usable_cores()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"


def run_parts(description, *parts):
    """Run those of the functions that the command line names, or all."""
    known = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=known, help=" ".join(known))
    chosen = parser.parse_args().parts
    if unknown := set(chosen) - set(known):
        parser.error(f"there is no part {', '.join(unknown)}")
    print(hardware())
    for name in chosen:
        known[name]()


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    """One line of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start
