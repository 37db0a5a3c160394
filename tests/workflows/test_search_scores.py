"""A search's scores and probabilities mean what scikit-learn's users take them to."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, TimeSeriesSplit

import dsvm
from tests.estimators.helpers import blobs

X, y = blobs(240)
GRID = {"C": [0.1, 3]}


def repeating():
    random = np.random.default_rng(0)
    for train, test in KFold(3).split(X):
        yield np.r_[train, random.choice(train[y[train] == 0], 200)], np.r_[test, test[:9]]


@pytest.mark.parametrize("labels", [(0, 1), (1, 2)])
@pytest.mark.parametrize("scoring", ["f1", "average_precision", "roc_auc"])
@pytest.mark.parametrize(
    "cv", [list(repeating()), ShuffleSplit(3, random_state=0), TimeSeriesSplit(3, gap=20)]
)
def test_scores_are_those_of_grid_search(cv, scoring, labels):
    named, options = np.array(labels)[y], {"gamma": 0.5, "tol": 1e-8}
    ours = dsvm.SearchCV(dsvm.SVC(**options), GRID, scoring, cv).fit(X, named)
    theirs = GridSearchCV(svm.SVC(**options), GRID, scoring=scoring, cv=cv).fit(X, named)
    np.testing.assert_allclose(*(it.cv_results_["mean_test_score"] for it in (ours, theirs)))
    assert ours.score(X, named) == pytest.approx(theirs.score(X, named))


def test_by_default_a_rare_class_is_not_given_up():
    random = np.random.default_rng(0)
    rare = random.random(1500) < 0.02
    X = random.normal(size=(1500, 2)) + 1.3 * rare[:, None]
    search = dsvm.SearchCV(dsvm.SVC(), {"C": [0.1, 1000], "gamma": [2]})
    assert not search.set_params(scoring="accuracy").fit(X, rare).predict(X).any()
    assert search.set_params(scoring=None).fit(X, rare).predict(X).any()


def accounts(seed, count=150):
    """Ten similar rows each, and a label that their place says nothing of."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, 6)).repeat(10, 0) + random.normal(0, 0.05, (10 * count, 6))
    more = {"account": np.arange(count).repeat(10), "y": (random.random(count) < 0.3).repeat(10)}
    return pd.DataFrame(X, columns=[*"abcdef"]).assign(**more)


@pytest.mark.parametrize("how", ["group", "time", "groups"])
def test_probabilities_are_calibrated_on_the_searchs_folds(how):
    table, model = accounts(0), dsvm.SVC(probability=True, gamma=0.5)
    search = dsvm.SearchCV(model, {"C": [10]}, **({} if how == "groups" else {how: "account"}))
    search.fit(table, "y", groups=table.pop("account") if how == "groups" else None)
    assert search.feature_names_in_.tolist() == [*"abcdef"]
    assert search.predict_proba(accounts(1))[:, 1].max() < 0.7
    leaky = model.set_params(C=10).fit(table[[*"abcdefy"]], "y")
    assert leaky.predict_proba(accounts(1))[:, 1].max() > 0.9


@pytest.mark.parametrize("form", [str, lambda day: day.tz_localize("Asia/Tokyo")])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_frames_times_may_be_text_or_have_a_zone(form, lazy):
    table, search = accounts(0, 30), dsvm.SearchCV(dsvm.SVC(), GRID, time="account")
    expected = search.fit(table, "y").best_score_
    table["account"] = pd.to_datetime(table["account"], unit="D").map(form)
    assert search.fit(dd.from_pandas(table, 2) if lazy else table, "y").best_score_ == expected


def test_on_noise_probabilities_never_fall_as_the_decision_value_rises():
    slopes = []
    for seed in range(6):
        random = np.random.default_rng(seed)
        X, y = random.normal(size=(100, 5)), random.integers(0, 2, 100)
        model = dsvm.SVC(probability=True).fit(X, y)
        slopes.append(np.diff(model.predict_proba(X)[model.decision_function(X).argsort(), 1]))
    assert np.min(slopes) >= 0
    assert any(not it.any() for it in slopes)
