"""Where the rows of an ingest go: into a new store, or as a batch into one that exists."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from dsvm.columns.names import quoted
from dsvm.columns.schema import Schema
from dsvm.errors import Contested, InputError
from dsvm.ingestion.readers.writing import Written
from dsvm.stores.batches import StoredBatch, batches_of, holder
from dsvm.stores.contents import Contents
from dsvm.stores.dataset import KIND, Dataset
from dsvm.stores.dataset_writer import DatasetWriter
from dsvm.stores.location import Location
from dsvm.stores.overwriting import make_way

log = logging.getLogger("dsvm")


class Outcome(NamedTuple):
    dataset: Dataset
    parts: Sequence[Written]  # that it gained
    batch: str | None  # their batch
    replaced: Sequence[StoredBatch]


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
    def writing(self, resumable: bool = False) -> Iterator[DatasetWriter]:
        """Bad input undoes the work. After any other failure, the next run takes up the parts."""
        writer = DatasetWriter(self.store, self.append, self.overwrite)
        try:
            if not (self.append or self.overwrite):
                self._check_replacing(writer.found)
            yield writer
        except Exception as error:
            if not resumable or isinstance(error, InputError | Contested):
                writer.abort()
            raise
        finally:
            writer.close()

    def _check_replacing(self, batches: Sequence[StoredBatch]) -> None:
        """A store may replace only its own likeness: one ingest, under the same name or none."""
        names = {None if it.numbered else it.name for it in batches}
        if batches and (names != {self.batch} or len(batches) > 1 or batches[0].appended):
            raise InputError(
                f"{self.store} has the batches {quoted([it.name for it in batches], 5)}, and its "
                f"{sum(it.rows for it in batches):,} rows would be lost. Pass --append to add to "
                "them, or --overwrite to replace them."
            )

    def commit(
        self, writer: DatasetWriter, inputs: Mapping[str, Sequence[Written]], schema: Schema
    ) -> Outcome:
        """A batch without a name adds no input twice."""
        parts: list[Written] = []
        for name, own in inputs.items():
            if not self.batch and (held := holder(writer.kept, *_figures(own))):
                log.warning(
                    f'The rows of {name} are in the store already, in batch "{held}", and were not '
                    "added again. To have them twice, pass --batch with a new name."
                )
            else:
                parts += own
        replaced = [it for it in writer.found if it.name == self.batch or not self.append]
        if self.append and replaced and not self.overwrite:
            self._check_batch(replaced[0], *_figures(parts))
        if writer.stored and not (self.batch or any(part.record.rows for part in parts)):
            writer.abort()
            return Outcome(writer.stored, parts, None, [])
        dataset = writer.commit([part.record for part in parts], schema, self.batch)
        return Outcome(
            dataset, parts, self.batch or batches_of(dataset.manifest)[-1].name, replaced
        )

    def _check_batch(self, old: StoredBatch, rows: int, digest: int) -> None:
        lost = f'would replace the {old.rows:,} rows of batch "{old.name}"'
        if old.rows and not rows:
            raise InputError(f"The input has no rows, and {lost}. Check it, or pass --overwrite.")
        if old.numbered and not (old.rows == rows and holder([old], rows, digest)):
            raise InputError(
                f"These rows {lost}, whose name counts as one that dsvm chose. Choose another "
                "name, or pass --overwrite."
            )


def _figures(parts: Sequence[Written]) -> tuple[int, int]:
    return sum(it.record.rows for it in parts), contents_written(parts).digest


def contents_written(parts: Sequence[Written]) -> Contents:
    return Contents.joined(filter(None, (it.record.contents for it in parts)))
