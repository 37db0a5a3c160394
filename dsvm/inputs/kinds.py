"""What a column holds: numbers, dates, categories or an embedding. Frames and files ask here.

A file's text has no types, so it is taken for what most of its cells look like, and an odd cell is
an error later. A frame's text could have had a type, so it is numbers only if every cell is one.
Where a file would be read otherwise, the frame's column carries a doubt.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

from dsvm.errors import InputError
from dsvm.model.alignment import MAX_CATEGORIES
from dsvm.model.schema import Kind

NA_VALUES = ("?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null")
GAPS = frozenset(["", *NA_VALUES])
PLAIN_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
# Also "1,200", "$5", "(3)" and "12 kg": better refused by name than taken for categories.
NUMBER_LIKE = (
    r"[-+\u2212(]?[$€£]? ?(\d[\d.,' \u00a0\u202f]*|[.,]\d+)([eE][-+]?\d+)?"
    r"\s?[-)%$€£]?( [a-z]{1,3})?|[-+]?(?i:inf|infinity)"
)
DATE_LIKE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d{4}|[A-Za-z]{3,9} \d\d?, \d{4})([T ]\d\d?:\d\d.*)?"
)
_LIST_LIKE = r"(?s)\[.*\]|\(.*,.*\)"  # as Dask turns a column of arrays into text
# A leading zero, or more digits than float64 holds, marks a code.
_NO_CODE = re.compile(rf"(?!0\d+$|\d{{16,}}$){PLAIN_NUMBER}")
_FEW_VALUES = 10  # so few are plausible as categories, whatever they look like


class Seen(NamedTuple):
    """One column of one partition of a frame."""

    stored: Kind | None  # what its type says; None for text
    texts: tuple[str, ...] = ()  # the distinct ones
    numeric: bool = False  # text that is all numbers and gaps
    serial: bool = False  # text with a different whole number in each row
    lengths: Counter[int] | None = None  # of an embedding's lists


def guessed_kind(counts: Mapping[str, int]) -> Kind:
    """Of a file's text, from how often each value occurs."""
    if not counts or are_booleans(counts):
        return "number"
    if mostly(DATE_LIKE, counts):
        return "date"
    return "number" if mostly(NUMBER_LIKE, counts) else "category"


def kind_of(name: str, parts: Sequence[Seen], texts: Set[str]) -> Kind:
    """Of a frame's column. `texts` are those of all its parts."""
    stored = {part.stored for part in parts}
    ids = len(texts) > MAX_CATEGORIES and all(part.serial for part in parts)
    numeric = all(part.numeric or part.stored == "number" for part in parts)
    if numeric and not ids and (stored != {None} or texts - GAPS):
        return "number"
    kind, *others = sorted({it or "category" for it in stored})
    if others:
        raise InputError(
            f'Column "{name}" is a {kind} in some partitions and a {others[0]} in others. '
            "Give it one type."
        )
    return kind


def doubt(name: str, parts: Sequence[Seen], texts: Set[str]) -> str:
    """Of a frame's categories such as "1,5", "$5", dates, or numbers with a word among them."""
    if any(part.stored for part in parts):
        return ""
    counts = dict.fromkeys(texts - GAPS, 1)
    for what, pattern in ("dates", DATE_LIKE), ("numbers", NUMBER_LIKE), ("lists", _LIST_LIKE):
        if mostly(pattern, counts, beyond=_FEW_VALUES):
            example = min(counts, key=lambda text: (is_number(text), text))
            return (
                f'Column "{name}" is text that looks like {what}, and is read as categories '
                f'("{example}" is one). Convert it to {what}, or confirm with astype("category").'
            )
    return ""


def usual_length(lengths: Sequence[Counter[int]]) -> int:
    """Of an embedding's lists, so that an odd one is named even if it comes first."""
    return sum(lengths, Counter[int]()).most_common(1)[0][0]


def mostly(pattern: str, texts: Mapping[str, int], beyond: int = -1) -> bool:
    """Whether over so many cells match, and those that differ are more likely mistakes."""
    odd = [count for text, count in texts.items() if not re.fullmatch(pattern, text)]
    total = sum(texts.values())
    return total - sum(odd) > beyond and sum(odd) <= total * (0.5 if len(odd) <= 3 else 0.1)


def is_number(text: str) -> bool:
    return _NO_CODE.fullmatch(text) is not None


def are_booleans(texts: Mapping[str, int]) -> bool:
    return bool(texts) and all(text.lower() in ("true", "false") for text in texts)


def wrong_length(found: int, needed: int) -> str:
    return f"{found} values, where {needed} are needed. Give every row's list the same length."


def length_of(cell: Any) -> int:
    """Of the list or array in a frame's cell; 0 for anything else."""
    return len(cell) if isinstance(cell, list) or getattr(cell, "ndim", 0) == 1 else 0
