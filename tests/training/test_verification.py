from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import dsvm
from dsvm import SVC, InputError
from dsvm.inputs.sources import open_source
from dsvm.training.verification import verify
from tests.estimators.helpers import NU, blobs, data_for

X, y = blobs()


def altered(model, **changes):
    return replace(model, solution=replace(model.solution, **changes))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_a_fitted_model_passes(name, kernel, form):
    X, y = data_for(name, classes=3, seed=1)
    X, weight = form(X + 3), np.linspace(0, 2, len(y))
    model = getattr(dsvm, name)(kernel=kernel, scale="minmax", **NU.get(name, {})).fit(X, y, weight)
    verdict = verify(model.model_, open_source(X, y, weight))
    assert verdict.faults == ()
    assert verdict.converged
    assert_allclose(verdict.objective, model.objective_, rtol=1e-9)


def test_a_loose_fit_fails_a_tighter_tol():
    model = SVC(tol=0.5).fit(X, y).model_
    assert not verify(model, open_source(X, y), tol=1e-9).converged


def test_a_changed_label_opens_the_gap():
    model = SVC().fit(X, y)
    row = np.setdiff1d(np.arange(len(y)), model.support_)[0]
    verdict = verify(model.model_, open_source(X, y ^ (np.arange(len(y)) == row)))
    assert verdict.gap[0] > 1
    assert not verdict.converged


def test_a_wrong_w0_w_sum_or_support_vector_is_found():
    model, source = SVC(kernel="linear").fit(X, y).model_, open_source(X, y)
    solution, rows = model.solution, model.vectors.rows.copy()
    lighter = solution.beta.copy()
    lighter.data[0] /= 2
    rows[3, 1] += 0.01
    for wrong, message in [
        (altered(model, w0=solution.w0 + 0.01), "w0 is"),
        (altered(model, normals=solution.normals * 1.001), "w is not the sum"),
        (altered(model, beta=lighter), "sum is off"),
        (replace(model, vectors=replace(model.vectors, rows=rows)), f"row {solution.support[3]} "),
    ]:
        verdict = verify(wrong, source)
        assert message in verdict.faults[0]
        assert not verdict.converged


@pytest.mark.parametrize("name", ["NuSVC", "NuSVR", "OneClassSVM"])
def test_the_optimum_of_another_nu_is_found_out(name):
    X, y = data_for(name)
    model = getattr(dsvm, name)(nu=0.4).fit(X, y).model_
    claimed = replace(model, parameters=replace(model.parameters, nu=0.6))
    assert not verify(claimed, open_source(X, y)).converged


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (open_source(X[:50], y[:50]), "50 rows, and the model was trained on 120"),
        (open_source(X[:, :2], y), "2 columns"),
        (open_source(X, y + 1), "in only one of"),
        (open_source(X), "no labels"),
    ],
)
def test_other_data_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        verify(SVC().fit(X, y).model_, source)
