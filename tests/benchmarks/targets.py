"""Time one fit of ten targets beside ten fits of one, on threads in this process.

    DSVM_DATA=... python -m tests.benchmarks.targets [--rows 10000]

The labels are the first ten classes of a problem, each against the rest. The outputs are ten pixels
of an image, regressed on the others.
"""

import argparse
import time

import numpy as np

from dsvm import SVC, SVR
from tests import problems

TARGETS = 10
SHARE = 0.5  # the target: of the separate fits' time


def cases(rows):
    for name in "fashion20k", "letter":
        problem = problems.load(name).first(rows)
        Y = problem.y[:, None] == np.unique(problem.y)[:TARGETS]
        yield f"{name}, labels", SVC(**problem.params), problem.X, Y
    problem = problems.load("fashion20k").first(rows // 2)
    pixels = np.linspace(100, 700, TARGETS).astype(int)
    X, Y = np.delete(problem.X, pixels, axis=1), problem.X[:, pixels]
    yield "fashion20k, outputs", SVR(gamma=problem.params["gamma"]), X, Y


def timed(model, X, labels):
    """The faster of two runs: the first pays for compiling, and for memory never touched before."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        objectives = np.ravel([model.fit(X, y).objective_ for y in labels])
        seconds.append(time.perf_counter() - start)
    return min(seconds), objectives


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000)
    print(f"{'':22}{'rows':>7}{'one fit':>10}{'ten fits':>10}{'share':>7}  objectives differ by")
    for name, model, X, Y in cases(parser.parse_args().rows):
        (together, ours), (apart, theirs) = timed(model, X, [Y]), timed(model, X, Y.T)
        print(
            f"{name:22}{len(X):7,}{together:8.1f} s{apart:8.1f} s{together / apart:7.2f}"
            f"  {np.abs(ours / theirs - 1).max():.0e}"
        )
    print(f"The target is a share of at most {SHARE}.")


if __name__ == "__main__":
    main()
