import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm

import dsvm


@pytest.mark.parametrize("tol", [1e-3, 1e-9])
@pytest.mark.parametrize("gamma", [0.2, 50])
def test_rows_on_the_boundary_are_inside_so_that_at_most_nu_are_outliers(gamma, tol):
    X = np.random.default_rng(0).normal(size=(50, 5)).repeat(20, axis=0)
    options = {"nu": 0.05, "gamma": gamma}
    model = dsvm.OneClassSVM(tol=tol, **options).fit(X)
    exact = svm.OneClassSVM(tol=1e-10, **options).fit(X).decision_function(X)
    assert (np.abs(exact) < 1e-5).mean() > 0.2, "many rows lie on the boundary"
    for predictor in (model, dsvm.to_sklearn(model)):
        assert (predictor.predict(X) < 0).mean() <= 0.05
    assert_allclose(model.decision_function(X), exact, atol=2 * tol + 1e-5)
    assert_array_equal(model.predict(X) < 0, model.decision_function(X) < 0)
    assert_array_equal(model.predict(X[:5] + 100), -1)
