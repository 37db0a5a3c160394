"""Dropping batches from a data store."""

import logging
import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from dsvm.columns.names import quoted
from dsvm.columns.schema import listed
from dsvm.errors import InputError
from dsvm.ingestion.destination import Destination
from dsvm.stores.batches import StoredBatch
from dsvm.stores.dataset import Dataset
from dsvm.stores.location import Location

log = logging.getLogger("dsvm")


def remove(
    store: str | os.PathLike[str] | Location,
    names: str | Sequence[str] = (),
    storage_options: Mapping[str, Any] | None = None,
    *,
    keep_last: int | None = None,
) -> int:
    """Drop these batches, or all but the last `keep_last`, in one step. Returns the rows left.

    A name that the store lacks gets a warning, so that the same call may be made again.
    """
    return drop(Location(store, storage_options), names, keep_last)[0]


def drop(
    store: Location, names: str | Sequence[str], keep_last: int | None
) -> tuple[int, list[StoredBatch]]:
    """The rows that are left, and the batches that went."""
    unwanted = set(map(str, listed(names)))
    if unwanted and keep_last is not None:
        raise InputError("Name the batches to remove, or pass --keep-last, but not both.")
    if keep_last is not None and not (isinstance(keep_last, Integral) and keep_last > 0):
        raise InputError(f"--keep-last is a whole number above 0, not {keep_last!r}.")
    Dataset.open(store)  # lest a writer begin a new one
    with Destination(store, append=True).writing() as writer:
        held = [batch.name for batch in writer.kept]
        if absent := sorted(unwanted.difference(held)):
            log.warning(f"{store} has no batch {quoted(absent)}. It has {quoted(held)}.")
        unwanted.update(held[:-keep_last] if keep_last else ())
        gone = [batch for batch in writer.kept if batch.name in unwanted]
        if not (rows := sum(batch.rows for batch in writer.kept if batch.name not in unwanted)):
            raise InputError(
                f"{store} would have no rows left. Append the new batch first, or delete it."
            )
        if gone:
            writer.commit_without(unwanted)
        else:
            writer.abort()
        return rows, gone
