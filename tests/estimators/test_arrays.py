import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dsvm
from dsvm import SVC, InputError
from tests.estimators.helpers import blobs

X, y = blobs()
X = np.rint(4 * X)


@pytest.fixture(scope="module")
def reference():
    return SVC(tol=1e-7).fit(X, y)


def assert_same(model, reference):
    assert model.objective_ == pytest.approx(reference.objective_, rel=1e-9)
    assert_allclose(model.decision_function(X), reference.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, np.int8, np.int64])
def test_any_real_array_is_accepted_and_left_alone(dtype, order, reference):
    given = np.array(X, dtype, order=order)
    given.flags.writeable = False
    model = SVC(tol=1e-7).fit(given, y)
    assert_same(model, reference)
    assert model.decision_function(given).dtype == np.float64
    assert_array_equal(given, X)


def test_a_model_does_not_change_with_the_array_it_was_trained_on():
    given = X.copy()
    model = SVC(C=1e-3).fit(given, y)
    assert len(model.support_) == len(X)
    given[:] = 0
    assert_array_equal(model.support_vectors_, X[model.support_])


def unknown_chunks(array):
    lazy = da.from_array(array, 25)
    return lazy[da.ones(len(array), dtype=bool, chunks=25)]


DASK_FORMS = {
    "uneven and empty": lambda: da.from_array(X, ((1, 0, 100, 19), 4)),
    "cut along columns": lambda: da.from_array(X, (50, 3)),
    "unknown": lambda: unknown_chunks(X),
    "sparse": lambda: da.from_array(X, (50, 4)).map_blocks(sparse.csr_matrix),
    "frame": lambda: dd.from_pandas(pd.DataFrame(X), 3),
}


@pytest.mark.parametrize("form", DASK_FORMS)
def test_dask_input_gives_the_same_model_and_lazy_output(form, reference):
    lazy = DASK_FORMS[form]()
    assert_same(SVC(tol=1e-7).fit(lazy, da.from_array(y, 33)), reference)
    for method in (reference.predict, reference.decision_function, reference.claims):
        result = method(lazy)
        assert isinstance(result, da.Array)
        assert result.dtype == method(X).dtype
        assert_allclose(result.compute(scheduler="sync"), method(X), atol=1e-12)


def test_lazy_output_reads_nothing_until_it_is_computed(reference):
    def broken(block):
        raise OSError("read")

    result = reference.predict(da.from_array(X, (50, 4)).map_blocks(broken, meta=X[:0]))
    assert result.shape == (120,)
    with pytest.raises(OSError, match="read"):
        result.compute(scheduler="sync")


def test_stores_give_the_same_model(reference, tmp_path):
    group = zarr.open_group(tmp_path / "foreign", mode="w")
    group.create_array("pixels", data=X, chunks=(32, 2))
    group.create_array("digit", data=y)
    foreign = SVC(tol=1e-7, x_name="pixels", y_name="digit").fit(tmp_path / "foreign")
    assert_same(foreign, reference)
    assert_same(SVC(tol=1e-7).fit(group["pixels"], group["digit"]), reference)
    dsvm.ingest(X, tmp_path / "own", target=y)
    assert_same(SVC(tol=1e-7).fit(str(tmp_path / "own")), reference)
    assert_array_equal(foreign.predict(tmp_path / "foreign"), reference.predict(X))
    assert_allclose(reference.slack(tmp_path / "own"), reference.slack(X, y), atol=1e-12)


def test_sparse_indices_may_be_unsorted_and_64_bit(reference):
    matrix = sparse.csr_array(X[:, ::-1])
    matrix.indices, matrix.indptr = 3 - matrix.indices.astype(np.int64), matrix.indptr.astype(int)
    matrix.has_sorted_indices = False
    before = matrix.indices.copy()
    model = SVC(tol=1e-7).fit(matrix, y)
    assert_same(model, reference)
    assert_array_equal(model.predict(matrix), reference.predict(X))
    assert_array_equal(matrix.indices, before)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_million_sparse_columns_are_never_made_dense(kernel):
    narrow = sparse.csr_array(X)
    wide = sparse.csr_array((narrow.data, narrow.indices * 333_333, narrow.indptr), (120, 10**6))
    expected = SVC(kernel=kernel, gamma=0.02, tol=1e-7).fit(narrow, y).decision_function(narrow)
    tracemalloc.start()
    try:
        found = SVC(kernel=kernel, gamma=0.02, tol=1e-7).fit(wide, y).decision_function(wide)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 120e6  # the rows, dense, would take 960 MB
    assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, sparse.csr_array, da.from_array])
def test_another_number_of_columns_is_refused_with_both(form, reference):
    with pytest.raises(InputError, match=r"has 3 .* 4"):
        reference.predict(form(X[:, :3]))


def test_frames_keep_their_column_names_and_are_matched_by_them():
    frame = pd.DataFrame(X, columns=list("abcd")).assign(colour=np.array(["red", "blue"])[y])
    model = SVC(scale="standard").fit(frame.assign(label=y), "label")
    assert model.feature_names_in_.tolist() == [*"abcd", "colour"]
    assert model.n_features_in_ == 5
    shuffled = frame[["colour", *"dcba"]].assign(extra=1)
    assert_array_equal(model.decision_function(shuffled), model.decision_function(frame))
    with pytest.raises(InputError, match='no column "b"'):
        model.predict(frame.drop(columns="b"))
