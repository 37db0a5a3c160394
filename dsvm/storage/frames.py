"""Data frames as numbers: a date becomes days since 1970, and text the index of its category."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dsvm.arrays import Array
from dsvm.errors import InputError
from dsvm.model.alignment import MAX_CATEGORIES
from dsvm.model.schema import Column, Schema
from dsvm.storage.dataset import working_type
from dsvm.storage.rows import Rows

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean"}
_DATES = {"date", "datetime", "datetime64"}
_DAY = np.timedelta64(1, "D")
COLUMN_BYTES = 2**22  # allowed for the temporary arrays that coding one column takes


@dataclass(frozen=True)
class Survey:
    """What one frame, or one partition of a frame, holds."""

    rows: int
    bytes: int
    columns: tuple[Column | None, ...]  # None where only gaps are found, whose type says nothing
    dtype: np.dtype


def survey(frame: Any) -> Survey:
    columns = tuple(_column(str(name), cells) for name, cells in frame.items())
    narrow = all(
        (column is not None and column.kind == "category") or _fits_float32(dtype)
        for column, dtype in zip(columns, frame.dtypes, strict=True)
    )
    size = int(frame.memory_usage(deep=True).sum())
    return Survey(len(frame), size, columns, np.dtype(np.float32 if narrow else np.float64))


def schema_of(labels: Sequence[Any], surveys: Sequence[Survey]) -> Schema:
    """A frame of numbers whose columns are only numbered counts as an array."""
    columns = tuple(
        _merged(str(label), [found for each in surveys if (found := each.columns[at])])
        for at, label in enumerate(labels)
    )
    named = any(isinstance(label, str) for label in labels)
    plain = all(column.kind == "number" for column in columns)
    return Schema(len(columns), None if plain and not named else columns)


def frame_rows(frame: Any) -> Rows:
    found = survey(frame)
    schema = schema_of(frame.columns, [found])
    window = partial(_window, frame, schema)
    return Rows(frame.shape, found.dtype, window, read_bytes=COLUMN_BYTES, schema=schema)


def encode(schema: Schema, frame: Any, dtype: np.dtype | None) -> Array:
    if dtype is None:
        return np.asarray(frame)
    if all(isinstance(own, np.dtype) and own.kind in "biuf" for own in frame.dtypes):
        return np.ascontiguousarray(frame.to_numpy(dtype))
    out = np.empty(frame.shape, dtype)
    for at, (_, cells) in enumerate(frame.items()):
        out[:, at] = _values(schema.columns[at] if schema.columns else Column(""), cells)
    return out


@dataclass(frozen=True)
class _FrameWindow:
    frame: Any
    schema: Schema

    def read(self, dtype: np.dtype | None) -> Array:
        return encode(self.schema, self.frame, dtype)


def _window(frame: Any, schema: Schema, start: int, stop: int) -> _FrameWindow:
    return _FrameWindow(frame.iloc[start:stop], schema)


def _column(name: str, cells: Any) -> Column | None:
    kind = cells.dtype.kind
    if kind == "c":
        raise InputError(f'Column "{name}" holds complex numbers. Give real ones.')
    if kind in "Of" and cells.isna().all():
        return None
    inferred = pd.api.types.infer_dtype(cells) if cells.dtype == object else None
    if kind in "biufm" or inferred in _NUMBERS:
        return Column(name)
    if kind == "M" or inferred in _DATES:
        return Column(name, "date")
    return _categorical(name, set(_texts(cells)[0]))


def _categorical(name: str, texts: set[str]) -> Column:
    # A column of ids is refused only where it is used, by its one category over the limit.
    return Column(name, "category", tuple(sorted(texts)[: MAX_CATEGORIES + 1]))


def _merged(name: str, columns: Sequence[Column]) -> Column:
    kinds = sorted({column.kind for column in columns}) or ["number"]
    if len(kinds) > 1:
        raise InputError(
            f'Column "{name}" is a {kinds[0]} in some partitions and a {kinds[1]} in others. '
            "Give it one type."
        )
    if kinds == ["category"]:
        return _categorical(name, {text for column in columns for text in column.categories})
    return Column(name, kinds[0])


def _texts(cells: Any) -> tuple[list[str], Array]:
    """The distinct values as text, and each cell's index among them: -1 for a gap."""
    try:
        codes, distinct = cells.factorize()
    except TypeError as error:
        raise InputError(
            f'Column "{cells.name}" holds lists or other containers. Give each value a column.'
        ) from error
    return [str(value).strip() for value in distinct], codes


def _values(column: Column, cells: Any) -> Array:
    if column.kind == "category":
        texts, codes = _texts(cells)
        places = pd.Index(column.categories, dtype=object).get_indexer(texts)
        return np.append(places, np.nan)[codes]
    if column.kind == "date":
        times = pd.to_datetime(cells, utc=True).dt.tz_localize(None).to_numpy()
        return (times - np.datetime64(0, "D")) / _DAY
    if cells.dtype.kind == "m":
        return cells.to_numpy() / _DAY
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(np.float64, na_value=np.nan)
    return cells.to_numpy(object, na_value=np.nan).astype(np.float64)


def _fits_float32(dtype: Any) -> bool:
    own = getattr(dtype, "numpy_dtype", dtype)
    return isinstance(own, np.dtype) and own.kind in "biuf" and working_type(own) == np.float32
