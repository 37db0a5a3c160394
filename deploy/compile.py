"""Compiles dsvm's loops ahead of the first job, by small fits in each of the usual ways.

The code is for this kind of processor. On another kind, the first fit compiles again.
"""

import numpy as np

import dsvm


def main() -> None:
    random = np.random.default_rng(0)
    for dtype in np.float32, np.float64:
        X = random.normal(size=(5000, 410)).astype(dtype)
        noisy = X[:, 0] * X[:, 1] + random.normal(size=len(X)) > 0
        fits = [
            (dsvm.SVC(), X, noisy),  # with a cache
            (dsvm.SVC(gamma=30), X[:, :3], noisy),  # in groups
            (dsvm.SVC(multiclass="ovo"), X[:200] * (X[:200] > 1), np.arange(200) % 8),  # sparse
            (dsvm.SVC(kernel="linear"), X[:, :20], noisy),  # in passes
            (dsvm.SVC(kernel="linear"), X, X[:, 0] > 0),  # by descent
        ]
        for model, rows, labels in fits:
            model.fit(rows, labels).predict(rows[:100])
            model.predict(rows[:1])


if __name__ == "__main__":
    main()
