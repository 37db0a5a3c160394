"""What a column of a table holds, judged from a sample of its cells."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsvm.ingestion.readers.cells import Cells, is_date, reads_as_date
from dsvm.inputs.kinds import are_booleans, guessed_kind
from dsvm.model.alignment import MAX_CATEGORIES
from dsvm.model.schema import Column, Kind

FEW_VALUES = 50  # a column with no more different values is never taken for ids or free text
ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uid))|.*[a-z](Id|ID)")
ROW_NUMBER = re.compile(r"(?i)index|level_0|row_?(number|num|nr)?")


def guessed_column(name: str, sample: Sequence[Cells]) -> Column:
    """Without its categories."""
    first, kind = sample[0], sample_kind(sample)
    boolean = pa.types.is_boolean(first.values.type)
    if kind == "number" and first.is_text and not first.are_plain_numbers():
        boolean = are_booleans(count_texts(sample))
    return Column(name, kind, boolean=boolean and kind == "number")


def sample_kind(sample: Sequence[Cells]) -> Kind:
    """The first batch's type stands for all, and so does what Arrow or --date-format can read."""
    first = sample[0]
    if pa.types.is_dictionary(first.column.type):
        return "category"
    if not first.is_text and not pa.types.is_null(first.values.type):
        return "date" if is_date(first.values.type) else "number"
    date_format = first.batch.options.date_format
    if not date_format and all(cells.are_plain_numbers() for cells in sample):
        return "number"
    counts = count_texts(sample)
    if counts and date_format and reads_as_date(next(iter(counts)), date_format):
        return "date"
    return guessed_kind(counts)


def count_texts(sample: Sequence[Cells]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for cells in sample:
        texts, numbers = pc.value_counts(cells.text().drop_null()).flatten()
        counts.update(dict(zip(texts.to_pylist(), numbers.to_pylist(), strict=True)))
    return counts


def why_no_feature(name: str, kind: Kind, sample: Sequence[Cells]) -> str | None:
    if kind == "category":
        counts = count_texts(sample)
        if len(counts) > MAX_CATEGORIES:
            return f"over the limit of {MAX_CATEGORIES:,} values"
        if len(counts) > max(FEW_VALUES, counts.total() / 2):
            return f"{len(counts):,} different values in {counts.total():,} cells"
    elif kind == "number" and (ID_NAME.fullmatch(name) or ROW_NUMBER.fullmatch(name)):
        each = [cells.numbers() for cells in sample]
        whole = np.concatenate(each)
        apart = each if ROW_NUMBER.fullmatch(name) else [whole]  # each file may count from 0
        distinct = sum(len(np.unique(values)) for values in apart)
        if FEW_VALUES < len(whole) == distinct and (whole % 1 == 0).all():
            return "a different whole number in each row"
    return None
