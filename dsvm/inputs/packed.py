"""Values that are stored packed, by the CF conventions, and unpacked by xarray."""

import base64
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.errors import InputError

_NEUTRAL = {"scale_factor": 1, "add_offset": 0, "_Unsigned": None}
_NO_DATA = ("_FillValue", "missing_value", "nodata")


def packing_of(attributes: Mapping[str, Any]) -> dict[str, Any]:
    found = {name: attributes.get(name, neutral) for name, neutral in _NEUTRAL.items()}
    return {name: it for name, it in found.items() if np.any(it != _NEUTRAL[name])}


def marks_of(attributes: Mapping[str, Any], dtype: np.dtype) -> list[Any]:
    """The stored values that stand for no data."""
    marks = [attributes[name] for name in _NO_DATA if attributes.get(name) is not None]
    marks = [mark for each in marks for mark in np.ravel(each)]
    if dtype.kind == "f":
        marks = [dtype.type(_from_text(it) if isinstance(it, str) else it) for it in marks]
    return marks + [""] * (dtype.kind in "OUT")


def _from_text(mark: str) -> float:
    """In a Zarr attribute, xarray writes a float as its bytes."""
    return struct.unpack("<d", base64.b64decode(mark))[0] if mark.endswith("=") else float(mark)


def decoded(array: Any) -> Any:
    """A DataArray unpacked, with NaN for no data."""
    marks = marks_of(array.attrs, array.dtype)
    values = array
    if packing := packing_of(array.attrs):
        import xarray as xr

        packed = xr.Dataset({"values": (array.dims, array.data, packing)})
        values = array.copy(data=xr.decode_cf(packed)["values"].data)
    if marks:
        values = values.where(~array.isin(marks))
    return values.drop_attrs(deep=False) if marks or packing else array


def unpacked(values: Array, packing: Mapping[str, Any], marks: list[Any]) -> Array:
    """The same for a NumPy array."""
    gaps = np.isin(values, marks)
    if packing:
        try:
            import xarray as xr
        except ImportError:
            raise InputError(
                f"The array is packed ({', '.join(packing)}), and xarray unpacks it. "
                "pip install xarray."
            ) from None
        values = decoded(xr.DataArray(values, attrs=packing)).to_numpy()
    return np.ma.MaskedArray(values, gaps) if gaps.any() else values
