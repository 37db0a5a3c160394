"""`open_source`: any kind of input, as the rows that the solver reads.

Dask, Zarr and pandas are imported only for input of their own kind.
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.columns.learning import RENUMBER
from dsvm.columns.names import is_index
from dsvm.columns.schema import Schema, listed
from dsvm.errors import Forbidden, InputError, StorageError
from dsvm.inputs.anndata import element, gene_columns, genes_path, is_anndata
from dsvm.inputs.in_memory import array_rows, sparse_rows
from dsvm.inputs.numpy_files import is_numpy_file, numpy_rows
from dsvm.inputs.packed import decoded
from dsvm.inputs.rows import RowSource, Window
from dsvm.source import Chunk, Part, Shape, Source
from dsvm.stores import web
from dsvm.stores.dataset import Dataset, working_type
from dsvm.stores.location import Location
from dsvm.stores.manifest import kind_at
from dsvm.stores.metadata import ZARR_DOCUMENTS

MOST_COLUMNS = 2**31 - 1  # compiled code has 32 bits for an index

Options = Mapping[str, Any] | None
Find = Callable[[str, bool], RowSource | None]  # an array of a group by name, and if it is needed


class DataSource(Source, Protocol):
    """A `Source` that also says what it holds."""

    schema: Schema
    dtype: np.dtype  # of Chunk.X
    has_labels: bool
    lazy: bool  # a path, Zarr or Dask input, which workers can read for themselves

    @property
    def identity(self) -> str | None:
        """A digest of the content, where that is known without reading the rows."""


def open_source(
    X: Any,
    y: Any = None,
    weight: Any = None,
    *,
    storage_options: Options = None,
    x_name: str = "X",
    y_name: str = "y",
    aside: Sequence[str] = (),
    training: bool = False,
) -> DataSource:
    """Open a store, an array or a data frame. Nothing that is passed is ever written to.

    `y` and `weight` are arrays of any kind, paths of Zarr or `.npy` arrays, or columns of the
    frame `X`; they replace those of a store. `x_name` and `y_name` name a foreign group's arrays.
    `aside` names columns of a frame, or arrays of such a group, that are read but are no features.
    For `training`, nor is a frame's column that is a saved index.
    """
    X, y = as_pandas(X), as_pandas(y)
    named: dict[str, Any] = {}
    beside: dict[str, Any] = {}
    if hasattr(X, "columns") and hasattr(X, "iloc"):
        roles = {"target": y, "weight": weight}
        named = {role: name for role, name in roles.items() if _is_column(X, name)}
        y, weight = (X[named[role]] if role in named else roles[role] for role in roles)
        beside = {name: X[name] for name in aside if _is_column(X, name)}
        unwanted = {*beside, *(it for name in named.values() for it in listed(name))}
        unwanted.update(filter(is_index, X.columns) if training else ())
        X = X.drop(columns=[*unwanted]) if unwanted else X
    elif is_anndata(X) and isinstance(y, str) and y in X.obs:
        y, y_name = None, f"obs/{y}"
    if any(hasattr(type(data), "to_delayed") for data in (X, y, weight)):
        from dsvm.inputs.shuffles import settled

        X, y, weight, *columns = settled(X, y, weight, *beside.values())
        beside = dict(zip(beside, columns, strict=True))
    features, find = _open_features(X, storage_options, x_name)
    rows, labels = features.shape.rows, None
    kept = {name: _open_rows(it, name, None) for name, it in beside.items()}
    if find is not None:
        kept = {name: it for name in aside if (it := find(name, True))}
        labels = find(y_name, y_name != "y") if y is None else None
        arrays = x_name, y_name if y is None else "y"
        if arrays != ("X", "y") or features.schema.columns:
            features.schema = replace(features.schema, arrays=arrays)
    if y is not None:
        labels = _open_rows(y, "y", storage_options)
    weights = None if weight is None else open_weights(weight, rows, storage_options)
    if labels is None and weights is None and not kept:
        return features
    for name, column in kept.items():
        if column.shape != (rows,):
            raise InputError(f'"{name}" has the shape {column.shape}. Name a value for each row.')
    _check_column(labels, "y", rows)
    if labels is not None and labels.shape[1:] > (1,):
        named["target"] = _target_names(getattr(y, "columns", range(labels.shape[1])))
    elif labels is not None and len(features.schema.targets) > 1:
        named["target"] = None
    return _Labelled(features, labels, weights, kept, replace(features.schema, **named))


def open_weights(weight: Any, rows: int, options: Options) -> RowSource:
    if isinstance(weight, int | float | np.number):
        weight = np.broadcast_to(weight, rows)
    _check_column(weights := _open_rows(weight, "weight", options), "weight", rows)
    return weights


def checked_weights(window: Window, start: int) -> Array:
    weight: Array = window.read(np.dtype(np.float64)).reshape(-1)
    if (bad := ~np.isfinite(weight) | (weight < 0)).any():
        row = int(bad.argmax())
        raise InputError(
            f"row {start + row}: the weight is {weight[row]}. "
            "Give finite weights that are not negative."
        )
    return weight


def _is_column(frame: Any, name: Any) -> bool:
    if isinstance(name, list) and 0 < len(name) < len(frame.columns):
        return all(_is_column(frame, it) for it in name) and len(set(name)) == len(name)
    return isinstance(name, str) and name in frame.columns


def _target_names(columns: Any) -> tuple[str, ...]:
    names = tuple(it if isinstance(it, str) else f"y{it}" for it in columns)
    if len(set(names)) < len(names):
        raise InputError("Two columns of y have the same name. Rename one.")
    return names


def _is_a(data: Any, module: str, *names: str) -> bool:
    """`isinstance` without the import: no object comes from a module that is not loaded."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(data, tuple(getattr(loaded, name) for name in names))


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike | Location)


def _is_zarr(data: Any) -> bool:
    return _is_a(data, "zarr", "Array", "Group")


def _open_features(X: Any, options: Options, x_name: str) -> tuple[DataSource, Find | None]:
    """X, and the way to the arrays that lie beside it in a foreign group."""
    if is_anndata(X):
        return _in_group(partial(_in_anndata, X), x_name)
    if is_numpy_file(X) or not (_is_path(X) or _is_zarr(X)):
        return _Features(_open_rows(X, "X", options)), None
    location = _locate(X, options)
    if location is not None and kind_at(location) is not None:
        return Dataset.open(location), None

    from dsvm.inputs import foreign

    node = foreign.open_node(location) if location and _is_path(X) else X
    if _is_a(node, "zarr", "Array") or node.attrs.get("encoding-type", "").endswith("_matrix"):
        return _Features(foreign.zarr_rows(node, location)), None
    named = node.attrs.get("encoding-type") == "anndata"
    return _in_group(partial(foreign.member, node, location), x_name, named)


def _in_group(find: Find, x_name: str, has_genes: bool = True) -> tuple[DataSource, Find]:
    X = find(x_name, True)
    assert X is not None
    table = genes_path(x_name) if has_genes else None
    if table and (genes := find(f"{table}/_index", False)) and genes.shape == X.shape[1:]:
        columns = gene_columns(genes.window(0, X.shape[1]).read(None).tolist())
        X = replace(X, schema=Schema(X.shape[1], columns))
    return _Features(X), find


def _in_anndata(data: Any, name: str, needed: bool) -> RowSource | None:
    if name == "y":
        return None
    values = element(data, name)
    return _open_rows(values, "X" if values.ndim > 1 else name, None)


def _locate(data: Any, options: Options) -> Location | None:
    if _is_path(data):
        return Location(data, options)
    from dsvm.inputs.foreign import local_location

    return local_location(data)


def _open_rows(data: Any, name: str, options: Options) -> RowSource:
    if _is_a(data, "xarray", "DataArray"):
        data = decoded(data).data
    if is_numpy_file(data):
        return numpy_rows(Location(data, options))
    if _is_path(data) or _is_zarr(data):
        from dsvm.inputs import foreign

        location = _locate(data, options)
        node = foreign.open_node(location) if location and _is_path(data) else data
        if not _is_a(node, "zarr", "Array") and "encoding-type" not in node.attrs:
            raise InputError(f"{name} is a Zarr group. Give the path of one array inside it.")
        return foreign.zarr_rows(node, location)
    if _is_a(data, "dask.array", "Array"):
        from dsvm.inputs.graphs import dask_array_rows

        return dask_array_rows(data)
    if _is_a(data, "dask.dataframe", "DataFrame", "Series"):
        from dsvm.inputs.graphs import dask_frame_rows

        if name != "X" and data.ndim == 2 and len(data.columns) == 1:
            data = data[data.columns[0]]
        return dask_frame_rows(data)
    if name == "X" and _is_a(data, "pandas", "DataFrame"):
        from dsvm.inputs.frames import frame_rows

        return frame_rows(data)
    return sparse_rows(data) if sparse.issparse(data) else array_rows(data, name)


def _check_features(X: RowSource) -> None:
    if len(X.shape) != 2:
        advice = "X.reshape(-1, 1) makes one column, and X.reshape(1, -1) one row"
        raise InputError(
            f"X must have two dimensions, rows and columns, but has the shape {X.shape}. "
            f"Reshape your data: {advice if len(X.shape) < 2 else 'X.reshape(len(X), -1)'}."
        )
    if X.dtype.kind == "c":
        raise InputError(
            f"Complex data not supported: X has the type {X.dtype}. Give real numbers."
        )
    if X.dtype.kind not in "biufO":
        raise InputError(
            f"X holds {'text' if X.dtype.kind in 'UST' else X.dtype}, not numbers. Convert it, or "
            "pass a data frame, whose text columns are read as categories."
        )
    if X.shape[1] > MOST_COLUMNS:
        raise InputError(f"X has {X.shape[1]:,} columns; the limit is {MOST_COLUMNS:,}. {RENUMBER}")
    for size, what in zip(X.shape, ("rows", "columns"), strict=True):
        if size == 0:
            raise InputError(f"X has no {what}: its shape is {X.shape}. Check the input.")


def _check_column(column: RowSource | None, name: str, rows: int) -> None:
    if column is None:
        return
    several = name == "y" and len(column.shape) == 2 and column.shape[1] > 1
    if column.entries is not None and not several:
        raise InputError(f"{name} is a sparse matrix. Give a dense array, one value for each row.")
    if not several and (not column.shape or column.shape[1:] not in ((), (1,))):
        raise InputError(f"{name} has the shape {column.shape}. Give one value for each row.")
    if column.shape[0] != rows:
        raise InputError(
            f"X has {rows} rows, and {name} has {column.shape[0]}. Give one value for each row."
        )
    if column.dtype.kind in ("cV" if name == "y" else "cVUSTmM"):
        wanted = "real numbers, booleans or text" if name == "y" else "real numbers"
        raise InputError(f"{name} has the type {column.dtype}. Give {wanted}.")


class _Features:
    """X alone."""

    identity = None
    has_labels = False

    def __init__(self, X: RowSource) -> None:
        _check_features(X)
        rows, columns = X.shape
        self._X, self.lazy, self.dtype = X, X.lazy, working_type(X.dtype)
        self.schema = X.schema or Schema(columns)
        is_sparse, size = X.entries is not None, self.dtype.itemsize
        row_bytes = (X.entries or 0) * (size + 4) / rows + 4 if is_sparse else columns * size
        self.shape = Shape(
            rows, columns, is_sparse, row_bytes, X.stored_rows, X.read_bytes, X.in_memory
        )

    def part(self, start: int, stop: int) -> Part:
        return _FeaturePart(start, self._X.window(start, min(stop, self.shape.rows)), self.dtype)


@dataclass(frozen=True)
class _FeaturePart:
    start: int
    X: Window
    dtype: np.dtype

    def read(self) -> Chunk:
        return Chunk(self.start, self.X.read(self.dtype))


class _Labelled:
    """A source, with labels, weights or other columns from elsewhere."""

    identity = None
    _aside: Mapping[str, RowSource] = {}  # a pickle of 00c232d has none

    def __init__(
        self,
        features: DataSource,
        y: RowSource | None,
        weight: RowSource | None,
        aside: dict[str, RowSource],
        schema: Schema,
    ) -> None:
        self._features, self._columns, self._aside = features, (y, weight), aside
        given = [column for column in (y, weight, *aside.values()) if column is not None]
        self.schema, self.dtype = schema, features.dtype
        self.has_labels = y is not None or features.has_labels
        self.lazy = features.lazy or any(column.lazy for column in given)
        read_bytes = max(features.shape.read_bytes, *(column.read_bytes for column in given))
        self.shape = replace(features.shape, read_bytes=read_bytes)

    def part(self, start: int, stop: int) -> Part:
        stop = min(stop, self.shape.rows)
        y, weight = (rows.window(start, stop) if rows else None for rows in self._columns)
        aside = {name: rows.window(start, stop) for name, rows in self._aside.items()}
        return _LabelledPart(self._features.part(start, stop), y, weight, aside)


@dataclass(frozen=True)
class _LabelledPart:
    features: Part
    y: Window | None
    weight: Window | None
    aside: dict[str, Window]

    def read(self) -> Chunk:
        chunk = self.features.read()
        if self.aside:
            chunk = replace(chunk, aside={name: it.read(None) for name, it in self.aside.items()})
        if self.y is not None:
            y = self.y.read(None)
            chunk = replace(chunk, y=y if y.shape[1:] > (1,) else y.reshape(-1))
        if self.weight is not None:
            chunk = replace(chunk, weight=checked_weights(self.weight, chunk.start))
        return chunk


def as_pandas(data: Any) -> Any:
    """An Arrow table, a polars frame or their like as a pandas frame; anything else as it is.

    A column of numbers that is in one piece and has no gaps is not copied. A series of arrays
    becomes a frame of that one embedding.
    """
    is_series = hasattr(type(data), "iat") and data.ndim == 1 and data.dtype.kind == "O"
    if is_series and any(isinstance(cell, list | np.ndarray) for cell in data.iloc[:16]):
        return data.to_frame()
    if hasattr(data, "collect_schema") and not hasattr(data, "shape"):
        raise InputError("The data is a lazy frame. Pass its collect(), or write it to Parquet.")
    is_table = hasattr(data, "columns") or hasattr(data, "read_all")
    if hasattr(data, "iloc") or not (is_table and hasattr(data, "__arrow_c_stream__")):
        return data
    import pyarrow as pa

    table = pa.table(data)
    for at, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if isinstance(column.type, pa.FixedShapeTensorType):
            table = table.set_column(at, name, column.cast(column.type.storage_type))
    return table.to_pandas(split_blocks=True, date_as_object=False)


def is_store(location: Location) -> bool:
    if str(location).endswith(".zarr") or is_numpy_file(location):
        return True
    documents = ((location / name).read() for name in ZARR_DOCUMENTS)
    if web.is_address(location):
        # Below a file's address, a server may refuse every path, or answer each with the file.
        with suppress(StorageError):
            return any(b'"zarr_format"' in (document or b"") for document in documents)
        return False
    # Without the right to list, S3 refuses what is not there. Reading the input will tell.
    with suppress(Forbidden):
        return any(document is not None for document in documents)
    return False
