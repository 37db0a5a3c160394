import numpy as np
import pandas as pd
from sklearn.svm import SVC


def test_every_command_takes_npy_files(dsvm, here):
    X = np.random.default_rng(0).normal(size=(80, 4)).astype("f4")
    y = np.where(X[:, 0] * X[:, 1] > 0, "same", "other")
    np.save("X.npy", X)
    np.save("y.npy", y)
    labels, oracle = ["--labels", "y.npy"], SVC(C=10).fit(X, y)
    assert dsvm.json("ingest", "X.npy", "store.zarr", *labels)["rows"] == 80
    dsvm.train("X.npy", "model", *labels, "-C", 10)
    dsvm.json("predict", "model", "X.npy", "out.csv")
    assert pd.read_csv("out.csv").iloc[:, -1].tolist() == oracle.predict(X).tolist()
    for data in ["X.npy", *labels], ["store.zarr"]:
        assert dsvm.json("evaluate", "model", *data)["accuracy"] == oracle.score(X, y)
    dsvm.json("tune", "X.npy", "tuned", *labels, "-C", 10, "--gamma", 0.3, "--workers", 0)
    assert "--labels y.npy" in dsvm.refusal("train", "X.npy", "y.npy", "model")
