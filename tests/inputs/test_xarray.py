"""xarray opens what dsvm writes."""

import numpy as np
import pytest
from scipy import sparse

import dsvm
from tests.stores.helpers import make_data

xarray = pytest.importorskip("xarray")
X, y = make_data()


def only_part(path):
    (part,) = xarray.open_datatree(path, engine="zarr", consolidated=False).load().children.values()
    return part


def test_a_dense_data_set_has_rows_and_columns(tmp_path):
    labels = np.array(["a", "bb", "c"])[y]
    dsvm.ingest(X, tmp_path, target=labels, weight=y + 1)
    part = only_part(tmp_path)
    assert (part.X.dims, part.y.dims, part.weight.dims) == (("row", "column"), ("row",), ("row",))
    np.testing.assert_array_equal(part.X, X)
    assert part.y.values.tolist() == labels.tolist()


def test_a_sparse_data_set_has_its_three_arrays(tmp_path):
    dsvm.ingest(sparse.csr_array(X), tmp_path, target=y)
    arrays = tuple(only_part(tmp_path)["X"][name].values for name in ("data", "indices", "indptr"))
    np.testing.assert_array_equal(sparse.csr_array(arrays, X.shape).toarray(), X)


def test_a_model_and_a_checkpoint_open(tmp_path):
    options = {"scale": "standard", "probability": True, "checkpoint": tmp_path / "kept"}
    model = dsvm.SVC(**options).fit(X, y)
    model.save(tmp_path / "model")
    sizes = only_part(tmp_path / "model").sizes
    assert (sizes["vector"], sizes["problem"], sizes["column"]) == (len(model.support_), 3, 6)
    assert only_part(next((tmp_path / "kept").iterdir())).beta.size
