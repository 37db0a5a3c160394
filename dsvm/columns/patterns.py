"""What a gap, a number, a code and a date look like as text."""

import re
from collections.abc import Mapping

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
LIST_LIKE = r"(?s)\[.*\]|\(.*,.*\)"  # as Dask turns a column of arrays into text
LONG = 16  # digits: float64 holds every whole number with fewer, and those below 9e15
TOO_LONG = r"\d{17,}|[09]\d{15}"
CODE = rf"0\d+|\d{{{LONG},}}"  # where the data could have had numbers, and has text
FINGERPRINT = f"[01]{{{LONG},}}"


def mostly(pattern: str, texts: Mapping[str, int], beyond: int = -1) -> bool:
    """Whether over so many cells match, and those that differ are more likely mistakes."""
    odd = [count for text, count in texts.items() if not re.fullmatch(pattern, text)]
    total = sum(texts.values())
    return total - sum(odd) > beyond and sum(odd) <= total * (0.5 if len(odd) <= 3 else 0.1)


def are_booleans(texts: Mapping[str, int]) -> bool:
    return bool(texts) and all(text.lower() in ("true", "false") for text in texts)
