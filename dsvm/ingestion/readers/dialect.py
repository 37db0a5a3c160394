"""How a delimited file is laid out. Python's `csv` splits the first lines into cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from dsvm.errors import InputError
from dsvm.ingestion.readers.files import File
from dsvm.ingestion.readers.header import is_header, is_number
from dsvm.ingestion.readers.options import MAX_LINE_BYTES

SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Dialect:
    separator: str
    decimal: str
    names: tuple[str, ...]  # one for each cell of a row; "" where the header has none
    named: bool  # whether there is a header
    skipped: int  # lines above the header
    start: int  # the offset of the first row, in bytes
    aligned: bool = False  # whether a run of spaces and tabs is one separator
    indexed: bool = False  # whether the header has no first name, as pandas and R write an index


class Record(NamedTuple):
    """A row, and the lines it takes: first <= line < stop, from 0."""

    cells: list[str]
    first: int
    stop: int


def split_lines(text: str) -> list[str]:
    return list(io.StringIO(text, newline=""))


def squeezed(text: str) -> str:
    """Aligned columns, with one space between cells and none around a line. Quotes protect."""
    parts = text.split('"')
    parts[::2] = [re.sub(r"[ \t]{2,}|\t", " ", part) for part in parts[::2]]
    for padded in " \n", "\n ", " \r", "\r ":
        parts[::2] = [part.replace(padded, padded.strip(" ")) for part in parts[::2]]
    return '"'.join(parts).strip(" ")


def records_of(
    lines: list[str], separator: str, first: int = 0, padded: bool = False
) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_LINE_BYTES))
    reader, at = csv.reader(lines[first:], delimiter=separator, skipinitialspace=padded), first
    for cells in reader:
        yield Record(cells, at, at := first + reader.line_num)


def read_records(lines: list[str], separator: str, first: int = 0) -> list[Record]:
    """The first rows that are not empty, trimmed."""
    records = islice(records_of(lines, separator, first, separator != " "), SAMPLE_ROWS)
    trimmed = (it._replace(cells=[*map(str.strip, it.cells)]) for it in records)
    return [record for record in trimmed if any(record.cells)]


def detect_dialect(file: File, head: str) -> Dialect:
    options, skip = file.options, file.options.skip_rows or 0
    lines = split_lines(head.removeprefix("\ufeff"))
    separator = options.separator or _separator(file, lines[skip:])
    aligned = separator in " \t" and _is_aligned(lines[skip:], separator, options.separator)
    separator = " " if aligned else separator
    records = read_records(list(map(squeezed, lines)) if aligned else lines, separator, skip)
    if not records:
        raise InputError(f"{file.name} has no rows" + (" after --skip-rows." if skip else "."))
    top = 0 if options.skip_rows is not None else _first_row_of_table(records)
    named, gaps = options.header, options.notation().gaps
    above = max(0, top - 1)
    if named is not False and _lacks_first_name(records[above:], lines, gaps):
        top, named = above, True
        records[top].cells.insert(0, "")
    first, below = records[top], [record.cells for record in records[top + 1 :]]
    if named is None and (named := is_header(first.cells, below, gaps)) is None:
        raise InputError(
            f"{file.name}, line {first.first + 1} could be a header or a row. "
            "Pass --header or --no-header."
        )
    if top and not named:
        raise InputError(
            f"{file.name}, line {records[0].first + 1} does not fit the table of "
            f"{len(first.cells)} columns below it. Mend it, or pass --skip-rows {first.first}."
        )
    below = below if named else [first.cells, *below]
    # Columns without a name get a stand-in, but not the empty one after a closing separator.
    used = max(map(_last_used, below), default=len(first.cells))
    given = first.cells if named else [""] * len(first.cells)
    names = [name or f"column{at + 1}" * (at < used) for at, name in enumerate(given)]
    if named and below and all(row[len(names) :] == [""] for row in below[:20]):
        names.append("")  # the rows end in a separator, and the header does not
    before = "".join(lines[: first.stop if named else first.first])
    start = len(before.encode()) + 3 * head.startswith("\ufeff")
    decimal = options.decimal or _decimal_mark(file, separator, below)
    indexed = named and not given[0] and bool(names[0])
    return Dialect(separator, decimal, tuple(names), named, first.first, start, aligned, indexed)


def _lacks_first_name(records: list[Record], lines: list[str], gaps: Collection[str]) -> bool:
    """Whether the first is the header of R's `write.table`, which has no cell above the row names.

    Unlike a title, it is quoted or has several cells, and no other header follows it.
    """
    names, *rows = (record.cells for record in records)
    if not rows or not all(names) or any(len(row) != len(names) + 1 for row in rows):
        return False
    labels = {row[0] for row in rows if not re.fullmatch(r"|-?\d*[.,]\d+", row[0])}
    if len(labels) < len(rows) or not any(row[-1] for row in rows):
        return False
    quoted = all(lines[it.first].lstrip().startswith('"') for it in records)
    unquoted = len(names) > 1 and not any(map(is_number, names))
    return (quoted or unquoted) and not is_header(rows[0][1:], [it[1:] for it in rows[1:]], gaps)


def _separator(file: File, lines: list[str]) -> str:
    """The one that gives most rows one width. `csv.Sniffer` finds none under a title line."""
    lines = [line for line in lines if line.strip()][:200]
    splits = {mark: read_records(lines, mark) for mark in ",;\t|" if mark in "".join(lines)}

    def fit(mark: str) -> tuple[bool, int, int, int]:
        width, rows = _usual_width(splits[mark])
        return width > 1, rows, -sum('"' in "".join(it.cells) for it in splits[mark]), width

    separator = max(splits, key=fit, default=None)
    if separator is None or _usual_width(splits[separator])[0] < 2:
        return " " if _has_columns_between_spaces(lines) else ","
    table = splits[separator][_first_row_of_table(splits[separator]) :]
    for rival in ";\t" if separator == "," else "":  # as in "1,5;2,5"
        if all(rival in "".join(record.cells) for record in table):
            raise InputError(
                f"{file.name} could be split at ',' or at {rival!r}. Pass --separator."
            )
    return separator


def _usual_width(records: list[Record]) -> tuple[int, int]:
    """The most common number of cells, and how many rows have it. Of two, the later wins."""
    widths = Counter(len(record.cells) for record in reversed(records))
    return widths.most_common(1)[0] if records else (0, 0)


def _has_columns_between_spaces(lines: list[str]) -> bool:
    """Rather than one column of names such as "New York", or of dates with times."""
    rows = [record.cells for record in read_records(list(map(squeezed, lines)), " ")]
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    numeric = sum(any(map(is_number, row)) for row in rows) >= len(rows) / 2
    return width > 1 and (numeric or (len(widths) == 1 and width > 2))


def _is_aligned(lines: list[str], separator: str, given: str | None) -> bool:
    """Else each separator counts, and two in a row have an empty cell between them."""
    plain, runs = _widths(lines, separator), _widths(list(map(squeezed, lines)), " ")
    if separator == " ":
        return plain != runs and (len(runs) == 1 or len(plain) > 1)
    # UCI's files may have stray tabs, or one before the last column and spaces between the others.
    padded = sum(re.search(r"\d {2,}[-+.]?\d", line) is not None for line in lines)
    return given is None and len(runs) == 1 and (len(plain) > 1 or padded > len(lines) / 2)


def _widths(lines: list[str], separator: str) -> set[int]:
    """The numbers of cells that rows have, below any title."""
    records = read_records(lines, separator)
    return {len(it.cells) for it in records[_first_row_of_table(records) :]}


def _first_row_of_table(records: list[Record]) -> int:
    """Passes over titles: they have fewer cells than the rows, even if padded to their width."""
    width = _usual_width(records)[0]
    rows = [record.cells for record in records if len(record.cells) == width]
    used = [at for at, column in enumerate(zip(*rows, strict=True)) if any(column)]
    for top, record in enumerate(records):
        cells = record.cells + [""] * (width - len(record.cells))
        # pandas leaves the first name empty, above its index.
        full = all(cells[at] for at in used[1:]) and (cells[0] or len(record.cells) == width)
        if full or (len(record.cells) == width and is_number(next(filter(None, cells)))):
            above = records[top - 1].cells if top else []
            header_with_gap = len(above) == width and sum(map(bool, above)) > width / 2
            return top - 1 if header_with_gap and any(map(is_number, cells)) else top
    return 0


def _last_used(row: list[str]) -> int:
    return next((at for at in range(len(row), 0, -1) if row[at - 1]), 0)


def _decimal_mark(file: File, separator: str, rows: list[list[str]]) -> str:
    """1,5 can only have a decimal comma; 1,500 and 1.500 could also be whole numbers."""
    unsure = []
    for mark in ".,":
        marked = re.compile(rf"[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?").fullmatch
        for cell in (cell for row in rows for cell in row if mark in cell and marked(cell)):
            if not re.fullmatch(r"[-+]?[1-9]\d?\d?.\d\d\d", cell):
                return mark
            unsure += [cell] * (mark == "," or separator == ";")
    if unsure:
        raise InputError(
            f'{file.name}: "{min(unsure)}" could have a decimal mark or a thousands separator. '
            "Pass --decimal . or --decimal , and save numbers without thousands separators."
        )
    return "."
