"""Probabilities and thresholds from held-out rows, and all that then uses them."""

import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import dump_svmlight_file
from sklearn.frozen import FrozenEstimator

from dsvm import SVC, SVR, InputError, OneClassSVM, load
from tests.cli.tables import points
from tests.estimators.helpers import blobs

TRAIN, HELD = (points(600, 5, seed).eval("y = y == 4").astype({"y": int}) for seed in (0, 1))
X, y = HELD[[*"abc"]], HELD["y"]


@pytest.fixture
def trained(dsvm, here):
    TRAIN.to_csv("train.csv", index=False)
    HELD.to_csv("held.csv", index=False)
    dsvm.train("train.csv", "m.zarr", "--target=y")
    return load("m.zarr")


@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_are_those_of_scikit_learns_calibration(classes):
    X, y = blobs(900, classes=classes)
    model = SVC().fit(X[:300], y[:300])
    ours = model.calibrate(X[300:], y[300:])
    theirs = CalibratedClassifierCV(FrozenEstimator(model), ensemble=False).fit(X[300:], y[300:])
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=2e-3)
    assert_array_equal(ours.predict(X), model.predict(X))
    assert not hasattr(model, "predict_proba")
    assert not hasattr(ours, "threshold_")


@pytest.mark.parametrize("rule", ["f1", "precision=0.9", "recall=0.95"])
def test_a_threshold_is_the_best_for_its_rule(rule):
    model = SVC().fit(TRAIN, "y").calibrate(X, y, threshold=rule)
    precision, recall, _ = metrics.precision_recall_curve(y, model.decision_function(X))
    found = metrics.precision_recall_fscore_support(y, model.predict(X), average="binary")
    if rule == "f1":
        assert found[2] == pytest.approx((2 * precision * recall / (precision + recall)).max())
    elif rule == "precision=0.9":
        assert (found[0] >= 0.9, found[1]) == (True, recall[precision >= 0.9].max())
    else:
        assert found[1] == recall[recall >= 0.95].min()
    assert_array_equal(model.predict(X), model.decision_function(X) > model.threshold_)


def test_every_command_and_export_uses_the_models_threshold(dsvm, trained):
    facts = dsvm.json("calibrate", "m.zarr", "held.csv", "m.zarr", "--threshold=recall=0.99")
    flags = trained.decision_function(X) > facts["threshold"]
    assert flags.sum() > 1.3 * trained.predict(X).sum()
    dsvm.json("predict", "m.zarr", "held.csv", "out.csv", "--probability")
    assert_array_equal((table := pd.read_csv("out.csv"))["prediction"], flags)
    recall = metrics.recall_score(y, flags)
    assert dsvm.json("evaluate", "m.zarr", "held.csv")["per_class"][1]["recall"] == recall
    plain = dsvm.json("evaluate", "m.zarr", "held.csv", "--threshold=0")
    assert plain["accuracy"] == trained.score(X, y)
    score = metrics.balanced_accuracy_score(y, flags)
    assert f"is {score:.3g} on" in dsvm("report", "m.zarr", "r.html", "--data=held.csv")[1]
    for name in "m.onnx", "m.pkl", "m.txt":
        dsvm.json("export", "m.zarr", name)
    twin = pickle.loads(Path("m.pkl").read_bytes())
    served = onnxruntime.InferenceSession("m.onnx").run(None, {"X": X.to_numpy()})
    for labels, chances in served, (twin.predict(X), twin.predict_proba(X)):
        assert_array_equal(labels, flags)
        assert_allclose(chances[:, 1], table["probability_1"], atol=1e-9)
    if shutil.which("svm-predict"):
        dump_svmlight_file(X, y, "rows.txt", zero_based=False)
        subprocess.run(["svm-predict", "-q", "rows.txt", "m.txt", "out.txt"], check=True)
        assert_array_equal(np.loadtxt("out.txt"), flags)


def test_rows_can_be_cut_at_a_probability(dsvm, trained):
    command = ["predict", "m.zarr", "held.csv", "out.csv"]
    assert "dsvm calibrate" in dsvm.refusal(*command, "--probability-threshold=0.05")
    assert "overlap" in dsvm("calibrate", "m.zarr", "train.csv", "m.zarr")[2]
    assert "overlap" not in dsvm("calibrate", "m.zarr", "held.csv", "m.zarr")[2]
    assert "--probability-threshold 0.05" in dsvm(*command, "--probability", "--threshold=0.05")[2]
    dsvm.json(*command, "--probability", "--probability-threshold=0.05")
    table = pd.read_csv("out.csv")
    assert_array_equal(table["prediction"], table["probability_1"] > 0.05)


def test_each_label_and_a_one_class_model_get_thresholds_of_their_own():
    tags = pd.DataFrame({"high": y, "left": X["a"] + X["c"] < 0}).astype(int)
    model = SVC().fit(X[:300], tags[:300]).calibrate(X[300:], tags[300:], "recall=1")
    assert (model.predict(X[300:]) >= tags[300:]).all().all()
    assert [it.threshold_ for it in model.estimators_] == model.threshold_.tolist()
    odd = np.hypot(X["a"], X["b"]) > 2.3
    model = OneClassSVM().fit(TRAIN[[*"abc"]]).calibrate(X, odd, "recall=0.8")
    assert 0.8 <= (model.predict(X)[odd] < 0).mean() < 0.85


def test_what_cannot_be_calibrated_is_refused():
    model = SVC().fit(X, y)
    for arguments, words in (
        ((X, y, "recall=2"), "precision=P"),
        ((X, 1 - y, "precision=0.99"), "the most is"),
        ((X[y == 0], y[y == 0]), 'No row has the label "1"'),
        ((X, y + 1), "none of the model's classes"),
    ):
        with pytest.raises(InputError, match=words):
            model.calibrate(*(it + 1e-3 if it is X else it for it in arguments))
    with pytest.raises(InputError, match="has 3 classes"):
        SVC().fit(*blobs(classes=3)).calibrate(*blobs(classes=3), "f1")
    assert not hasattr(SVR(), "calibrate")


def test_the_stored_samples_with_a_threshold_and_with_scaled_targets_open():
    samples = Path(__file__).parents[1] / "samples"
    cut, scaled = (load(samples / f"model-4-{it}.zarr") for it in ("threshold", "scaled"))
    assert cut.predict(X)[y == 1].all()
    assert not (cut.decision_function(X)[y == 1] > 0).all()
    assert scaled.score(X, 1e5 * (3 + X["b"])) > 0.9
