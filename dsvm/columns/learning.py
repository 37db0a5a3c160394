"""Learning, in one pass, what fills each column's gaps and how the column is scaled."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from dsvm.arrays import Array
from dsvm.budget import INTERPRETER, format_bytes, usable
from dsvm.columns.alignment import UNSEEN, Alignment
from dsvm.columns.gaps import column_name, rows_with_gaps
from dsvm.columns.schema import Schema
from dsvm.columns.statistics import ColumnStatistics, Moments, Reservoir, occupied, united
from dsvm.errors import InputError
from dsvm.kernels.jit import jit
from dsvm.kernels.rows import Flat, Rows
from dsvm.source import Chunk, Fold, Shape

# Sums depend on the order of their terms in the last few bits. Keeping this many hides that.
KEPT_BITS = 32
WILD_RATIO = 100  # in a distance, the narrower of two such columns counts 1e-4 of the wider
_SUMMARY_BYTES = 200  # for each column that holds a value, at the peak of a merge
_LEARNT_BYTES = 24  # for every column: its fill, its factor, and one temporary value
_FIT_BYTES = 40  # for every column, in any fit: a centre, a w, and a place in each tile
RENUMBER = (
    "Renumber the columns that occur from 0, as np.unique(X.indices, return_inverse=True) does, "
    "or hash them to fewer."
)


def category_counts(schema: Schema) -> dict[int, int]:
    """The place of each column of categories, and how many it has."""
    columns = enumerate(schema.columns or ())
    return {at: len(column.categories) for at, column in columns if column.kind == "category"}


def check_room(shape: Shape, budget: int, learns: bool) -> None:
    """Refuse a fit where what is kept for each column would outgrow the budget."""
    values = shape.rows * shape.row_bytes / 8 if shape.sparse else shape.columns  # at most
    needed = _LEARNT_BYTES * shape.columns + _SUMMARY_BYTES * min(shape.columns, values)
    if learns and needed > usable(budget):
        enough = format_bytes(1.01 * min(needed + INTERPRETER, 4 * needed)).replace(" ", "")
        raise InputError(
            f"A memory budget of {format_bytes(budget)} is too small to learn the scaling or the "
            f"medians of {shape.columns:,} columns, which takes {enough}. Raise it, or leave out "
            'scale and missing; scale="unit" learns nothing.'
        )
    if shape.sparse and (needed := _FIT_BYTES * shape.columns) > usable(budget):
        raise InputError(
            f"A memory budget of {format_bytes(budget)} is too small for {shape.columns:,} "
            f"columns: each thread takes {format_bytes(needed)} for them, even if they are "
            f"empty. {RENUMBER} Or raise the budget."
        )


def summarise(
    schema: Schema, fold: Fold, missing: str | None, recoding: Alignment | None = None
) -> ColumnStatistics:
    summary = fold(partial(_measure, schema, missing, recoding), ColumnStatistics.merge)
    if summary.rows == 0:
        raise InputError(
            "Every row has a gap, no label or the weight zero, so none is left. Check the target, "
            "pass --missing median, or drop the columns that are mostly empty."
            if missing == "drop"
            else "Every row has the weight zero. Give some rows a positive weight."
        )
    return summary


def _measure(
    schema: Schema, missing: str | None, recoding: Alignment | None, chunk: Chunk
) -> ColumnStatistics:
    X = (chunk if recoding is None else recoding.apply(chunk)).X
    gaps = rows_with_gaps(X, chunk.start, schema, allowed=missing is not None)
    used = np.ones(X.shape[0], bool) if chunk.weight is None else chunk.weight != 0
    if missing == "drop" and gaps is not None:
        used &= ~gaps
    rows = np.flatnonzero(used)
    X = X if len(rows) == len(used) else X[rows]
    columns, narrow = occupied(X)
    moments = Moments.of(narrow)
    tallies = {}
    for at, count in category_counts(schema).items():
        codes = X[:, [at]].toarray() if sparse.issparse(X) else X[:, at]
        tallies[at] = np.bincount(codes[codes >= 0].astype(np.intp), minlength=count)
    sample = None if missing is None else Reservoir.of(X, chunk.start + rows)
    return ColumnStatistics(len(rows), columns, moments, sample, tallies)


def in_use(
    schema: Schema, tallies: dict[int, Array]
) -> tuple[Schema, Alignment | None, dict[int, Array]]:
    """With only the categories that occur, sorted; the way there, if any; and their tallies."""
    columns, recoded, kept = list(schema.columns or ()), {}, {}
    for at, tally in tallies.items():
        old = columns[at]
        codes = sorted(np.flatnonzero(tally).tolist(), key=old.categories.__getitem__)
        kept[at] = tally[codes]
        if not codes or codes != [*range(len(tally))]:
            table = np.full(len(tally) + 1, UNSEEN, float)
            table[codes] = range(len(codes))
            used = tuple(old.categories[it] for it in codes)
            columns[at] = replace(old, categories=used or ("",))  # which is a column of zeros
            recoded[at] = old, table
    if not recoded:
        return schema, None, kept
    own = tuple(columns)
    return (
        replace(schema, columns=own),
        Alignment(len(own), own, np.arange(len(own)), recoded),
        kept,
    )


def fills(summary: ColumnStatistics) -> Array:
    """Each column's median, or its commonest category; its mean if the sample has only gaps."""
    assert summary.sample is not None
    fill = summary.sample.medians()
    unknown = np.isnan(fill[summary.columns])
    fill[summary.columns[unknown]] = _rounded(summary.moments.mean[unknown])
    for at, tally in summary.tallies.items():
        fill[at] = tally.argmax() if tally.any() else -1
    return fill


def scaling(
    schema: Schema, summary: ColumnStatistics, fill: Array | None, scale: str, is_sparse: bool
) -> tuple[Array | None, Array]:
    """`centre` and `factor` of `(x - centre) * factor`. Sparse data has no centre."""
    moments, columns = summary.moments, summary.columns
    if fill is not None:
        moments = moments.merge(Moments.constant(summary.rows - moments.count, fill[columns]))
    if scale == "standard":
        spread = _rounded(moments.deviation)
        grid = np.ldexp(1.0, np.frexp(spread)[1] - KEPT_BITS)
        centre = np.where(spread > 0, np.rint(moments.mean / grid) * grid, moments.low)
    elif is_sparse:
        centre, spread = np.zeros(len(columns)), np.maximum(-moments.low, moments.high)
    else:
        centre, spread = moments.low.copy(), moments.high - moments.low
    if not np.isfinite(spread).all():
        column = column_name(schema, int(columns[np.isfinite(spread).argmin()]))
        raise InputError(
            f"The values of column {column} are too large to scale. Divide them first."
        )
    factor, categories = np.ones(schema.width), list(category_counts(schema))
    factor[columns] = 1 / np.where(spread >= np.finfo(np.float64).tiny, spread, 1)
    factor[categories] = 1
    if is_sparse:
        return None, factor
    centre[categories] = 0
    return centre, factor


def _rounded(values: Array) -> Array:
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(fraction, KEPT_BITS)), exponent - KEPT_BITS)


@dataclass(frozen=True)
class Ranges:
    """The least and greatest value of each column: cheap to take within another pass."""

    columns: Array  # the others hold only zeros
    low: Array
    high: Array

    @classmethod
    def of(cls, chunk: Chunk) -> "Ranges":
        X, width = chunk.X, chunk.X.shape[1]
        if not sparse.issparse(X):
            return cls(
                np.arange(width), _extreme(np.fmin, X, np.inf), _extreme(np.fmax, X, -np.inf)
            )
        columns, X = occupied(X) if width > X.nnz else (np.arange(width), X)
        low, high = np.zeros((2, X.shape[1]), X.dtype)
        _widen(Rows.of(X).flat, low, high)
        used = low < high
        return cls(columns[used], low[used], high[used])

    def merge(self, other: "Ranges") -> "Ranges":
        columns, ours, theirs = united(self.columns, other.columns)
        low, high = np.zeros((2, len(columns)), self.low.dtype)
        low[ours], high[ours] = self.low, self.high
        low[theirs] = np.minimum(low[theirs], other.low)
        high[theirs] = np.maximum(high[theirs], other.high)
        return Ranges(columns, low, high)


def _extreme(pick: np.ufunc, X: Array, initial: float) -> Array:
    """Of each column. NumPy is slow along short rows, so many are laid side by side."""
    width, abreast = X.shape[1], 1 + 2048 // max(1, X.shape[1])
    whole = len(X) // abreast * abreast if X.flags.c_contiguous else 0
    some = pick.reduce(X[:whole].reshape(whole // abreast, abreast * width), initial=initial)
    return pick(
        *(pick.reduce(it, initial=initial) for it in (some.reshape(abreast, width), X[whole:]))
    )


@jit
def _widen(block: Flat, low: Array, high: Array) -> None:
    for at in range(np.uint64(block.starts[-1])):
        column, value = np.uint32(block.columns[at]), block.values[at]
        low[column] = value if value < low[column] else low[column]
        high[column] = value if value > high[column] else high[column]


def scale_warning(schema: Schema, ranges: Ranges, kernel: str) -> str | None:
    """Advice to scale, if the columns of unprepared chunks differ wildly in their ranges.

    The widest is compared with the lower quartile: a few nearly constant columns do no harm.
    """
    spans = ranges.high.astype(np.float64) - ranges.low
    spans[np.isin(ranges.columns, list(category_counts(schema)))] = 1
    varying = np.flatnonzero(spans > 0)
    if len(varying) < 2:
        return None
    order = varying[np.argsort(spans[varying])]
    narrow, wide = int(order[len(order) // 4]), int(order[-1])
    if spans[wide] < WILD_RATIO * spans[narrow]:
        return None
    widest, narrowest = (column_name(schema, int(ranges.columns[at])) for at in (wide, narrow))
    harm = "The model will all but ignore the narrow ones"
    if kernel == "linear":
        harm = "The wide ones will be all but unregularised, and may slow the fit"
    return (
        f"The columns differ wildly in scale: column {widest} spans {_span_text(spans[wide])}, and "
        f"column {narrowest} only {_span_text(spans[narrow])}. "
        f'{harm}. Pass --scale standard (in Python, scale="standard").'
    )


def _span_text(span: float) -> str:
    return f"{span:,.0f}" if 100 <= span < 1e15 else f"{span:.3g}"
