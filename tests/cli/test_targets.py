"""Several targets, rows without a label, samples and warm starts, from the command line."""

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics, svm
from sklearn.multiclass import OneVsRestClassifier

from dsvm import SVC, ingest, load
from dsvm.inputs.sources import open_source
from dsvm.model.parameters import Parameters
from dsvm.training import samples
from dsvm.training.train import Run
from tests.cli.tables import points
from tests.estimators.helpers import tagged

X, TAGS, NUMBERS = tagged(300)
NAMES = ["red", "round", "rare"]
TARGETS = [word for name in NAMES for word in ("--target", name)]


def table(Y):
    return pd.DataFrame(X, columns=[*"abcd"]).join(pd.DataFrame(Y, columns=NAMES))


def test_labels_are_trained_predicted_and_scored(dsvm, here):
    table(TAGS > 0).to_csv("tags.csv", index=False)
    trained = dsvm.train("tags.csv", "model", *TARGETS, "--probability")
    assert (trained["target"], len(trained["objective"])) == (NAMES, 3)
    assert dsvm.json("verify", "model", "tags.csv")["converged"]
    assert dsvm("report", "model", "report.html")[0] == 0
    dsvm.json("predict", "model", "tags.csv", "out.parquet", "--decision", "--top", 2)
    out = pd.read_parquet("out.parquet")
    predicted, scores = (out[[f"{it}_{n}" for n in NAMES]] for it in ("prediction", "decision"))
    assert_array_equal(predicted, SVC().fit(X, TAGS > 0).predict(X), strict=True)
    assert_array_equal(out["top_1"], np.array(NAMES)[scores.to_numpy().argmax(axis=1)])
    assert_array_equal(out["top_2_score"], scores.median(axis=1))
    found = dsvm.json("evaluate", "model", "tags.csv", *TARGETS[2:], *TARGETS[:2])
    expected = {
        "subset_accuracy": metrics.accuracy_score(TAGS, predicted),
        "accuracy": 1 - metrics.hamming_loss(TAGS, predicted),
        "f1": metrics.f1_score(TAGS, predicted, average="macro"),
        "micro_f1": metrics.f1_score(TAGS, predicted, average="micro"),
        "roc_auc": metrics.roc_auc_score(TAGS, scores),
        "average_precision": metrics.average_precision_score(TAGS, scores),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    recalls = [each["recall"] for each in found["per_target"]]
    assert_allclose(recalls, metrics.recall_score(TAGS, predicted, average=None))
    assert "rare" in dsvm("evaluate", "model", "tags.csv")[1]
    assert "has 1 target" in dsvm.refusal("evaluate", "model", "tags.csv", "--target", "red")


def test_outputs_are_tuned_and_scored(dsvm, here):
    table(NUMBERS).to_parquet("rows.parquet")
    dsvm.json("ingest", "rows.parquet", "rows", *TARGETS)
    options = "--task", "regress", "--gamma", 0.2, "--epsilon", 0.1, "--workers", 0
    assert dsvm.json("tune", "rows", "model", "-C", "0.01,3", *options)["best"]["C"] == 3
    found, predicted = dsvm.json("evaluate", "model", "rows"), load("model").predict(X)
    each = metrics.root_mean_squared_error(NUMBERS, predicted, multioutput="raw_values")
    assert_allclose([it["rmse"] for it in found["per_target"]], each)
    assert found["r2"] == pytest.approx(metrics.r2_score(NUMBERS, predicted))


def test_a_searchs_score_is_the_mean_over_labels_and_folds(dsvm, here):
    rows, order = table(TAGS).assign(day=np.arange(len(X))), np.arange(len(X))
    rows.loc[:99, "rare"] = 0  # so the first fold trains on one class of it
    rows.to_csv("tags.csv", index=False)
    options = "-C", 3, "--gamma", 0.3, "--time", "day", "--folds", 2, "--tol", 1e-6
    options += "--class-weight", "none"
    found = dsvm.json("tune", "tags.csv", "model", *TARGETS, *options, "--workers", 0)
    scores = []
    for end in 100, 200:
        for y in rows[NAMES].to_numpy().T:
            test, predicted = order[end : end + 100], np.zeros(100)
            if y[:end].any():
                predicted = svm.SVC(C=3, gamma=0.3).fit(X[:end], y[:end]).predict(X[test])
            scores.append(metrics.balanced_accuracy_score(y[test], predicted))
    assert found["score"] == pytest.approx(np.mean(scores))


@pytest.mark.slow
def test_a_search_of_labels_starts_on_subsamples(dsvm, here):
    X, tags, _ = tagged(6100)
    ingest(X, "rows", target=np.ma.MaskedArray(tags, np.eye(len(X), 3)))
    options = "--kernel", "linear", "-C", "1e-6,1e-5,1e-4,0.001,0.01", "--missing", "drop"
    found = dsvm.json("tune", "rows", "model", *options, "--workers", 0)
    assert sorted({it["rows"] for it in found["candidates"]}) == pytest.approx([2030, 6100], 0.1)
    theirs = OneVsRestClassifier(svm.SVC(kernel="linear", C=found["best"]["C"]))
    predicted = theirs.fit(X[:4000], tags[:4000]).predict(X[4000:])
    scores = [*map(metrics.balanced_accuracy_score, tags[4000:].T, predicted.T)]
    assert found["score"] == pytest.approx(np.mean(scores), abs=0.02)
    assert found["score"] > 0.7  # the smallest C predicts one class, and scores 0.5


@pytest.mark.parametrize("labels", [[3, 7], ["no", "yes"], [False, True]])
def test_rows_without_a_label_are_ingested_left_out_and_predicted(dsvm, here, labels):
    y, gaps = np.array(labels, object)[TAGS[:, 0]], np.arange(len(X)) % 5 == 4
    rows = pd.DataFrame(X, columns=[*"abcd"]).assign(y=np.where(gaps, None, y))
    rows.to_csv("rows.csv", index=False)
    summary = dsvm.json("ingest", "rows.csv", "rows", "--target", "y")
    assert (summary["rows"], summary["columns"][4]["gaps"]) == (300, 60)
    assert "row 4: the label is empty" in dsvm.refusal("train", "rows", "model", "--workers", 0)
    refusal = dsvm.refusal("train", "rows.csv", "model", "--target", "y", "--workers", 0)
    assert '60 rows have no "y"' in refusal
    trained = dsvm.train("rows", "model", "--missing", "drop", "--gamma", 0.3, "--tol", 1e-6)
    assert [*map(repr, trained["classes"])] == [*map(repr, labels)]
    theirs = svm.SVC(gamma=0.3, tol=1e-6).fit(X[~gaps], y[~gaps].tolist())
    for data in "rows", "rows.csv":
        dsvm.json("predict", "model", data, "out.parquet")
        assert pd.read_parquet("out.parquet")["prediction"].tolist() == theirs.predict(X).tolist()
        found = dsvm.json("evaluate", "model", data)
        assert found["unscored_rows"] == 60
        assert found["accuracy"] == theirs.score(X[~gaps], y[~gaps].tolist())


def test_a_sample_is_seeded_stratified_and_the_same_held_or_read_again(tmp_path):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(20_000, 100)), np.repeat([0, 1, 2, np.nan], [12_000, 3998, 2, 4000])
    ingest(X, tmp_path / "rows", target=y)

    def drawn(seed, memory, size=8000):
        parameters = Parameters(missing="drop", random_state=seed)
        return samples.sampled(open_source(tmp_path / "rows"), size, parameters, Run(memory=memory))

    held, streamed, other = drawn(1, None), drawn(1, 40 * 10**6), drawn(2, None)
    assert (held.lazy, streamed.lazy) == (False, True)
    assert_array_equal(held.numbers, streamed.numbers)
    assert len(np.intersect1d(held.numbers, other.numbers)) == pytest.approx(4000, rel=0.05)
    assert np.bincount(y[held.numbers].astype(int)).tolist() == [6000, 1999, 1]
    assert np.bincount(y[drawn(1, None, 5).numbers].astype(int)).tolist() == [3, 1, 1]
    for sample in held, streamed:
        chunk = sample.part(1000, 7000).read()
        assert chunk.start == 1000
        assert_array_equal(chunk.X, X[held.numbers[1000:7000]])
        assert_array_equal(chunk.y, y[held.numbers[1000:7000]])


def test_a_samples_model_names_the_stores_rows_and_starts_the_whole_fit(dsvm, here, client):
    ingest(X, "rows", target=TAGS)
    cluster = "--scheduler", client.scheduler.address
    assert dsvm.json("train", here / "rows", "small", "--sample", 100, *cluster)["rows"] == 100
    small = load("small")
    assert_array_equal(small.support_vectors_, X[small.support_])
    assert dsvm.json("verify", "small", "rows", "--sample", 100)["converged"]
    tuned = dsvm.json("tune", "rows", "m", "--sample", 100, "-C", 1, "--gamma", 1, "--workers", 0)
    assert tuned["candidates"][0]["rows"] == tuned["rows"] == 100
    whole = dsvm.train("rows", "whole", "--warm-start", "small")
    assert_allclose(whole["objective"], SVC().fit(X, TAGS).objective_, 1e-5)


def test_a_warm_start_goes_on_after_an_append(dsvm, here, many_rounds):
    rows = points(5000)
    ingest(rows[:4950], "rows", target="y")
    dsvm.train("rows", "model", "--gamma", 0.5)
    ingest(rows[4950:], "rows", append=True)
    cold = dsvm.train("rows", "cold", "--gamma", 0.5)
    warm = dsvm.train("rows", "model", "--gamma", 0.5, "--warm-start", "model")
    assert warm["objective"] == pytest.approx(cold["objective"], rel=1e-6)
    assert load("model").history_[0].gap < load("cold").history_[0].gap
    other = "--task", "one-class", "--warm-start", "model", "--workers", 0, "--sample", 50
    assert "starts afresh" in dsvm("train", "rows", "other", *other)[2]


def test_top_gives_the_best_classes_with_their_scores(dsvm, here):
    points(classes=4).to_csv("rows.csv", index=False)
    dsvm.train("rows.csv", "model", "--target", "y", "--probability")
    for flag in "decision", "probability":
        dsvm.json("predict", "model", "rows.csv", "out.csv", "--top", 2, f"--{flag}")
        out = pd.read_csv("out.csv")
        scores = out[[f"{flag}_{label}" for label in range(4)]].to_numpy()
        assert_array_equal(out[["top_1", "top_2"]], np.argsort(-scores)[:, :2])
        assert_array_equal(out[["top_1_score", "top_2_score"]], -np.sort(-scores)[:, :2])
    assert "has 4" in dsvm.refusal("predict", "model", "rows.csv", "out.csv", "--top", 5)


def test_ids_keep_their_type(dsvm, here):
    rows = points().assign(
        key=np.arange(200) + 2**60, code=[f"{n:03}" for n in range(200)], shelf=np.int16(7)
    )
    rows["maybe"] = pd.array([*range(199), None], "Int64")
    rows.to_parquet("rows.parquet")
    names = ["key", "code", "shelf", "maybe"]
    ingest("rows.parquet", "rows", target="y", aside=names)
    dsvm.train("rows", "model")
    ids = [word for name in names for word in ("--id", name)]
    for data in "rows", "rows.parquet":
        dsvm.json("predict", "model", data, "out.parquet", *ids)
        out = pd.read_parquet("out.parquet", dtype_backend="numpy_nullable")
        pd.testing.assert_frame_equal(out[names], rows[names].convert_dtypes())
        dsvm.json("predict", "model", data, "out.zarr", *ids[:6])
        assert_array_equal(zarr.open_array("out.zarr/key")[:], rows["key"].to_numpy(), strict=True)
        assert 'row 199, column "maybe"' in dsvm.refusal("predict", "model", data, "o.zarr", *ids)


def test_no_threshold_beats_the_best(dsvm, here):
    rows = points()
    rows.to_csv("rows.csv", index=False)
    dsvm.train("rows.csv", "model", "--target", "y", "--class-weight", "1=0.1")
    scores = load("model").decision_function(rows)
    found = dsvm.json("evaluate", "model", "rows.csv")["best_thresholds"]
    assert [*found] == ["accuracy", "balanced_accuracy", "f1"]
    for name, best in found.items():
        metric = getattr(metrics, f"{name}_score")
        assert best["score"] == pytest.approx(max(metric(rows.y, scores > it) for it in scores))
        again = dsvm.json("evaluate", "model", "rows.csv", "--threshold", best["threshold"])
        assert again[name] == pytest.approx(best["score"])
    assert "with --threshold" in dsvm("evaluate", "model", "rows.csv")[1]
