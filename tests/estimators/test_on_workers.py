"""Estimators with a Dask client, and bulk prediction."""

import gc
import os
import pickle
import time
from dataclasses import replace
from functools import partial

import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import dsvm
from dsvm import SVC, InputError, StorageError
from dsvm.cluster import prediction, tasks
from dsvm.cluster.prediction import map_chunks
from dsvm.inputs.sources import open_source
from dsvm.training.verification import verify
from tests.estimators.helpers import blobs, data_for, values

X, y = blobs(300, classes=3, seed=1)
SMALL = 100_000  # bytes: a budget that cuts X into several chunks for prediction


@pytest.fixture(scope="module")
def model():
    return SVC(scale="standard", memory="1GB").fit(X, y)


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_workers_reach_the_model_of_one_process(name, client):
    X, y = data_for(name, 200, classes=3, seed=1)
    options = {"tol": 1e-7, "scale": "standard"}
    local = getattr(dsvm, name)(**options).fit(X, y)
    remote = getattr(dsvm, name)(client=client, **options).fit(da.from_array(X, (37, 4)), y)
    assert_allclose(remote.objective_, local.objective_, rtol=1e-7)
    assert_allclose(values(remote, X), values(local, X), atol=1e-4)
    assert verify(remote.model_, open_source(X, y), client).converged


def test_workers_calibrate_as_one_process_does_even_with_a_kernel_function(client):
    options = {"probability": True, "multiclass": "ovo", "tol": 1e-7}
    local = SVC(kernel="poly", degree=2, gamma=1, coef0=1, C=0.1, **options).fit(X, y)
    remote = SVC(kernel=lambda a, b: (a @ b.T + 1) ** 2, C=0.1, client=client, **options)
    remote.fit(da.from_array(X, (70, 4)), y)
    assert_allclose(remote.predict_proba(X), local.predict_proba(X), atol=1e-4)


def test_a_clone_shares_the_client_and_a_pickle_drops_it(client):
    model = SVC(client=client)
    assert clone(model).client is client
    assert pickle.loads(pickle.dumps(model)).client is None
    assert model.client is client


@pytest.mark.timeout(120)
@pytest.mark.slow
def test_a_search_under_joblibs_dask_back_end_does_not_deadlock(client):
    grid = {"C": [0.1, 10]}
    expected = GridSearchCV(SVC(), grid, cv=2).fit(X, y)
    with joblib.parallel_config("dask", client=client):
        found = GridSearchCV(SVC(client=client), grid, cv=2, n_jobs=-1).fit(X, y)
    assert_allclose(found.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])


@pytest.mark.slow
def test_a_model_too_large_for_the_workers_is_refused_and_the_advice_works(
    model, client, tmp_path, monkeypatch
):
    monkeypatch.setattr("dsvm.cluster.jobs.budget_within", lambda limit: 4000)
    dsvm.ingest(X, tmp_path / "store", target=y)
    model.save(tmp_path / "model")
    with pytest.raises(InputError, match=r"dsvm.load\(path, client=client\)"):
        dsvm.load(tmp_path / "model").set_params(client=client).predict(tmp_path / "store")
    streamed = dsvm.load(tmp_path / "model", client=client)
    values = streamed.decision_function(tmp_path / "store")  # row by row, which rounds otherwise
    assert values == pytest.approx(model.decision_function(X), abs=1e-12)


def test_a_store_is_predicted_in_row_order(model, client, tmp_path):
    dsvm.ingest(X, tmp_path / "store", target=y)
    remote = SVC.from_model(model.model_, client=client, memory=SMALL)
    assert_array_equal(remote.decision_function(tmp_path / "store"), model.decision_function(X))


def test_the_model_travels_once_to_each_worker_and_leaves_with_the_job(model, client):
    def copy_used(model, _):
        return vars(model).setdefault("mark", os.urandom(8))

    def models_kept():
        gc.collect()
        return len(tasks._KEPT)

    copies = []
    for copy in map_chunks(copy_used, model.model_.using(SMALL), open_source(X), client):
        copies.append(copy)
        if len(copies) % 4 == 0:  # while the workers are idle, Dask drops what it finds spare
            time.sleep(0.2)
            client.amm.run_once()
    assert len(copies) >= 20
    assert len(set(copies)) <= 2
    deadline = time.monotonic() + 20
    while any(client.run(models_kept).values()):
        assert time.monotonic() < deadline


def test_the_blocks_of_a_lazy_output_share_their_workers_model(model, client):
    def copy_used(model, decisions):
        return np.full(len(decisions), hash(vars(model).setdefault("mark", os.urandom(8))))

    lazy = prediction.map_blocks(copy_used, replace(model.model_), da.from_array(X, (10, 4)))
    client.amm.stop()  # it may drop the copy of a worker that has run out of blocks
    try:
        assert len(set(client.compute(lazy).result())) <= 2
    finally:
        client.amm.start()


def test_a_workers_error_names_the_row_or_the_worker_and_the_path(model, client, tmp_path):
    holed = X.copy()
    holed[250, 1] = np.nan
    dsvm.ingest(X, tmp_path / "store", target=y)
    remote = SVC.from_model(model.model_, client=client, memory=SMALL)
    with pytest.raises(InputError, match="row 250, column 1"):
        list(map_chunks(type(model.model_).decide, remote.model_, open_source(holed), client))
    next((tmp_path / "store").rglob("X/c.*")).unlink()
    with pytest.raises(StorageError, match=r"On the worker tcp://.*store.*is missing"):
        remote.predict(tmp_path / "store")


@pytest.mark.slow
def test_prediction_survives_the_loss_of_its_only_worker(model, tmp_path):
    def dying_once(flag, model, chunk):
        if chunk.start > 100 and not flag.exists():
            flag.touch()
            os._exit(1)
        return model.decide(chunk)

    function = partial(dying_once, tmp_path / "died")
    place = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **place) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        parts = list(map_chunks(function, model.model_.using(SMALL), open_source(X), client))
    assert (tmp_path / "died").exists()
    assert_array_equal(np.concatenate(parts), model.decision_function(X))
