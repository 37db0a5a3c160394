"""How gaps, numbers, dates and lists appear in the cells of a frame or a file."""

from typing import Any

NA_VALUES = ("?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null")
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


def wrong_length(found: int, needed: int) -> str:
    return f"{found} values, where {needed} are needed. Give every row's list the same length."


def length_of(cell: Any) -> int:
    """Of the list or array in a frame's cell; 0 for anything else."""
    return len(cell) if isinstance(cell, list) or getattr(cell, "ndim", 0) == 1 else 0
