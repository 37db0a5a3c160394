import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

from dsvm import SVC, SVR, NuSVC, OneClassSVM
from dsvm.cli.main import main
from dsvm.report.page import report
from dsvm.report.zones import zones
from tests.browser import LABELS, assert_labels_are_text, browser_page
from tests.estimators.helpers import blobs

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3000, 4))
Y = np.array(LABELS)[(X[:, :3] + 0.4 * RANDOM.normal(size=(len(X), 3))).argmax(axis=1)]


def counts(estimator):
    return {zone.name: zone.rows.tolist() for zone in zones(estimator.model_)}


@pytest.mark.usefixtures("many_rounds")
@pytest.mark.slow
def test_the_report_opens_in_a_browser_and_loads_nothing(tmp_path):
    model = SVC().fit(X, Y)
    model.save(tmp_path / "<b>model.zarr")
    with pytest.raises(SystemExit) as exit:
        main(["report", str(tmp_path / "<b>model.zarr"), str(tmp_path / "report.html")])
    assert exit.value.code == 0
    with browser_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert requests == [page.url]
        assert page.inner_text("h1") == "<b>model.zarr"
        assert page.inner_text("#verdict h2") == "Quality not measured"
        assert page.inner_text("#state") == "converged"
        assert page.locator("#gap circle").count() == model.n_iter_
        assert f"{model.gamma_:.6g}" in page.inner_text("#parameters")
        assert_labels_are_text(page, "#margin")


@pytest.mark.parametrize(
    "model", [SVC(), SVC(kernel="linear"), SVC(multiclass="ovo"), NuSVC(nu=0.4)], ids=repr
)
def test_rows_inside_and_across_the_margin_are_those_that_slack_finds(model):
    slack, found = model.fit(X[:600], Y[:600]).slack(X[:600], Y[:600]), counts(model)
    rounding = model.tol / model.model_.divisors
    assert found["across"] == (slack >= 1).sum(axis=0).tolist()
    assert found["inside"] == ((slack > rounding) & (slack < 1)).sum(axis=0).tolist()
    assert min(found["across"] + found["inside"] + found["on the margin"]) > 0
    if model.multiclass == "ovr":
        assert np.sum(list(found.values()), axis=0).tolist() == [600] * 3


def test_regression_counts_the_rows_outside_the_tube():
    y = X[:300, 0] + 0.3 * X[300:600, 0]
    model = SVR(tol=1e-6).fit(X[:300], y)
    assert counts(model)["outside"] == [(model.slack(X[:300], y) > 1e-6).sum()]


@pytest.mark.parametrize(
    ("model", "rows", "y", "words"),
    [
        (SVR(epsilon=100), X[:50], X[:50, 0], "Inside the tube"),
        (OneClassSVM(), X[:50], None, "Inside the boundary"),
        (SVC(kernel="precomputed"), X[:50] @ X[:50].T, Y[:50], "Inside or across"),
        (SVC(C=np.inf), X[:50], X[:50, 0] > 0, "true vs false"),
    ],
)
def test_every_kind_of_model_has_a_report(model, rows, y, words):
    assert words in report(model.fit(rows, y).model_, "model")


def test_a_fit_of_one_round_has_no_curves():
    model = SVC().fit(X[:50], Y[:50])
    assert (model.n_iter_, "<svg" in report(model.model_, "model")) == (1, False)


@pytest.mark.usefixtures("many_rounds")
def test_an_unconverged_model_is_reported_as_such():
    with pytest.warns(ConvergenceWarning):
        html = report(SVC(max_iter=1).fit(X, Y).model_, "model")
    assert "It reached max_iter" in html
    assert "certified in float64" not in html


@pytest.mark.slow
def test_a_wide_confusion_matrix_keeps_its_labels_readable_and_scrolls(tmp_path):
    X, y = blobs(1300, classes=26)
    table = pd.DataFrame(X).add_prefix("x").assign(name=[f"letter number {it}" for it in y])
    table[650:].to_csv(tmp_path / "test.csv", index=False)
    SVC().fit(table[:650], "name").save(tmp_path / "model")
    with pytest.raises(SystemExit):
        main(
            [
                "report",
                *(str(tmp_path / it) for it in ("model", "r.html")),
                f"--data={tmp_path}/test.csv",
            ]
        )
    with browser_page() as page:
        page.goto((tmp_path / "r.html").as_uri())
        for width in 900, 400:
            page.set_viewport_size({"width": width, "height": 700})
            assert page.locator("#confusion").bounding_box()["height"] < 1000
            assert page.locator("#confusion td").first.bounding_box()["width"] > 80
        assert page.evaluate("confusion.scrollWidth > confusion.clientWidth")
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
