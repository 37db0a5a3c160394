import html
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from dsvm import SVC, SVR, load
from dsvm.ingestion.data import Data
from dsvm.report import pictures
from dsvm.report.held_out import held_out
from dsvm.report.words import number
from tests.browser import LABELS, assert_labels_are_text, browser_page
from tests.cli.tables import SHOP, points, shop

pytestmark = pytest.mark.usefixtures("here")


def reported(dsvm, *options):
    """The grade, and the page's text."""
    grade = dsvm.json("report", "m", "r.html", *options)["quality"]
    body = Path("r.html").read_text().partition("<body>")[2]
    return grade, " ".join(html.unescape(re.sub(r"<[^>]*>", "", body)).split())


def test_a_good_and_a_bad_regression_are_told_apart(dsvm):
    for seed, name in enumerate(["train.csv", "test.csv"]):
        table = points(200 + seed, 0, seed).eval("price = 1e5 * (y + 5)").drop(columns="y")
        table.to_csv(name, index=False)
    options = ["train.csv", "m", "--target", "price", "--task", "regress"]
    dsvm.train(*options)
    assert reported(dsvm)[0] == "unknown"
    grade, text = reported(dsvm, "--data", "test.csv")
    assert grade == "poor"
    for words in ("Predicts price", "Every row is a support vector", "hardly vary"):
        assert words in text
    assert not re.search(r"\de\+\d", text)

    tuned = dsvm.json("tune", *options, "-C", 3e5, "--gamma", 0.3, "--epsilon", 2e4, "--workers", 0)
    grade, text = reported(dsvm)
    assert (grade, f"RMSE is {tuned['score']:,.0f} in cross-validation" in text) == ("good", True)
    grade, text = reported(dsvm, "--data", "test.csv")
    r2 = metrics.r2_score(table.price, load("m").predict(table[[*"abc"]]))
    assert (grade, f"R² is {r2:.3g} on the held-out data" in text) == ("good", True)
    assert f"trivial model: {table.price.std(ddof=0):,.0f}" in text
    assert "Predicted against true" in text
    assert "Worth a look" not in text

    table.assign(price=table.price[::-1].to_numpy()).to_csv("changed.csv", index=False)
    assert "The data may have changed" in reported(dsvm, "--data", "changed.csv")[1]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--gamma 1000", "memorised"),
        ("-C 0.0001", 'never predicts "yes"'),
        ("-C 1", "overlap the training data"),
    ],
)
def test_tell_tale_signs_are_pointed_out(dsvm, options, words):
    dsvm.train("shop.csv", "m", *SHOP, *options.split())
    assert words in reported(dsvm, "--data", "shop.csv")[1]


def test_unscaled_columns_are_named_without_any_data(dsvm):
    points().eval("b = 1e5 * b").to_csv("wide.csv", index=False)
    dsvm.train("wide.csv", "m", "--target", "y")
    assert 'column "b" spans' in reported(dsvm)[1]


def test_without_labels_to_tell_models_apart_there_is_no_verdict(dsvm):
    shop(seed=1).query("left == 'no'").to_csv("no.csv", index=False)
    dsvm.train("shop.csv", "m", *SHOP)
    grade, text = reported(dsvm, "--data", "no.csv")
    assert (grade, "the same label" in text, "ROC" in text) == ("unknown", True, False)
    dsvm.train("shop.csv", "m", "--drop", "customer", "--task", "one-class")
    assert "of the given rows outliers" in reported(dsvm, "--data", "no.csv")[1]
    assert "overlap the training data" in reported(dsvm, "--data", "shop.csv")[1]
    assert dsvm("report", "m", "r.html", "--target", "left")[0] == 2


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_several_targets_with_gaps_are_listed_the_weakest_first(dsvm, task):
    table = points().assign(noise=np.random.default_rng(1).integers(2, size=200).astype(float))
    table.loc[::7, "noise"] = np.nan
    table[:120].to_csv("train.csv", index=False)
    table[120:].to_csv("test.csv", index=False)
    options = ["--target", "y", "--target", "noise", "--task", task, "--missing", "drop"]
    dsvm.train("train.csv", "m", *options, *["--probability"] * (task == "classify"))
    text = reported(dsvm, "--data", "test.csv")[1]
    assert "Predicts y, noise" in text
    listed = text.partition("the weakest first")[2]
    assert listed.index("noise") < listed.index(" y")
    assert "nan" not in Path("r.html").read_text().split("<body>")[1]


def held(model, X, y):
    np.save("X.npy", X)
    np.save("y.npy", y)
    return held_out(model.model_.using(2**24), Data(("X.npy",), labels="y.npy"), "rows")


def test_the_curves_and_tables_are_those_of_scikit_learn():
    table = points(500)
    X, y = table[[*"abc"]].to_numpy(), table.y.to_numpy()
    model = SVC(probability=True).fit(X[:100], y[:100])
    found, scores = held(model, X, y), model.decision_function(X)
    curve = found.sums.curves[0]
    false, true, _ = metrics.roc_curve(y, scores, drop_intermediate=False)
    np.testing.assert_allclose(pictures.roc(curve), np.c_[false, true])
    precision, recall, _ = metrics.precision_recall_curve(y, scores)
    np.testing.assert_allclose(pictures.precision_recall(curve), np.c_[recall, precision][::-1])
    weight, stated, observed = found.bins[:, found.bins[0] > 0]
    expected = calibration_curve(y, model.predict_proba(X)[:, 1], n_bins=10)
    np.testing.assert_allclose([observed / weight, stated / weight], expected)
    counts = pictures.matrix(model.model_, found).counts
    assert counts.tolist() == metrics.confusion_matrix(y, model.predict(X)).tolist()


def test_a_scatter_plot_draws_a_bounded_sample_from_all_chunks():
    X = np.linspace(0, 1, 200_000)[:, None] * np.ones(8)
    found = held(SVR(kernel="linear", epsilon=0.01).fit(X[::4000], X[::4000, 0]), X, X[:, 0])
    true, predicted = found.dots[:, :, 0].T
    assert np.histogram(true, 4, (0, 1))[0].min() > 200
    assert (len(true), abs(true - predicted).max() < 0.02) == (1000, True)


def test_numbers_are_written_for_people():
    values = [118204.3, 3.123e-5, -0.06004, 0.99996, 100.0, 0.0, np.inf]
    assert [*map(number, values)] == ["118,204", "0.0000312", "-0.06", "1", "100", "0", "∞"]


@pytest.mark.slow
def test_on_a_phone_long_labels_stay_whole_and_are_text(dsvm):
    long = [f"{'A label of many words, ' * 4}{end}" for end in ("one", "two", "three")]
    with browser_page() as page:
        page.set_viewport_size({"width": 360, "height": 700})
        for labels in (long, LABELS):
            table = points(classes=3)
            table.assign(y=np.array(labels)[table.y]).to_csv("rows.csv", index=False)
            dsvm.train("rows.csv", "m", "--target", "y", "--probability")
            reported(dsvm, "--data", "rows.csv")
            page.goto(Path("r.html").absolute().as_uri())
            assert page.locator("#roc, #precision-recall, #calibration, #confusion").count() == 4
            cut = "all => all.filter(it => it.scrollWidth > it.clientWidth + 1).length"
            assert page.eval_on_selector_all("html, .card, td", cut) == 0
        assert_labels_are_text(page, "#each")
        assert page.locator("script, img").count() == 0
