"""Fit and prediction times of dsvm beside scikit-learn-intelex and scikit-learn.

    DSVM_DATA=... python -m tests.benchmarks.speed [CASE ...] [--tools TOOL ...] [--seconds 10]

Each tool runs each case in a fresh process, on all cores, after a small fit that loads its code.
A fit is repeated up to five times, until `--seconds` have passed. Peers get a 4 GB kernel cache.
A case is a problem, with any of the changes :poly :linear :ovo :csr, or a budget such as :1GB. The
limit is the time of one bare float32 GEMM over rows x support vectors x columns.
"""

import argparse
import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from os import getpid
from statistics import median
from types import SimpleNamespace

import numpy as np
from scipy import sparse

from tests import oracle, problems
from tests.benchmarks.watch import hardware, header, peaks, row

TOOLS = ("dsvm", "intelex64", "intelex32", "sklearn", "liblinear")
CASES = (
    *("ijcnn1", "a9a", "cadata", "w8a", "shirt20k", "noise50k", "letter", "fashion20k"),
    *("letter:ovo", "fashion20k:ovo", "ijcnn1:poly", "a9a:poly", "ijcnn1:linear", "a9a:linear"),
    *("w8a:csr", "news20:ovo", "news20:ovo:1GB", "covtype10k", "covtype100k"),
    *("shirt20k-rotated", "noise12k", "noise12k:40MB", "noise12k-nu", "noise12k-nu:40MB"),
    *("classes90x8", "classes100x20", "classes100x200", "classes200x12:600MB"),
    *("news20:linear", "embeddings200k"),
    *(f"mixed120k{it}" for it in ("", "-hashed", "-rare", "-C100", "-counts")),
)
TOO_SLOW = {("covtype100k", "sklearn")}  # unless asked for by name
_GEMM_BLOCK = 2048


@dataclass(frozen=True)
class Result:
    fits: list
    prediction: float
    score: float
    scans: int | None
    primal: float | None  # of a linear model
    model: SimpleNamespace  # what the oracle reads
    peak: int = 0


def load(case):
    name, *changes = case.split(":")
    problem = problems.load(name)
    params = dict(problem.params)
    for change in changes:
        if change == "csr":
            problem = problem.as_csr()
        elif change == "ovo":
            params["multiclass"] = "ovo"
        elif change.endswith("B"):
            params["memory"] = change
        else:
            params |= {"kernel": change, "C": 1}
    return replace(problem, params=params)


def estimator(tool, problem):
    params = dict(problem.params)
    if tool == "liblinear":
        from sklearn.svm import LinearSVC

        return LinearSVC(loss="hinge", tol=1e-3, C=params["C"], random_state=0)
    if tool == "dsvm":
        import dsvm as library
    else:
        params.pop("multiclass", None)
        params.pop("memory", None)
        params.pop("max_time", None)
        params["cache_size"] = 4096
        if tool == "sklearn":
            import sklearn.svm as library
        else:
            import sklearnex.svm as library
    name = "SVR" if problem.regression else "NuSVC" if "nu" in params else "SVC"
    return getattr(library, name)(**params)


def repeated(action, seconds):
    times = []
    while len(times) < 5 and sum(times) < seconds:
        start = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - start)
    return times, result


def primal(model, problem):
    """|w|^2 / 2 + C sum(hinge), summed over the problems of one-vs-rest."""
    if problem.params.get("kernel") != "linear" or problem.regression:
        return None
    w = model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_
    signs = np.where(problem.y[:, None] == model.classes_[-len(w) :], 1, -1)
    slack = np.maximum(0, 1 - signs * (problem.X @ w.T + model.intercept_))
    return np.square(w).sum() / 2 + problem.params["C"] * slack.sum()


def peers(problem):
    """On wide linear problems the kernel solvers would take hours."""
    if problem.params.get("kernel") == "linear" and problem.X.shape[1] > 400:
        return "dsvm", "liblinear"
    return TOOLS[:-1]


def measure(tool, problem, seconds):
    warnings.simplefilter("ignore")  # LIBLINEAR's too, that it has not converged
    dtype = np.float32 if tool == "intelex32" else problem.X.dtype
    X, X_test = problem.X.astype(dtype, copy=False), problem.X_test.astype(dtype, copy=False)
    step = max(1, len(problem.y) // (5000 if tool == "dsvm" else 1000))
    estimator(tool, problem).fit(X[::step], problem.y[::step]).predict(X_test[:5000:10])
    fits, model = repeated(lambda: estimator(tool, problem).fit(X, problem.y), seconds)
    predictions, predicted = repeated(lambda: model.predict(X_test), seconds / 4)
    names = "kernel", "gamma", "degree", "coef0", "C", "nu", "epsilon"
    names += "classes_", "support_", "dual_coef_", "intercept_"
    kept = SimpleNamespace(**{it: getattr(model, it) for it in names if hasattr(model, it)})
    if "nu" in problem.params:  # its answer is that of the SVC whose C is its largest coefficient
        kept.C = np.abs(kept.dual_coef_).max()
    scans = model.n_iter_ + 1 if tool == "dsvm" else None
    return Result(
        fits, median(predictions), problem.score(predicted), scans, primal(model, problem), kept
    )


def in_fresh_process(function, *arguments):
    """The function's result, and the peak memory of its process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pid = pool.submit(getpid).result()
        with peaks(pid, every=0.05) as seen:
            result = pool.submit(function, *arguments).result()
    return result, seen[pid]


def gemm_seconds(rows, vectors, columns):
    left = np.ones((_GEMM_BLOCK, columns), np.float32)
    right, out = left.T.copy(), np.empty((_GEMM_BLOCK, _GEMM_BLOCK), np.float32)
    times, _ = repeated(lambda: np.matmul(left, right, out=out), 1)
    return min(times) * rows * vectors / _GEMM_BLOCK**2


def report(case, tool, problem, result, ours):
    model, fit = result.model, median(result.fits)
    objective = gap = limit = ""
    classes = len(getattr(model, "classes_", ()))
    dual = tool != "liblinear"  # which gives no multipliers
    if dual and (classes <= 2 or (tool == "dsvm" and "multiclass" not in problem.params)):
        found = oracle.certificate(model, problem.X, problem.y)
        objective, gap = f"{found.objective:.2f}", f"{found.gap:.4f}"
    if tool == "dsvm" and model.kernel != "linear" and not sparse.issparse(problem.X):
        rows, columns = problem.X.shape
        limit = f"{fit / gemm_seconds(rows, len(model.support_), columns):.1f}"
    row(
        case,
        tool,
        f"{fit:.2f} ({min(result.fits):.2f}-{max(result.fits):.2f}, {len(result.fits)})",
        f"{fit / median(ours.fits):.1f}" if ours and tool != "dsvm" else "",
        f"{result.peak / 1e6:.0f}",
        objective,
        gap,
        "" if result.primal is None else f"{result.primal:.2f}",
        f"{result.score:.4f}",
        f"{result.prediction:.3f}",
        result.scans or "",
        limit,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--tools", nargs="+", choices=TOOLS)
    parser.add_argument("--seconds", type=float, default=10)
    given = parser.parse_args()
    print(hardware())
    times = "Fit, s: median (range, runs)", "x dsvm"
    answer = "Objective", "Gap", "Primal", "Score"
    header("Case", "Tool", *times, "Peak MB", *answer, "Predict, s", "Scans", "x limit")
    for case in given.cases:
        problem, ours = load(case), None
        for tool in given.tools or [it for it in peers(problem) if (case, it) not in TOO_SLOW]:
            result, peak = in_fresh_process(measure, tool, problem, given.seconds)
            ours = result if tool == "dsvm" else ours
            report(case, tool, problem, replace(result, peak=peak), ours)


if __name__ == "__main__":
    main()
