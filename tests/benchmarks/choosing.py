"""What one command gives: `dsvm tune` with only the task, the metric and a time, beside boosting.

    DSVM_DATA=... python -m tests.benchmarks.choosing [PROBLEM[:ROWS] ...] [--seconds 90]

Times are those of the whole command, from a Zarr store. Scores are those of the test rows. The
peer is scikit-learn's HistGradientBoosting with its defaults, and with balanced classes under
balanced accuracy. With --seconds 0 there is no limit.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial

from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import get_scorer

import dsvm
from tests import problems
from tests.benchmarks.watch import hardware, header, row, timed

METRICS = {
    "cover7": "accuracy",
    "late": "balanced_accuracy",
    "elevation": "r2",
    "letter": "accuracy",
    "a9a": "balanced_accuracy",
    "cadata": "r2",
}


def tuned(problem, metric, seconds, verbose):
    with tempfile.TemporaryDirectory() as folder:
        store, model = f"{folder}/data.zarr", f"{folder}/model.zarr"
        dsvm.ingest(problem.X, store, target=problem.y)
        command = [sys.executable, "-m", "dsvm", "tune", store, model, "--json", "--metric", metric]
        command += ["--task=regress"] * problem.regression + [f"--max-time={seconds}"] * bool(
            seconds
        )
        errors = None if verbose else subprocess.DEVNULL
        ended, took = timed(partial(subprocess.run, command, stdout=subprocess.PIPE, stderr=errors))
        assert ended.returncode == 0
        score = get_scorer(metric)(dsvm.load(model), problem.X_test, problem.y_test)
    return json.loads(ended.stdout), took, score


def boosted(problem, metric):
    weights = "balanced" if metric == "balanced_accuracy" else None
    peer = HistGradientBoostingClassifier(class_weight=weights, random_state=0)
    peer = HistGradientBoostingRegressor(random_state=0) if problem.regression else peer
    _, seconds = timed(peer.fit, problem.X, problem.y)
    return get_scorer(metric)(peer, problem.X_test, problem.y_test), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", nargs="*", default=METRICS)
    parser.add_argument("--seconds", type=float, default=90)
    parser.add_argument("--verbose", action="store_true", help="Show the search as it goes.")
    given = parser.parse_args()
    print(hardware())
    header(
        "Problem",
        "Metric",
        "Score",
        "Seconds",
        "Rows",
        "Candidates",
        "Best",
        "Boosting",
        "Its seconds",
    )
    for case in given.problems:
        name, _, rows = case.partition(":")
        problem = problems.load(name).first(int(rows) if rows else None)
        metric = METRICS.get(name, "r2" if problem.regression else "accuracy")
        found, seconds, score = tuned(problem, metric, given.seconds, given.verbose)
        assert found["converged"]
        for it in found["candidates"] if given.verbose else ():
            print({name: value for name, value in it.items() if name != "folds"}, file=sys.stderr)
        peer = (float("nan"),) * 2 if sparse.issparse(problem.X) else boosted(problem, metric)
        best = ", ".join(f"{name} {value}" for name, value in found["best"].items())
        figures = f"{score:.4f}", f"{seconds:.0f}", f"{found['rows']:,}", len(found["candidates"])
        row(case, metric, *figures, best, f"{peer[0]:.4f}", f"{peer[1]:.1f}")


if __name__ == "__main__":
    main()
