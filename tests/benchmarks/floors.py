"""Fits beside what they cannot do without: compiling, and one pass of kernel values.

DSVM_DATA=... python -m tests.benchmarks.floors [compiling] [one_pass]
"""

import os
import subprocess
import sys
import tempfile

import numpy as np

from dsvm.kernels.functions import Kernel
from dsvm.kernels.products import Evaluator, Expansion
from dsvm.kernels.rows import Rows
from dsvm.kernels.threads import Threads, usable_cores
from tests import problems
from tests.benchmarks.speed import estimator
from tests.benchmarks.watch import header, row, run_parts, timed

FIRST_FIT = """
import sys, time, numpy as np, dsvm
X = np.random.default_rng(0).normal(size=(int(sys.argv[1]), int(sys.argv[2])))
model, start = dsvm.SVC(), time.perf_counter()
model.fit(X, X[:, 0] * X[:, 1] > 0)
print(f"{time.perf_counter() - start:.1f}")
"""


def compiling():
    """Two fresh processes, of which the first finds no compiled code."""
    header("Rows x columns", "First fit, s", "The next process's, s")
    for shape in ("500", "20"), ("5000", "200"):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-c", FIRST_FIT, *shape]
            variables = os.environ | {"NUMBA_CACHE_DIR": folder}
            times = (subprocess.check_output(command, env=variables, text=True) for _ in range(2))
            row(" x ".join(shape), *map(str.strip, times))


def one_pass():
    """The pass is dsvm's own tile loop, over rows x support vectors in float32."""
    header("Problem", "Fit, s", "One pass, s", "Ratio", "Kernel values, in passes")
    problem = problems.load("flights")
    estimator("dsvm", problem).fit(problem.X[:20_000], problem.y[:20_000])
    model, fit = timed(estimator("dsvm", problem).fit, problem.X, problem.y)
    assert model.converged_
    rows = Rows.of(problem.X)
    expansion = Expansion.single(rows[model.support_], model.dual_coef_[0])
    evaluator = Evaluator(Kernel("rbf", problem.params["gamma"]), expansion, np.float32)
    _, once = timed(evaluator, rows, Threads(usable_cores()))
    passes = sum(it.entries for it in model.history_) / evaluator.computed
    row("flights", *(f"{it:.1f}" for it in (fit, once, fit / once, passes)))


if __name__ == "__main__":
    run_parts(__doc__, compiling, one_pass)
