import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC

from tests.ingestion.readers.stored import read_back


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


def test_weights_in_a_numpy_file_go_with_libsvm_text(dsvm, here):
    (here / "a.svm").write_text("1 1:1\n0 1:1\n1 1:1\n0 2:1\n")
    np.save("w.npy", [1, 30, 1, 1])
    dsvm.json("ingest", "a.svm", "a.zarr", "--weights", "w.npy")
    assert read_back("a.zarr")[1].weight.tolist() == [1, 30, 1, 1]
    dsvm.train("a.svm", "m.zarr", "--weights", "w.npy")
    scores = dsvm.json("evaluate", "m.zarr", "a.svm", "--weights", "w.npy")
    assert scores["accuracy"] == pytest.approx(31 / 33)
