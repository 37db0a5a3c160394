"""Defaults that must follow the unit of the targets, or of the rows."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import manhattan_distances
from sklearn.preprocessing import StandardScaler as Scaler

import dsvm
from dsvm.inputs.sources import open_source
from dsvm.training.verification import verify
from tests.cli.tables import points
from tests.runtime.scripted import planned

X = points(400)[[*"abc"]].to_numpy()
y = np.sin(2 * X[:, 0]) + X[:, 1]


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("unit", [1e-8, 1e-4, 1e4])
@pytest.mark.parametrize("name", ["SVR", "NuSVR"])
def test_a_regression_is_the_same_in_any_unit(name, unit, kernel, tmp_path):
    def fitted(unit):
        tube = {"epsilon": 0.1 * unit} if name == "SVR" else {}
        return getattr(dsvm, name)(C=3 * unit, kernel=kernel, **tube).fit(X, y * unit)

    fitted(unit).save(tmp_path)
    model = dsvm.load(tmp_path)
    assert model.converged_
    assert model.kkt_gap_ <= model.model_.tol <= 1e-3 * min(1, 2 * unit)
    np.testing.assert_allclose(model.predict(X) / unit, fitted(1).predict(X), atol=5e-3)


def test_each_of_several_targets_has_its_own_unit():
    model = dsvm.NuSVR(C=1e-4).fit(X, np.c_[y * 1e-4, y])
    alone = dsvm.NuSVR(C=1).fit(X, y).predict(X)
    assert model.converged_
    np.testing.assert_allclose(model.predict(X)[:, 0] * 1e4, alone, atol=5e-3)


def test_a_search_fits_tiny_targets():
    search = dsvm.SearchCV(dsvm.SVR(), {"C": None, "epsilon": None}).fit(X[:300], y[:300] * 1e-4)
    assert search.score(X[300:], y[300:] * 1e-4) > 0.9


@pytest.mark.parametrize(("unit", "cause"), [(1e5, "C = 1 is too small"), (0.01, "epsilon = 0.1")])
def test_defaults_that_do_not_suit_the_targets_give_libsvms_answer_and_the_cause(unit, cause):
    with pytest.warns(UserWarning, match=f"hardly vary.*{cause}"):
        model = dsvm.SVR().fit(X, y * unit)
    expected = svm.SVR().fit(X, y * unit).predict(X)
    np.testing.assert_allclose(model.predict(X), expected, atol=0.01)


@pytest.mark.filterwarnings("error")
def test_noise_and_suitable_parameters_get_no_such_warning():
    assert dsvm.SVR(gamma=1e-3).fit(X, np.random.default_rng(0).normal(size=400)).converged_
    assert dsvm.SVR(C=1e5).fit(X, y * 1e5).converged_


def test_the_laplacian_kernels_gamma_follows_l1_distances_whatever_the_form_of_the_rows():
    X, y = load_digits(return_X_y=True)
    X /= X.sum(axis=1, keepdims=True)
    model = dsvm.SVC(kernel="laplacian", C=10).fit(X[:1200], y[:1200])
    assert model.gamma_ == pytest.approx(1 / manhattan_distances(X[:1200]).mean(), rel=0.05)
    assert model.score(X[1200:], y[1200:]) > 0.93
    with planned(chunk_rows=100):
        other = dsvm.SVC(kernel="laplacian").fit(sparse.csr_array(X[1199::-1]), y[1199::-1] > 4)
    assert other.gamma_ == model.gamma_


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("name", ["SVR", "NuSVR"])
def test_scale_target_is_scikit_learns_regression_of_standardised_targets(name, kernel, tmp_path):
    targets = np.c_[3e5 + 1e5 * y, 1e-6 * X[:, 2] ** 2]
    getattr(dsvm, name)(kernel=kernel, scale_target=True).fit(X, targets).save(tmp_path)
    model = dsvm.load(tmp_path)
    assert (model.scale_target, model.kkt_gap_ <= 1e-3) == (True, True)
    assert verify(model.model_, open_source(X, targets)).converged
    for each, target in zip(model.estimators_, targets.T, strict=True):
        peer = TransformedTargetRegressor(getattr(svm, name)(kernel=kernel), transformer=Scaler())
        expected = peer.fit(X, target).predict(X)
        for found in each, dsvm.to_sklearn(each):
            np.testing.assert_allclose(found.predict(X), expected, atol=0.01 * target.std())
        tube = each.epsilon_ if name == "NuSVR" else 0.1 * target.std()
        slack = (abs(target - expected) - tube).clip(0)
        np.testing.assert_allclose(each.slack(X, target), slack, atol=0.02 * target.std())


def test_a_search_with_scale_target_scores_in_the_targets_unit():
    searches = [
        dsvm.SearchCV(dsvm.SVR(scale_target=True), {"C": None}, "rmse").fit(X, unit * (y + 9))
        for unit in (1, 1e5)
    ]
    assert searches[0].best_params_ == searches[1].best_params_
    assert searches[1].best_score_ == pytest.approx(1e5 * searches[0].best_score_, rel=0.01)
    trivial = searches[1].best_estimator_.model_.validation.trivial
    assert trivial == pytest.approx(1e5 * y.std())
