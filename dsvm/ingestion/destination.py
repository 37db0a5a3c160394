"""Where the rows of an ingest go: into a new store, or as a batch into one that exists."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dsvm.errors import ClusterError, InputError
from dsvm.ingestion.readers.writing import Written
from dsvm.model.names import quoted
from dsvm.model.schema import Schema, listed
from dsvm.stores.batches import holder
from dsvm.stores.dataset import KIND, Dataset, DatasetWriter
from dsvm.stores.location import Location
from dsvm.stores.overwriting import make_way

log = logging.getLogger("dsvm")


@dataclass(frozen=True)
class Destination:
    store: Location
    append: bool = False
    batch: str | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.batch is not None and not (isinstance(self.batch, str) and self.batch.strip()):
            raise InputError(f"A batch's name is text, such as 2024-02, and not {self.batch!r}.")

    def make_way(self, inputs: Sequence[Any]) -> None:
        if self.overwrite and not self.append:
            make_way(self.store, KIND, inputs)

    @contextmanager
    def writing(self) -> Iterator[DatasetWriter]:
        """A failure undoes the work. Ctrl-C or a lost cluster leaves the parts for the next run."""
        writer = DatasetWriter(self.store, self.append, self.overwrite)
        try:
            yield writer
        except ClusterError:
            raise
        except Exception:
            writer.abort()
            raise
        finally:
            writer.close()

    def commit(
        self, writer: DatasetWriter, inputs: Mapping[str, Sequence[Written]], schema: Schema
    ) -> tuple[Dataset, list[Written]]:
        """The store, and the parts that it gained. A batch without a name adds no input twice."""
        parts: list[Written] = []
        for name, own in inputs.items():
            if not self.batch and (held := holder(writer.kept, [it.record for it in own])):
                log.warning(
                    f'The rows of {name} are in the store already, in batch "{held}", and were not '
                    "added again. To have them twice, pass --batch with a new name."
                )
            else:
                parts += own
        if writer.kept and not (self.batch or any(part.record.rows for part in parts)):
            writer.abort()
            return Dataset.open(self.store), parts
        return writer.commit([part.record for part in parts], schema, self.batch), parts


def remove(
    store: str | os.PathLike[str] | Location,
    names: str | Sequence[str],
    storage_options: Mapping[str, Any] | None = None,
) -> int:
    """Drop batches from a data store, all of them or none. Returns the rows that are left.

    A name that the store lacks gets a warning, so that the same call may be made again.
    """
    location, unwanted = Location(store, storage_options), set(map(str, listed(names)))
    stored = Dataset.open(location)
    with Destination(location, append=True).writing() as writer:
        held = [batch.name for batch in writer.kept]
        if absent := sorted(unwanted.difference(held)):
            log.warning(f"{location} has no batch {quoted(absent)}. It has {quoted(held)}.")
        if not any(batch.rows for batch in writer.kept if batch.name not in unwanted):
            raise InputError(
                f"{location} would have no rows left. Append the new batch first, or delete it."
            )
        return (writer.commit_without(unwanted) if unwanted & {*held} else stored).shape.rows
