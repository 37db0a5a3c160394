"""How a delimited file is laid out. DuckDB detects the separator; the rest checks its answer."""

import csv
import io
import re
import tempfile
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from dsvm.errors import InputError
from dsvm.storage.readers.files import File
from dsvm.storage.readers.header import is_header, is_number
from dsvm.storage.readers.options import MAX_LINE_BYTES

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


@dataclass(frozen=True)
class Record:
    """A row that is not empty, and the lines it takes: first <= line < stop, from 0."""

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


def read_records(lines: list[str], separator: str, first: int = 0) -> list[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_LINE_BYTES))
    reader = csv.reader(lines[first:], delimiter=separator, skipinitialspace=separator != " ")
    records, at = [], first
    for cells in islice(reader, SAMPLE_ROWS):
        if "".join(cells).strip():
            records.append(Record([cell.strip() for cell in cells], at, first + reader.line_num))
        at = first + reader.line_num
    return records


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
    first, below = records[top], [record.cells for record in records[top + 1 :]]
    named = options.header
    if named is None and (named := is_header(first.cells, below, options.gaps)) is None:
        raise InputError(
            f"{file.name}, line {first.first + 1} could be a header or a row. "
            "Pass --header or --no-header."
        )
    if top and not named:
        raise InputError(
            f"{file.name}, line {records[0].first + 1} does not fit the table of "
            f"{len(first.cells)} columns below it. Mend it, or pass --skip-rows {first.first}."
        )
    if named:
        names = [cell or _stand_in(at, below) for at, cell in enumerate(first.cells)]
        if below and all(row[len(names) :] == [""] for row in below[:20]):
            names.append("")  # the rows end in a separator, and the header does not
    else:
        below.insert(0, first.cells)
        names = [_stand_in(at, below) for at in range(len(first.cells))]
    before = "".join(lines[: first.stop if named else first.first])
    start = len(before.encode()) + 3 * head.startswith("\ufeff")
    decimal = options.decimal or _decimal_mark(file, separator, below)
    return Dialect(separator, decimal, tuple(names), named, first.first, start, aligned)


def _separator(file: File, lines: list[str]) -> str:
    lines = [line.rstrip("\r\n") + "\n" for line in lines if line.strip()][:200]
    separator = _ask_duckdb("".join(lines)) if lines else ","
    if separator is None:
        return " " if _has_columns_between_spaces(lines) else ","
    # It splits "1,5;2,5" at the commas, which leaves the true separator in every row.
    records = read_records(lines, separator)
    table = records[_first_row_of_table(records) :] if records else []
    for rival in ";\t" if separator == "," and table else "":
        if all(rival in "".join(record.cells) for record in table):
            raise InputError(
                f"{file.name} could be split at ',' or at {rival!r}. Pass --separator."
            )
    return separator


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
    return {len(it.cells) for it in records[_first_row_of_table(records) if records else 0 :]}


def _ask_duckdb(sample: str) -> str | None:
    import duckdb  # only here, so that workers need not load it

    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "threads": 1,
    }
    query = """SELECT Delimiter, len(Columns) FROM sniff_csv(?, quote = '"', escape = '"',
        all_varchar = true, max_line_size = ?, ignore_errors = ?, null_padding = ?)"""
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=config) as database:
        path = Path(folder, "sample.csv")
        path.write_bytes(sample.encode())
        # One ragged row makes the strict answer a single column: then ask more leniently.
        for lenient in ([False, False], [True, False], [False, True]):
            try:
                size = max(len(sample) * 4, 2**16)
                found = database.execute(query, [str(path), size, *lenient]).fetchone()
            except duckdb.Error:
                continue
            if found and found[1] > 1:
                return str(found[0])
    return None


def _first_row_of_table(records: list[Record]) -> int:
    """Passes over titles: they have fewer cells than the rows, even if padded to their width."""
    widths = Counter(len(record.cells) for record in reversed(records))
    width = widths.most_common(1)[0][0]
    rows = [record.cells for record in records if len(record.cells) == width]
    used = [at for at in range(width) if any(row[at] for row in rows)]
    for top, record in enumerate(records):
        cells = record.cells + [""] * (width - len(record.cells))
        # pandas leaves the first name empty, above its index.
        full = all(cells[at] for at in used[1:]) and (cells[0] or len(record.cells) == width)
        if full or (len(record.cells) == width and is_number(next(filter(None, cells)))):
            above = records[top - 1].cells if top else []
            header_with_gap = len(above) == width and sum(map(bool, above)) > width / 2
            return top - 1 if header_with_gap and any(map(is_number, cells)) else top
    return 0


def _stand_in(at: int, rows: list[list[str]]) -> str:
    """The name of a column that has none. The empty one after a closing separator needs none."""
    unused = rows and not any(any(row[at:]) for row in rows)
    return "" if unused else f"column{at + 1}"


def _decimal_mark(file: File, separator: str, rows: list[list[str]]) -> str:
    """1,5 can only have a decimal comma; 1,500 and 1.500 could also be whole numbers."""
    cells = {cell for row in rows for cell in row}
    unsure = None
    for mark in ".,":
        marked = [c for c in cells if re.fullmatch(rf"[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?", c)]
        if any(not re.fullmatch(rf"[-+]?[1-9]\d?\d?[{mark}]\d\d\d", cell) for cell in marked):
            return mark
        if marked and (mark == "," or separator == ";"):
            unsure = min(marked)
    if unsure:
        raise InputError(
            f'{file.name}: "{unsure}" could have a decimal mark or a thousands separator. '
            "Pass --decimal . or --decimal , and save numbers without thousands separators."
        )
    return "."
