import time
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit

from dsvm import SVC, NuSVC, load
from dsvm.inputs.sources import open_source
from dsvm.model.parameters import Parameters
from dsvm.runtime.coordinator.fit import solve
from dsvm.training import calibration
from dsvm.training import train as training
from dsvm.training.folds import Folds
from dsvm.training.setup import set_up
from tests.estimators.helpers import blobs, fold_over


def subsets_of(X, y, chunk_rows, seed=0):
    source = open_source(X, y)
    fold = fold_over(source, chunk_rows)
    folds = Folds.stratified(fold, set_up(source, fold, Parameters()).labeller, 5, seed)
    return fold(folds, np.append)


def test_folds_are_stratified_whatever_the_chunks():
    X, y = blobs(3000)
    y[:10], y[10] = 2, 3
    subsets = subsets_of(X, y, 3000)
    assert_array_equal(subsets, subsets_of(X, y, 77))
    assert (subsets != subsets_of(X, y, 3000, seed=1)).mean() > 0.7
    assert np.bincount(subsets[y == 2]).tolist() == [2] * 5
    assert np.flatnonzero(subsets == 5).tolist() == [10]
    assert_allclose(np.bincount(subsets[y == 0]), 300, rtol=0.15)


def test_the_sigmoid_is_scikit_learns_on_the_same_folds():
    X, y = blobs(300, seed=4)
    options = {"gamma": 0.3, "C": 3, "tol": 1e-6}
    folds = PredefinedSplit(subsets_of(X, y, 300))
    theirs = CalibratedClassifierCV(SVC(**options), cv=folds, ensemble=False).fit(X, y)
    ours = SVC(probability=True, **options).fit(X, y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)


def test_a_model_that_memorises_noise_is_not_confident():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(300, 10)), random.integers(2, size=300)
    model = SVC(C=100, gamma=0.5, probability=True).fit(X, y)
    assert model.score(X, y) == 1
    assert log_loss(y, model.predict_proba(X)) > 0.3


def test_probabilities_approach_the_true_ones():
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 1))
    truth = expit(2 * X[:, 0] - 0.5)
    model = SVC(kernel="linear", probability=True).fit(X, random.random(1500) < truth)
    assert_allclose(model.predict_proba(X)[:, 1], truth, atol=0.05)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("multiclass", ["ovr", "ovo"])
@pytest.mark.parametrize("estimator", [SVC, NuSVC])
def test_rows_sum_to_one_and_the_model_is_unchanged(estimator, multiclass, form):
    X, y = blobs(150, classes=3, seed=1)
    X = form(X)
    model = estimator(multiclass=multiclass, probability=True).fit(X, y)
    probabilities = model.predict_proba(X)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_allclose(np.exp(model.predict_log_proba(X)), probabilities)
    assert np.mean(probabilities.argmax(axis=1) == model.predict(X)) > 0.9
    plain = estimator(multiclass=multiclass).fit(X, y)
    assert_array_equal(model.decision_function(X), plain.decision_function(X))


def test_a_calibration_that_is_cut_short_is_not_passed_off_as_converged(monkeypatch):
    def late_for_the_folds(job, task, settings, start):
        return solve(job, task, replace(settings, deadline=None if start is None else 0.0), start)

    monkeypatch.setattr(training, "solve", late_for_the_folds)
    with pytest.warns(ConvergenceWarning, match="calibration of its probabilities did not"):
        model = SVC(probability=True).fit(*blobs())
    assert not model.converged_


def test_folds_solved_apart_give_the_same_sigmoids(monkeypatch):
    X, y = blobs(classes=3)
    together = SVC(probability=True, tol=1e-7).fit(X, y).predict_proba(X)
    monkeypatch.setattr(calibration, "TABLE_CELLS", 120)
    assert_allclose(SVC(probability=True, tol=1e-7).fit(X, y).predict_proba(X), together, atol=1e-4)


@pytest.mark.parametrize("multiclass", ["ovr", "ovo"])
def test_classes_of_one_or_two_rows_get_probabilities(multiclass):
    X, y = blobs(40)
    y[0], y[1], y[2:4] = 2, 3, 4
    probabilities = SVC(multiclass=multiclass, probability=True).fit(X, y).predict_proba(X)
    assert probabilities.shape == (40, 5)
    assert_allclose(probabilities.sum(axis=1), 1)


@pytest.mark.parametrize("stage", ["model", "folds"])
def test_a_fit_that_runs_out_of_time_gives_no_probabilities(stage, tmp_path):
    X, y = blobs(300, seed=1)
    expected = SVC(probability=True).fit(X, y).predict_proba(X)

    def outlast(record):
        time.sleep(2 * record.certified)

    limits = {"max_time": 0} if stage == "model" else {"max_time": 2, "callback": outlast}
    model = SVC(probability=True, checkpoint=tmp_path / "checkpoint", **limits)
    with pytest.warns(ConvergenceWarning, match="max_time.*no probabilities"):
        model.fit(X, y)
    assert (model.certified_, model.converged_) == (stage == "folds", False)
    if stage == "folds":
        model.save(tmp_path / "model")
    for each in (model, *map(load, tmp_path.glob("model"))):
        assert not hasattr(each, "predict_proba")
        assert not hasattr(each, "predict_log_proba")
    model.set_params(max_time=None, callback=None).fit(X, y)
    assert_allclose(model.predict_proba(X), expected, atol=1e-3)
