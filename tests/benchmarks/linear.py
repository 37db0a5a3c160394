"""The linear kernel on all of covtype at C = 1, beside LinearSVC(loss="hinge").

    DSVM_DATA=... python -m tests.benchmarks.linear

LinearSVC has no certificate, so it is run with ever smaller tolerances, until its primal objective
is within 1e-5 of dsvm's. It also penalises the intercept, which keeps it a little above.
"""

import time
import warnings

import numpy as np
from sklearn.svm import LinearSVC

import dsvm
from tests import oracle, problems
from tests.benchmarks.watch import hardware, header, row

CLOSE = 1e-5


def timed(model, problem):
    """The seconds of the fit, and the primal objective."""
    start = time.perf_counter()
    model.fit(problem.X, problem.y)
    seconds, w = time.perf_counter() - start, model.coef_[0]
    slack = np.maximum(0, 1 - problem.y * (problem.X @ w + model.intercept_))
    return seconds, w @ w / 2 + slack.sum()


def main():
    warnings.simplefilter("ignore")  # LinearSVC's, that it has not converged
    problem, model = problems.load("covtype"), dsvm.SVC(kernel="linear")
    model.fit(problem.X[:5000], problem.y[:5000])
    print(hardware())
    header("Tool", "Seconds", "Primal objective", "Above dsvm's", "Gap")
    seconds, ours = timed(model, problem)
    gap = oracle.certificate(model, problem.X, problem.y).gap
    row("dsvm", f"{seconds:.2f}", f"{ours:.2f}", "", f"{gap:.4f}")
    for tol in (1, 0.3, 0.1, 0.03, 0.01, 1e-3):
        peer = LinearSVC(loss="hinge", tol=tol, max_iter=100_000, random_state=0)
        seconds, theirs = timed(peer, problem)
        above = theirs / ours - 1
        row(f"LinearSVC, tol={tol:g}", f"{seconds:.2f}", f"{theirs:.2f}", f"{above:.1e}", "")
        if above < CLOSE:
            break


if __name__ == "__main__":
    main()
