"""Columns of lists, in Parquet files and in frames."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dsvm import SVC, InputError, ingest
from dsvm.columns.schema import Schema
from dsvm.ingestion.readers.like import read_like
from dsvm.inputs.sources import open_source
from tests.ingestion.readers.stored import ingested, read_back
from tests.stores.helpers import read_all

VECTORS = np.random.default_rng(0).normal(size=(60, 5)).astype("f2").astype("f4")
AGE, Y = np.arange(60) % 7, (VECTORS[:, 0] > 0).astype(int)
X = np.column_stack([AGE, VECTORS, VECTORS[:, :2]])
NAMES = ["age", *(f"text[{n}/5]" for n in range(5)), "image[0/2]", "image[1/2]"]
SMALL = {"target": "y", "batch_bytes": 700, "part_bytes": 1500}


def frame_of(vectors=VECTORS):
    return pd.DataFrame({"age": AGE, "text": list(vectors), "y": Y, "image": list(VECTORS[:, :2])})


def parquet(folder, frame, kind=None, name="data.parquet"):
    table = pa.Table.from_pandas(frame).replace_schema_metadata()
    if kind is not None:
        table = table.set_column(1, "text", table["text"].cast(kind))
    pq.write_table(table, folder / name, row_group_size=16)
    return folder / name


def partitioned(frame):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(frame, 3)


@pytest.mark.parametrize(
    "kind",
    [
        pa.list_(pa.float32()),
        pa.list_(pa.float32(), 5),
        pa.list_(pa.float16(), 5),
        pa.large_list(pa.float64()),
    ],
    ids=str,
)
def test_a_list_column_is_a_block_of_features_among_the_others(tmp_path, kind):
    summary = ingest(parquet(tmp_path, frame_of(), kind), tmp_path / "s.zarr", **SMALL)
    schema, chunk = read_back(tmp_path / "s.zarr")
    assert (schema.names, chunk.X.dtype) == (NAMES, np.float32)
    np.testing.assert_array_equal(chunk.X, X)
    assert summary.parts > 1
    assert [it.became for it in summary.columns] == ["number", "embedding", "embedding", "target"]


@pytest.mark.parametrize(
    "form",
    [
        frame_of,
        lambda: frame_of(VECTORS.tolist()),
        lambda: pa.Table.from_pandas(frame_of()),
        lambda: pa.Table.from_pandas(frame_of()).to_pandas(types_mapper=pd.ArrowDtype),
        lambda: partitioned(frame_of()),
    ],
    ids=["arrays", "lists", "arrow", "arrow types", "dask"],
)
def test_a_frames_column_of_arrays_is_read_like_the_plain_array(tmp_path, form):
    source = open_source(form(), "y")
    assert source.schema.names == NAMES
    np.testing.assert_array_equal(read_all(source).X, X)
    np.testing.assert_array_equal(ingested(tmp_path, form(), **SMALL)[1].X, X)


def test_the_model_is_that_of_the_plain_arrays_and_takes_no_other_length(tmp_path):
    expected = SVC().fit(X, Y).decision_function(X)
    model = SVC().fit(frame_of(), "y")
    shuffled = frame_of()[["image", "text", "age"]]
    np.testing.assert_allclose(model.decision_function(shuffled), expected, atol=1e-9)
    longer = frame_of(np.hstack([VECTORS, VECTORS]))
    with pytest.raises(InputError, match=r'"text" has 10 values in each row.*trained on 5'):
        model.predict(longer)
    with pytest.raises(InputError, match=r'"text" holds no lists.*lists of 5 values'):
        model.predict(frame_of(map(str, VECTORS)))
    with pytest.raises(InputError, match='row 1, column "text": 10 values, where 5 are needed'):
        list(read_like(parquet(tmp_path, longer), model.model_.preparation.schema))


def test_a_series_of_arrays_is_the_plain_array():
    series = frame_of()["text"]
    expected = SVC().fit(VECTORS, Y).decision_function(VECTORS)
    np.testing.assert_allclose(SVC().fit(series, Y).decision_function(series), expected, atol=1e-9)


def test_a_model_without_names_takes_a_list_column_by_position(tmp_path):
    (chunk,) = read_like(frame_of()[["text", "y"]], Schema(5), need_target=True)
    np.testing.assert_equal((chunk.X, chunk.y), (VECTORS, Y))


@pytest.mark.parametrize(("row", "length"), [(0, 4), (41, 6), (41, 0)])
def test_a_list_of_the_wrong_length_is_named_by_its_row(tmp_path, row, length):
    vectors = list(VECTORS)
    vectors[row] = np.ones(length, "f4")
    problem = f'column "text": {length} values, where 5 are needed'
    with pytest.raises(InputError, match=f"data.parquet, row {row + 1}, {problem}"):
        ingested(tmp_path, parquet(tmp_path, frame_of(vectors)), **SMALL)
    for frame in frame_of(vectors), partitioned(frame_of(vectors)):
        with pytest.raises(InputError, match=f"row {row}, {problem}"):
            read_all(open_source(frame, "y"))


@pytest.mark.parametrize("kind", [None, pa.list_(pa.float16())], ids=str)
def test_a_missing_list_or_value_is_a_gap(tmp_path, kind):
    vectors, expected = VECTORS.tolist(), X.copy()
    vectors[0], vectors[30][2], vectors[48:] = None, None, [None] * 12
    expected[0, 1:6] = expected[30, 3] = expected[48:, 1:6] = np.nan
    _, chunk = ingested(tmp_path, parquet(tmp_path, frame_of(vectors), kind), **SMALL)
    np.testing.assert_array_equal(chunk.X, expected)
    np.testing.assert_array_equal(read_all(open_source(frame_of(vectors), "y")).X, expected)


def test_an_infinite_value_is_named_and_a_dropped_list_may_be_ragged(tmp_path):
    vectors = VECTORS.copy()
    vectors[20, 3] = np.inf
    with pytest.raises(InputError, match='row 21, column "text": infinite'):
        ingested(tmp_path, parquet(tmp_path, frame_of(vectors)), **SMALL)
    tokens = parquet(tmp_path, frame_of([np.arange(n) for n in range(60)]))
    assert ingested(tmp_path, tokens, target="y", drop="text")[0].width == 3


def test_workers_append_embeddings(tmp_path, client):
    for batch in "ab":
        path = parquet(tmp_path, frame_of())
        _, chunk = ingested(tmp_path, path, append=True, batch=batch, client=client, **SMALL)
    np.testing.assert_array_equal(chunk.X, np.vstack([X, X]))
