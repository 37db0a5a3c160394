"""NumPy's `.npy` files, read in place, and the sparse matrices that SciPy saves as `.npz`."""

import math
import os
import zlib
from dataclasses import dataclass
from functools import partial
from typing import Any
from zipfile import BadZipFile

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.errors import InputError, StorageError
from dsvm.storage.in_memory import sparse_rows
from dsvm.storage.location import Location
from dsvm.storage.rows import RowSource

MAPPED_BYTES = 2**22  # of a file at once: pages count as memory until they are unmapped


def is_numpy_file(path: Any) -> bool:
    is_path = isinstance(path, str | os.PathLike | Location)
    return is_path and str(Location(path)).lower().endswith((".npy", ".npz"))


def numpy_rows(location: Location) -> RowSource:
    if not location.is_local:
        raise InputError(f"{location} is a NumPy file, which is read from a disk. Download it.")
    values, stamp = _open(location)
    if sparse.issparse(values):
        return sparse_rows(values)
    row_bytes = max(1, values.itemsize * math.prod(values.shape[1:]))
    window = partial(_NpyWindow, location, stamp, max(1, MAPPED_BYTES // row_bytes))
    return RowSource(values.shape, values.dtype, window, read_bytes=MAPPED_BYTES, lazy=True)


def _open(location: Location) -> tuple[Any, int]:
    """The array or matrix, and the time of its file."""

    def open_() -> tuple[Any, int]:
        path, stamp = location.url, os.stat(location.url).st_mtime_ns
        is_sparse = path.lower().endswith(".npz")
        try:
            values = sparse.load_npz(path) if is_sparse else np.lib.format.open_memmap(path, "r")
            if is_sparse and hasattr(values, "check_format"):
                values.check_format()
        except (ValueError, TypeError, KeyError, EOFError, BadZipFile, zlib.error) as error:
            raise InputError(
                f"{location} cannot be read ({error}). Save a sparse matrix with "
                "scipy.sparse.save_npz, and an array with numpy.save: text as astype(str)."
            ) from None
        return values, stamp

    return location.attempt("read", open_)


@dataclass(frozen=True)
class _NpyWindow:
    location: Location
    stamp: int
    step: int  # rows that are mapped at once
    start: int
    stop: int

    def read(self, dtype: np.dtype | None) -> Array:
        values = self._mapped()
        out = np.empty((self.stop - self.start, *values.shape[1:]), dtype or values.dtype)
        for low in range(0, len(out), self.step):
            values = self._mapped() if low else values
            out[low : low + self.step] = values[self.start : self.stop][low : low + self.step]
        return out.astype(str) if out.dtype.kind == "S" else out

    def _mapped(self) -> Any:
        values, stamp = _open(self.location)
        if stamp != self.stamp:
            raise StorageError(f"{self.location} was rewritten while it was being read. Run again.")
        return values
