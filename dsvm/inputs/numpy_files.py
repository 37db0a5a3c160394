"""NumPy's `.npy` files, read in place, and the sparse matrices that SciPy saves as `.npz`."""

import math
import os
import zlib
from dataclasses import dataclass
from functools import lru_cache, partial
from socket import gethostname
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.errors import InputError, StorageError
from dsvm.inputs.in_memory import sparse_rows
from dsvm.inputs.rows import RowSource, as_block
from dsvm.stores.location import Location

READ_BYTES = 2**22  # of a file at once
_SAMPLES, _SAMPLE_BYTES = 256, 2**15  # of a checksum


def is_numpy_file(path: Any) -> bool:
    is_path = isinstance(path, str | os.PathLike | Location)
    return is_path and str(Location(path)).lower().endswith((".npy", ".npz"))


def numpy_rows(location: Location) -> RowSource:
    if not location.is_local:
        raise InputError(f"{location} is a NumPy file, which is read from a disk. Download it.")
    values = _open(location)
    if sparse.issparse(values):
        return sparse_rows(values)
    by_column = values.ndim > 1 and not values.flags.c_contiguous
    stamp = location.attempt("read", partial(_Stamp.of, location.url))
    layout = values.offset, values.shape, values.dtype, by_column
    window = partial(_NpyWindow, location, stamp, *layout)
    return RowSource(values.shape, values.dtype, window, read_bytes=READ_BYTES, lazy=True)


def _open(location: Location) -> Any:
    def open_() -> Any:
        path = location.url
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
        return values

    return location.attempt("read", open_)


class _Stamp(NamedTuple):
    """Tells a rewritten file from an equal copy, such as each host may have."""

    file: tuple[str, int, int]  # host, device and inode
    time: int
    size: int
    checksum: int

    @staticmethod
    def of(path: str) -> "_Stamp":
        found = os.stat(path)
        state = (gethostname(), found.st_dev, found.st_ino), found.st_mtime_ns, found.st_size
        return _Stamp(*state, _checksum(path, *state))

    def allows(self, other: "_Stamp") -> bool:
        """A large file's checksum is of a sample, so it does not excuse a write to that file."""
        written = self.file == other.file and self.time != other.time
        sampled = self.size > _SAMPLES * _SAMPLE_BYTES
        return self[2:] == other[2:] and not (written and sampled)


@lru_cache(16)
def _checksum(path: str, file: object, time: int, size: int) -> int:
    total = 0
    with open(path, "rb", buffering=0) as stream:
        for at in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
            stream.seek(at)
            total = zlib.crc32(stream.read(_SAMPLE_BYTES), total)
    return total


@dataclass(frozen=True)
class _NpyWindow:
    """Read, not mapped: a mapping of columns would draw in far more pages than their rows fill."""

    location: Location
    stamp: _Stamp
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    by_column: bool
    start: int
    stop: int

    def read(self, dtype: np.dtype | None) -> Array:
        out = np.empty((self.stop - self.start, *self.shape[1:]), dtype or self.dtype)
        self.location.attempt("read", partial(self._fill, out))
        return out.astype(str) if out.dtype.kind == "S" else as_block(out, dtype)

    def _fill(self, out: Array) -> None:
        width = math.prod(self.shape[1:])
        with open(self.location.url, "rb") as file:

            def values(first: int, count: int) -> Array:
                file.seek(self.offset + first * self.dtype.itemsize)
                content = file.read(count * self.dtype.itemsize)
                return np.frombuffer(content, self.dtype, count)

            self._check()
            if self.by_column:
                for at, column in enumerate(out.T.reshape(width, -1)):
                    column[:] = values(at * self.shape[0] + self.start, len(out))
            else:
                flat, step = out.reshape(-1), max(1, READ_BYTES // max(1, self.dtype.itemsize))
                for at in range(0, len(flat), step):
                    count = min(step, len(flat) - at)
                    flat[at : at + count] = values(self.start * width + at, count)

    def _check(self) -> None:
        if not self.stamp.allows(_Stamp.of(self.location.url)):
            raise StorageError(
                f"{self.location} was rewritten while it was being read, or this host has another "
                "file of that name. Run again."
            )
