"""What a pickle or a display of an estimator holds."""

import copy
import pickle
import pickletools
import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline

import dsvm
from tests.estimators.helpers import blobs

X, y = blobs()
SECRET = {"secret": "hunter2"}
SAMPLES = Path(__file__).parents[1] / "samples" / "pickles-00c232d"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", sorted(it.stem for it in SAMPLES.glob("*.pkl")))
def test_a_pickle_of_00c232d_predicts_as_it_did_and_then_names_few_classes(name, monkeypatch):
    monkeypatch.chdir(SAMPLES)
    model, rows, expected = pickle.loads(Path(f"{name}.pkl").read_bytes())
    rows = pd.DataFrame(rows) if isinstance(rows, dict) else rows
    again = pickle.dumps(model, protocol=2)
    for each in model, pickle.loads(again):
        found = getattr(each, "decision_function", each.predict)(rows)
        np.testing.assert_allclose(found, expected, atol=1e-12)
    named = {it for code, it, _ in pickletools.genops(again) if code.name == "GLOBAL"}
    assert {it.split()[1] for it in named if it.startswith("dsvm")} <= {*dsvm.__all__}


def test_a_pickle_of_a_later_format_is_refused():
    state = (model := dsvm.SVC().fit(X, y)).__getstate__()
    state["model_"][0]["model_version"] = 99
    with pytest.raises(dsvm.StorageError, match="Upgrade dsvm"):
        model.__setstate__(state)


def test_no_fitted_estimator_is_pickled_with_credentials():
    model = dsvm.SVC(storage_options=SECRET)
    search = dsvm.SearchCV(clone(model), {"C": [1]}).fit(X, y)
    model.fit(X, y).set_params(checkpoint="ftp://me:hunter2@host/kept")
    for each in model, search, make_pipeline(model), model.compress(X, 5):
        stored = pickle.dumps(each)
        assert b"hunter2" not in stored
        np.testing.assert_array_equal(pickle.loads(stored).predict(X), each.predict(X))
    for twin in model, copy.copy(model), copy.deepcopy(model), search.estimator:
        assert twin.storage_options == SECRET
    assert pickle.loads(pickle.dumps(clone(model))).storage_options == SECRET


@pytest.mark.parametrize("form", [dict, lambda grid: [grid]])
def test_a_search_shows_no_secret_of_its_grid(form):
    search = dsvm.SearchCV(dsvm.SVC(), form({"storage_options": [SECRET]}))
    with pytest.raises(dsvm.InputError, match="storage_options") as refusal:
        clone(search).fit(X, y)
    assert "hunter2" not in repr(search) + search._repr_html_() + str(refusal.value)


def test_a_model_that_streams_is_pickled_whole_or_refused(tmp_path, monkeypatch):
    dsvm.SVC().fit(X, y).save(tmp_path / "model")
    model = dsvm.load(tmp_path / "model", memory=10_000)
    assert model.model_.vectors.streamed
    expected = model.decision_function(X)
    joblib.dump(model, tmp_path / "pickle")
    shutil.rmtree(tmp_path / "model")
    np.testing.assert_array_equal(joblib.load(tmp_path / "pickle").decision_function(X), expected)
    monkeypatch.setattr("dsvm.estimators.base.default_memory", lambda: 1000)
    with pytest.raises(dsvm.InputError, match=r"save\(path\)"):
        pickle.dumps(model)


def test_another_kernel_function_than_the_models_is_refused(tmp_path):
    dsvm.SVC(kernel=lambda A, B: rbf_kernel(A, B, 0.5)).fit(X, y).save(tmp_path)
    assert dsvm.load(tmp_path, kernel=lambda A, B: rbf_kernel(B, A, 0.5).T).score(X, y) > 0.7
    with pytest.raises(dsvm.InputError, match="not the kernel"):
        dsvm.load(tmp_path, kernel=lambda A, B: rbf_kernel(A, B, 0.51))


def test_a_fit_without_a_round_is_not_saved_and_warns_when_it_predicts(tmp_path):
    with pytest.warns(ConvergenceWarning):
        model = dsvm.SVC(max_time=0).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="has not converged"):
        model.predict(X)
    with pytest.raises(dsvm.DsvmError, match="before its first round"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
