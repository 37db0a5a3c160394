"""What `evaluate`, `report` and `predict` make of new rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics, svm
from sklearn.datasets import dump_svmlight_file
from sklearn.preprocessing import normalize

from dsvm import load
from tests.cli.tables import points


@pytest.fixture
def faults(dsvm, here):
    points().drop(columns="y").to_csv("normal.csv", index=False)
    dsvm.train("normal.csv", "m.zarr", "--task=one-class", "--nu=0.1")
    table, fault = points(seed=1).drop(columns="y"), np.arange(200) % 8 == 0
    table[fault] *= 2.5
    return table, fault


@pytest.mark.parametrize("labels", [(0, 1), (1, -1), (False, True), ("ok", "broken")])
def test_a_one_class_model_is_scored_against_labels(dsvm, faults, labels):
    table, fault = faults
    table.assign(fault=np.array(labels)[fault * 1]).to_csv("test.csv", index=False)
    found = dsvm.json("evaluate", "m.zarr", "test.csv", "--target=fault")
    values = load("m.zarr").decision_function(table)
    assert found["outlier_label"] == str(labels[1]).lower()
    assert found["outliers"] == (values < 0).sum()
    assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(fault, -values))
    assert found["f1"] == pytest.approx(metrics.f1_score(fault, values < 0))
    best = found["best_thresholds"]["f1"]
    given = ["evaluate", "m.zarr", "test.csv", "--target=fault"]
    assert dsvm.json(*given, f"--threshold={best['threshold']}")["f1"] == pytest.approx(
        best["score"]
    )
    assert dsvm.json(*given, f"--outlier={labels[0]}")["roc_auc"] < 0.3
    assert "outlier" in dsvm(*given)[1]
    report = dsvm.json("report", "m.zarr", "r.html", "--data=test.csv", "--target=fault")
    assert report["quality"] == "good"
    assert 'id="roc"' in Path("r.html").read_text()


def test_labels_that_mark_no_outliers_clearly_are_asked_about(dsvm, faults):
    faults[0].assign(kind=np.arange(200) % 3).to_csv("test.csv", index=False)
    assert "--outlier" in dsvm.refusal("evaluate", "m.zarr", "test.csv", "--target=kind")
    dsvm.json("ingest", "test.csv", "s.zarr", "--target=kind")
    assert "roc_auc" not in dsvm.json("evaluate", "m.zarr", "s.zarr")
    assert "roc_auc" in dsvm.json("evaluate", "m.zarr", "s.zarr", "--outlier=2")


@pytest.mark.parametrize("digits", [4, 0])
def test_a_report_says_when_its_rows_were_trained_on(dsvm, here, digits):
    table, new = (points(1000, seed=seed).round(digits) for seed in (0, 1))
    table.to_csv("train.csv", index=False)
    dsvm.train("train.csv", "m.zarr", "--target=y", "--sample=300", "--scale=standard")
    mixed = pd.concat([new, table[::3]]).sample(frac=1, random_state=0)
    for rows, overlaps in (table, True), (new, False), (mixed, digits > 0):
        rows.to_csv("test.csv", index=False)
        found = dsvm.json("report", "m.zarr", "r.html", "--data=test.csv")
        assert (found["overlap"], found["quality"]) == (overlaps, "unknown" if overlaps else "good")
        assert (", held out<" in Path("r.html").read_text()) != overlaps


def test_the_terminal_names_an_overlap_beside_the_score_of_a_search(dsvm, here):
    points(300).to_csv("train.csv", index=False)
    dsvm.json("tune", "train.csv", "m.zarr", "--target=y", "-C", "1,2", "--gamma=1", "--workers=0")
    _, out, err = dsvm("report", "m.zarr", "r.html", "--data=train.csv")
    assert "in cross-validation" in out
    assert "overlap the training data" in err


@pytest.mark.parametrize("source", ["new.txt", "new.zarr"])
@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_libsvm_indices_beyond_the_models_width_count_as_in_libsvm(
    dsvm, here, kernel, unit, source
):
    table, wide = points(), np.c_[points(seed=1).iloc[:, :3], np.arange(200) % 3]
    narrow = np.c_[table.iloc[:, :3], np.zeros(200)]
    dump_svmlight_file(narrow[:, :3], table.y, "train.txt", zero_based=False)
    dump_svmlight_file(sparse.csr_matrix(wide), table.y, "new.txt", zero_based=False)
    dsvm.json("ingest", "new.txt", "new.zarr")
    options = [f"--kernel={kernel}", "--gamma=0.3", "--tol=1e-7", *["--scale=unit"] * unit]
    dsvm.train("train.txt", "m.zarr", *options)
    dsvm.json("predict", "m.zarr", source, "out.csv", "--decision")
    narrow, wide = (normalize(it) if unit else it for it in (narrow, wide))
    peer = svm.SVC(kernel=kernel, gamma=0.3, tol=1e-7).fit(narrow, table.y)
    np.testing.assert_allclose(
        pd.read_csv("out.csv").decision, peer.decision_function(wide), atol=1e-4
    )
