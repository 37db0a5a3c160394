"""Arrow tables and polars frames, whose oracle is the same table in pandas; and `score`."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import accuracy_score, r2_score

import dsvm
from dsvm import SVC, SVR, InputError
from tests.estimators.helpers import blobs

X, y = blobs(columns=3)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
FRAME["town"] = np.where(X[:, 0] + y > 1, "Oslo", "Bern")
FRAME["size"] = pd.Categorical(np.where(X[:, 1] > 0, "large", "small"))
FRAME["day"] = np.datetime64("2020-01-01", "ns") + np.arange(len(y)) % 3 * np.timedelta64(1, "D")
REVERSED = FRAME.iloc[:, ::-1].assign(extra=1.0)
KINDS = {
    "table": pa.Table.from_pandas,
    "batch": pa.RecordBatch.from_pandas,
    "stream": lambda frame: pa.Table.from_pandas(frame).to_reader(50),
    "polars": pl.from_pandas,
}


@pytest.fixture(scope="module")
def model():
    return SVC(probability=True).fit(FRAME, y)


@pytest.fixture(params=KINDS)
def table(request):
    return KINDS[request.param]


def test_columns_are_matched_by_name_in_every_call(model, table):
    for call in (model.predict, model.decision_function, model.predict_proba, model.claims):
        assert_array_equal(call(table(REVERSED)), call(FRAME))
    for call in (model.score, model.slack):
        assert_array_equal(call(table(REVERSED), y), call(FRAME, y))
    with pytest.raises(InputError, match='no column "b"'):
        model.predict(table(FRAME.rename(columns={"b": "z"})))


def test_a_fit_keeps_the_names(model, table):
    fitted = SVC().fit(table(FRAME.assign(label=y)), "label")
    assert fitted.feature_names_in_.tolist() == FRAME.columns.tolist()
    assert_allclose(fitted.decision_function(REVERSED), model.decision_function(FRAME), atol=1e-9)


@pytest.mark.parametrize("named", [True, False])
def test_an_ingest_keeps_the_names(model, table, named, tmp_path):
    data, target = (FRAME.assign(label=y), "label") if named else (FRAME, y)
    dsvm.ingest(table(data), tmp_path / "data.zarr", target=target)
    fitted = SVC().fit(tmp_path / "data.zarr")
    assert_allclose(fitted.decision_function(REVERSED), model.decision_function(FRAME), atol=1e-5)


def test_a_lazy_polars_frame_is_refused_with_the_way_out(model):
    with pytest.raises(InputError, match=r"collect\(\)"):
        model.predict(pl.from_pandas(FRAME).lazy())


@pytest.mark.parametrize(("estimator", "metric"), [(SVC, accuracy_score), (SVR, r2_score)])
def test_score_takes_what_fit_takes(estimator, metric, tmp_path):
    fitted, weight = estimator().fit(FRAME, y), np.arange(len(y)) % 4.0
    plain, weighed = (metric(y, fitted.predict(FRAME), sample_weight=it) for it in (None, weight))
    whole = FRAME.assign(label=y, weight=weight)
    lazy = dd.from_pandas(whole, npartitions=3)
    dsvm.ingest(whole, store := tmp_path / "data.zarr", target="label", weight="weight")
    assert plain != pytest.approx(weighed)
    assert fitted.score(lazy[list(FRAME)], lazy["label"]) == pytest.approx(plain)
    assert fitted.score(lazy, y, lazy["weight"]) == pytest.approx(weighed)
    assert fitted.score(lazy, "label", "weight") == pytest.approx(weighed)
    assert fitted.score(store) == pytest.approx(weighed)
    assert fitted.score(store, y) == pytest.approx(plain)
    with pytest.raises(InputError, match="Pass y"):
        fitted.score(FRAME)
