import pickle

import dask.array as da
import numpy as np
import pytest
from sklearn import svm
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import get_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dsvm import SVC, SVR, DsvmError, InputError, OneClassSVM, SearchCV, ingest, load
from dsvm.tuning import schedule
from tests.cli.tables import points
from tests.tuning.clocks import time_runs_out

GRID = {"C": [0.1, 10], "gamma": [0.05, 0.7]}


def arrays(rows=150, classes=2, seed=0):
    table = points(rows, classes, seed)
    return table[[*"abc"]].to_numpy(copy=True), table.y.to_numpy()


@pytest.mark.parametrize(
    ("ours", "peer", "scoring", "cv"),
    [
        (SVC, svm.SVC, None, StratifiedKFold(3, shuffle=True, random_state=0)),
        (SVC, svm.SVC, "roc_auc", TimeSeriesSplit(2)),
        (SVR, svm.SVR, None, KFold(2)),
        (SVR, svm.SVR, "neg_mean_absolute_error", GroupKFold(3)),
    ],
)
def test_on_the_same_folds_it_finds_what_grid_search_finds(ours, peer, scoring, cv):
    X, y = arrays(classes=2 * (ours is SVC))
    groups = {"groups": np.arange(len(y)) % 7} if isinstance(cv, GroupKFold) else {}
    found = SearchCV(ours(tol=1e-7), GRID, scoring, cv).fit(X, y, **groups)
    expected = GridSearchCV(peer(tol=1e-7), GRID, scoring=scoring, cv=cv).fit(X, y, **groups)
    for name in ("best_params_", "best_index_", "n_splits_", "n_features_in_"):
        assert getattr(found, name) == getattr(expected, name)
    assert found.best_score_ == pytest.approx(expected.best_score_, abs=1e-5)
    assert found.cv_results_["params"] == expected.cv_results_["params"]
    for name, column in expected.cv_results_.items():
        if name.endswith("_score") or name.startswith("param_"):
            np.testing.assert_allclose(found.cv_results_[name], column.astype(float), atol=1e-5)
    X, y = arrays(classes=2 * (ours is SVC), seed=1)
    np.testing.assert_allclose(found.predict(X), expected.predict(X), atol=1e-4)
    assert found.score(X, y) == pytest.approx(expected.score(X, y), abs=1e-5)


@pytest.mark.slow
def test_a_store_and_dask_data_on_a_client_score_as_arrays_do(client, tmp_path):
    X, y = arrays()
    points(150).to_csv(tmp_path / "rows.csv", index=False)
    ingest(tmp_path / "rows.csv", tmp_path / "rows.zarr", target="y")
    expected = SearchCV(SVC(), GRID).fit(X, y)
    remote = clone(SearchCV(SVC(), GRID, client=client))
    assert remote.client is client
    for data in ([tmp_path / "rows.zarr"], [da.from_array(X, (40, 3)), da.from_array(y, 40)]):
        scores = remote.fit(*data).cv_results_["mean_test_score"]
        np.testing.assert_allclose(scores, expected.cv_results_["mean_test_score"])
        assert remote.best_estimator_.history_[-1].workers[0].name in client.nthreads()
        assert remote.score(*data) == expected.score(X, y)
    assert pickle.loads(pickle.dumps(remote)).predict(X).tolist() == expected.predict(X).tolist()


def test_what_the_grid_leaves_out_stays_and_none_is_searched():
    X, y = arrays(classes=0)
    found = SearchCV(SVR(epsilon=0.3, gamma="auto"), {"C": None}).fit(X, y)
    assert (len(found.cv_results_["params"]) > 2, [*found.best_params_]) == (True, ["C"])
    best = found.best_estimator_
    assert (best.model_.parameters.epsilon, best.gamma_) == (0.3, 1 / 3)
    np.testing.assert_allclose(clone(best).fit(X, y).predict(X), found.predict(X))
    named = SearchCV(SVR(sigma=9), {"gamma": ["scale"]}, refit=False).fit(X, y)
    assert named.best_params_["gamma"] == pytest.approx(1 / (3 * X.var()))
    assert not hasattr(named, "predict")
    assert not hasattr(named, "best_estimator_")


def test_it_nests_in_scikit_learn():
    X, y = arrays()
    inner = SearchCV(SVC(kernel="linear")).set_params(estimator__tol=0.01, cv=2)
    assert (is_classifier(inner), is_regressor(SearchCV(SVR()))) == (True, True)
    assert not hasattr(inner, "predict_proba")
    assert hasattr(SearchCV(SVC(probability=True)), "predict_proba")
    with pytest.raises(NotFittedError):
        inner.predict(X)
    pipeline = make_pipeline(StandardScaler(), inner)
    assert cross_val_score(pipeline, X, y, cv=2, scoring="roc_auc").min() > 0.8


def test_several_targets_share_one_search():
    X, y = arrays(classes=0)
    Y = np.column_stack([y, X[:, 2]])
    found = SearchCV(SVR(), GRID).fit(X, Y)
    assert found.score(X, Y) == pytest.approx(found.best_estimator_.score(X, Y))
    assert found.best_estimator_.estimators_[0].model_.validation is None


def test_other_folds_do_not_reuse_a_checkpoints_scores(tmp_path):
    X, y = arrays(classes=0)
    for seed in range(2):
        cv = KFold(2, shuffle=True, random_state=seed)
        kept = SearchCV(SVR(checkpoint=tmp_path), {"C": [1]}, cv=cv, refit=False).fit(X, y)
        assert kept.best_score_ == SearchCV(SVR(), {"C": [1]}, cv=cv).fit(X, y).best_score_


@pytest.mark.parametrize(
    ("scoring", "dummy"),
    [
        ("accuracy", DummyClassifier()),
        ("balanced_accuracy", DummyClassifier()),
        ("f1", DummyClassifier(strategy="constant", constant=1)),
        ("average_precision", DummyClassifier()),
        ("neg_root_mean_squared_error", DummyRegressor()),
        ("neg_mean_absolute_error", DummyRegressor()),
    ],
)
def test_the_saved_model_keeps_its_score_and_that_of_a_dummy(tmp_path, scoring, dummy):
    X, y = arrays(classes=0)
    y, estimator = ((y > 1) * 1, SVC()) if is_classifier(dummy) else (y, SVR())
    found = SearchCV(estimator, {"C": [1, 3]}, scoring).fit(X, y)
    found.best_estimator_.save(tmp_path / "model")
    kept = load(tmp_path / "model").model_.validation
    assert (kept.score, kept.candidates, kept.rows) == (abs(found.best_score_), 2, 150)
    assert kept.trivial == pytest.approx(abs(get_scorer(scoring)(dummy.fit(X, y), X, y)))


def test_a_compressed_model_does_not_claim_the_exact_ones_score():
    X, y = arrays()
    best = SearchCV(SVC(), {"C": [1]}).fit(X, y).best_estimator_
    assert best.compress(X, 5).model_.validation is None


def test_out_of_time_it_has_the_best_so_far_and_starts_in_the_middle(monkeypatch):
    time_runs_out(monkeypatch, after=2 * 3)
    grid = {"C": [1, 10], "gamma": [0.01, 0.3, 9]}
    with pytest.warns(ConvergenceWarning, match="Not tried, of 6 candidates: C = 1, gamma = 0.01"):
        found = SearchCV(SVC(max_time="1h"), grid).fit(*arrays())
    assert (found.best_params_["gamma"], found.best_estimator_.converged_) == (0.3, True)
    assert sorted(it["gamma"] for it in found.untried_) == [0.01, 0.01, 9, 9]
    results = found.cv_results_
    assert (np.isnan(results["mean_test_score"]) == (results["rank_test_score"] == 3)).all()


def test_with_time_for_one_candidate_it_has_all_its_folds(monkeypatch):
    time_runs_out(monkeypatch, after=3)
    with pytest.warns(ConvergenceWarning):
        found = SearchCV(SVC(max_time="1h", scale="standard"), {"C": [1, 2, 4]}).fit(*arrays())
    assert found.best_params_ == {"C": 2}


def test_a_stage_that_ends_without_the_leader_does_not_unseat_it(monkeypatch, tmp_path):
    monkeypatch.setattr(schedule, "FEWEST_ROWS", 100)
    estimator = SVC(max_time="1h", checkpoint=tmp_path)
    SearchCV(estimator, {"C": [1e-4]}, refit=False).fit(*arrays(450))  # a score on all rows
    time_runs_out(monkeypatch, after=4 * 3)  # the subsample
    found = SearchCV(estimator, {"C": [1e-4, 1e-3, 1e-2, 3]}).fit(*arrays(450))
    assert (found.best_params_, found.untried_) == ({"C": 3}, [])
    assert found.best_estimator_.model_.validation.rows < 450


@pytest.mark.slow
def test_without_time_for_one_candidate_there_is_no_best(client):
    with pytest.raises(DsvmError, match="before any candidate had a score"):
        SearchCV(SVC(max_time=0), GRID, client=client).fit(*arrays())


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"estimator": svm.SVC()}, "GridSearchCV"),
        ({"estimator": OneClassSVM(), "outlier": 7}, 'No row has the label "7"'),
        ({"param_grid": {"kernel": ["rbf"]}}, r"among \['C', 'gamma', 'class_weight', 'scale'\]"),
        ({"param_grid": {"C": 1}}, "a list of values"),
        ({"param_grid": {"C": [-1]}}, "C must be"),
        ({"param_grid": {"gamma": ["big"]}}, "gamma must be"),
        ({"scoring": "r2"}, "balanced_accuracy"),
        ({"cv": 1}, "from 2 to 100"),
        ({"cv": []}, "from 1 to 100"),
        ({"cv": [([0, 1, 2], [2, 3])]}, "does not train on"),
        ({"gap": 3}, "between times"),
        ({"group": "a", "cv": KFold()}, "as a number"),
    ],
)
def test_a_search_that_cannot_be_made_is_refused(wrong, words):
    with pytest.raises(InputError, match=words):
        SearchCV(**{"estimator": SVC(), **wrong}).fit(*arrays())
