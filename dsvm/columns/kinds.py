"""What a column holds: numbers, dates, categories or lists. Every frame and file asks here.

Typed data keeps its types. Its text is numbers only if every cell is one, and else categories.
A text file has no types, so a column is taken for what most of its first cells look like, and an
odd cell is an error later.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsvm.columns import patterns
from dsvm.columns.alignment import MAX_CATEGORIES
from dsvm.columns.cells import Cells, matches
from dsvm.columns.dates import reads_as_date
from dsvm.columns.lists import MAX_LENGTH, Lists
from dsvm.columns.names import embedded
from dsvm.columns.patterns import DATE_LIKE, NUMBER_LIKE, PLAIN_NUMBER, are_booleans, mostly
from dsvm.columns.schema import Column, Kind, new_categories
from dsvm.errors import InputError

_PLAUSIBLE = 10  # so few values are plausible as categories, whatever they look like
_FEW_VALUES = 50  # a column with no more is never taken for ids or free text
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uid))|.*[a-z](Id|ID)")
_ROW_NUMBER = re.compile(r"(?i)index|level_0|row_?(number|num|nr)?")


class Seen(NamedTuple):
    """One column in some rows."""

    kind: Kind | None = None  # None for typed text, and for nulls alone
    texts: tuple[str, ...] = ()  # the distinct ones, up to one more than a column may have
    numeric: bool = True  # each text is a number or marks a gap
    serial: bool = False  # each row's text is another whole number
    boolean: bool = False
    lengths: Counter[int] | None = None  # of its lists
    sparse_rows: int = 0
    values: int = 0  # that its lists store

    @property
    def is_open(self) -> bool:
        """Whether other rows may change its kind."""
        return self.kind is None and self.numeric


def seen_in(cells: Cells) -> Seen:
    """By its type."""
    lists, is_category = Lists(cells), pa.types.is_dictionary(cells.column.type)
    if cells.is_date and not is_category:
        return Seen("date")
    if not is_category and cells.are_null():
        return Seen()
    if lengths := lists.lengths():
        sparse_rows, values = lists.stored(lengths)
        return Seen("number", lengths=lengths, sparse_rows=sparse_rows, values=values)
    kind = cells.values.type
    if not (is_category or cells.is_text or pa.types.is_time(kind)):
        return Seen("number", boolean=pa.types.is_boolean(kind))
    texts, _ = cells.encoded(cells.batch.notation.text_gaps)
    kept = tuple(texts[: MAX_CATEGORIES + 1].to_pylist())
    if is_category:
        return Seen("category", kept)
    numbers = pc.and_not(matches(texts, PLAIN_NUMBER), matches(texts, patterns.CODE))
    gaps = pc.is_in(texts, pa.array(cells.batch.notation.gaps))
    numeric = pc.all(pc.or_(numbers, gaps), min_count=0).as_py()
    serial = len(texts) == len(cells.values) and pc.all(pc.ascii_is_decimal(texts)).as_py()
    return Seen(None, kept, numeric, serial)


def sampled(sample: Sequence[Cells]) -> list[Seen]:
    """By its type; or by its look, in a text file or where the user has said how it is written."""
    first, notation = sample[0], sample[0].batch.notation
    if notation.typed and not (first.is_text and (notation.decimal or notation.date_format)):
        return [*map(seen_in, sample)]
    if pa.types.is_dictionary(first.column.type):
        return [seen_in(first)]
    if (lengths := [Lists(it).lengths() for it in sample if not it.are_gaps()]) and all(lengths):
        return [Seen("number", lengths=it) for it in lengths]
    plain = all(it.are_plain_numbers() for it in sample if it.is_text)
    long = any(pc.any(matches(it.text_as_it_is, patterns.TOO_LONG)).as_py() for it in sample)
    if plain and not (long or notation.date_format):
        return [Seen("number")]
    counts = counts_in(sample)
    if counts and notation.date_format and reads_as_date(next(iter(counts)), notation.date_format):
        return [Seen("date")]
    if not counts or are_booleans(counts):
        return [Seen("number", boolean=bool(counts))]
    if mostly(DATE_LIKE, counts):
        return [Seen("date")]
    numbers = mostly(NUMBER_LIKE, counts) and not mostly(patterns.TOO_LONG, counts)
    return [Seen("number" if numbers else "category")]


def counts_in(sample: Sequence[Cells]) -> Counter[str]:
    return sum((cells.counts() for cells in sample), Counter[str]())


def features(name: str, parts: Sequence[Seen]) -> list[Column]:
    """Of a column of which these parts were seen."""
    parts = [it for it in parts if it.kind or it.texts]
    if lengths := sum((it.lengths for it in parts if it.lengths), Counter[int]()):
        return [*map(Column, embedded(name, _usual_length(name, lengths)))]
    texts = {text for part in parts for text in part.texts}
    stored = {part.kind for part in parts}
    ids = len(texts) > MAX_CATEGORIES and all(part.serial for part in parts)
    only_marks = stored == {None} and texts <= patterns.GAPS
    if stored <= {None, "number"} and all(it.numeric for it in parts) and not (ids or only_marks):
        return [Column(name, boolean=bool(parts) and parts[0].boolean)]
    kind, *others = sorted({it or "category" for it in stored})
    if others:
        raise InputError(
            f'Column "{name}" is a {kind} in some rows and a {others[0]} in others. '
            "Give it one type."
        )
    # A column of ids is refused only where it is used, by its one category over the limit.
    first = sorted(texts)[: MAX_CATEGORIES + 1]
    column = Column(name, kind, new_categories(first) if len(texts) == len(first) else (*first,))
    return [replace(column, doubt=_doubt(name, first)) if stored == {None} else column]


def are_sparse(parts: Sequence[Seen]) -> bool:
    """Whether most of a column's cells are sparse vectors."""
    return 2 * sum(it.sparse_rows for it in parts) > sum(
        it.lengths.total() for it in parts if it.lengths
    )


def _usual_length(name: str, lengths: Counter[int]) -> int:
    """So that an odd list is named even if it comes first."""
    length = next((it for it, _ in lengths.most_common() if it), 0)
    if not 0 < length <= MAX_LENGTH:
        raise InputError(
            f'Column "{name}" has lists of {length:,} values, and they may have from 1 to '
            f"{MAX_LENGTH:,}. Leave the column out; or save wider data as LIBSVM text."
        )
    return length


def _doubt(name: str, texts: Sequence[str]) -> str:
    """Of categories such as "1,5", "$5", dates, or numbers with a word among them."""
    counts = dict.fromkeys({*texts} - patterns.GAPS, 1)
    looks = {"dates": DATE_LIKE, "numbers": NUMBER_LIKE, "lists": patterns.LIST_LIKE}
    for what, pattern in looks.items():
        if mostly(pattern, counts, beyond=_PLAUSIBLE):
            example = min(counts, key=lambda text: (bool(re.fullmatch(PLAIN_NUMBER, text)), text))
            option = " (or ingest it with --date-format ISO8601)" * (what == "dates")
            return (
                f'Column "{name}" is text that looks like {what}, and is read as categories '
                f'("{example}" is one). Convert it to {what}{option}, or confirm with '
                'astype("category") or --categorical.'
            )
    return ""


def why_no_feature(column: Column, sample: Sequence[Cells]) -> str | None:
    """Whether it holds ids or free text."""
    name = column.name
    if column.kind == "category":
        counts = counts_in(sample)
        if len(counts) > MAX_CATEGORIES:
            return f"over the limit of {MAX_CATEGORIES:,} values"
        if len(counts) > max(_FEW_VALUES, counts.total() / 2):
            return f"{len(counts):,} different values in {counts.total():,} cells"
    elif column.kind == "number" and (_ID_NAME.fullmatch(name) or _ROW_NUMBER.fullmatch(name)):
        each = [cells.numbers() for cells in sample]
        whole = np.concatenate(each)
        apart = each if _ROW_NUMBER.fullmatch(name) else [whole]  # each file may count from 0
        distinct = sum(len(np.unique(values)) for values in apart)
        if _FEW_VALUES < len(whole) == distinct and (whole % 1 == 0).all():
            return "a different whole number in each row"
    return None
