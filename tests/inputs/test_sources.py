"""Arrays and data frames in this process."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from dsvm.columns.schema import Column, Schema
from dsvm.errors import InputError
from dsvm.inputs.sources import open_source
from tests.stores.helpers import assert_holds, make_data, read_all, write_store

X, y = make_data()


@pytest.mark.parametrize(
    ("convert", "dtype"),
    [
        (np.asfortranarray, "f8"),
        (np.ndarray.tolist, "f8"),
        (lambda X: np.repeat(X, 2, axis=1)[:, ::2], "f8"),
        *((lambda X, to=to: X.astype(to), "f4") for to in ("f2", "f4", "u1", "i2")),
        *((lambda X, to=to: X.astype(to), "f8") for to in ("i4", "i8", ">f8", "g", "O")),
        (pd.DataFrame, "f8"),
        (lambda X: pd.DataFrame(X.astype("f4")), "f4"),
        *((getattr(sparse, f"{form}_array"), "f8") for form in ("csr", "csc", "coo", "lil", "dok")),
        (lambda X: sparse.csr_matrix(X.astype("i1")), "f4"),
    ],
)
def test_every_kind_of_array_gives_the_same_rows(convert, dtype):
    source = open_source(convert(X), y.tolist())
    assert (source.dtype, source.schema) == (np.dtype(dtype), Schema(6))
    assert (source.lazy, source.identity) == (False, None)
    assert_holds(source, X, y)


def test_booleans_and_masked_values_become_numbers_and_gaps():
    np.testing.assert_array_equal(read_all(open_source(X > 0)).X, X > 0)
    masked = open_source(np.ma.masked_equal(X.astype(int), 0))
    np.testing.assert_array_equal(read_all(masked).X, np.where(X == 0, np.nan, X))


def test_rows_in_working_form_are_read_in_place():
    frozen, matrix = X.copy(), sparse.csr_array(X)
    frozen.flags.writeable = False
    dense, csr = open_source(frozen), open_source(matrix)
    assert dense.shape.in_memory
    assert csr.shape.in_memory
    assert np.shares_memory(dense.part(3, 9).read().X, frozen)
    assert np.shares_memory(csr.part(3, 9).read().X.data, matrix.data)


@pytest.mark.parametrize("convert", [np.asfortranarray, lambda X: X.astype(int), pd.DataFrame])
def test_rows_that_need_converting_are_never_copied_whole(convert):
    large = convert(np.ones((100_000, 20)))
    tracemalloc.start()
    source = open_source(large)
    source.part(500, 1500).read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert not source.shape.in_memory


@pytest.mark.parametrize("convert", [np.array, np.asfortranarray, sparse.csr_array, pd.DataFrame])
def test_a_part_pickles_to_its_own_rows(convert):
    source = open_source(convert(np.ones((50_000, 4))), np.arange(50_000), np.ones(50_000))
    assert len(pickle.dumps(source.part(1000, 1100), protocol=5)) < 10_000


def test_unsorted_duplicate_and_long_indices_are_tidied_in_a_copy():
    indices, indptr = np.array([4, 1, 4, 0], np.int64), np.array([0, 3, 4], np.int64)
    matrix = sparse.csr_array((np.array([1.0, 2, 3, 4]), indices, indptr), shape=(2, 5))
    np.testing.assert_array_equal(
        read_all(open_source(matrix)).X, [[0, 2, 0, 0, 4], [4, 0, 0, 0, 0]]
    )
    assert matrix.indices.tolist() == [4, 1, 4, 0]
    assert matrix.data.tolist() == [1, 2, 3, 4]


def test_a_million_sparse_columns_stay_sparse():
    source = open_source(sparse.eye_array(100_000, 1_000_000, format="coo"))
    assert source.part(0, 100_000).read().X.nnz == 100_000
    assert source.shape.row_bytes == 16


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[:, 0],), r"two dimensions.*\(103,\)"),
        ((X[None],), r"two dimensions.*\(1, 103, 6\)"),
        ((None,), "two dimensions"),
        ((X[:0],), "no rows"),
        ((X[:, :0],), "no columns"),
        ((pd.DataFrame({"a": []}),), "no rows"),
        ((X + 1j,), "Complex"),
        ((pd.DataFrame({"z": [1j]}),), '"z" holds complex'),
        ((pd.DataFrame({"z": [{1: 1}, {2: 2}]}),), '"z" holds containers'),
        ((X.astype(str),), "holds text"),
        ((np.array([[1, "red"]], object),), "not a real number.*red"),
        (([[1, 2], [3]],), "differ in length"),
        ((X, y[1:]), "X has 103 rows, and y has 102"),
        ((X, X[..., None]), r"y has the shape \(103, 6, 1\)"),
        ((X, y, X), r"weight has the shape \(103, 6\)"),
        ((X, sparse.csr_array(y[:, None])), "y is a sparse matrix"),
        ((X, y, np.ones(5)), "X has 103 rows, and weight has 5"),
        ((X, y, y.astype(str)), "weight has the type"),
        ((X, y, np.where(np.arange(103) == 60, -1, 1)), "row 60: the weight is -1"),
        ((X, y, np.where(np.arange(103) == 60, np.nan, 1)), "row 60: the weight is nan"),
    ],
)
def test_unusable_input_is_refused_with_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        read_all(open_source(*arguments))


@pytest.mark.parametrize("labels", [y > 0, y.astype(str), y.astype("f4"), y.astype("u1")])
def test_labels_keep_their_type(labels):
    read = read_all(open_source(X, labels[:, None], 2))
    assert (read.y.dtype, read.y.tolist()) == (labels.dtype, labels.tolist())
    assert (read.weight.dtype, read.weight.tolist()) == (np.float64, [2] * 103)


def test_a_frame_keeps_names_categories_and_dates():
    frame = pd.DataFrame(
        {
            "age": pd.array([30, None, 50], "Int64"),
            "town": ["Oslo", None, "Bern"],
            "size": pd.Categorical([3, 1, 3], categories=[3, 2, 1]),
            "seen": pd.to_datetime(["1970-01-02 13:00", None, "1970-01-01 01:00"]).tz_localize(
                "Etc/GMT-1"
            ),
            "paid": np.array([True, None, False], object),
            "wait": pd.to_timedelta(["12h", None, "2D"]),
            "label": pd.Categorical(["no", "yes", "no"]),
        },
        index=[7, 5, 6],
    )
    source = open_source(frame, "label")
    assert source.schema == Schema(
        6,
        (
            Column("age"),
            Column("town", "category", ("Bern", "Oslo")),
            Column("size", "category", ("1", "3")),
            Column("seen", "date"),
            Column("paid"),
            Column("wait"),
        ),
        target="label",
    )
    gap = np.nan
    rows = [[30, 1, 1, 1.5, 1, 0.5], [gap, gap, 0, gap, gap, gap], [50, 0, 1, 0, 0, 2]]
    assert_holds(source, rows, ["no", "yes", "no"], step=1)


def test_arrays_and_dsvm_stores_are_read_without_heavy_imports(tmp_path):
    write_store(tmp_path / "store", X, y)
    script = f"""
import sys
from dsvm.columns.preparation import Preparation
from dsvm.inputs.sources import open_source
open_source([[1.0]], [1]).part(0, 1).read()
open_source({str(tmp_path / "store")!r}).part(0, 50).read()
print(sorted({{"dask", "distributed", "zarr", "pandas", "sklearn", "fsspec"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
