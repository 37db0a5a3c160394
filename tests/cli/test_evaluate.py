import numpy as np
import pandas as pd
import pytest
from sklearn import metrics, svm
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from dsvm import load
from tests.cli.tables import SHOP, points, shop
from tests.problems import DATA

pytestmark = pytest.mark.usefixtures("here")


def trained_and_new(dsvm, classes, *options):
    """A model, and enough weighted new rows for many batches."""
    points(classes=classes).assign(w=1).to_csv("train.csv", index=False)
    dsvm.train("train.csv", "m.zarr", "--target", "y", "--weight", "w", *options)
    new = points(20_000, classes, seed=1).assign(w=np.arange(20_000) % 3)
    new.to_csv("new.csv", index=False)
    return load("m.zarr"), new, dsvm.json("evaluate", "m.zarr", "new.csv", "--memory", "60MB")


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifiers_metrics_are_scikit_learns(dsvm, classes):
    model, new, found = trained_and_new(dsvm, classes)
    both, weights = (new.y, model.predict(new)), {"sample_weight": new.w}
    ranked = new.y if classes == 2 else np.eye(classes)[new.y], model.decision_function(new)
    expected = {
        "accuracy": metrics.accuracy_score(*both, **weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(*both, **weights),
        "f1": metrics.f1_score(*both, average="binary" if classes == 2 else "macro", **weights),
        "roc_auc": metrics.roc_auc_score(*ranked, **weights),
        "average_precision": metrics.average_precision_score(*ranked, **weights),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-9)
    assert found["confusion_matrix"] == metrics.confusion_matrix(*both, **weights).tolist()
    names = "precision", "recall", "f1", "support"
    table = np.array([[each[name] for each in found["per_class"]] for name in names])
    assert table == pytest.approx(
        np.array(metrics.precision_recall_fscore_support(*both, **weights))
    )


def test_a_regressions_metrics_are_scikit_learns(dsvm):
    model, new, found = trained_and_new(dsvm, 0, "--task", "regress")
    peers = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    expected = [peer(new.y, model.predict(new), sample_weight=new.w) for peer in peers]
    assert [found["rmse"], found["mae"], found["r2"]] == pytest.approx(expected)


def test_a_one_class_model_counts_outliers(dsvm):
    model, new, found = trained_and_new(dsvm, 2, "--task", "one-class", "--nu", 0.1)
    assert found["outliers"] == (model.predict(new) < 0).sum() > 0


def test_a_store_on_a_cluster_scores_as_its_file_does(dsvm, client):
    dsvm.train("shop.csv", "m.zarr", *SHOP)
    dsvm.json("ingest", "shop.csv", "shop.zarr", *SHOP[:4])
    remote = dsvm.json("evaluate", "m.zarr", "shop.zarr", "--scheduler", client.scheduler.address)
    assert remote == dsvm.json("evaluate", "m.zarr", "shop.csv")
    moved = dsvm.json("evaluate", "m.zarr", "shop.csv", "--threshold", 99)
    assert [each["recall"] for each in moved["per_class"]] == [1, 0]
    assert moved["per_class"][1]["precision"] is None


def test_labels_that_are_no_class_count_as_errors_and_only_such_are_refused(dsvm):
    dsvm.train("shop.csv", "m.zarr", *SHOP)
    shop().replace({"left": {"yes": "[red]"}}).to_csv("some.csv", index=False)
    found = dsvm.json("evaluate", "m.zarr", "some.csv")
    assert found["unknown_labels"] == (shop().left == "yes").sum()
    assert found["accuracy"] == found["confusion_matrix"][0][0] / 240
    _, out, err = dsvm("evaluate", "m.zarr", "some.csv")
    assert "true \\ predicted" in out
    assert "count as errors" in err
    shop().assign(left="maybe").to_csv("none.csv", index=False)
    assert "No label" in dsvm.refusal("evaluate", "m.zarr", "none.csv")


@pytest.mark.skipif(not DATA.exists(), reason="needs DSVM_DATA")
@pytest.mark.parametrize(
    ("name", "target", "dropped", "options", "peer"),
    [
        ("penguins.csv", "species", [], "", svm.SVC()),
        ("titanic.csv", "Survived", ["PassengerId", "Name", "Ticket", "Cabin"], "", svm.SVC()),
        ("winequality-red.csv", "quality", [], "", svm.SVC()),
        pytest.param(
            *("housing.csv.xz", "median_house_value", []),
            *("--task regress -C 1e5 --epsilon 5e4", svm.SVR(C=1e5, epsilon=5e4)),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_published_tables_score_as_a_scikit_learn_pipeline(
    dsvm, name, target, dropped, options, peer
):
    options = (options or "--multiclass ovo").split() + [f"--drop={it}" for it in dropped]
    options += ["--target", target, "--scale", "standard", "--missing", "median"]
    dsvm.train(DATA / name, "m.zarr", *options)
    found = dsvm.json("evaluate", "m.zarr", DATA / name)

    table = pd.read_csv(DATA / name, sep=";" if "wine" in name else ",")
    X, y = table.drop(columns=[target, *dropped]), table[target]
    numbers = [*X.select_dtypes("number")]
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        remainder=make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()),
    )
    score = make_pipeline(prepare, peer).fit(X, y).score(X, y)
    assert found["rows"] == len(table)
    assert found.get("accuracy", found.get("r2")) == pytest.approx(score, abs=1e-3)
