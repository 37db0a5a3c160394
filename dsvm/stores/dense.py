"""A dense array as a Zarr array: cut along its rows, with a checksum for every chunk.

Zarr writes the metadata, and its codecs are called directly. Zarr's arrays took 1.3 to 2.2 times
the CPU to read a chunk and 1.7 times to write one; they also sync nothing and miss swapped chunks.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.errors import Damaged, InputError
from dsvm.stores import metadata
from dsvm.stores.location import Location

CHUNK_BYTES = 2**22  # large enough for object storage, small beside any memory budget
COLUMN_CHUNK_BYTES = 2**18  # labels and the like: every read of X reads one such chunk too
SMALL_BYTES = 2**16  # less is not worth importing the compressor for
WORTHWHILE_RATIO = 2  # LZ4 costs about as much as reading half the bytes from a fast disk
_FEW_CHUNKS = 32  # whose checksums are quicker to send than to leave out


@dataclass(frozen=True)
class StoredArray:
    """An array that was written whole, or the window of it that one reader needs."""

    location: Location
    shape: tuple[int, ...]
    dtype: np.dtype  # the values' own type
    stored: np.dtype  # their type in the chunks: object for text, int64 for times
    chunk_rows: int
    compressed: bool
    checksums: tuple[int, ...]  # CRC-32 of each chunk's file, from `first_chunk` on
    first_chunk: int = 0

    @classmethod
    def from_json(cls, location: Location, fields: dict[str, Any]) -> "StoredArray":
        dtype, stored = np.dtype(fields["dtype"]), np.dtype(fields["stored"])
        layout = fields["chunk_rows"], fields["compressed"], tuple(fields["crc32"])
        return cls(location, tuple(fields["shape"]), dtype, stored, *layout)

    def to_json(self) -> dict[str, Any]:
        return {
            "shape": list(self.shape),
            "dtype": "T" if self.dtype.kind == "T" else self.dtype.str,
            "stored": self.stored.str,
            "chunk_rows": self.chunk_rows,
            "compressed": self.compressed,
            "crc32": list(self.checksums),
        }

    @property
    def read_bytes(self) -> int:
        """What a read needs on top of its result: one chunk, and its file if compressed."""
        value_bytes = 100 if self.stored.kind == "O" else self.stored.itemsize
        return (1 + self.compressed) * self.chunk_rows * math.prod(self.shape[1:]) * value_bytes

    def window(self, start: int, stop: int) -> "StoredArray":
        """The same array, knowing only what is needed to read rows `start` to `stop`."""
        if len(self.checksums) <= _FEW_CHUNKS:
            return self
        chunks = self._chunks(start, stop)
        known = tuple(self.checksums[index - self.first_chunk] for index in chunks)
        return replace(self, checksums=known, first_chunk=chunks.start)

    def read(self, start: int = 0, stop: int | None = None, out: Array | None = None) -> Array:
        """Rows `start` to `stop`, in a new array or cast into `out`."""
        start, stop, _ = slice(start, stop).indices(self.shape[0])
        if out is None:
            out = np.empty((max(0, stop - start), *self.shape[1:]), self.dtype)
        for index in self._chunks(start, stop):
            first = index * self.chunk_rows
            low, high = max(start, first), min(stop, first + self.chunk_rows)
            out[low - start : high - start] = self.chunk(index)[low - first : high - first]
        return out

    def verify(self) -> None:
        for index in self._chunks(0, self.shape[0]):
            self._content(index)

    def chunk(self, index: int) -> Array:
        """One whole chunk, read-only. The last one is padded."""
        content = self._content(index)
        if self.compressed:
            from numcodecs import Blosc

            content = Blosc().decode(content)
        if self.stored.kind == "O":
            from numcodecs import VLenUTF8

            values = VLenUTF8().decode(content)
        else:
            values = np.frombuffer(content, self.stored)
        values = values.reshape(self.chunk_rows, *self.shape[1:])
        return values.view(self.dtype) if self.dtype.kind in "mM" else values

    def file(self, index: int) -> Location:
        return self.location / (f"c.{index}" + ".0" * (len(self.shape) - 1))

    def _chunks(self, start: int, stop: int) -> range:
        if start >= stop or 0 in self.shape:
            return range(0)
        return range(start // self.chunk_rows, -(-stop // self.chunk_rows))

    def _content(self, index: int) -> bytes:
        file = self.file(index)
        content = file.read()
        if content is None:
            raise Damaged(
                f"The chunk {file} is missing: it was deleted, its store was rewritten, or this "
                "machine cannot see the path. Restore it, or write the store again."
            )
        if zlib.crc32(content) != self.checksums[index - self.first_chunk]:
            raise Damaged(
                f"The chunk {file} is damaged: its checksum is not the one in the manifest. "
                "Restore it from a copy, or write the store again."
            )
        return content


class ArrayWriter:
    """Takes rows in batches of any size, and holds no more than one chunk of them."""

    def __init__(self, location: Location, like: Array, chunk_bytes: int | None = None) -> None:
        chunk_bytes = chunk_bytes or (CHUNK_BYTES if like.ndim > 1 else COLUMN_CHUNK_BYTES)
        stored, row_shape = _stored_type(location, like), like.shape[1:]
        rows = max(1, chunk_bytes // max(1, stored.itemsize * math.prod(row_shape)))
        self._array = StoredArray(location, (0, *row_shape), like.dtype, stored, rows, False, ())
        self._buffer = np.empty((rows, *row_shape), stored)
        self._checksums: list[int] = []
        self.rows = 0

    def append(self, values: Array) -> None:
        if values.shape[1:] != self._buffer.shape[1:]:
            raise InputError(
                f"{self._array.location} has rows of shape {self._buffer.shape[1:]}, and then "
                f"of shape {values.shape[1:]}. Give every row the same columns."
            )
        if len(values):
            self._widen(values)
        if values.dtype.kind in "mM":
            values = values.astype(self._array.dtype).view(np.int64)
        elif values.dtype.kind == "S":
            values = values.astype(str)
        while len(values):
            filled = self.rows % len(self._buffer)
            taken, values = np.split(values, [len(self._buffer) - filled])
            self._buffer[filled : filled + len(taken)] = taken
            self.rows += len(taken)
            if self.rows % len(self._buffer) == 0:
                self._flush(self._buffer)

    def finish(self, dimensions: Sequence[str]) -> StoredArray:
        """`dimensions` names the axes, without which xarray opens no array."""
        filled = self.rows % len(self._buffer)
        if self.rows < len(self._buffer):  # a lone chunk needs no padding
            self._array = replace(self._array, chunk_rows=max(1, filled))
            self._flush(self._buffer[:filled])
        elif filled:
            self._buffer[filled:] = "" if self._buffer.dtype.kind == "O" else 0
            self._flush(self._buffer)
        array = self._written()
        _describe(array, dimensions)
        return array

    def _written(self) -> StoredArray:
        shape = (self.rows, *self._buffer.shape[1:])
        return replace(self._array, shape=shape, checksums=tuple(self._checksums))

    def _widen(self, values: Array) -> None:
        """Make room for a wider type, such as a fraction after many whole numbers."""
        old = self._array
        stored = _stored_type(old.location, values)
        if self.rows:
            if (stored.kind == "O") != (old.stored.kind == "O"):
                raise InputError(f"{old.location} mixes text and numbers. Give it one type.")
            stored = np.result_type(stored, old.stored)
        keep = self.rows and (old.dtype.kind in "mM" or values.dtype == old.dtype)
        if not keep:
            dtype = np.result_type(values.dtype, old.dtype) if self.rows else values.dtype
            self._array = replace(old, dtype=dtype)
        if stored != old.stored:
            narrow, self._checksums = self._written(), []
            self._array = replace(self._array, stored=stored)
            for index in range(len(narrow.checksums)):
                self._flush(narrow.chunk(index).astype(stored))
            filled, held = self.rows % len(self._buffer), self._buffer
            self._buffer = np.empty(held.shape, stored)
            self._buffer[:filled] = held[:filled]

    def _flush(self, values: Array) -> None:
        if not values.size:
            return
        content = _encode(values)
        first = not self._checksums
        if len(content) >= SMALL_BYTES if first else self._array.compressed:
            from numcodecs import Blosc

            packed = Blosc("lz4", 5, Blosc.NOSHUFFLE).encode(content)
            if not first or WORTHWHILE_RATIO * len(packed) <= len(content):
                self._array, content = replace(self._array, compressed=True), packed
            else:
                self._array = replace(self._array, compressed=False)
        self._array.file(len(self._checksums)).write(content)
        self._checksums.append(zlib.crc32(content))


def _describe(array: StoredArray, dimensions: Sequence[str]) -> None:
    import zarr
    from zarr.codecs import BloscCodec

    files: dict[str, Any] = {}
    lz4 = BloscCodec(cname="lz4", clevel=5, shuffle="noshuffle", typesize=1)
    zarr.create_array(
        files,
        shape=array.shape,
        chunks=tuple(max(1, size) for size in (array.chunk_rows, *array.shape[1:])),
        dtype=str if array.stored.kind == "O" else array.stored,
        compressors=lz4 if array.compressed else None,
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=dimensions,
    )
    (array.location / metadata.DOCUMENT).write(files[metadata.DOCUMENT].to_bytes())
    array.location.sync()


def _encode(values: Array) -> bytes | memoryview:
    if values.dtype.kind == "O":
        from numcodecs import VLenUTF8

        return bytes(VLenUTF8().encode(values))
    return values.reshape(-1).view(np.uint8).data


def _stored_type(location: Location, values: Array) -> np.dtype:
    dtype = values.dtype
    if dtype.kind == "O" and not all(item is None or isinstance(item, str) for item in values.flat):
        dtype = np.array(values.tolist()).dtype
        if dtype.kind not in "biuf":
            raise InputError(f"{location} mixes text and other values. Give it one type.")
    if dtype.kind in "OUST":
        return np.dtype(object)
    if dtype.kind in "mM":
        return np.dtype("<i8")
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise InputError(f"{location} cannot hold {dtype}. Give real numbers, booleans or text.")
    return dtype.newbyteorder("<")
