"""A search's scores and probabilities mean what scikit-learn's users take them to."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, TimeSeriesSplit

import dsvm
from dsvm.cluster.jobs import open_job
from dsvm.inputs.sources import open_source
from dsvm.training.splits import SplitColumn, Splitting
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


@pytest.mark.parametrize(
    ("name", "grid", "scoring"),
    [
        ("SVC", {"class_weight": [None, {1: 5}, {0: 3, 1: 0.5}], "C": [0.1, 1]}, "f1"),
        ("NuSVC", {"nu": [0.5, 0.7]}, "accuracy"),
        ("NuSVR", {"nu": [0.1, 0.7]}, "r2"),
        ("OneClassSVM", {"nu": [0.1, 0.4], "gamma": [0.1, 1]}, "balanced_accuracy"),
    ],
)
def test_class_weight_and_nu_are_searched_as_grid_search_does(name, grid, scoring):
    labels = np.where(np.abs(X).max(axis=1) > 2.2, -1, 1) if name == "OneClassSVM" else y
    options, cv = {"gamma": 0.5, "tol": 1e-8}, KFold(3)
    ours = dsvm.SearchCV(getattr(dsvm, name)(**options), grid, scoring, cv).fit(X, labels)
    theirs = GridSearchCV(getattr(svm, name)(**options), grid, scoring=scoring, cv=cv)
    results = theirs.fit(X, labels).cv_results_
    expected = [results["params"].index(it) for it in ours.cv_results_["params"]]
    assert sorted(expected) == [*range(len(results["params"]))]
    np.testing.assert_allclose(
        ours.cv_results_["mean_test_score"], results["mean_test_score"][expected], atol=1e-6
    )
    assert ours.best_params_ == theirs.best_params_
    assert ours.score(X, labels) == pytest.approx(theirs.score(X, labels), abs=0.03)


@pytest.mark.parametrize("group", [None, "account"])
@pytest.mark.parametrize("kind", ["date", "number", "feature"])
def test_folds_by_time_leave_a_gap_and_share_no_group(kind, group):
    days = np.arange(400) // 4
    day = days if kind == "number" else pd.to_datetime(days, unit="D")
    table = pd.DataFrame({"x": 0.5, "day": day, "account": np.arange(400) % 37})
    source = open_source(table, aside=["account", *["day"] * (kind != "feature")])
    with open_job(source) as job:
        column = SplitColumn.find(source, "day")
        folds = Splitting.by_time(job.fold, column, 3, 5 if kind == "number" else "5d")
        with pytest.raises(dsvm.InputError, match="so the gap is"):
            Splitting.by_time(job.fold, column, 3, "5d" if kind == "number" else 5)
        if group:
            folds = folds.crossed(
                Splitting.by_group(job.fold, SplitColumn.find(source, group), 3, 0)
            )
    subsets = folds.split(source.part(0, 400).read())
    for train, test in zip(folds.train[:, subsets], folds.test[:, subsets], strict=True):
        assert 5 < days[test].min() - days[train].max() <= (9 if group else 6)
        assert bool({*table.account[train]} & {*table.account[test]}) == (group is None)


@pytest.mark.parametrize("counts", [(99, 100, 101), (101, 100, 99), (250, 20, 30), (9, 9, 200, 9)])
def test_few_times_each_make_a_period_whatever_their_rows(counts):
    years = np.repeat(np.arange(len(counts)), counts)
    source = open_source(pd.DataFrame({"x": 0.5, "year": years}), aside=["year"])
    with open_job(source) as job:
        column = SplitColumn.find(source, "year")
        folds = Splitting.by_time(job.fold, column, len(counts) - 1)
        with pytest.raises(dsvm.InputError, match=f"Lower --folds to {len(counts) - 1},"):
            Splitting.by_time(job.fold, column, len(counts))
    subsets = folds.split(source.part(0, len(years)).read())
    for year in range(1, len(counts)):
        assert (folds.train[year - 1, subsets] == (years < year)).all()
        assert (folds.test[year - 1, subsets] == (years == year)).all()
