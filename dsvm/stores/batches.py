"""A data store's parts, by the ingest that wrote them. Batches are no part of its identity."""

from collections.abc import Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

from dsvm.stores.manifest import Manifest
from dsvm.stores.parts import PartRecord


class StoredBatch(NamedTuple):
    name: str
    parts: tuple[PartRecord, ...]
    appended: bool

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "parts": len(self.parts), "appended": self.appended}


def batches_of(manifest: Manifest) -> list[StoredBatch]:
    """Where none are listed, each commit made one. Its generation is in its parts' names."""
    listed, parts = manifest.batches, iter(manifest.parts)
    if sum(it["parts"] for it in listed) == len(manifest.parts):
        return [
            StoredBatch(it["name"], tuple(islice(parts, it["parts"])), it["appended"])
            for it in listed
        ]
    runs = groupby(parts, lambda part: part.folder.split("-")[1])
    return [StoredBatch(str(at + 1), tuple(run), at > 0) for at, (_, run) in enumerate(runs)]


def next_name(batches: Sequence[StoredBatch]) -> str:
    return str(1 + max((int(it.name) for it in batches if it.name.isdecimal()), default=0))


def holder(batches: Sequence[StoredBatch], parts: Sequence[PartRecord]) -> str | None:
    """The batch that has the rows of these parts already, by their checksums."""
    wanted = [part.digest for part in parts if part.rows]
    for batch in batches if wanted else ():
        held = [part.digest for part in batch.parts]
        if any(held[at : at + len(wanted)] == wanted for at in range(len(held))):
            return batch.name
    return None
