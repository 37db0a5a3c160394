"""A data frame as a source of rows. `dsvm.columns` reads its cells, as it does for an ingest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dsvm.arrays import Block
from dsvm.columns import kinds
from dsvm.columns.batch import CellBatch, Notation
from dsvm.columns.blocks import block_of, side_by_side
from dsvm.columns.cells import Cells
from dsvm.columns.kinds import Seen
from dsvm.columns.names import Names
from dsvm.columns.schema import Column, Schema
from dsvm.columns.series import as_arrow, holds_lists, values_in_a_row
from dsvm.inputs.rows import RowSource, as_block

COLUMN_BYTES = 2**22  # allowed for the temporary arrays that reading some cells takes
_TYPED = Notation()
_NARROW = ("bool", "int8", "int16", "uint8", "uint16", "halffloat", "float", "null")  # in Arrow


@dataclass(frozen=True)
class FrameSurvey:
    """What one frame, or one partition of a frame, holds."""

    rows: int
    bytes: int
    columns: list[list[Seen]]
    narrow: bool  # float32 holds its types


def survey(frame: Any) -> FrameSurvey:
    """Columns of NumPy's numbers need no look at their cells, which would slow one row."""
    rows, types = len(frame), frame.dtypes.tolist()
    narrow = all(np.can_cast(it, np.float32) for it in set(types) if _are_numbers([it]))
    columns = [[Seen("number")]] * len(types)
    if _are_numbers(types):
        return FrameSurvey(rows, rows * sum(it.itemsize for it in types), columns, narrow)
    for place in (at for at, it in enumerate(types) if not _are_numbers([it])):
        series, columns[place] = frame.iloc[:, place], []
        step = _slab_rows(values_in_a_row(series.to_frame())) if holds_lists(series) else rows or 1
        for at in range(0, rows, step):
            cells = _cells(series if step >= rows else series.iloc[at : at + step])
            columns[place].append(found := kinds.seen_in(cells))
            kind = getattr(cells.values.type, "value_type", cells.values.type)
            coded = found.kind == "category" or not found.numeric
            narrow &= coded or str(kind) in _NARROW or (cells.is_text and bool(found.lengths))
    return FrameSurvey(rows, int(frame.memory_usage(deep=True).sum()), columns, narrow)


@dataclass(frozen=True)
class FrameLayout:
    """How the partitions of one frame become blocks."""

    schema: Schema
    dtype: np.dtype
    entries: int | None  # stored values, if its vectors are sparse

    @classmethod
    def of(cls, labels: Sequence[Any], surveys: Sequence[FrameSurvey]) -> "FrameLayout":
        """A frame of numbers whose columns are only numbered counts as an array."""
        columns, is_sparse = list[Column](), False
        for at, label in enumerate(labels):
            parts = [part for it in surveys for part in it.columns[at]]
            plain = parts == [Seen("number")]
            columns += [Column(str(label))] if plain else kinds.features(str(label), parts)
            is_sparse |= not plain and kinds.are_sparse(parts)
        named = any(isinstance(label, str) for label in labels)
        plain = len(columns) == len(labels) and all(it.kind == "number" for it in columns)
        stored = sum(part.values for it in surveys for parts in it.columns for part in parts)
        return cls(
            Schema(len(columns), None if plain and not named else tuple(columns)),
            np.dtype(np.float32 if all(it.narrow for it in surveys) else np.float64),
            stored + len(labels) * sum(it.rows for it in surveys) if is_sparse else None,
        )


def frame_rows(frame: Any) -> RowSource:
    layout = FrameLayout.of(frame.columns, [survey(frame)])
    schema, entries = layout.schema, layout.entries
    window = partial(_window, frame, schema, is_sparse=entries is not None)
    shape = len(frame), schema.width
    return RowSource(shape, layout.dtype, window, entries, read_bytes=COLUMN_BYTES, schema=schema)


def encode(schema: Schema, frame: Any, dtype: np.dtype | None, is_sparse: bool = False) -> Block:
    if dtype is None:
        return np.asarray(frame)
    if frame.shape[1] == schema.width and _are_numbers(frame.dtypes):
        return np.ascontiguousarray(frame.to_numpy(dtype))
    runs, at = [], 0
    for label, series in frame.items():
        column = schema.columns[at] if schema.columns else Column(str(label))
        length = 0 if column.name == str(label) else int(column.name[:-1].rpartition("/")[2])
        runs.append((column, series, at, length))
        at += length or 1
    if is_sparse:
        blocks = [block_of(column, _cells(series), length) for column, series, _, length in runs]
        return as_block(side_by_side(blocks, True), dtype)
    out = np.empty((len(frame), schema.width), dtype)
    for column, series, at, length in runs:
        if _are_numbers([series.dtype]) and column.kind == "number" and not length:
            out[:, at] = series.to_numpy()
            continue
        step = _slab_rows(length) if length else len(frame) or 1
        for start in range(0, len(frame), step):
            some = series if step >= len(frame) else series.iloc[start : start + step]
            block = block_of(column, _cells(some), length)
            out[start : start + step, at : at + (length or 1)] = as_block(block, None)
    return out


@dataclass(frozen=True)
class _FrameWindow:
    frame: Any
    schema: Schema
    is_sparse: bool = False

    def read(self, dtype: np.dtype | None) -> Block:
        return encode(self.schema, self.frame, dtype, self.is_sparse)


def _window(
    frame: Any, schema: Schema, start: int, stop: int, is_sparse: bool = False
) -> _FrameWindow:
    return _FrameWindow(frame.iloc[start:stop], schema, is_sparse)


def _cells(series: Any) -> Cells:
    table, names = pa.table([as_arrow(series)], [""]), Names([str(series.name)], "The data frame")
    return Cells(CellBatch(table, names, lambda row: f"row {series.index[row]}", _TYPED), 0)


def _slab_rows(length: int) -> int:
    return max(1, COLUMN_BYTES // (16 * length))


def _are_numbers(types: Any) -> bool:
    return all(isinstance(own, np.dtype) and own.kind in "biuf" for own in set(types))
