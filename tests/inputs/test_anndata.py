"""Stores that AnnData wrote. tests/samples/write_anndata.py made them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

from dsvm import SVC, InputError, StorageError
from dsvm.inputs.sources import open_source
from tests.stores.helpers import assert_holds, read_all

SAMPLES = Path(__file__).parents[1] / "samples"
STORE = SAMPLES / "anndata-3.zarr"
X = np.arange(120).reshape(20, 6) % 7 * (np.arange(120).reshape(20, 6) % 11 < 4)
KINDS = np.array(["B", "T", "NK", "T"] * 5, object)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_the_matrix_is_read_sparse_with_a_column_of_labels(zarr_format):
    source = open_source(SAMPLES / f"anndata-{zarr_format}.zarr", y_name="obs/kind")
    assert (source.lazy, source.shape.sparse) == (True, True)
    assert_holds(source, X, KINDS, step=7)


def test_each_may_be_named_by_its_path_and_a_label_may_be_missing():
    assert_holds(open_source(STORE / "X", STORE / "obs/kind"), X, KINDS, step=20)
    assert read_all(open_source(STORE, y_name="obs/partly"), 20).y[:3].tolist() == ["a", None, "b"]
    np.testing.assert_equal(read_all(open_source(STORE, y_name="obs/count"), 20).y[:2], [1, np.nan])


def test_workers_train_the_model_of_the_plain_arrays(client):
    expected = SVC(tol=1e-6).fit(X, KINDS).decision_function(X)
    model = SVC(tol=1e-6, client=client, y_name="obs/kind").fit(STORE)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-4)


def test_columns_first_and_indices_out_of_range_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"csc_matrix.*tocsr"):
        open_source(STORE, x_name="layers/by_column")
    shutil.copytree(STORE / "X", tmp_path / "X")
    zarr.open_array(tmp_path / "X/indices")[3] = 6
    with pytest.raises(StorageError, match="X is damaged"):
        read_all(open_source(tmp_path / "X"))
