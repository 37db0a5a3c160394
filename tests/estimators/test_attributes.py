"""What an estimator shows of itself, and what may be changed in it."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_html_repr

import dsvm
from dsvm import SVC, InputError
from tests.estimators.helpers import blobs

X, y = blobs(classes=3, columns=3)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
OPTIONS = {"secret": "hunter2", "client_kwargs": {"token": "hunter2"}}


@pytest.mark.parametrize("show", [repr, estimator_html_repr, lambda it: str(it.get_params())])
def test_no_form_of_an_estimator_or_of_what_holds_it_shows_a_credential(show):
    model = SVC(storage_options=OPTIONS, checkpoint="s3://me:hunter2@b/c?sig=hunter2")
    pipeline = make_pipeline(StandardScaler(), model)
    search = GridSearchCV(make_pipeline(SVC(storage_options=OPTIONS)), {"svc__C": [1]}, cv=2)
    for holder in (model, pipeline, clone(pipeline), search, clone(search).fit(X, y)):
        assert "storage_options" in show(holder)
        assert "hunter2" not in show(holder)
    for twin in (clone(model), pickle.loads(pickle.dumps(clone(clone(model))))):
        assert twin.storage_options == twin.get_params()["storage_options"] == OPTIONS
        assert twin.checkpoint == model.checkpoint


def test_the_names_can_be_hidden_as_shap_does():
    model = SVC().fit(FRAME, y)
    predict = copy.deepcopy(model.predict)
    predict.__self__.feature_names_in_ = None
    assert predict.__self__.feature_names_in_ is None
    assert_array_equal(predict(X), model.predict(FRAME))
    assert_array_equal(predict(FRAME.iloc[:, ::-1]), model.predict(FRAME))
    assert predict.__self__.fit(FRAME, y).feature_names_in_.tolist() == ["a", "b", "c"]


def test_names_that_are_set_are_matched_and_saved(tmp_path):
    model = SVC().fit(X, y)
    model.feature_names_in_ = FRAME.columns
    model.save(tmp_path / "model")
    assert_array_equal(dsvm.load(tmp_path / "model").predict(FRAME.iloc[:, ::-1]), model.predict(X))
    with pytest.raises(InputError, match="3 different names"):
        model.feature_names_in_ = ["a", "a", "b"]


def test_no_attribute_leads_into_the_model():
    model = SVC(kernel="linear").fit(FRAME, y)
    with pytest.raises(ValueError, match="read-only"):
        model.classes_[:] = 7
    before = pickle.dumps(model)
    found = [getattr(model, name, None) for name in dir(model) if name[0] != "_" == name[-1]]
    for value in [*found, dsvm.to_sklearn(model)[-1].classes_]:
        if isinstance(value, list):
            value.clear()
        elif isinstance(value, np.ndarray) and value.flags.writeable:
            value[...] = 7
    assert pickle.dumps(model) == before
