""".npy and .npz files."""

import os
import pickle

import numpy as np
import pytest
from scipy import sparse

from dsvm import SVC, InputError, StorageError, ingest
from dsvm.inputs import numpy_files
from dsvm.inputs.sources import open_source
from tests.stores.helpers import assert_holds, make_data

X, y = make_data()


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(numpy_files, "READ_BYTES", 500)
    np.save("X.npy", X)
    np.save("y.npy", y)


@pytest.mark.parametrize("values", [X, X.astype("f2"), np.asfortranarray(X), X.astype(">i4")])
def test_an_array_is_read_in_place(values):
    np.save("X.npy", values)
    np.save("y.npy", labels := np.array(["a", "é", "long"])[y])
    source = open_source("X.npy", "y.npy")
    assert source.lazy
    assert len(pickle.dumps(source.part(0, 103))) < values.nbytes
    assert_holds(source, X, labels, step=41)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_a_sparse_matrix_stays_sparse_in_a_store(kind):
    sparse.save_npz("X.npz", kind(X))
    assert ingest("X.npz", "store.zarr", target="y.npy").sparse
    assert_holds(open_source("store.zarr"), X, y)


def test_workers_train_on_the_files_as_on_their_arrays(client):
    expected = SVC(tol=1e-6).fit(X, y).decision_function(X)
    model = SVC(tol=1e-6, client=client).fit("X.npy", "y.npy")
    np.testing.assert_allclose(model.decision_function("X.npy"), expected, atol=1e-4)


def test_files_that_cannot_be_read_are_named_with_the_way_out():
    np.save("objects.npy", y.astype(object))
    np.savez("several.npz", X=X, y=y)
    sparse.save_npz("cut.npz", sparse.csr_array(X))
    for name in "X.npy", "cut.npz":
        os.truncate(name, 500)
    for name in "objects.npy", "several.npz", "X.npy", "cut.npz":
        with pytest.raises(InputError, match=rf"{name} cannot be read.*numpy\.save"):
            open_source(name)
    with pytest.raises(StorageError, match=r"absent\.npy.*Check the path"):
        open_source("absent.npy")


def test_a_file_that_is_rewritten_meanwhile_is_refused():
    os.utime("X.npy", (0, 0))
    part = open_source("X.npy").part(0, 10)
    np.save("X.npy", X + 1)
    with pytest.raises(StorageError, match="rewritten"):
        part.read()
