"""Compression's losses and time beside the fit's, and the latency of one row.

    DSVM_DATA=... python -m tests.benchmarks.serving [losses] [latencies]

The baseline is least squares on the exact decision values of up to 20,000 training rows, with
support vectors drawn at random. Latencies are medians, on one thread.
"""

import os
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel

import dsvm
from tests import problems
from tests.benchmarks.watch import header, row, run_parts, timed
from tests.estimators.helpers import values

VECTORS = {"flights100k": 1000, "a9a": 300, "cadata": 1000}


@cache
def models(name):
    """The exact model and the small one, each with its seconds."""
    problem = problems.load(name)
    model = (dsvm.SVR if problem.regression else dsvm.SVC)(**problem.params)
    model.fit(problem.X[:5000], problem.y[:5000]).compress(problem.X[:500], 10)  # compiles
    return timed(model.fit, problem.X, problem.y), timed(model.compress, problem.X, VECTORS[name])


def baseline(problem, exact, count):
    """Its decision values for the test rows."""
    drawn = np.random.default_rng(0).permutation(exact.support_vectors_)[:count]
    X = problem.X[:20_000]
    K = rbf_kernel(X, drawn, exact.gamma_)
    weights = np.linalg.lstsq(K.T @ K, K.T @ (values(exact, X) - exact.intercept_))[0]
    return rbf_kernel(problem.X_test, drawn, exact.gamma_) @ weights + exact.intercept_


def scores(problem, found):
    y = problem.y_test
    if problem.regression:
        return {"R2": r2_score(y, found)}
    return {"Accuracy, %": 100 * np.mean(np.sign(found) == y), "ROC AUC": roc_auc_score(y, found)}


def losses():
    header(
        "Problem", "Vectors", "Fit, s", "Compress, s", "Score", "Exact", "Lost", "Baseline loses"
    )
    for name, count in VECTORS.items():
        problem, ((exact, fitting), (small, compressing)) = problems.load(name), models(name)
        best, ours = (scores(problem, values(it, problem.X_test)) for it in (exact, small))
        theirs = scores(problem, baseline(problem, exact, count))
        sizes = f"{len(small.support_):,} of {len(exact.support_):,}"
        first = name, sizes, f"{fitting:.1f}", f"{compressing:.1f}"
        for score, value in best.items():
            figures = value, value - ours[score], value - theirs[score]
            row(*first, score, *(f"{it:.4f}" for it in figures))
            first = [""] * len(first)


def milliseconds(predict, X):
    return f"{1000 * np.median([timed(predict, one[None])[1] for one in X[:300]]):.3f}"


def through_onnx(model):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        dsvm.to_onnx(model, path := Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(path, options)
    return lambda X: session.run(None, {"X": X})


def latencies():
    """The model of one vector shows what a call costs beyond its kernel values."""
    header("Problem", "Model", "Vectors", "dsvm, ms", "ONNX, ms", "scikit-learn, ms")
    for name in VECTORS:
        X, ((exact, _), (small, _)) = problems.load(name).X_test, models(name)
        kinds = {"exact": exact, "compressed": small, "overhead": exact.compress(X[:100], 1)}
        for kind, model in kinds.items():
            ways = model.predict, through_onnx(model), dsvm.to_sklearn(model).predict
            row(name, kind, f"{len(model.support_):,}", *(milliseconds(it, X) for it in ways))


if __name__ == "__main__":
    run_parts(__doc__, losses, latencies)
