"""Data frames as numbers: a date becomes days since 1970, and text the index of its category.

Text that is all numbers is read as numbers, as in a file, unless its type is `category`.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dsvm.arrays import Array
from dsvm.errors import InputError
from dsvm.inputs.cells import (
    DATE_LIKE,
    NA_VALUES,
    NUMBER_LIKE,
    PLAIN_NUMBER,
    length_of,
    wrong_length,
)
from dsvm.inputs.rows import RowSource
from dsvm.model.alignment import MAX_CATEGORIES
from dsvm.model.names import embedded
from dsvm.model.schema import Column, Schema, new_categories
from dsvm.stores.dataset import working_type

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean"}
_DATES = {"date", "datetime", "datetime64"}
_DAY = np.timedelta64(1, "D")
_GAPS = frozenset(["", *NA_VALUES])
# A leading zero, or more digits than float64 holds, marks a code.
_NUMBER = re.compile(rf"(?!0\d+$|\d{{16,}}$){PLAIN_NUMBER}")
_LIST_LIKE = r"(?s)\[.*\]|\(.*,.*\)"  # as Dask turns a column of arrays into text
_FEW_VALUES = 10  # so few are plausible as categories, whatever they look like
COLUMN_BYTES = 2**22  # allowed for the temporary arrays that coding one column takes


@dataclass(frozen=True)
class _Found:
    """One column of one partition. Whether text is numbers depends on the other partitions too."""

    column: Column
    declared: bool = False  # as categories, by its type
    numeric: bool = False  # nothing in it is other than a number or a gap
    serial: bool = False  # text, with a different whole number in each row
    lengths: Counter[int] | None = None  # of an embedding's lists


@dataclass(frozen=True)
class FrameSurvey:
    """What one frame, or one partition of a frame, holds."""

    rows: int
    bytes: int
    columns: tuple[_Found | None, ...]  # None where only gaps are found, whose type says nothing
    dtype: np.dtype


def survey(frame: Any) -> FrameSurvey:
    columns = tuple(_column(str(name), cells) for name, cells in frame.items())
    narrow = all(
        (found is not None and found.column.kind == "category" and not found.numeric)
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


def _column(name: str, cells: Any) -> _Found | None:
    kind = cells.dtype.kind
    if kind == "c":
        raise InputError(f'Column "{name}" holds complex numbers. Give real ones.')
    if kind in "Of" and cells.isna().all():
        return None
    declared = isinstance(cells.dtype, pd.CategoricalDtype) or _is_arrow(
        cells, pa.types.is_dictionary
    )
    inferred = pd.api.types.infer_dtype(cells) if cells.dtype == object else None
    if kind in "biufm" or inferred in _NUMBERS or _is_arrow(cells, pa.types.is_decimal):
        return _Found(Column(name), numeric=True)
    if kind == "M" or inferred in _DATES:
        return _Found(Column(name, "date"))
    if kind == "O" and length_of(cells.iloc[cells.notna().argmax()]):
        return _Found(Column(name), lengths=Counter(map(length_of, cells.dropna().to_numpy())))
    texts = _texts(cells)[0]
    numeric = not declared and all(text in _GAPS or _NUMBER.fullmatch(text) for text in texts)
    serial = len(texts) == len(cells) and all(map(str.isdigit, texts))
    return _Found(_categorical(name, texts), declared, numeric, serial)


def _is_arrow(cells: Any, is_type: Callable[[Any], bool]) -> bool:
    return isinstance(cells.dtype, pd.ArrowDtype) and is_type(cells.dtype.pyarrow_dtype)


def _categorical(name: str, texts: Iterable[str]) -> Column:
    # A column of ids is refused only where it is used, by its one category over the limit.
    first = sorted(set(texts))[: MAX_CATEGORIES + 1]
    kept = new_categories(first) if len(first) <= MAX_CATEGORIES else tuple(first)
    return Column(name, "category", kept)


def _features(name: str, parts: Sequence[_Found]) -> Iterable[Column]:
    if lengths := sum((part.lengths for part in parts if part.lengths), Counter()):
        return map(Column, embedded(name, lengths.most_common(1)[0][0] or 1))
    return [_merged(name, parts)]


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


def _merged(name: str, parts: Sequence[_Found]) -> Column:
    kinds = sorted({part.column.kind for part in parts}) or ["number"]
    texts = {text for part in parts for text in part.column.categories}
    ids = len(texts) > MAX_CATEGORIES and all(part.serial for part in parts)
    if not ids and all(part.numeric for part in parts) and ("number" in kinds or texts - _GAPS):
        return Column(name)
    if len(kinds) > 1:
        raise InputError(
            f'Column "{name}" is a {kinds[0]} in some partitions and a {kinds[1]} in others. '
            "Give it one type."
        )
    if kinds != ["category"]:
        return Column(name, kinds[0])
    doubt = "" if any(part.declared for part in parts) else _doubt(name, texts - _GAPS)
    return replace(_categorical(name, texts), doubt=doubt)


def _doubt(name: str, texts: set[str]) -> str:
    """Of text such as "1,5", "$5", dates, or numbers with a word among them."""
    for what, pattern in ("dates", DATE_LIKE), ("numbers", NUMBER_LIKE), ("lists", _LIST_LIKE):
        alike = sum(re.fullmatch(pattern, text) is not None for text in texts)
        if alike > max(_FEW_VALUES, 0.9 * len(texts)):
            example = min(texts, key=lambda text: (bool(_NUMBER.fullmatch(text)), text))
            return (
                f'Column "{name}" is text that looks like {what}, and is read as categories '
                f'("{example}" is one). Convert it to {what}, or confirm with astype("category").'
            )
    return ""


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
        return np.array([np.nan if str(it).strip() in _GAPS else it for it in values], np.float64)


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
