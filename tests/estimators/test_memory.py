"""Fits whose support vectors or columns are too many for the budget."""

import copy
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from dsvm import SVC, InputError
from dsvm.cluster import jobs
from dsvm.inputs.sources import open_source
from dsvm.model.parameters import Parameters
from dsvm.training import train as training
from tests import oracle
from tests.estimators.helpers import blobs
from tests.runtime.scripted import surveyed_plan


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    monkeypatch.setattr(jobs, "usable_cores", lambda: 1)  # the least budget grows with the cores


@contextmanager
def within(budget):
    """NumPy's and Numba's arrays never take more."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < budget
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["dense", "sparse", "zarr", "workers"])
def test_streamed_support_vectors_notice_that_the_data_was_overwritten(kind, tmp_path, request):
    X, y = blobs(1500, columns=100)
    data = sparse.csr_array(X) if kind == "sparse" else X.copy()
    if kind == "zarr":
        data = zarr.create_array(tmp_path / "X.zarr", data=X, chunks=(100, 100))
    client = request.getfixturevalue("client") if kind == "workers" else None
    model = SVC(client=client, memory="32MB", C=0.001, gamma=0.001).fit(data, y)
    assert model.model_.vectors.streamed
    row = int(model.support_[-1])
    data[row, 3] = 0.5
    for call in (lambda: model.predict(X[:20]), lambda: model.save(tmp_path / "model")):
        with pytest.raises(InputError, match=f"Row {row} of the training data has changed"):
            call()
    data[row, 3] = X[row, 3]
    before = copy.deepcopy(model).decision_function(X[:20])  # the model itself keeps nothing yet
    model.save(tmp_path / "model")
    data[row, 3] = 0.5
    assert_array_equal(model.decision_function(X[:20]), before)


def wide(rows=2000, columns=20_000_000, each=20):
    random = np.random.default_rng(0)
    places = np.arange(rows).repeat(each), random.integers(0, columns, rows * each)
    X = sparse.csr_array((random.normal(size=rows * each), places), shape=(rows, columns))
    return X, np.arange(rows) % 2


@pytest.mark.parametrize("options", [{"scale": "standard"}, {"scale": "minmax", "missing": "drop"}])
def test_wide_sparse_rows_are_surveyed_within_the_budget(options):
    source, run = open_source(*wide()), training.Run(memory=1_200_000_000, advise=print)
    with within(500e6), pytest.raises(InputError, match="too small for this fit"):
        surveyed_plan(source, Parameters(**options), run)  # 400 MB are the interpreter's


def test_columns_too_many_to_scale_are_refused_before_a_row_is_read():
    X, y = wide()
    with within(20e6), pytest.raises(InputError, match="000 columns, which takes 901MB"):
        SVC(scale="standard", memory="500MB").fit(X, y)


@pytest.mark.slow
def test_free_rows_that_outgrow_the_budget_are_fitted_within_it():
    random, budget = np.random.default_rng(0), 48_000_000
    X, y = random.normal(size=(3100, 2000)), random.integers(0, 2, 3100)
    model = SVC(C=10, gamma=10 / 2000, tol=0.3, memory=budget)
    model.fit(X[:50], y[:50])  # compiles
    with within(budget):
        model.fit(X, y)
    assert model.history_[-1].free * X[0].nbytes > budget
    assert_allclose(oracle.certificate(model, X, y, 1.0).gap, model.kkt_gap_, atol=1e-6)
    assert model.converged_


@pytest.mark.parametrize(("width", "memory"), [(2**32, None), (2**27, "200MB"), (2**30, "8GB")])
def test_too_many_columns_are_refused_before_anything_is_allocated(width, memory):
    places = np.random.default_rng(0).integers(width, size=6000)
    X = sparse.csr_array((np.ones(6000), (np.arange(6000) % 200, places)), shape=(200, width))
    with within(20e6), pytest.raises(InputError, match="Renumber the columns"):
        SVC(memory=memory).fit(X, np.arange(200) % 2)
