"""Data frames as numbers: a date becomes days since 1970, and text the index of its category.

Text that is all numbers is read as numbers, as in a file, unless its type is `category`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dsvm.arrays import Array
from dsvm.errors import InputError
from dsvm.inputs import kinds
from dsvm.inputs.kinds import GAPS, Seen, length_of, wrong_length
from dsvm.inputs.rows import RowSource
from dsvm.model.alignment import MAX_CATEGORIES
from dsvm.model.names import embedded
from dsvm.model.schema import Column, Schema, new_categories
from dsvm.stores.dataset import working_type

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean"}
_DATES = {"date", "datetime", "datetime64"}
_DAY = np.timedelta64(1, "D")
COLUMN_BYTES = 2**22  # allowed for the temporary arrays that coding one column takes


@dataclass(frozen=True)
class FrameSurvey:
    """What one frame, or one partition of a frame, holds."""

    rows: int
    bytes: int
    columns: tuple[Seen | None, ...]  # None where only gaps are found, whose type says nothing
    dtype: np.dtype


def survey(frame: Any) -> FrameSurvey:
    columns = tuple(_seen(cells) for _, cells in frame.items())
    narrow = all(
        (found is not None and found.stored in (None, "category") and not found.numeric)
        or all(map(_fits_float32, _types(cells) if found and found.lengths else [cells.dtype]))
        for found, (_, cells) in zip(columns, frame.items(), strict=True)
    )
    size = int(frame.memory_usage(deep=True).sum())
    return FrameSurvey(len(frame), size, columns, np.dtype(np.float32 if narrow else np.float64))


def schema_of(labels: Sequence[Any], surveys: Sequence[FrameSurvey]) -> Schema:
    """A frame of numbers whose columns are only numbered counts as an array."""
    columns = tuple(
        column
        for at, label in enumerate(labels)
        for column in _features(str(label), [*filter(None, (it.columns[at] for it in surveys))])
    )
    named = any(isinstance(label, str) for label in labels)
    plain = len(columns) == len(labels) and all(column.kind == "number" for column in columns)
    return Schema(len(columns), None if plain and not named else columns)


def frame_rows(frame: Any) -> RowSource:
    found = _of_numbers(frame) or survey(frame)
    schema = schema_of(frame.columns, [found])
    window = partial(_window, frame, schema)
    shape = len(frame), schema.width
    return RowSource(shape, found.dtype, window, read_bytes=COLUMN_BYTES, schema=schema)


def encode(schema: Schema, frame: Any, dtype: np.dtype | None) -> Array:
    if dtype is None:
        return np.asarray(frame)
    plain = all(isinstance(own, np.dtype) and own.kind in "biuf" for own in frame.dtypes)
    if plain and frame.shape[1] == schema.width:
        return np.ascontiguousarray(frame.to_numpy(dtype))
    out, at = np.empty((len(frame), schema.width), dtype), 0
    for label, cells in frame.items():
        column = schema.columns[at] if schema.columns else Column(str(label))
        if column.name == str(label):
            out[:, at], width = _values(column, cells), 1
        else:
            width = int(column.name[:-1].rpartition("/")[2])
            _fill(out[:, at : at + width], cells)
        at += width
    return out


@dataclass(frozen=True)
class _FrameWindow:
    frame: Any
    schema: Schema

    def read(self, dtype: np.dtype | None) -> Array:
        return encode(self.schema, self.frame, dtype)


def _window(frame: Any, schema: Schema, start: int, stop: int) -> _FrameWindow:
    return _FrameWindow(frame.iloc[start:stop], schema)


def _seen(cells: Any) -> Seen | None:
    kind = cells.dtype.kind
    if kind == "c":
        raise InputError(f'Column "{cells.name}" holds complex numbers. Give real ones.')
    if kind in "Of" and cells.isna().all():
        return None
    inferred = pd.api.types.infer_dtype(cells) if cells.dtype == object else None
    if kind in "biufm" or inferred in _NUMBERS or _is_arrow(cells, pa.types.is_decimal):
        return Seen("number")
    if kind == "M" or inferred in _DATES:
        return Seen("date")
    if kind == "O" and length_of(cells.iloc[cells.notna().argmax()]):
        return Seen("number", lengths=Counter(map(length_of, cells.dropna().to_numpy())))
    texts = _texts(cells)[0]
    kept = _categories(texts)
    if isinstance(cells.dtype, pd.CategoricalDtype) or _is_arrow(cells, pa.types.is_dictionary):
        return Seen("category", kept)
    numeric = all(text in GAPS or kinds.is_number(text) for text in texts)
    return Seen(None, kept, numeric, len(texts) == len(cells) and all(map(str.isdigit, texts)))


def _is_arrow(cells: Any, is_type: Callable[[Any], bool]) -> bool:
    return isinstance(cells.dtype, pd.ArrowDtype) and is_type(cells.dtype.pyarrow_dtype)


def _categories(texts: Iterable[str]) -> tuple[str, ...]:
    # A column of ids is refused only where it is used, by its one category over the limit.
    first = sorted(set(texts))[: MAX_CATEGORIES + 1]
    return new_categories(first) if len(first) <= MAX_CATEGORIES else tuple(first)


def _features(name: str, parts: Sequence[Seen]) -> Iterable[Column]:
    if lengths := [part.lengths for part in parts if part.lengths]:
        return map(Column, embedded(name, kinds.usual_length(lengths) or 1))
    texts = {text for part in parts for text in part.texts}
    if (kind := kinds.kind_of(name, parts, texts)) != "category":
        return [Column(name, kind)]
    return [Column(name, kind, _categories(texts), kinds.doubt(name, parts, texts))]


def _types(lists: Any) -> set[Any]:
    return {getattr(cell, "dtype", None) for cell in lists.dropna().to_numpy()}


def _fill(out: Array, lists: Any) -> None:
    """A missing list is a row of gaps."""
    for row, label, cell, gap in zip(out, lists.index, lists.to_numpy(), lists.isna(), strict=True):
        try:
            if not gap and length_of(cell) != len(row):
                raise ValueError(wrong_length(length_of(cell), len(row)))
            row[:] = np.nan if gap else cell
        except (TypeError, ValueError) as error:
            raise InputError(f'row {label}, column "{lists.name}": {error}') from None


def _texts(cells: Any) -> tuple[list[str], Array]:
    """The distinct values as text, and each cell's index among them: -1 for a gap."""
    try:
        codes, distinct = cells.factorize()
    except TypeError as error:
        raise InputError(
            f'Column "{cells.name}" holds containers. Give it values, or lists of numbers.'
        ) from error
    return [str(value).strip() for value in distinct], codes


def _values(column: Column, cells: Any) -> Array:
    if column.kind == "category":
        texts, codes = _texts(cells)
        return np.append(column.codes(texts), np.nan)[codes]
    if column.kind == "date":
        times = pd.to_datetime(cells, utc=True).dt.tz_localize(None).to_numpy()
        return (times - np.datetime64(0, "D")) / _DAY
    if cells.dtype.kind == "m":
        return cells.to_numpy() / _DAY
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(np.float64, na_value=np.nan)
    values = cells.to_numpy(object, na_value=np.nan)
    try:
        return values.astype(np.float64)
    except ValueError:  # text, with marks of gaps in it
        return np.array([np.nan if str(it).strip() in GAPS else it for it in values], np.float64)


def _fits_float32(dtype: Any) -> bool:
    own = getattr(dtype, "numpy_dtype", dtype)
    return isinstance(own, np.dtype) and own.kind in "biuf" and working_type(own) == np.float32


def _of_numbers(frame: Any) -> FrameSurvey | None:
    """A whole frame of NumPy's numbers needs no look at its cells, which would slow one row."""
    types = frame.dtypes.tolist()
    if not all(isinstance(own, np.dtype) and own.kind in "biuf" for own in set(types)):
        return None
    dtype = np.dtype(np.float32 if all(map(_fits_float32, set(types))) else np.float64)
    size = len(frame) * sum(own.itemsize for own in types)
    return FrameSurvey(len(frame), size, (None,) * len(types), dtype)
