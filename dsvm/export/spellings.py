"""The texts that stand for a category, listed for a program that cannot call `spelling`."""

from contextlib import suppress
from unicodedata import normalize

from dsvm.columns.schema import Column, spelling

GAPS = ("nan", "None", "<NA>", "NaT")  # as text


def codes_by_text(column: Column) -> dict[str, int]:
    """The category's index for each text that pandas can make of a value."""
    texts = [text for category in column.categories for text in _texts_of(category)]
    return dict(zip(texts, column.codes(texts), strict=True))


def _texts_of(category: str) -> list[str]:
    """The category, and its other spellings."""
    value = spelling(category)
    texts = [category, value, f"{value}.0", value.title(), value.upper(), f"{value} 00:00:00"]
    with suppress(ValueError):
        texts.append(str(float(value)))
    texts += [normalize("NFD", value), f" {value}", f"{value} ", value.replace(" ", "\u00a0")]
    return [text for text in texts if spelling(text) == value]
