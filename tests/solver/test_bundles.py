"""Many small problems, solved in bundles, have LIBSVM's answers."""

import numpy as np
import pytest
import sklearn.svm
from scipy import sparse

import dsvm
from tests.estimators.helpers import blobs
from tests.runtime.scripted import Scripted, assert_optimal, planned, total

PAIRS = {"multiclass": "ovo", "decision_function_shape": "ovo"}


def assert_like_libsvm(model, X, y, weight=None):
    options = {
        name: getattr(model, name)
        for name in ("kernel", "gamma", "tol", "nu")
        if hasattr(model, name)
    }
    peer = getattr(sklearn.svm, type(model).__name__)(decision_function_shape="ovo", **options)
    expected = peer.fit(X, y, weight).decision_function(X)
    assert model.certified_
    assert model.converged_
    np.testing.assert_allclose(model.decision_function(X), expected, atol=2e-3)


@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
@pytest.mark.parametrize(("kernel", "form"), [("rbf", np.array), ("linear", sparse.csr_matrix)])
@pytest.mark.parametrize("workers", [1, 3])
def test_pairs_are_solved_in_one_round(name, kernel, form, workers):
    X, y = blobs(600, classes=15, columns=12)
    model = getattr(dsvm, name)(kernel=kernel, gamma=0.05, tol=1e-6, **PAIRS)
    model.set_params(**{"nu": 0.77} if name == "NuSVC" else {})  # else some pairs have no margin
    with planned(Scripted(workers), chunk_rows=170):
        model.fit(form(X), y)
    assert model.n_iter_ == 1
    assert (
        total(model, "tasks") <= 5 * workers
    )  # the survey, the start, labels, the rows, the bundles
    assert_like_libsvm(model, X, y)


def test_large_pairs_go_on_to_ordinary_rounds():
    X, y = blobs(1500, classes=20)
    y, weight = np.where(y < 8, 0, y), np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = dsvm.SVC(gamma=0.3, tol=1e-6, **PAIRS).fit(X, y, weight)
    assert model.history_[0].working_set <= 12 * 675  # only the pairs with the large class
    assert_like_libsvm(model, X, y, weight)


@pytest.mark.parametrize("name", ["SVR", "NuSVR"])
def test_each_of_many_targets_has_its_own_line_of_labels(name):
    X, _ = blobs(80)
    targets = np.sin(X @ np.random.default_rng(0).normal(size=(4, 24)))
    model = getattr(dsvm, name)(gamma=0.3, tol=1e-6).fit(X, targets)
    peer = getattr(sklearn.svm, name)(gamma=0.3, tol=1e-6)
    expected = [peer.fit(X, it).predict(X) for it in targets.T]
    assert model.n_iter_ == 1
    np.testing.assert_allclose(model.predict(X).T, expected, atol=1e-4)


def test_the_certificate_is_true_also_from_a_warm_start():
    X, y = blobs(400, classes=25)
    model = dsvm.SVC(gamma=0.3, warm_start=True).fit(X, y)
    assert_optimal(model, X, y)
    assert_optimal(model.set_params(C=5).fit(X, y), X, y)
