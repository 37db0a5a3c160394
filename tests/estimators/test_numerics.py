import warnings

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.exceptions import ConvergenceWarning

from dsvm import SVC, SVR, InputError, NuSVC, load
from tests import oracle
from tests.estimators.helpers import blobs, gap, objective, wave


def fit_or_explain(model, X, y):
    """A fit either converges in silence, or says that it has not and suggests scaling."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, y)
    said = [str(each.message) for each in caught if each.category is ConvergenceWarning]
    assert len(said) == (not model.converged_)
    assert all("Scale the columns" in message for message in said)
    assert model.converged_ == (model.kkt_gap_ <= model.tol)
    assert np.isfinite(model.predict(X)).all()


@pytest.mark.timeout(120)
@pytest.mark.parametrize("kernel", ["linear", pytest.param("poly", marks=pytest.mark.slow)])
def test_unscaled_columns_end_in_bounded_time(kernel):
    X, y = blobs(200, seed=4)
    fit_or_explain(SVC(kernel=kernel, gamma=1, degree=2), 1e5 * X, y)


@pytest.mark.parametrize(
    ("data", "C"),
    [
        (load_breast_cancer(return_X_y=True), 10),
        (make_classification(5000, 20, n_informative=10, flip_y=0.05, random_state=0), 1e4),
    ],
    ids=["unscaled columns", "large C"],
)
def test_badly_conditioned_linear_problems_converge_in_a_few_rounds(data, C):
    model = SVC(kernel="linear", C=C, max_iter=5).fit(*data)
    assert model.converged_
    assert gap(model, *data) <= 1e-3


def test_a_polynomial_kernel_whose_rows_differ_hugely_in_size_converges():
    X = np.random.default_rng(0).normal(0, 0.6, (500, 3))
    y = np.sin(3 * X[:, 0])
    model = SVR(kernel="poly", degree=50, gamma=0.2, max_iter=20).fit(X, y)
    assert model.converged_
    assert oracle.certificate(model, X, y).gap <= 1e-3


def test_regression_on_huge_targets_converges_or_says_why_not():
    X, y = wave(200)
    fit_or_explain(SVR(C=1e6, epsilon=1e3), X, 1e6 + 1e5 * y)


def test_an_overflowing_kernel_is_named_with_its_parameters():
    X, y = blobs()
    with pytest.raises(InputError, match=r"poly \(gamma=10, coef0=0, degree=200\) overflows"):
        SVC(kernel="poly", gamma=10, degree=200).fit(100 * X, y)


def test_overflow_in_prediction_is_an_error_and_no_nan():
    X, y = blobs()
    with pytest.raises(InputError, match="overflows"):
        SVC(kernel="poly").fit(X, y).predict(1e120 * X)


@pytest.mark.parametrize(
    ("C", "gamma"), [(1e4, 0.1), (1e5, 0.5), (1, 1e-4), (0.01, 0.3)], ids=lambda value: f"{value:g}"
)
def test_the_float64_gap_is_within_tol_at_extreme_parameters(C, gamma):
    X, y = blobs(400, seed=4)
    model = SVC(C=C, gamma=gamma).fit(X, y)
    assert model.converged_
    assert gap(model, X, y) <= 1e-3


def test_one_positive_in_a_thousand_converges():
    X, _ = blobs(2000)
    y = np.arange(2000) % 1000 == 7
    assert gap(SVC(gamma=0.25, C=10).fit(X, y), X, y) <= 1e-3


def test_a_large_common_offset_changes_nothing():
    X, y = blobs()
    centred, shifted = (SVC(gamma=0.3, tol=1e-6).fit(X + offset, y) for offset in (0, 1e6))
    assert shifted.objective_ == pytest.approx(centred.objective_, rel=1e-8)
    assert_allclose(shifted.decision_function(X + 1e6), centred.decision_function(X), atol=1e-5)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_hard_margin_that_cannot_be_met_suggests_a_finite_c(kernel):
    X, y = blobs(seed=4)
    if kernel == "rbf":
        X[1], y[1] = X[0], 1 - y[0]
    with pytest.raises(InputError, match="finite C"):
        SVC(kernel=kernel, C=np.inf).fit(X, y)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_duplicates_zero_rows_and_constant_columns_give_libsvms_objective(kernel):
    X, y = blobs(60)
    X, y = np.vstack([X, X, np.zeros((10, 4))]), np.r_[y, y, np.arange(10) % 2]
    X[:, 2] = 0
    X[:120, 3] = 1
    ours, theirs = (it(kernel=kernel, gamma=0.3, tol=1e-5).fit(X, y) for it in (SVC, svm.SVC))
    assert ours.objective_ == pytest.approx(objective(theirs, X, 2.0 * y - 1), rel=1e-5)


def test_constant_data_gives_a_finite_model():
    model = SVC(scale="standard").fit(np.ones((6, 2)), [0, 1, 1, 0, 1, 1])
    assert model.gamma_ == 1
    assert model.predict([[1, 1]]) == [1]


def test_without_a_free_multiplier_w0_is_the_midpoint_of_its_interval():
    model = SVC(kernel="linear", C=0.01).fit([[1.0], [2.0], [4.0], [9.0]], [0, 0, 1, 1])
    assert_allclose(np.abs(model.dual_coef_), 0.01)
    assert_allclose(model.intercept_, [((-1 - 0.1 * 1) + (1 - 0.1 * 9)) / 2])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_targets_inside_the_tube_give_a_constant_model(kernel, form, tmp_path):
    X, y = form(wave(30)[0]), np.linspace(4.95, 5.03, 30)
    model = SVR(kernel=kernel).fit(X, y)
    model.save(tmp_path / "model")
    for each in (model, load(tmp_path / "model")):
        assert each.support_vectors_.shape == (0, 3)
        assert_allclose(each.predict(X), 4.99)


@pytest.mark.parametrize(
    "form", [np.asarray, sparse.csr_array, lambda X: da.from_array(X, (17, 3))], ids="dsc"
)
def test_gamma_scale_is_from_the_variance_of_the_whole_set(form):
    X, y = blobs()
    X = np.sort(X.clip(min=0), axis=0)
    assert SVC().fit(form(X), y).gamma_ == pytest.approx(1 / (4 * X.var()), rel=1e-11)


def test_gamma_scale_is_from_the_prepared_columns_and_auto_from_their_count():
    X, y = blobs()
    assert SVC(scale="standard").fit(X * [1, 10, 100, 1000], y).gamma_ == pytest.approx(1 / 4)
    assert SVC(gamma="auto").fit(X, y).gamma_ == 1 / 4


@pytest.mark.parametrize("gamma", ["scale", 1])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_value_that_is_not_finite_is_named_by_row_and_column(value, word, gamma):
    X, y = blobs()
    model = SVC(gamma=gamma).fit(X, y)
    X[77, 2] = value
    for call in (model.predict, lambda X: model.fit(X, y)):
        with pytest.raises(InputError, match=f"row 77, column 2: .*{word}"):
            call(X)


def test_dropping_gaps_is_training_without_their_rows():
    X, y = blobs()
    holed, labels = X.copy(), y.astype(float)
    holed[:10, 1] = labels[10:20] = np.nan
    model = SVC(missing="drop", scale="standard", tol=1e-7).fit(holed, labels)
    without = SVC(scale="standard", tol=1e-7).fit(X[20:], y[20:])
    assert model.objective_ == pytest.approx(without.objective_, rel=1e-8)
    assert_array_equal(model.support_, without.support_ + 20)
    assert len(model.predict(holed)) == len(X)


def test_a_nu_too_small_for_any_margin_warns():
    with pytest.warns(ConvergenceWarning, match="Raise nu"):
        NuSVC(kernel="linear", nu=0.05).fit(*blobs(seed=4))


def test_an_infeasible_nu_is_refused_with_the_feasible_range():
    X, y = blobs(100, classes=5)
    with pytest.raises(InputError, match=r"0 vs the rest\. Choose nu in \(0, 0\.4\].*'ovo'"):
        NuSVC().fit(X, y)
    assert NuSVC(nu=0.4).fit(X, y).converged_


@pytest.mark.parametrize("noise", [0, 1e-8])
def test_a_distance_matrix_is_refused_as_a_kernel(noise):
    X = np.random.default_rng(0).normal(size=(60, 3))
    distances, y = np.linalg.norm(X[:, None] - X, axis=2) + noise, X[:, 0] > 0
    with pytest.raises(InputError, match="zero on the diagonal"):
        SVC(kernel="precomputed").fit(distances, y)
    X[:2] *= [[0], [1e-9]]
    assert SVC(kernel="precomputed").fit(X @ X.T, y).converged_
