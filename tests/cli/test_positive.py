"""Thresholds and one-sided scores are of one class in every command, which each of them names."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, f1_score, recall_score

from dsvm import SVC, InputError, SearchCV, load
from dsvm.model.classes import positive_of
from dsvm.model.stored import from_stored, to_stored


def payments(seed, rows=1500):
    random = np.random.default_rng(seed)
    fraud = random.random(rows) < 0.05
    X = random.normal(size=(rows, 2)) + 1.5 * fraud[:, None]
    return pd.DataFrame(X, columns=[*"ab"]).assign(y=np.where(fraud, "fraud", "legit"))


HELD = payments(1)


@pytest.fixture
def model(dsvm, here):
    payments(0).to_csv("train.csv", index=False)
    HELD.to_csv("held.csv", index=False)
    found = dsvm.train("train.csv", "m.zarr", "--target=y", "--class-weight=balanced")
    assert found["positive"] == "fraud"
    return load("m.zarr")


@pytest.mark.parametrize(
    ("classes", "weights", "expected"),
    [
        ([0, 1], [1, 9], 1),
        ([-1.0, 1.0], [1, 9], 1),
        ([1, 2], [9, 1], 0),
        ([False, True], [1, 9], 1),
        (["NO", "Yes"], [1, 9], 1),
        (["fraud", "legit"], [1, 9], 0),
        (["ham", "spam"], [9, 1], 1),
        ([2, 4], [5, 5], 1),
    ],
)
def test_it_is_1_true_or_yes_and_else_the_rarer_class(classes, weights, expected):
    assert positive_of(np.array(classes), np.array(weights)) == expected


@pytest.mark.parametrize("given", [None, "legit"])
def test_a_threshold_is_for_that_class_and_decision_values_keep_their_sign(dsvm, model, given):
    label, option = given or "fraud", ["--positive", given] if given else []
    found = dsvm.json(
        "calibrate", "m.zarr", "held.csv", "c.zarr", "--threshold=recall=0.9", *option
    )
    served = load("c.zarr")
    assert found["positive"] == served.positive_ == label
    assert 0.9 <= recall_score(HELD.y, served.predict(HELD), pos_label=label) < 0.92
    np.testing.assert_array_equal(served.decision_function(HELD), model.decision_function(HELD))
    twin = model.calibrate(HELD, "y", "recall=0.9", positive=given)
    assert twin.threshold_ == pytest.approx(served.threshold_)
    dsvm.json(
        "predict", "c.zarr", "held.csv", "p.csv", "--probability", "--probability-threshold=0.3"
    )
    table = pd.read_csv("p.csv")
    assert ((table[f"probability_{label}"] > 0.3) == (table.prediction == label)).all()


@pytest.mark.parametrize("given", [None, "legit"])
def test_scores_are_of_that_class(dsvm, model, given):
    label, option = given or "fraud", ["--positive", given] if given else []
    found, true = dsvm.json("evaluate", "m.zarr", "held.csv", *option), HELD.y == label
    scores = model.decision_function(HELD) * (1 if given else -1)
    assert found["positive"] == label
    assert found["f1"] == pytest.approx(f1_score(true, model.predict(HELD) == label))
    assert found["average_precision"] == pytest.approx(average_precision_score(true, scores))
    best = found["best_thresholds"]["f1"]
    cut = dsvm.json("evaluate", "m.zarr", "held.csv", f"--threshold={best['threshold']}", *option)
    assert cut["f1"] == pytest.approx(best["score"])
    dsvm.json("report", "m.zarr", "r.html", "--data=held.csv", *option)
    assert f'The positive class is "{label}"' in Path("r.html").read_text()
    command = ["tune", "train.csv", "t.zarr", "--target=y", "--metric=f1", "-C1", "--gamma=0.5"]
    tuned = dsvm.json(*command, "--workers=0", *option)
    assert (tuned["positive"], tuned["score"] > 0.9) == (label, bool(given))
    search = SearchCV(SVC(), {"C": [1], "gamma": [0.5]}, "f1", positive=given).fit(payments(0), "y")
    assert search.best_score_ == pytest.approx(tuned["score"])
    assert search.score(HELD, "y") == pytest.approx(f1_score(true, search.predict(HELD) == label))


def test_a_model_that_keeps_no_positive_class_takes_the_rarer_of_the_rows(model):
    fields, arrays = to_stored(model.model_)
    del fields["positive"]
    model.model_ = from_stored(json.loads(json.dumps(fields)), arrays, model.support_vectors_, None)
    assert model.calibrate(HELD, "y", "f1").positive_ == "fraud"


def test_a_label_that_is_no_class_is_refused(dsvm, model):
    assert '"fraud", "legit"' in dsvm.refusal("evaluate", "m.zarr", "held.csv", "--positive=1")
    with pytest.raises(InputError, match="one of two classes"):
        SearchCV(SVC(), positive=1).fit(np.eye(9), np.arange(9) % 3)


def test_too_few_rows_of_a_class_are_refused_and_the_served_model_stays(dsvm, model):
    HELD.drop(HELD.index[HELD.y == "fraud"][1:]).to_csv("few.csv", index=False)
    before = dsvm.json("inspect", "m.zarr")
    err = dsvm.refusal("calibrate", "m.zarr", "few.csv", "m.zarr", "--threshold=recall=0.9")
    assert 'Only 1 row has the label "fraud". Give at least 10' in err
    assert dsvm.json("inspect", "m.zarr") == before
