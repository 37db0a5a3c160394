"""The linear kernel on long, narrow rows in memory at C = 1, beside LinearSVC(loss="hinge").

    DSVM_DATA=... python -m tests.benchmarks.linear [covtype] [long2m]

LinearSVC has no certificate, and penalises the intercept. It runs with its default limit of 1,000
sweeps, and is judged by its primal objective.
"""

import time
import warnings

import numpy as np
from sklearn.svm import LinearSVC

import dsvm
from tests import oracle, problems
from tests.benchmarks.watch import header, row, run_parts


def timed(model, problem):
    """The seconds of the fit, and the primal objective."""
    start = time.perf_counter()
    model.fit(problem.X, problem.y)
    seconds, w = time.perf_counter() - start, model.coef_[0]
    slack = np.maximum(0, 1 - problem.y * (problem.X @ w + model.intercept_))
    return seconds, w @ w / 2 + slack.sum()


def compare(name):
    warnings.simplefilter("ignore")  # LinearSVC's, that it has not converged
    problem, model = problems.load(name), dsvm.SVC(kernel="linear")
    model.fit(problem.X[:50_000], problem.y[:50_000])
    header(name, "Seconds", "Primal objective", "Gap")
    seconds, ours = sorted(timed(model, problem) for _ in range(3))[1]
    gap = oracle.certificate(model, problem.X, problem.y).gap
    row("dsvm", f"{seconds:.2f}", f"{ours:.2f}", f"{gap:.4f}")
    seconds, theirs = timed(LinearSVC(loss="hinge", random_state=0), problem)
    row("LinearSVC", f"{seconds:.2f}", f"{theirs:.2f}", "")


def covtype():
    compare("covtype")


def long2m():
    compare("long2m")


if __name__ == "__main__":
    run_parts(__doc__, covtype, long2m)
