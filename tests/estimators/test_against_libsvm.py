"""scikit-learn's SVMs are LIBSVM. It keeps its kernel values in float32, hence the 1e-4."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel, sigmoid_kernel

import dsvm
from tests.estimators.helpers import blobs, data_for, dense, gap, gram, objective, values

ESTIMATORS = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]


@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix], ids=["dense", "sparse"])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_objective_and_decision_values_are_libsvms(name, kernel, form, weighted):
    seed = [ESTIMATORS.index(name), len(kernel), form is np.asarray, weighted]
    random = np.random.default_rng(seed)
    X, y = data_for(name, rows=int(random.integers(60, 160)), seed=seed)
    X = (X + (name == "OneClassSVM") * 3) * (random.random(X.shape) < 0.8)
    weight = random.uniform(0.2, 3, len(y)) if weighted else None
    options = {"kernel": kernel, "gamma": random.uniform(0.05, 0.4), "coef0": 1, "tol": 1e-6}
    if name in ("SVC", "SVR", "NuSVR"):
        options["C"] = random.uniform(0.3, 5)
    if name not in ("SVC", "SVR"):
        options["nu"] = random.uniform(0.55, 0.75)
    ours, theirs = (getattr(it, name)(**options).fit(form(X), y, weight) for it in (dsvm, svm))

    assert ours.converged_
    assert ours.kkt_gap_ <= 1e-6
    target = {"SVC": 2.0 * y - 1, "SVR": y, "NuSVR": y}.get(name, np.zeros(len(y)))
    expected = objective(theirs, X, target)
    if name == "NuSVC":  # its multipliers are published divided by rho
        total = options["nu"] * (len(y) if weight is None else weight.sum())
        expected *= (total / np.abs(dense(theirs.dual_coef_)).sum()) ** 2
    else:
        assert objective(ours, X, target) == pytest.approx(ours.objective_, rel=1e-9)
    assert ours.objective_ == pytest.approx(expected, rel=1e-5)
    reference = values(theirs, form(X))
    assert_allclose(values(ours, form(X)), reference, atol=1e-4 * max(1, np.abs(reference).max()))
    assert sparse.issparse(ours.support_vectors_) == sparse.issparse(theirs.support_vectors_)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix], ids=["dense", "sparse"])
@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
def test_one_vs_one_has_scikit_learns_layouts_and_signs(name, classes, form):
    X, y = blobs(100, classes, seed=classes)
    X, new = form(X), form(2 * blobs(300, seed=9)[0])
    ours = getattr(dsvm, name)(multiclass="ovo", tol=1e-8).fit(X, y)
    theirs = getattr(svm, name)(tol=1e-8).fit(X, y)
    for attribute in ("support_", "n_support_", "support_vectors_", "classes_", "shape_fit_"):
        assert_array_equal(dense(getattr(ours, attribute)), dense(getattr(theirs, attribute)))
    assert_allclose(dense(ours.dual_coef_), dense(theirs.dual_coef_), atol=1e-4)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)
    for options in ({}, {"break_ties": True}):
        assert_array_equal(*(it.set_params(**options).predict(new) for it in (ours, theirs)))
    for shape in ("ovr", "ovo"):
        both = (it.set_params(decision_function_shape=shape) for it in (ours, theirs))
        assert_allclose(*(it.decision_function(new) for it in both), atol=1e-4)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
def test_coef_is_scikit_learns(name, classes):
    X, y = blobs(100, classes, seed=1)
    ours = getattr(dsvm, name)(kernel="linear", multiclass="ovo", tol=1e-8).fit(X, y)
    theirs = getattr(svm, name)(kernel="linear", tol=1e-8).fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix], ids=["dense", "sparse"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_laplacian_callable_and_precomputed_kernels_give_libsvms_model(name, form):
    X, y = data_for(name, 150)
    X, y, new = X[:100], y[:100], X[100:]

    def function(some, others):
        return laplacian_kernel(some, others, gamma=0.3)

    theirs = getattr(svm, name)(kernel="precomputed", tol=1e-7).fit(function(X, X), y)
    expected = values(theirs, function(new, X))
    for kernel, train, test in [
        ("laplacian", form(X), form(new)),
        (function, form(X), form(new)),
        ("precomputed", function(X, X), function(new, X)),
    ]:
        ours = getattr(dsvm, name)(kernel=kernel, gamma=0.3, tol=1e-7).fit(train, y)
        assert_allclose(values(ours, test), expected, atol=1e-4)


def test_a_linear_model_gives_the_plain_product_on_many_rows():
    model = dsvm.SVC(kernel="linear").fit(*blobs(classes=3))
    X = np.random.default_rng(0).normal(size=(200_001, 4))
    assert_allclose(model.decision_function(X), X @ model.coef_.T + model.intercept_, atol=1e-12)


def test_the_sigmoid_kernel_ends_at_a_stationary_point():
    X, y = blobs()
    model = dsvm.SVC(kernel="sigmoid", gamma=0.3, coef0=-0.5).fit(X, y)
    assert np.linalg.eigvalsh(gram(model, X))[0] < -1
    assert gap(model, X, y) <= 1e-3
    K = sigmoid_kernel(X, model.support_vectors_, gamma=0.3, coef0=-0.5)
    assert_allclose(model.decision_function(X), K @ model.dual_coef_[0] + model.intercept_)


@pytest.mark.parametrize("density", [0.1, 1])
def test_many_support_vectors_give_the_plain_sum_where_tiles_are_skipped(density):
    random = np.random.default_rng(0)
    X = 10 * random.random((3000, 20 if density < 1 else 2))
    X *= random.random(X.shape) < density
    model = dsvm.SVC(gamma=3).fit(X[:1500], random.integers(2, size=1500))
    assert len(model.support_) > 1200
    expected = rbf_kernel(X, model.support_vectors_, gamma=3) @ model.dual_coef_[0]
    for rows in (X, sparse.csr_array(X)):
        assert_allclose(model.decision_function(rows), expected + model.intercept_, atol=1e-9)
