"""Time the search beside GridSearchCV over scikit-learn's SVC, on ijcnn1 and the same cores.

    DSVM_DATA=... python -m tests.benchmarks.tune [--rows 20000] [--workers N]

Each side's time covers starting its processes, the search and the refit. dsvm's is that of the
whole command, from a Zarr store. Each choice is scored on the test file.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time

from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.svm import SVC

import dsvm
from dsvm.kernels.threads import usable_cores
from tests import problems

GRID = {"C": [0.5, 2, 8, 32, 128], "gamma": [0.03125, 0.125, 0.5, 2, 8]}
FOLDS = 3
SPEED_UP, SCORE_LOSS = 5, 0.002  # the targets


def with_dsvm(problem, workers, *options):
    with tempfile.TemporaryDirectory() as folder:
        store, model = f"{folder}/data.zarr", f"{folder}/model.zarr"
        dsvm.ingest(problem.X, store, target=problem.y)
        command = [sys.executable, "-m", "dsvm", "tune", store, model, "--json", *options]
        command += ["-C", ",".join(map(str, GRID["C"])), f"--folds={FOLDS}", "--metric=accuracy"]
        command += ["--gamma", ",".join(map(str, GRID["gamma"])), f"--workers={workers}"]
        start = time.perf_counter()
        ended = subprocess.run(command, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if ended.returncode:
            sys.exit(ended.stderr)
        score = problem.score(dsvm.load(model).predict(problem.X_test))
    return seconds, json.loads(ended.stdout)["best"], score


def with_scikit_learn(problem, cores):
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0)
    start = time.perf_counter()
    search = GridSearchCV(SVC(cache_size=1000), GRID, cv=folds, n_jobs=cores)
    search.fit(problem.X, problem.y)
    seconds = time.perf_counter() - start
    return seconds, search.best_params_, problem.score(search.predict(problem.X_test))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--workers", type=int, default=usable_cores(), help="0: on threads")
    parser.add_argument(
        "--exhaustive", action="store_true", help="also time dsvm without subsamples"
    )
    given = parser.parse_args()
    problem, cores = problems.load("ijcnn1").first(given.rows), given.workers or usable_cores()
    dsvm.SVC(C=32, gamma=2).fit(problem.X[:5000], problem.y[:5000])  # fills Numba's cache on disk

    results = {"dsvm tune": with_dsvm(problem, given.workers)}
    if given.exhaustive:
        results["dsvm tune --exhaustive"] = with_dsvm(problem, given.workers, "--exhaustive")
    results["GridSearchCV"] = with_scikit_learn(problem, cores)
    print(f"{given.rows:,} rows of ijcnn1, 5 x 5 candidates, {FOLDS} folds, {cores} cores")
    for name, (seconds, best, score) in results.items():
        print(f"{name:24}{seconds:8.1f} s  C={best['C']:<5g} gamma={best['gamma']:<8g} {score:.5f}")
    (ours, _, our_score), (theirs, _, their_score) = results["dsvm tune"], results["GridSearchCV"]
    print(f"{theirs / ours:.1f} times as fast (target: {SPEED_UP})")
    print(f"test accuracy {our_score - their_score:+.5f} (target: at least -{SCORE_LOSS})")


if __name__ == "__main__":
    main()
