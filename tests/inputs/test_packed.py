"""Arrays that still carry their packing, or marks of no data."""

import numpy as np
import pytest
import xarray as xr
import zarr

from dsvm import SVC
from dsvm.inputs.sources import open_source
from tests.estimators.helpers import blobs
from tests.stores.helpers import read_all

X, y = blobs(200)
PACKING = {"scale_factor": 0.001, "add_offset": 5.0, "dtype": "int16", "_FillValue": -32768}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_foreign_store_reads_as_xarray_decodes_it(zarr_format, tmp_path):
    gappy = np.where(np.arange(X.size).reshape(X.shape) == 7, np.nan, X)
    data = xr.Dataset({"X": (("row", "column"), gappy), "y": ("row", y / 8)})
    coding = {"X": PACKING, "y": PACKING}
    data.to_zarr(tmp_path, encoding=coding, zarr_format=zarr_format, consolidated=False)
    assert zarr.open(tmp_path)["X"].dtype == np.int16
    found, expected = read_all(open_source(tmp_path)), xr.open_zarr(tmp_path, consolidated=False)
    np.testing.assert_array_equal(found.X, expected.X)
    np.testing.assert_array_equal(found.y, expected.y)
    np.testing.assert_allclose(found.X, gappy, atol=0.001)


def test_a_floats_mark_of_no_data_is_a_gap(tmp_path):
    data = xr.Dataset({"X": (("row", "column"), np.array([[1, np.nan]], "f4"))})
    data.to_zarr(tmp_path, encoding={"X": {"_FillValue": -9999.9}}, consolidated=False)
    np.testing.assert_array_equal(read_all(open_source(tmp_path)).X, [[1, np.nan]])


@pytest.mark.parametrize("chunks", [None, {"y": 5}])
def test_a_packed_cube_is_decoded_and_may_have_several_marks(chunks):
    model, stored = SVC().fit(X, y), np.rint((X - 5) * 1000).astype("i2")
    expected = model.decision_function(stored * 0.001 + 5)
    attributes = {"scale_factor": 0.001, "add_offset": 5.0}
    table = xr.DataArray(stored.copy(), attrs=attributes)
    np.testing.assert_allclose(model.decision_function(table), expected, atol=1e-5)
    stored[:2, 0], expected[:2] = (1, 2), np.nan
    attributes |= {"missing_value": [1, 2], "_FillValue": -32768}
    cube = xr.DataArray(stored.reshape(10, 20, -1), dims=("y", "x", "band"), attrs=attributes)
    found = model.decision_function(cube.chunk(chunks) if chunks else cube)
    np.testing.assert_allclose(found.values.ravel(), expected, atol=1e-5)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarrays_fill_values_are_gaps_without_any_packing(zarr_format, tmp_path):
    data = xr.Dataset({"X": (("row", "column"), [[1, np.nan], [0, 2]]), "y": ("row", [np.nan, 0])})
    coding = {"X": {"_FillValue": -9999}, "y": {"_FillValue": -1, "dtype": "int8"}}
    data.to_zarr(tmp_path, encoding=coding, zarr_format=zarr_format, consolidated=False)
    found = open_source(tmp_path).part(0, 2).read()
    np.testing.assert_array_equal(found.X, data.X)
    assert found.y.tolist() == [None, 0]
