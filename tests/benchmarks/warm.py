"""A warm start beside a fresh fit, after a window of 200,000 flights has moved by a twentieth.

DSVM_DATA=... python -m tests.benchmarks.warm [paths]

With `paths`, it times smaller problems in memory: along paths of C, and after more rows.
"""

import sys
import tempfile
import time

import dsvm
from tests import problems
from tests.benchmarks.watch import hardware, header, row
from tests.runtime.scripted import total

BATCHES, ROWS = 20, 10_000


def seconds(options, X, y, fits):
    """Without a warm start and with one. A fit is its C and its rows; the first is not timed."""
    found = []
    for warm in False, True:
        model, ends = dsvm.SVC(**options, warm_start=warm), []
        for C, rows in fits:
            model.set_params(C=C).fit(X[:rows], y[:rows])
            ends.append(time.perf_counter())
        found.append(f"{ends[-1] - ends[0]:.2f}")
    return " and ".join(found)


def paths():
    print(hardware())
    header("Problem", "C times 4", "C times 1.2", "More rows")
    for name, rows in ("ijcnn1", 20_000), ("a9a", 32_561), ("flights", 30_000):
        problem = problems.load(name)
        C = problem.params["C"]
        ways = [[(C / step**power, rows) for power in (3, 2, 1, 0)] for step in (4, 1.2)]
        ways.append([(C, rows * 20 // 21), (C, rows)])
        times = (seconds(problem.params, problem.X, problem.y, it) for it in ways)
        row(f"{name}, {rows:,} rows", *times)


def main():
    problem = problems.load("flights")
    model = dsvm.SVC(**problem.params)
    with tempfile.TemporaryDirectory() as store:
        for at in range(BATCHES + 1):
            if at == BATCHES:
                model.fit(store)
            cut = slice(at * ROWS, (at + 1) * ROWS)
            dsvm.ingest(problem.X[cut], store, target=problem.y[cut], append=True)
        dsvm.remove(store, "1")
        print(hardware())
        header("Start", "Seconds", "Scans", "Kernel values, 1e9", "Objective")
        for warm in True, False:
            start = time.perf_counter()
            model.set_params(warm_start=warm).fit(store)
            seconds, values = time.perf_counter() - start, total(model, "entries") / 1e9
            assert model.converged_
            figures = (
                f"{seconds:.1f}",
                model.n_iter_ + 1,
                f"{values:.0f}",
                f"{model.objective_:.2f}",
            )
            row("warm" if warm else "fresh", *figures)


if __name__ == "__main__":
    paths() if "paths" in sys.argv else main()
