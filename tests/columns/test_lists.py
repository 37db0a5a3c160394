"""Fingerprints as strings of bits, and Spark's vectors."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dsvm
from dsvm import SVC, InputError
from dsvm.ingestion.readers.like import read_like
from tests.ingestion.readers.stored import ingested, saved, table

VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


@pytest.mark.parametrize("length", [167, 1024])
@pytest.mark.parametrize("form", ["csv", "wide csv", "parquet", "frame"])
def test_a_fingerprint_is_a_column_for_each_bit(tmp_path, form, length):
    bits = np.random.default_rng(0).integers(2, size=(60, length))
    frame = pd.DataFrame({"fp": ["".join(map(str, it)) for it in bits], "y": bits[:, 0]})
    frame.loc[7, "fp"] = None
    data, others = frame, 1000 * (form == "wide csv")
    if form == "parquet":
        frame.to_parquet(data := tmp_path / "rows")
    elif form != "frame":
        more = pd.DataFrame(0.5, frame.index, [f"x{at}" for at in range(others)])
        frame.join(more).to_csv(data := tmp_path / "rows", index=False)
    schema, chunk = ingested(tmp_path, data, target="y")
    assert schema.names[length - 1] == f"fp[{length - 1}/{length}]"
    expected = np.where(frame[["fp"]].isna(), np.nan, bits)
    assert_array_equal(chunk.X, np.c_[expected, np.full((60, others), 0.5)])
    assert_array_equal(np.vstack([it.X for it in read_like(data, schema)]), chunk.X)


@pytest.mark.parametrize(("cell", "problem"), [("01" * 9, "18 values"), ("02" * 10, "0 and 1")])
def test_a_later_cell_that_is_no_such_fingerprint_is_named(tmp_path, cell, problem):
    path = saved(tmp_path, "fp,y\n" + f"{'01' * 10},a\n" * 30 + f"{cell},b\n")
    with pytest.raises(InputError, match=f'line 32, column "fp": .*{problem}'):
        ingested(tmp_path, path, target="y", batch_bytes=100)


def test_digits_that_float64_would_round_are_no_numbers(tmp_path):
    codes, micros = ["12345678901234567891", "12345678901234567892"], 1710554399000001
    found = table(tmp_path, f"code,micros\n{codes[0]},{micros}\n{codes[1]},{micros}\n")
    assert found == {"code": codes, "micros": [micros] * 2}


def as_vectors(X, dense):
    """As Spark writes them; `dense` says which rows are dense vectors."""

    def vector(row, is_dense):
        if is_dense:
            return {"type": 1, "values": row.toarray().ravel()}
        return {"type": 0, "size": X.shape[1], "indices": row.indices, "values": row.data}

    return pa.array([vector(X[[at]], it) for at, it in enumerate(dense)], VECTOR)


@pytest.mark.parametrize("dense_share", [0, 0.2, 0.8, 1])
def test_sparks_vectors_are_read_and_stay_sparse_if_most_are(tmp_path, dense_share):
    X = sparse.random_array((60, 40), density=0.2, format="csr", rng=0)
    y, age = np.arange(60) % 2, np.linspace(0, 1, 60)
    vectors = as_vectors(X, np.arange(60) % 5 < 5 * dense_share)
    pq.write_table(pa.table({"v": vectors, "age": age, "y": y}), path := tmp_path / "rows")
    schema, chunk = ingested(tmp_path, path, target="y")
    assert schema.names[-2:] == ["v[39/40]", "age"]
    assert sparse.issparse(chunk.X) == (dense_share < 0.5)
    plain = np.c_[X.toarray(), age]
    assert_array_equal(sparse.csr_array(chunk.X).toarray(), plain)
    assert dsvm.ingest(path, tmp_path / "store.zarr", append=True, batch="again").rows == 120
    expected, frame = SVC(tol=1e-6).fit(plain, y).decision_function(plain), pd.read_parquet(path)
    with dask.config.set({"dataframe.convert-string": False}):
        for data in frame, dd.from_pandas(frame, npartitions=2):
            model = SVC(tol=1e-6).fit(data, "y")
            assert sparse.issparse(model.support_vectors_) == (dense_share < 0.5)
            assert_allclose(model.decision_function(frame), expected, atol=1e-5)
    (read,) = read_like(path, schema)
    assert_allclose(model.model_.decide(read).ravel(), expected, atol=1e-5)


def test_a_missing_vector_is_a_row_of_gaps(tmp_path):
    one = {"type": 0, "size": 3, "indices": [2], "values": [5]}
    pq.write_table(pa.table({"v": pa.array([one, None], VECTOR)}), tmp_path / "rows")
    assert_array_equal(
        ingested(tmp_path, tmp_path / "rows")[1].X.toarray(), [[0, 0, 5], [np.nan] * 3]
    )


@pytest.mark.parametrize(
    ("odd", "problem"),
    [
        ({"size": 4}, "4 values, where 3 are needed"),
        ({"indices": [3]}, "indices do not fit"),
        ({"indices": [0, 1]}, "indices do not fit"),
        ({"values": [np.inf]}, "infinite"),
    ],
)
def test_a_vector_that_does_not_fit_is_named(tmp_path, odd, problem):
    one = {"type": 0, "size": 3, "indices": [2], "values": [5]}
    pq.write_table(pa.table({"v": pa.array([one, one, one | odd], VECTOR)}), tmp_path / "rows")
    with pytest.raises(InputError, match=f'row 3, column "v": .*{problem}'):
        ingested(tmp_path, tmp_path / "rows")


def test_vectors_past_the_limit_are_refused_at_once(tmp_path):
    one = {"type": 0, "size": 2**30, "indices": [2], "values": [5]}
    pq.write_table(pa.table({"v": pa.array([one], VECTOR)}), tmp_path / "rows")
    with pytest.raises(InputError, match="from 1 to 1,048,576"):
        ingested(tmp_path, tmp_path / "rows")
