"""What each shortcut and mode gains: fits with it, and with it alone switched off.

    DSVM_DATA=... python -m tests.benchmarks.shortcuts [SWITCH ...] [--cases CASE ...]

Fits run in this process, on all cores, after a small one that loads the code. Unless cases are
named, each switch is tried on one in which it is active. They are written as in `speed`.
"""

import argparse
import math
import warnings
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from unittest import mock

import numpy as np

from dsvm.runtime import profile
from dsvm.runtime.coordinator import job
from dsvm.solver import selection
from tests.benchmarks.speed import estimator, load, repeated
from tests.benchmarks.watch import hardware, header, row


def changed(owner, name, change):
    function = getattr(owner, name)
    return partial(mock.patch.object, owner, name, lambda *it: change(function(*it)))


def traits(**fields):
    return changed(profile, "traits", partial(replace, **fields))


def plan(**fields):
    return changed(job, "make_plan", partial(replace, **fields))


def criteria(**fields):
    return changed(selection, "criteria_for", lambda it: it._replace(**fields))


def setting(name, value):
    return partial(mock.patch, f"dsvm.{name}", value)


def never(name):
    return setting(name, lambda *_: False)


SWITCHES = {  # what switches it off, and its case
    "float32": (traits(rounding=math.inf), "a9a"),
    "far-tiles": (traits(local=False), "covtype100k"),
    "cache": (plan(gram_bytes=0), "shirt20k"),
    "shrinking": (criteria(margin=math.inf), "ijcnn1"),
    "near-violators": (criteria(slack=0.0), "flights100k"),
    "own-pairs": (setting("runtime.worker.updating.KIND_ROWS", math.inf), "letter:ovo"),
    "sparse": (never("runtime.profile.prefers_sparse"), "w8a"),
    "passes": (never("solver.primal.passes.suits"), "covtype:linear"),
    "descent": (never("solver.descent.suits"), "mixed120k"),
    "bundles": (setting("solver.bundling._LEAST_PROBLEMS", math.inf), "classes100x20"),
    "lines-on-demand": (setting("solver.decomposition._WHOLE", 0), "cadata"),
    "steps": (plan(shard_set_bytes=0), "flights100k"),
    "groups": (never("solver.grouping.pays"), "covtype100k"),
    "kept-lines": (never("runtime.worker.groups.keeps_lines"), "shifted150k"),
}


def fit(case, switch=nullcontext):
    problem = load(case)
    few = problem.first(3000)
    with switch(), warnings.catch_warnings(action="ignore"):
        estimator("dsvm", problem).fit(few.X, few.y)
        times, model = repeated(lambda: estimator("dsvm", problem).fit(problem.X, problem.y), 4)
    assert model.converged_
    return min(times), np.sum(model.objective_)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("switches", nargs="*", default=SWITCHES, help=" ".join(SWITCHES))
    parser.add_argument("--cases", nargs="+")
    given, usual = parser.parse_args(), cache(fit)
    print(hardware())
    header("Switched off", "Case", "With it, s", "Without, s", "Ratio")
    for name in given.switches:
        switch, case = SWITCHES[name]
        for each in given.cases or [case]:
            (on, objective), (off, other) = usual(each), fit(each, switch)
            assert abs(other / objective - 1) < 1e-5
            row(name, each, *(f"{it:.2f}" for it in (on, off, off / on)))


if __name__ == "__main__":
    main()
