import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dsvm import SVC, SVR, NuSVR, OneClassSVM
from tests.estimators.helpers import blobs, multipliers, wave


def test_and_has_the_known_hard_margin_solution():
    X, y = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]), np.array([-1, -1, -1, 1])
    model = SVC(kernel="linear", C=np.inf, tol=1e-9).fit(X, y)
    assert_allclose(model.coef_, [[2, 2]], atol=1e-8)
    assert_allclose(model.intercept_, [-3], atol=1e-8)
    assert_allclose(multipliers(model, 4) * y, [0, 2, 2, 4], atol=1e-8)
    assert model.objective_ == pytest.approx(4)
    assert model.margin_ == pytest.approx(2 / np.sqrt(8))
    assert_allclose(model.slack(X, y), 0, atol=1e-8)


def test_xor_has_the_known_hard_margin_solution():
    X, y = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]), np.array([-1, 1, 1, -1])
    model = SVC(kernel="poly", degree=2, gamma=1, coef0=1, C=np.inf, tol=1e-9).fit(X, y)
    assert_allclose(multipliers(model, 4) * y, 1 / 8, atol=1e-8)
    assert model.objective_ == pytest.approx(1 / 4)
    assert_array_equal(model.predict(X), y)


def test_sigma_is_the_width_of_the_gaussian():
    X, y = blobs()
    model = SVC(sigma=2).fit(X, y)
    assert model.gamma_ == 1 / 8
    assert model.objective_ == SVC(gamma=1 / 8).fit(X, y).objective_


def test_slack_and_margin_close_the_duality_gap_of_a_classifier():
    X, y = blobs()
    model = SVC(C=3, tol=1e-7).fit(X, y)
    slack = model.slack(X, y)
    assert 2 / model.margin_**2 + 3 * slack.sum() == pytest.approx(model.objective_, rel=1e-6)
    assert_array_equal(slack > 1, model.predict(X) != y)


def test_slack_and_margin_close_the_duality_gap_of_a_regressor():
    X, y = wave()
    model = SVR(C=3, tol=1e-7).fit(X, y)
    primal = 2 / model.margin_**2 + 3 * model.slack(X, y).sum()
    assert primal == pytest.approx(model.objective_, rel=1e-6)


@pytest.mark.parametrize("estimator", [NuSVR, OneClassSVM])
def test_nu_lies_between_the_shares_of_errors_and_of_support_vectors(estimator):
    X, y = wave(200)
    model = estimator(nu=0.3, tol=1e-6).fit(X, y)
    assert 0.15 < np.mean(model.slack(X, y) > 1e-5) <= 0.3 <= len(model.support_) / 200


def test_one_vs_rest_is_a_two_class_fit_for_each_class():
    X, y = blobs(classes=4)
    model = SVC(tol=1e-7).fit(X, y)
    decisions, slack = model.decision_function(X), model.slack(X, y)
    assert model.dual_coef_.shape == (4, len(model.support_))
    assert_array_equal(model.support_vectors_, X[model.support_])
    assert_array_equal(model.predict(X), decisions.argmax(axis=1))
    for label, own in enumerate(model.estimators_):
        alone = SVC(tol=1e-7).fit(X, y == label)
        assert model.objective_[label] == pytest.approx(alone.objective_)
        assert model.margin_[label] == pytest.approx(alone.margin_)
        assert model.n_support_[label] == len(alone.support_)
        assert_allclose(decisions[:, label], alone.decision_function(X), atol=1e-5)
        assert_allclose(slack[:, label], alone.slack(X, y == label), atol=1e-5)
        assert_allclose(own.decision_function(X), decisions[:, label], atol=1e-12)
        assert_array_equal(own.support_, alone.support_)


def test_a_row_is_claimed_by_no_class_by_one_or_by_several():
    corners = np.array([[0, 2], [-2, -1], [2, -1]])
    model = SVC(kernel="linear", C=np.inf).fit(corners, ["a", "b", "c"])
    claims = model.claims([[0, 0], [0, 3], [0, -30]])
    assert claims.tolist() == [[False] * 3, [True, False, False], [False, True, True]]


@pytest.mark.parametrize("classes", [2, 4])
def test_a_class_that_wins_all_its_pairs_claims_the_row(classes):
    X, y = blobs(classes=classes)
    model = SVC(multiclass="ovo").fit(X, y)
    claims = model.claims(X)
    claimed = claims.sum(axis=1) == 1
    assert claimed.mean() > 0.9
    assert_array_equal(claims.argmax(axis=1)[claimed], model.predict(X)[claimed])
