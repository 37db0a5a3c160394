"""A column of a batch, read as numbers, dates or text. A cell that does not fit is an error."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsvm.arrays import Array
from dsvm.errors import InputError
from dsvm.ingestion.readers.batch import CellBatch
from dsvm.inputs.kinds import DATE_LIKE, PLAIN_NUMBER, wrong_length


class WrongKind(InputError):
    """A cell is not of its column's kind."""

    finding = column = ""  # the first is the message without its advice


@dataclass(frozen=True)
class Cells:
    """With a `width`, that many numbers of each row in turn: a list's, or packed columns'."""

    batch: CellBatch
    at: int
    width: int = 0

    @property
    def name(self) -> str:
        return self.batch.names.names[self.at]

    @cached_property
    def column(self) -> pa.Array:
        return self.batch.column(self.at, self.width or 1)

    @cached_property
    def values(self) -> pa.Array:
        values = self.column
        if not self.width or self.at < self.batch.packed:
            return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        if values.null_count == len(values):
            return pa.nulls(len(values) * self.width)
        lengths = pc.list_value_length(values) if self.is_embedding else pa.array([1])
        if (row := pc.index(pc.not_equal(lengths, self.width), True).as_py()) >= 0:
            raise self.error(row * self.width, wrong_length(lengths[row].as_py(), self.width))
        if values.null_count:  # a missing list is a row of gaps
            values = values.fill_null(pa.scalar([None] * self.width, values.type))
        return values.flatten() if self.is_embedding else values

    @property
    def is_text(self) -> bool:
        return str(self.values.type) in ("string", "large_string", "string_view")

    @property
    def is_embedding(self) -> bool:
        kind = self.column.type
        is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        return is_list and bool(re.match("u?int|half|float|double|bool", str(kind.value_type)))

    def error(self, cell: int, problem: str) -> InputError:
        row = int(cell) // (self.width or 1)
        return InputError(f'{self.batch.where(row)}, column "{self._name_of(cell)}": {problem}')

    def wrong_kind(self, cell: int, kind: str, more: str) -> WrongKind:
        found = str(self.error(cell, f'"{str(self.values[cell]).strip()}"'))
        error = WrongKind(f"{found} is not {kind}{more}")
        error.finding, error.column = f"{found} is not {kind}", self._name_of(cell)
        return error

    def _name_of(self, cell: int) -> str:
        offset = int(cell) % (self.width or 1)
        return self.batch.names.names[self.at + offset * (self.at < self.batch.packed)]

    def are_gaps(self) -> bool:
        if self.is_text or pa.types.is_floating(self.values.type):
            return bool(self.text().null_count == len(self.values))
        return bool(self.values.null_count == len(self.values))

    def raw_text(self) -> pa.Array:
        return pc.utf8_trim_whitespace(self._cast(pa.string()))

    def text(self) -> pa.Array:
        """Trimmed text, with null for a gap."""
        return _clean(self._cast(pa.string()), self.batch.options.gaps)

    def distinct(self, known: Sequence[str] = ()) -> tuple[list[str], Array]:
        """The different texts, trimmed, and each row's index among them: -1 for a gap.

        A `known` category, such as NA for North America, is never the mark of a gap.
        """
        raw = self._cast(pa.string()).dictionary_encode()
        # Spellings that look the same: a quote after a space, odd spaces, and composed letters.
        texts = pc.replace_substring_regex(raw.dictionary, r'^\s+"(.*)"\s*$', r"\1")
        texts = pc.replace_substring_regex(texts, "[\\x00\u00a0\u202f]", " ")
        gaps = self.batch.options.gaps.difference(known) | {""}
        clean = _clean(pc.utf8_normalize(texts, "NFC"), gaps).dictionary_encode()
        return clean.dictionary.to_pylist(), clean.indices.take(raw.indices).fill_null(
            -1
        ).to_numpy()

    def numbers(self) -> Array:
        """float64, or an embedding's float32, with NaN for a gap. True is 1 and false 0."""
        if pa.types.is_decimal(self.values.type):  # Arrow's direct cast is off in the last bit
            values = self._cast(pa.string()).cast(pa.float64())
        elif self.width and self.values.type in (pa.float16(), pa.float32()):
            values = self._cast(pa.float32())
        else:
            values = self._parse_numbers() if self.is_text else self._cast(pa.float64())
        numbers: Array = values.to_numpy(zero_copy_only=False)
        if marks := self.batch.options.numeric_gaps:
            numbers = np.where(np.isin(numbers, marks), np.nan, numbers)
        if (infinite := np.isinf(numbers)).any():
            raise self.error(int(infinite.argmax()), "infinite. Mend the cell, or leave it empty.")
        return numbers

    def are_plain_numbers(self) -> bool:
        return _try_numbers(self.values) is not None

    def _parse_numbers(self) -> pa.Array:
        comma = self.batch.decimal == ","
        if not comma and (numbers := _try_numbers(self.values)) is not None:
            return numbers
        text = self.text()
        if comma:  # a point is then no part of a number
            text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
        if (numbers := _try_numbers(text)) is not None:
            return numbers
        text = pc.replace_substring(pc.utf8_lower(text), "\u2212", "-")
        for word, digit in ("^true$", "1"), ("^false$", "0"):
            text = pc.replace_substring_regex(text, word, digit)
        plain = rf"^({PLAIN_NUMBER}|[-+]?(inf|infinity|nan))$"
        row = pc.index(pc.match_substring_regex(text, plain), False).as_py()
        if row >= 0:
            raise self.wrong_kind(
                row,
                "a plain number",
                " with the decimal mark "
                f"'{self.batch.decimal}'. Save it without units or thousands separators, or see "
                "--decimal, --na-values, --categorical and --drop.",
            )
        return text.cast(pa.float64())

    def days(self) -> Array:
        """Days since 1970 in UTC, with NaN for a gap."""
        days: Array = (self.times() - np.datetime64(0, "us")) / np.timedelta64(1, "D")
        return days

    def times(self) -> Array:
        """datetime64 in UTC, with NaT for a gap."""
        gap = np.array(["NaT"], "M8[us]")
        if self.values.null_count == len(self.batch):
            return gap.repeat(len(self.batch))
        if is_date(self.values.type):
            return np.asarray(self._cast(pa.timestamp("us")).to_numpy(zero_copy_only=False))
        texts, codes = self.distinct()
        return (np.append(self._parse_dates(texts, codes), gap) if texts else gap)[codes]

    def _parse_dates(self, texts: list[str], codes: Array) -> Array:
        given = self.batch.options.date_format
        formats = [
            f for f in ([given] if given else _date_formats(texts[0])) if reads_as_date(texts[0], f)
        ]
        readings = {f: _read_dates(texts, f) for f in formats}
        whole = {f: days for f, days in readings.items() if not np.isnan(days).any()}
        if not whole:
            bad = max((int(np.isnan(days).argmax()) for days in readings.values()), default=0)
            raise self.wrong_kind(
                int(np.argmax(codes == bad)),
                "a date in a known spelling",
                ", the same as the others. Mend the cell, or pass --date-format, as in '%d/%m/%y'.",
            )
        (first, days), *others = whole.items()
        for other, other_days in others:
            if (differ := days != other_days).any():
                raise self.error(
                    int(np.argmax(codes == differ.argmax())),
                    f'"{texts[differ.argmax()]}" could have the day or the month first. '
                    f"Pass --date-format '{first}' or --date-format '{other}'.",
                )
        return days

    def _cast(self, to: pa.DataType) -> pa.Array:
        try:
            return self.values.cast(to, safe=False)
        except pa.ArrowException:
            raise InputError(
                f'{self.batch.origin}: column "{self.name}" has the type {self.values.type}, '
                "which cannot be used here. Convert it, or leave it out with --drop."
            ) from None


def _clean(text: pa.Array, gaps: Iterable[str]) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, pa.array(gaps)), pa.scalar(None, pa.string()), text)


def _try_numbers(text: pa.Array) -> pa.Array | None:
    try:
        text[:4].cast(pa.float64())  # Arrow is slow to fail on every cell of a long column
        return text.cast(pa.float64())
    except pa.ArrowException:
        return None


def is_date(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def _date_formats(text: str) -> list[str]:
    """pandas's guess, and its twins that only the other cells can rule out."""
    from pandas.tseries.api import guess_datetime_format

    if text[:4].isdigit():
        return ["ISO8601"]
    # It has no guess for "3:04 PM" or "JAN", so it is shown the same spelling of another time.
    plain = re.sub(r"(?<!\d)\d\d?(?!\d)", "10", text).title().replace("Pm", "Am")
    guess = guess_datetime_format(plain.replace("Am", "AM"), dayfirst=text[0].isdigit()) or ""
    twins = guess, re.sub(r"%d([-/])%m", r"%m\1%d", guess), guess.replace("%B", "%b")
    return [*dict.fromkeys(twins)] if "%d" in guess and "%Y" in guess else []


def reads_as_date(text: str, date_format: str) -> bool:
    if date_format == "ISO8601" and not re.fullmatch(DATE_LIKE, text):
        return False  # pandas would take "2024" for a date
    return not np.isnan(_read_dates([text], date_format)[0])


def _read_dates(texts: list[str], date_format: str) -> Array:
    import pandas as pd

    try:
        times = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"--date-format {date_format!r} cannot be used: {error}") from None
    return np.asarray(times.tz_localize(None), "M8[us]")
