"""Small problems of every kind beside LIBSVM, to find those on which dsvm is the slower.

    python -m tests.benchmarks.sweep [awkward] [drawn]

A fit is late if it does not converge, or takes half a second longer than scikit-learn's. Both are
cut short, so that a hopeless case does not hold up the rest.
"""

import time
import warnings
from typing import NamedTuple

import numpy as np
import sklearn.svm
from scipy import sparse
from sklearn.datasets import load_breast_cancer, make_classification

import dsvm
from tests.benchmarks.watch import header, row, run_parts

DRAWS, WORST = 150, 20
GRACE, MOST_SECONDS, MOST_PEER_STEPS = 0.5, 15, 1_000_000


class Case(NamedTuple):
    data: str
    X: np.ndarray
    y: np.ndarray
    model: str
    params: dict


class Timing(NamedTuple):
    case: Case
    seconds: float
    rounds: int
    gap: float
    converged: bool
    peer_seconds: float
    peer_converged: bool

    @property
    def ratio(self):
        return self.seconds / (self.peer_seconds + GRACE)

    @property
    def late(self):
        return self.peer_converged and (self.ratio > 1 or not self.converged)


def timed(case):
    own = {"multiclass": "ovo"} if case.model.endswith("SVC") else {}
    ours = getattr(dsvm, case.model)(max_time=MOST_SECONDS, **own, **case.params)
    peer = getattr(sklearn.svm, case.model)(max_iter=MOST_PEER_STEPS, **case.params)
    seconds = []
    for model in (ours, peer):
        start = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model.fit(case.X, case.y)
        seconds.append(time.perf_counter() - start)
    found = int(np.max(ours.n_iter_)), np.max(ours.kkt_gap_), ours.converged_
    return Timing(case, seconds[0], *found, seconds[1], peer.fit_status_ == 0)


def show(timings):
    header("Data", "Model", "dsvm, s", "Rounds", "Gap", "LIBSVM, s", "Late")
    for it in timings:
        params = ", ".join(f"{name}={value}" for name, value in it.case.params.items())
        row(
            it.case.data,
            f"{it.case.model}({params})",
            f"{it.seconds:.2f}" + " (stopped)" * (not it.converged),
            it.rounds,
            f"{it.gap:.1g}",
            f"{it.peer_seconds:.2f}" + " (stopped)" * (not it.peer_converged),
            "yes" * it.late,
        )


def load_code():
    X, y = make_classification(2500, 5, random_state=0)
    for rows in (X, X[:200], sparse.csr_array(X * (X > 1))):
        for kernel in ("rbf", "linear"):
            dsvm.SVC(kernel=kernel).fit(rows, y[: rows.shape[0]])


def clouds(classes, rows, columns, random):
    y = np.arange(rows) % classes
    return random.normal(size=(classes, columns))[y] + random.normal(size=(rows, columns)), y


def awkward_cases():
    random, linear = np.random.default_rng(0), {"kernel": "linear"}
    yield Case("breast cancer", *load_breast_cancer(return_X_y=True), "SVC", linear | {"C": 10})
    X, y = make_classification(
        5000, 20, n_informative=10, n_redundant=0, flip_y=0.05, random_state=0
    )
    yield Case("5,000 x 20", X, y, "SVC", linear | {"C": 1e4})
    yield Case("... columns up to 1e5", X * np.logspace(0, 5, 20), y, "SVC", linear)
    yield Case("... each column twice", np.tile(X, 2), y, "SVC", linear | {"C": 100})
    times = 1.7e9 + random.uniform(0, 3e7, len(X))
    yield Case("... and Unix times", np.column_stack([X, times]), y, "SVC", linear)
    prices = 1e5 + 1e4 * (X[:, 0] + random.normal(size=len(X)))
    yield Case("... targets near 1e5", X, prices, "SVR", linear | {"C": 100})
    X, values = X[:500, :3] / 3, np.sin(X[:500, 0]) + 0.1 * random.normal(size=500)
    yield Case("500 x 3", X, values, "SVR", {"kernel": "poly", "degree": 50, "gamma": 0.2})
    yield Case("500 x 3", X, values, "NuSVR", {"nu": 1})
    for each in (20, 200):
        yield Case(f"100 classes of {each}", *clouds(100, 100 * each, 20, random), "SVC", {})
    hashed = sparse.random_array((1000, 20_000_000), density=2e-6, format="csr", rng=random)
    hashed.indices, hashed.indptr = hashed.indices.astype(np.int32), hashed.indptr.astype(np.int32)
    yield Case("1,000 x 20 million, sparse", hashed, np.arange(1000) % 2, "SVC", {"gamma": 0.1})


def drawn_case(seed):
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    model = pick("SVC", "SVC", "SVC", "SVR", "SVR", "NuSVC", "NuSVR", "OneClassSVM")
    rows, columns = pick(100, 500, 1500, 3000), pick(2, 10, 50, 300)
    classes = pick(2, 2, 5, 20) if model.endswith("SVC") else 2
    X, y = clouds(classes, rows, columns, random)
    if model.endswith("SVR"):
        y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * random.normal(size=rows)
    scaling = pick("plain", "plain", "uneven", "offset", "rounded")
    X = {"uneven": X * np.logspace(-1, 2, columns), "offset": X + 20, "rounded": X.round()}.get(
        scaling, X
    )
    params = {"kernel": pick("rbf", "rbf", "linear", "poly", "sigmoid")}
    if params["kernel"] != "linear":
        size = X.var(axis=0).sum() if params["kernel"] == "rbf" else np.square(X).sum(axis=1).mean()
        params["gamma"] = float(f"{pick(0.01, 1, 1, 10) / size:.1g}")
    if model in ("SVC", "SVR", "NuSVR"):
        params["C"] = pick(0.01, 1, 1, 100)
    if model not in ("SVC", "SVR"):
        params["nu"] = pick(0.1, 0.5, 0.9)
    data = f"{seed}: {rows:,} x {columns}, {scaling}" + f", {classes} classes" * (classes > 2)
    return Case(data, X, y, model, params)


def awkward():
    """Unscaled, repeated and hashed columns, extreme parameters, and very many classes."""
    load_code()
    show(map(timed, awkward_cases()))


def drawn():
    load_code()
    timings = []
    for seed in range(DRAWS):
        try:
            timings.append(timed(drawn_case(seed)))
        except ValueError as error:  # such as a nu that leaves no margin
            print(f"Draw {seed} was refused: {error}")
    show(sorted(timings, key=lambda it: (it.late, it.ratio), reverse=True)[:WORST])
    print(f"\n{sum(it.late for it in timings)} of {len(timings)} fits were late.")


if __name__ == "__main__":
    run_parts(__doc__, awkward, drawn)
