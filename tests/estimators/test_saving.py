import json
import pickle
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

import dsvm
from dsvm import SVC, InputError, StorageError, load
from dsvm.cluster import jobs
from dsvm.inputs.sources import open_source
from dsvm.model.vectors import Vectors
from dsvm.stores import models
from dsvm.stores.location import Location
from dsvm.training.setup import gathered
from dsvm.training.verification import verify
from tests.estimators.helpers import NU, blobs, data_for, dense, values

SAMPLE = Path(__file__).parents[1] / "samples" / "model-1.zarr"


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix], ids=["dense", "sparse"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_a_loaded_model_is_the_saved_one_bit_for_bit(name, kernel, form, tmp_path):
    X, y = data_for(name, classes=3, seed=1)
    X = form(X + 3)
    model = getattr(dsvm, name)(kernel=kernel, scale="minmax", **NU.get(name, {})).fit(X, y)
    model.save(tmp_path / "model")
    for loaded in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert type(loaded) is type(model)
        assert loaded.get_params() == model.get_params()
        assert loaded.history_ == model.history_
        assert_array_equal(values(loaded, X), values(model, X), strict=True)
        for attribute in ("support_", "support_vectors_", "dual_coef_", "objective_", "margin_"):
            assert_array_equal(dense(getattr(loaded, attribute)), dense(getattr(model, attribute)))


def test_probabilities_weights_and_an_infinite_c_survive(tmp_path):
    X, y = blobs(60, classes=3)
    options = {"C": np.inf, "class_weight": {0: 2.0, 1: 1.0}, "multiclass": "ovo", "gamma": 2}
    model = SVC(probability=True, random_state=4, **options).fit(X, y).set_params(break_ties=True)
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").get_params() == model.get_params()
    assert_array_equal(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_a_precomputed_kernel_is_saved_without_its_matrix(tmp_path):
    X, y = blobs()
    model = SVC(kernel="precomputed").fit(rbf_kernel(X), y)
    model.save(tmp_path / "model")
    assert not list(tmp_path.rglob("support_vectors"))
    assert_array_equal(*(values(it, rbf_kernel(X)) for it in (load(tmp_path / "model"), model)))


def test_a_kernel_function_is_not_stored_and_must_be_given_again(tmp_path):
    X, y = blobs()
    model = SVC(kernel=rbf_kernel).fit(X, y)
    model.save(tmp_path / "model")
    with pytest.raises(InputError, match="kernel=function"):
        load(tmp_path / "model")
    assert_array_equal(values(load(tmp_path / "model", kernel=rbf_kernel), X), values(model, X))


def test_any_zarr_reader_opens_a_model_and_finds_no_credentials(tmp_path):
    X, y = blobs()
    model = SVC(storage_options={"secret": "hunter2"}).fit(X, y)
    model.save(tmp_path / "model")
    group = zarr.open_group(tmp_path / "model", mode="r")
    part = group[group.attrs["dsvm"]["parts"][0]]
    assert_array_equal(part["support_vectors"][:], X[part["support"][:]])
    assert "hunter2" not in json.dumps(group.attrs.asdict()) + repr(model)


def test_the_stored_sample_of_format_1_opens():
    model = load(SAMPLE)
    new = pd.DataFrame({"size": [1.0, 5.0, np.nan], "colour": ["red", "blue", "green"]})
    assert model.predict(new).tolist() == ["ant", "bee", "bee"]
    assert_allclose(model.predict_proba(new)[:, 0], [0.915064, 0.074768, 0.120561], atol=1e-6)
    assert model.converged_
    assert model.history_[-1].certified


def test_a_later_format_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("dsvm.model.stored.VERSION", 1)
    with pytest.raises(StorageError, match=r"model format 2.*Upgrade"):
        load(SAMPLE.with_name("model-2-compressed.zarr"))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_vectors_left_in_the_training_data_serve_like_held_ones(form, tmp_path):
    X, y = blobs(300, classes=3)
    X, memory = form(X), 50_000
    held = SVC(scale="standard").fit(X, y)
    model, source = held.model_, open_source(X, y)
    vectors = gathered(source, model.preparation, model.solution.support, memory)
    assert vectors.count > 3 * vectors.segment
    streamed = SVC.from_model(replace(model, vectors=vectors), memory=memory)
    before = streamed.decision_function(X)
    assert_allclose(before, held.decision_function(X), atol=1e-12)
    assert_array_equal(dense(streamed.support_vectors_), dense(held.support_vectors_))
    assert_allclose(streamed.estimators_[1].decision_function(X), before[:, 1], atol=1e-12)

    streamed.save(tmp_path / "model")
    streamed.save(tmp_path / "model")  # over the very store that it now streams from
    small, large = (load(tmp_path / "model", memory=size) for size in (memory, "1GB"))
    assert small.model_.vectors.streamed
    assert not large.model_.vectors.streamed
    for each in (streamed, small, large):
        assert_array_equal(each.decision_function(X), before)
    assert verify(small.model_, source).converged


@pytest.mark.slow
def test_vectors_larger_than_the_budget_are_loaded_used_and_saved_within_it(tmp_path):
    X, y = blobs(20, columns=500)
    small, count, memory = SVC().fit(X, y).model_, 16_000, 32 * 10**6
    rows = np.random.default_rng(0).normal(size=(count, 500))
    beta = sparse.csr_array(np.ones((1, count)))
    solution = replace(small.solution, support=np.arange(count), beta=beta)
    model = replace(small, solution=solution, vectors=Vectors.held(rows, memory))
    models.save_model(model, Location(tmp_path / "model"))
    expected = SVC.from_model(model).decision_function(X)
    tracemalloc.start()
    try:
        loaded = load(tmp_path / "model", memory=memory)
        found = loaded.decision_function(X)
        loaded.save(tmp_path / "copy")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < memory <= rows.nbytes / 2
    assert_array_equal(found, expected)


def test_a_fit_whose_vectors_outgrow_its_budget_streams_them_from_the_data(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "usable_cores", lambda: 1)  # the least budget grows with the cores
    X, y = blobs(1500, columns=100)
    options = {"C": 0.001, "gamma": 0.001, "tol": 1e-6}
    model = SVC(memory="32MB", **options).fit(X, y)
    assert model.model_.vectors.streamed
    assert_allclose(values(model, X), values(SVC(**options).fit(X, y), X), atol=1e-5)
    model.save(tmp_path / "model")
    assert_array_equal(values(load(tmp_path / "model"), X), values(model, X))
