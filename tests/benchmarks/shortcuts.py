"""What each shortcut and way gains: fits with it, and with it alone switched off.

    DSVM_DATA=... python -m tests.benchmarks.shortcuts [SWITCH ...] [--cases CASE ...] [--runs 5]

Fits take turns, after a small one that loads the code, and a time is their median. Unless cases are
named, each switch is tried on one in which it is active. They are written as in `speed`, and run in
this process on all cores. A case that ends in @16 runs on so many workers, on the critical-path
clock.
"""

import argparse
import math
import tempfile
import time
import warnings
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from statistics import median
from unittest import mock

import dask
import numpy as np

import dsvm
from dsvm.runtime import profile
from tests import clusters
from tests.benchmarks.clock import critical_path
from tests.benchmarks.scaling import CALM
from tests.benchmarks.speed import estimator, load
from tests.benchmarks.watch import hardware, header, row
from tests.runtime.scripted import planned


def off(**fields):
    return partial(planned, **fields)


def traits(**fields):
    judge = profile.traits
    return partial(mock.patch.object, profile, "traits", lambda *it: replace(judge(*it), **fields))


SWITCHES = {  # what switches it off, and its case
    "float32": (traits(rounding=math.inf), "a9a"),
    "far-tiles": (traits(local=False), "covtype100k"),
    "sparse": (partial(mock.patch.object, profile, "prefers_sparse", lambda _: False), "w8a"),
    "cache": (off(gram_bytes=0), "fashion20k"),
    "cache-in-scans": (off(scans_cache=False), "fashion20k"),
    "shrinking": (off(margin=math.inf), "ijcnn1"),
    "near-violators": (off(slack=0.0), "flights100k"),
    "own-pairs": (off(kind_rows=math.inf), "fashion20k:ovo"),
    "passes": (off(passes_rows=math.inf), "ijcnn1:linear"),
    "descent": (off(descent_rows=math.inf), "mixed120k"),
    "sweeps": (off(sweep_parts=math.inf), "embeddings200k:500MB"),
    "bundles": (off(bundle_problems=math.inf), "classes100x20"),
    "lines-on-demand": (off(line_rows=0), "fashion20k:ovo"),
    "steps": (off(shard_set_bytes=0), "flights100k"),
    "set-on-disk": (off(disk_gain=math.inf), "noise12k:40MB"),
    "groups": (off(group_rows=math.inf), "covtype100k"),
    "kept-lines": (off(keeps_lines=False), "fashion60k@16"),
}


def timed(fit, on_workers):
    with critical_path() if on_workers else nullcontext() as clock:
        start = time.perf_counter()
        model = fit()
        wall = time.perf_counter() - start
    assert model.converged_
    return clock.seconds if on_workers else wall, np.sum(model.objective_)


def compare(case, switch, runs):
    """The median seconds with the shortcut, and without."""
    name, _, workers = case.partition("@")
    problem = load(name)
    model, data = estimator("dsvm", problem), (problem.X, problem.y)
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        if workers:
            stack.enter_context(dask.config.set(CALM))
            model.set_params(client=stack.enter_context(clusters.start(int(workers))))
            data = (stack.enter_context(tempfile.TemporaryDirectory()) + "/data",)
            dsvm.ingest(problem.X, data[0], target=problem.y)
            model.set_params(max_iter=2).fit(*data).set_params(max_iter=None)
        found = {nullcontext: [], switch: []}
        for _ in range(runs):
            for way, results in found.items():
                with way():
                    if not results:
                        model.fit(problem.X[:3000], problem.y[:3000])
                    results.append(timed(partial(model.fit, *data), workers))
    objectives = [objective for results in found.values() for _, objective in results]
    assert np.ptp(objectives) < 1e-5 * abs(objectives[0])
    return [median(seconds for seconds, _ in results) for results in found.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("switches", nargs="*", default=SWITCHES, help=" ".join(SWITCHES))
    parser.add_argument("--cases", nargs="+")
    parser.add_argument("--runs", type=int, default=5)
    given = parser.parse_args()
    print(hardware())
    header("Switched off", "Case", "With it, s", "Without, s", "Ratio")
    for name in given.switches:
        switch, case = SWITCHES[name]
        for each in given.cases or [case]:
            on, without = compare(each, switch, given.runs)
            row(name, each, *(f"{it:.2f}" for it in (on, without, without / on)))


if __name__ == "__main__":
    main()
