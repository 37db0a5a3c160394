"""A warm start beside a fresh fit, after a window of 200,000 flights has moved by a twentieth.

DSVM_DATA=... python -m tests.benchmarks.warm
"""

import tempfile
import time

import dsvm
from tests import problems
from tests.benchmarks.watch import hardware, header, row
from tests.runtime.scripted import total

BATCHES, ROWS = 20, 10_000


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
    main()
