"""Dates that are written as text. pandas reads them."""

import re

import numpy as np

from dsvm.arrays import Array
from dsvm.columns.patterns import DATE_LIKE
from dsvm.errors import InputError


def formats_of(text: str) -> list[str]:
    """pandas's guess, and its twins that only the other cells can rule out."""
    from pandas.tseries.api import guess_datetime_format

    if text[:4].isdigit():
        return ["ISO8601"]
    # It has no guess for "3:04 PM" or "JAN", so it is shown the same spelling of another time.
    plain = re.sub(r"(?<!\d)\d\d?(?!\d)", "10", text).title().replace("Pm", "Am")
    plain = plain.replace("Am", "AM").replace("Utc", "UTC")
    guess = guess_datetime_format(plain, dayfirst=text[0].isdigit()) or ""
    twins = guess, re.sub(r"%d([-/])%m", r"%m\1%d", guess), guess.replace("%B", "%b")
    return [*dict.fromkeys(twins)] if "%d" in guess and "%Y" in guess else []


def reads_as_date(text: str, date_format: str) -> bool:
    if date_format == "ISO8601" and not re.fullmatch(DATE_LIKE, text):
        return False  # pandas would take "2024" for a date
    return not np.isnan(read_dates([text], date_format)[0])


def read_dates(texts: list[str], date_format: str) -> Array:
    """datetime64 in UTC; NaT where the format does not fit. Seconds may have a fraction or none."""
    if date_format == "ISO8601":
        return _parsed([re.sub(r" ?(UTC|GMT)$", "Z", text) for text in texts], date_format)
    whole = date_format.replace("%S.%f", "%S")
    times = _parsed(texts, whole)
    if "%S" in whole and np.isnat(times).any():
        return np.where(np.isnat(times), _parsed(texts, whole.replace("%S", "%S.%f")), times)
    return times


def _parsed(texts: list[str], date_format: str) -> Array:
    import pandas as pd

    try:
        times = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"--date-format {date_format!r} cannot be used: {error}") from None
    return np.asarray(times.tz_localize(None), "M8[us]")
