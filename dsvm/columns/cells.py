"""A column of a batch, read as numbers, dates or text. A cell that does not fit is an error."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsvm.arrays import Array
from dsvm.columns.batch import CellBatch
from dsvm.columns.dates import formats_of, read_dates, reads_as_date
from dsvm.columns.patterns import PLAIN_NUMBER
from dsvm.errors import InputError

_DAY = np.timedelta64(1, "D")


class WrongKind(InputError):
    """A cell is not of its column's kind."""

    finding = column = ""  # the first is the message without its advice


@dataclass(frozen=True)
class Cells:
    """Of one column; or row after row, of `width` packed ones."""

    batch: CellBatch
    at: int
    width: int = 1

    @property
    def name(self) -> str:
        return self.batch.names.names[self.at]

    @cached_property
    def column(self) -> pa.Array:
        return self.batch.column(self.at, self.width)

    @cached_property
    def values(self) -> pa.Array:
        values = self.column
        return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values

    @property
    def is_text(self) -> bool:
        return str(self.values.type) in ("string", "large_string", "string_view")

    @property
    def is_date(self) -> bool:
        return bool(pa.types.is_timestamp(kind := self.values.type) or pa.types.is_date(kind))

    def error(self, cell: int, problem: str) -> InputError:
        row = int(cell) // self.width
        return InputError(f'{self.batch.where(row)}, column "{self._name_of(cell)}": {problem}')

    def wrong_kind(self, cell: int, kind: str, more: str) -> WrongKind:
        found = str(self.error(cell, f'"{str(self.values[cell]).strip()}"'))
        error = WrongKind(f"{found} is not {kind}{more}")
        error.finding, error.column = f"{found} is not {kind}", self._name_of(cell)
        return error

    def _name_of(self, cell: int) -> str:
        return self.batch.names.names[self.at + int(cell) % self.width]

    def are_gaps(self) -> bool:
        if self.is_text:
            return bool(self.text().null_count == len(self.values))
        return self.are_null()

    def are_null(self) -> bool:
        return bool(pc.all(self.values.is_null(nan_is_null=True), min_count=0).as_py())

    @cached_property
    def text_as_it_is(self) -> pa.Array:
        return self.cast(pa.string())

    def text(self) -> pa.Array:
        """Trimmed text, with null for a gap among numbers."""
        return _clean(self.text_as_it_is, self.batch.notation.gaps)

    def counts(self) -> Counter[str]:
        """Of `text`."""
        return value_counts(self.text())

    def distinct(self, known: Sequence[str] = ()) -> tuple[list[str], Array]:
        """The different categories or labels, and each row's index among them: -1 for a gap.

        A `known` category, such as NA for North America, is never the mark of a gap.
        """
        texts, codes = self.encoded(self.batch.notation.text_gaps.difference(filter(None, known)))
        return texts.to_pylist(), codes

    def encoded(self, gaps: Iterable[str]) -> tuple[pa.Array, Array]:
        raw = self.text_as_it_is.dictionary_encode()
        # Spellings that look the same: a quote after a space, odd spaces, and composed letters.
        texts = pc.replace_substring_regex(raw.dictionary, r'^\s+"(.*)"\s*$', r"\1")
        texts = pc.replace_substring_regex(texts, "[\\x00\u00a0\u202f]", " ")
        clean = _clean(pc.utf8_normalize(texts, "NFC"), gaps).dictionary_encode()
        return clean.dictionary, clean.indices.take(raw.indices).fill_null(-1).to_numpy()

    def numbers(self) -> Array:
        """NaN for a gap. True is 1 and false 0, and a duration counts in days."""
        if pa.types.is_duration(self.values.type):
            return np.asarray(self.values.to_numpy(zero_copy_only=False) / _DAY)
        if pa.types.is_decimal(self.values.type):  # Arrow's direct cast is off in the last bit
            return self.floats(self.text_as_it_is.cast(pa.float64()))
        return self.floats(self._parse_numbers() if self.is_text else self.cast(pa.float64()))

    def floats(self, values: pa.Array) -> Array:
        """Of Arrow's numbers. They stay narrow if they are."""
        narrow = values.type in (pa.float16(), pa.float32())
        cast = values.cast(pa.float32() if narrow else pa.float64(), safe=False)
        numbers: Array = cast.to_numpy(zero_copy_only=False)
        if marks := self.batch.notation.numeric_gaps:
            return np.where(np.isin(numbers, marks), np.nan, numbers)
        return numbers

    def are_plain_numbers(self) -> bool:
        return _try_numbers(self.values) is not None

    def _parse_numbers(self) -> pa.Array:
        comma = self.batch.notation.decimal == ","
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
        plain = matches(text, f"{PLAIN_NUMBER}|[-+]?(inf|infinity|nan)")
        if (row := pc.index(plain, False).as_py()) >= 0:
            raise self.wrong_kind(
                row,
                "a plain number",
                f" with the decimal mark '{'.,'[comma]}'. Save it without units or thousands "
                "separators, or see --decimal, --na-values, --categorical and --drop.",
            )
        return text.cast(pa.float64())

    def days(self) -> Array:
        """Days since 1970 in UTC, with NaN for a gap."""
        return np.asarray((self.times() - np.datetime64(0, "us")) / _DAY)

    def times(self) -> Array:
        """datetime64 in UTC, with NaT for a gap."""
        gap = np.array(["NaT"], "M8[us]")
        if self.values.null_count == len(self.batch):
            return gap.repeat(len(self.batch))
        if self.is_date:
            return np.asarray(self.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False))
        distinct, codes = self.encoded(self.batch.notation.gaps)
        texts = distinct.to_pylist()
        return (np.append(self._parse_dates(texts, codes), gap) if texts else gap)[codes]

    def _parse_dates(self, texts: list[str], codes: Array) -> Array:
        given = self.batch.notation.date_format
        formats = [given] if given else formats_of(texts[0])
        readings = {f: read_dates(texts, f) for f in formats if reads_as_date(texts[0], f)}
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

    def cast(self, to: pa.DataType) -> pa.Array:
        try:
            return self.values.cast(to, safe=False)
        except pa.ArrowException:
            raise InputError(
                f'{self.batch.origin}: column "{self.name}" has the type {self.values.type}, '
                "which cannot be used here. Convert it, or leave it out (in a file, with --drop)."
            ) from None


def _clean(text: pa.Array, gaps: Iterable[str]) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(
        pc.is_in(text, pa.array(gaps, pa.string())), pa.scalar(None, pa.string()), text
    )


def _try_numbers(text: pa.Array) -> pa.Array | None:
    try:
        text[:4].cast(pa.float64())  # Arrow is slow to fail on every cell of a long column
        return text.cast(pa.float64())
    except pa.ArrowException:
        return None


def value_counts(values: pa.Array) -> Counter[Any]:
    """Nulls are left out."""
    distinct, counts = pc.value_counts(values.drop_null()).flatten()
    return Counter(dict(zip(distinct.to_pylist(), counts.to_pylist(), strict=True)))


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")
