"""Whether the first row of a table names its columns."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise

from dsvm.columns.patterns import NUMBER_LIKE, PLAIN_NUMBER

Row = Sequence[str]

MANY_ROWS = 50  # enough for most values of a category to come again
LONG_RUN = 6  # numbers in order; one row in 360 has as many by chance


def is_number(cell: str) -> bool:
    return re.fullmatch(NUMBER_LIKE, cell) is not None


def is_header(first: Row, below: Sequence[Row], gaps: Collection[str]) -> bool | None:
    """None where it could be either."""
    columns = ([row[at] for row in below if at < len(row)] for at in range(len(first)))
    if (
        not first[0]
        and len(below) > 1
        and [row[0] for row in below] == list(map(str, range(len(below))))
    ):
        return True  # pandas leaves the name of its index empty
    words = []
    for cell, column in zip(first, columns, strict=True):
        if cell not in gaps and not is_number(cell):
            values = [value for value in column if value not in gaps]
            if values and all(map(is_number, values)):
                return None if _may_be_a_bad_cell(cell, first, below) else True
            words.append((cell, values))
    if not any(map(is_number, first)):
        return _words_are_names(first, below, words)
    strange = any(cell not in values and not cell[0].isdigit() for cell, values in words)
    return None if strange or _numbers_may_be_names(first, below) else False


def _may_be_a_bad_cell(word: str, first: Row, below: Sequence[Row]) -> bool:
    """Such as "#DIV/0!" or "about 5" among numbers, rather than "sample" before wavelengths."""
    numbers = _numbers(first).values()
    if len(numbers) < len(first) / 2 or _numbers_may_be_names(first, below):
        return False
    return re.search(r"^#\w|\b\d", word) is not None or any(value % 1 for value in numbers)


def _words_are_names(
    first: Row, below: Sequence[Row], words: Sequence[tuple[str, list[str]]]
) -> bool | None:
    """A value comes again in its column, if only with other digits, as a date does."""
    again = sum(_shape(cell) in map(_shape, values) for cell, values in words)
    if not again or (len(below) >= MANY_ROWS and again <= len(words) / 4):
        return True
    others = [row for row in below if row != first]  # joined files repeat their header
    common = (any(row[at : at + 1] == [cell] for row in others) for at, cell in enumerate(first))
    return False if all(common) else None


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _numbers_may_be_names(first: Row, below: Sequence[Row]) -> bool:
    """Wavelengths, years or the places of columns: in order, and unlike the numbers below."""
    if len(first) > 2 and first[:-1] == [str(at) for at in range(len(first) - 1)]:
        return True
    names = _numbers(first)
    if len(names) < 2 or not _in_order(list(names.values())):
        return False
    rows = [_numbers(row) for row in below]
    if not first[0] and rows and all(row[0] for row in below):
        return True  # above an index
    if len(names) >= LONG_RUN and rows and not any(_in_order(list(r.values())) for r in rows):
        return True
    steps = {round(b - a, 9) for a, b in pairwise(names.values())}
    even = len(names) > 2 and len(steps) == 1
    unlike = 0
    for at, name in names.items():
        if column := [row[at] for row in rows if at in row]:
            low, high = min(column), max(column)
            reach = 3 * (high - low) if len(column) > 2 else 10 * max(abs(low), abs(high))
            far = not low - reach <= name <= high + reach
            apart = even and abs(name) >= 100 and not low <= name <= high
            whole = len(names) > 2 and name % 1 == 0 and all(value % 1 for value in column)
            unlike += far or apart or whole
    return unlike > len(names) / 2


def _numbers(row: Row) -> dict[int, float]:
    cells = enumerate(cell.replace(",", ".") for cell in row)
    return {at: float(cell) for at, cell in cells if re.fullmatch(PLAIN_NUMBER, cell)}


def _in_order(values: Sequence[float]) -> bool:
    return all(a < b for a, b in pairwise(values)) or all(a > b for a, b in pairwise(values))
