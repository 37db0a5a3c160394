"""The names of columns: when two are the same, and how a message lists them."""

import unicodedata
from collections.abc import Sequence


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def quoted(names: Sequence[str], most: int = 30) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f'"{name}"' for name in names[:most]) + more
