"""Zarr arrays that other programs wrote, read through the Zarr library."""

import gzip
import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from json import JSONDecodeError
from typing import Any

import numpy as np
import zarr
from scipy import sparse
from zarr.errors import NodeNotFoundError
from zarr.storage import LocalStore, MemoryStore, StorePath, WrapperStore

from dsvm.arrays import Array, Block
from dsvm.errors import InputError, StorageError
from dsvm.inputs.in_memory import Held
from dsvm.inputs.packed import marks_of, packing_of, unpacked
from dsvm.inputs.rows import RowSource, Window, as_block
from dsvm.stores.location import Location

# Zarr decodes the chunks of one request side by side, so a request is kept this small.
REQUEST_BYTES = 2**22
REQUEST_CHUNKS = 256
COPIES = 3  # of a request's values at once: encoded, decoded, and gathered
TEXT_BYTES = 100  # allowed for one value of text
# A few bytes of metadata can declare any shape, and chunks that are not there read as fill values.
MOST_ROWS = 10**10
MOST_COLUMNS = 10**7  # one dense row is then 80 MB, and the columns' statistics over 1 GB
MOST_VALUES = 10**13  # 40 TB of float32: half a day for each pass, at 1 GB/s

# Zarr opens such arrays only when told to. Its settings are shared by all threads, so for good.
zarr.config.set({"array.rectilinear_chunks": True})

Box = tuple[slice, ...]
Windows = Callable[[int, int], Window]


def open_node(location: Location, zarr_format: Any = None) -> Any:
    """The Zarr array or group at `location`. Knowing its format saves requests."""

    def open_() -> Any:
        options = location.storage_options or None
        try:
            return zarr.open(
                location.url,
                mode="r",
                zarr_format=zarr_format,
                storage_options=options,
                use_consolidated=False,
            )
        except (NodeNotFoundError, FileNotFoundError, NotADirectoryError):
            return None
        except JSONDecodeError:
            raise StorageError(
                f"The metadata of {location} (zarr.json, .zgroup or .zarray) is damaged. Restore "
                "it from a copy, or write the store again."
            ) from None

    node = location.attempt("open", open_)
    if node is not None:
        return node
    if location.names() is None:
        raise StorageError(
            f"{location} does not exist, or this machine cannot see it. Check the path."
        )
    if location.read(4) == b"PK\x03\x04":
        raise StorageError(
            f"{location} is a zip archive. If it holds a Zarr store, unpack it and name the folder."
        )
    raise StorageError(
        f"{location} is not a Zarr store. Check the path; `dsvm ingest` makes a store from CSV, "
        "Parquet or LIBSVM files."
    )


def local_location(node: Any) -> Location | None:
    """Where an open array or group lies, if on a disk: workers may have another working folder."""
    return Location(node.store.root / node.path) if isinstance(node.store, LocalStore) else None


def member(group: Any, location: Location | None, name: str, needed: bool) -> RowSource | None:
    where = location or Location(f"zarr://{group.path}")
    # Consolidated metadata is a copy, which nothing renews when an array is resized or added.
    own = replace(group.metadata, consolidated_metadata=None)
    group = zarr.Group(zarr.AsyncGroup(own, group.store_path))
    table, _, last = name.rpartition("/")
    if last == "_index" and (found := where.attempt("open", lambda: group.get(table))) is not None:
        name = f"{table}/{found.attrs.get(last, last)}"  # AnnData stores an index under its name
    node = where.attempt("open", lambda: group.get(name))
    if isinstance(node, zarr.Array):
        return _rows(node, location and location / name)
    if node is not None and "encoding-type" in node.attrs:
        return _encoded(node, location and location / name)
    if not needed:
        return None
    names = where.attempt("list", lambda: sorted(group.keys()))
    raise InputError(
        f'{location or "The Zarr group"} has no array "{name}". Its arrays are {names}: '
        "name the right one, or give the path of the array itself."
    )


def _encoded(group: Any, location: Location | None) -> RowSource:
    """A sparse matrix, or a column of categories or with gaps, as AnnData writes them."""

    def rows(name: str) -> RowSource:
        found = member(group, location, name, needed=True)
        assert found is not None
        return found

    kind = group.attrs["encoding-type"]
    window: Windows
    if kind == "csr_matrix":
        data, indices, indptr = arrays = [rows(name) for name in ("data", "indices", "indptr")]
        shape, most = tuple(group.attrs["shape"]), max(array.read_bytes for array in arrays)
        window = partial(_CsrWindow, location, shape[1], data.window, indices.window, indptr.window)
        return RowSource(shape, data.dtype, window, data.shape[0], read_bytes=most, lazy=True)
    if kind == "categorical":
        codes, named = rows("codes"), rows("categories")
        categories = named.window(0, named.shape[0]).read(None)
        window = partial(_LabelWindow, codes.window, categories, None)
        return replace(codes, dtype=categories.dtype, window=window)
    if kind.startswith("nullable"):
        values = rows("values")
        return replace(
            values, window=partial(_LabelWindow, values.window, None, rows("mask").window)
        )
    raise InputError(
        f"{location or group.path} is AnnData's {kind}, which cannot be read by rows. Name a "
        "matrix, such as X, or a column, such as obs/label; save a csc_matrix with tocsr()."
    )


@dataclass(frozen=True)
class _CsrWindow:
    location: Location | None
    width: int
    data: Windows
    indices: Windows
    indptr: Windows
    start: int
    stop: int

    def read(self, dtype: np.dtype | None) -> Block:
        indptr = self.indptr(self.start, self.stop + 1).read(None)
        low, high = int(indptr[0]), int(indptr[-1])
        try:
            entries = self.data(low, high).read(dtype), self.indices(low, high).read(None)
            matrix = sparse.csr_array((*entries, indptr - low), (len(indptr) - 1, self.width))
            matrix.check_format()  # compiled code trusts the indices
        except ValueError as error:
            raise StorageError(
                f"{self.location or 'The sparse matrix'} is damaged: {error}. Write it again."
            ) from None
        return as_block(matrix, dtype)


@dataclass(frozen=True)
class _LabelWindow:
    """Codes of `categories`, or values with a `mask`. A gap is None in text, and else NaN."""

    values: Windows
    categories: Array | None
    mask: Windows | None
    start: int
    stop: int

    def read(self, dtype: np.dtype | None) -> Array:
        values = self.values(self.start, self.stop).read(None)
        gaps = self.mask(self.start, self.stop).read(None) if self.mask else values < 0
        values = values if self.categories is None else self.categories[values]
        gap: Any = np.nan if values.dtype.kind in "biuf" else None
        return as_block(np.where(gaps, gap, values) if gaps.any() else values, dtype)


def zarr_rows(array: Any, location: Location | None) -> RowSource:
    """By its own metadata: an open array may have come from a group's stale, consolidated copy."""
    if isinstance(array, zarr.Group):
        return _encoded(array, location)
    where, version = location or Location(f"zarr://{array.path}"), array.metadata.zarr_format
    reopen = partial(zarr.open_array, array.store_path, mode="r", zarr_format=version)
    return _rows(where.attempt("open", reopen), location)


def _check_size(shape: tuple[int, ...], location: Location | None) -> None:
    sizes = math.prod(shape[:1]), math.prod(shape[1:]), math.prod(shape)
    limits = {"rows": MOST_ROWS, "columns": MOST_COLUMNS, "values": MOST_VALUES}
    for size, (what, limit) in zip(sizes, limits.items(), strict=True):
        if size > limit:
            raise InputError(
                f"{location or 'The Zarr array'} declares {size:,} {what}, and dsvm reads at most "
                f"{limit:,} from a Zarr array. Check its shape, {shape}. Give a part of it, or, if "
                "it is mostly zeros, a sparse matrix or LIBSVM text."
            )


def _rows(array: Any, location: Location | None) -> RowSource:
    _check_size(array.shape, location)
    dtype = np.dtype(array.dtype)
    chunks, version = _chunks(array), array.metadata.zarr_format
    request, (packing, marks) = _request_shape(array.shape, chunks, dtype), _coding(array)
    return RowSource(
        array.shape,
        unpacked(np.zeros(1, dtype), packing, []).dtype,
        partial(_ZarrWindow, location or array, version, array.shape, request, packing, marks),
        stored_rows=max(1, min(chunks[:1] + array.shape[:1], default=1)),
        read_bytes=COPIES * math.prod(request) * _value_bytes(dtype),
        lazy=True,
    )


def _chunks(array: Any) -> tuple[int, ...]:
    """The largest, where they differ in size."""
    return tuple(map(max, array.read_chunk_sizes)) if _is_uneven(array) else array.chunks


def _is_uneven(array: Any) -> bool:
    return "Rectilinear" in type(getattr(array.metadata, "chunk_grid", None)).__name__


def _is_sharded(array: Any) -> bool:
    return any(
        "Sharding" in type(codec).__name__ for codec in getattr(array.metadata, "codecs", ())
    )


def _coding(array: Any) -> tuple[dict[str, Any], list[Any]]:
    """How it is packed, and its marks of no data.

    Writers copy Zarr's fill value of 0 into these, so 0 is one only in a packed array.
    """
    if np.dtype(array.dtype).kind not in "iuf":
        return {}, []
    attributes = dict(array.attrs)
    packing = packing_of(attributes)
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes:  # as xarray has it
        attributes.setdefault("_FillValue", array.fill_value)
    marks = marks_of(attributes, np.dtype(array.dtype))
    return packing, [mark for mark in marks if mark == mark and (mark or packing)]


@dataclass(frozen=True)
class _ZarrWindow:
    origin: Any  # a Location, or the array itself where it has none
    zarr_format: int
    shape: tuple[int, ...]
    request: tuple[int, ...]
    packing: dict[str, Any]
    marks: list[Any]
    start: int
    stop: int

    def read(self, dtype: np.dtype | None) -> Array:
        array = _checked(self._open())
        coded = self.packing or self.marks
        own = array.dtype if coded else dtype or array.dtype
        out = np.empty((self.stop - self.start, *self.shape[1:]), own)
        rows = (slice(self.start, self.stop), *(slice(0, size) for size in self.shape[1:]))
        for box in _cut(rows, self.request):
            place = slice(box[0].start - self.start, box[0].stop - self.start)
            out[(place, *box[1:])] = self._fetch(array, box)
        return as_block(unpacked(out, self.packing, self.marks) if coded else out, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(getattr(self.origin, "store", None), MemoryStore):  # it would travel whole
            return Held, (self.read(None),)
        return type(self), tuple(vars(self).values())

    def _open(self) -> Any:
        """Opened for every read: where the path is not visible, Zarr would give fill values."""
        if not isinstance(self.origin, Location):
            return self.origin
        array = open_node(self.origin, self.zarr_format)
        if getattr(array, "shape", None) != self.shape:
            raise StorageError(
                f"{self.origin} had the shape {self.shape}, and was rewritten while it was being "
                "read. Run again when nothing writes to it."
            )
        return array

    def _fetch(self, array: Any, box: Box) -> Array:
        known = isinstance(self.origin, Location)
        where = self.origin if known else Location(f"zarr://{array.path}")

        def decoded(box: Box) -> Array | None:
            try:
                return array[box]
            except (ValueError, RuntimeError, EOFError, zlib.error, gzip.BadGzipFile):
                return None

        values = where.attempt("read", partial(decoded, box))
        if values is not None:
            return values
        if _is_uneven(array):
            raise StorageError(
                f"A chunk of {where} from row {box[0].start} on is damaged: it cannot be decoded. "
                "Restore it from a copy, or write the store again."
            )
        files = array.shards or array.chunks
        for piece in _cut(box, files):
            if where.attempt("read", partial(decoded, piece)) is None:
                box = piece
                break
        index = tuple(cut.start // size for cut, size in zip(box, files, strict=True))
        raise StorageError(
            f"The chunk {where / array.metadata.encode_chunk_key(index)} is damaged: it cannot "
            "be decoded. Restore it from a copy, or write the store again."
        )


class _NotEmpty(WrapperStore[Any]):
    """Zarr takes a shard of no bytes, as a full disk leaves it, for one of fill values."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        content = await super().get(key, prototype, byte_range)
        if content is not None and self._is_truncated(content):
            raise ValueError(f"{key} is truncated")
        return content

    def _is_truncated(self, content: Any) -> bool:
        return not len(content)


class _WholeBlosc(_NotEmpty):
    """Blosc, the default of Zarr 2, trusts the length in its header and decodes whatever lies
    in memory behind a truncated chunk.
    """

    def _is_truncated(self, content: Any) -> bool:
        return len(content) < max(16, int.from_bytes(content[12:16].to_bytes(), "little"))


def _checked(array: Any) -> Any:
    """Any other truncation of a shard breaks the checksum of its index."""
    blosc = any("Blosc" in type(last).__name__ for last in array.compressors[-1:])
    store = (_WholeBlosc if blosc and not _is_sharded(array) else _NotEmpty)(array.store)
    return zarr.Array(zarr.AsyncArray(array.metadata, StorePath(store, array.path)))


def _cut(box: Box, steps: tuple[int, ...]) -> Iterator[Box]:
    """The pieces of `box` between multiples of `steps`."""
    axes = [
        [
            slice(max(low, cut.start), min(low + step, cut.stop))
            for low in range(cut.start - cut.start % step, cut.stop, step)
        ]
        for cut, step in zip(box, steps, strict=True)
    ]
    return product(*axes)


def _request_shape(
    shape: tuple[int, ...], chunks: tuple[int, ...], dtype: np.dtype
) -> tuple[int, ...]:
    """As many whole chunks as one request may take, along the columns first; at least one."""
    chunks = tuple(max(1, chunk) for chunk in chunks)
    room = min(REQUEST_CHUNKS, REQUEST_BYTES // (math.prod(chunks) * _value_bytes(dtype)))
    request: list[int] = []
    for size, chunk in zip(reversed(shape), reversed(chunks), strict=True):
        count = max(1, min(room, -(-size // chunk)))
        request.insert(0, count * chunk)
        room //= count
    return tuple(request)


def _value_bytes(dtype: np.dtype) -> int:
    return TEXT_BYTES if dtype.kind in "OT" else max(1, dtype.itemsize)
