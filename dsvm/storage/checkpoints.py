"""A folder of checkpoints, one for each combination of data and parameters."""

import hashlib
import json
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic
from typing import Any

from dsvm.errors import StorageError
from dsvm.solver.records import Snapshot
from dsvm.storage.location import Location
from dsvm.storage.manifest import Manifest, Writer, check_writable

log = logging.getLogger("dsvm")

KIND = "checkpoint"
_NAME = re.compile(r"fit-[0-9a-f]{16}")
_REST = 30  # times as long as the last write took passes before the next: that keeps it under 5%
_MOST_COMPARED = 50


class Checkpoints:
    """Meets `solver.records.Keeper`. With `every` = 0, every chance to write one is taken."""

    def __init__(self, folder: Location, key: Mapping[str, Any], every: float) -> None:
        self.folder, self.every = folder, every
        self.key = {name: json.dumps(value, sort_keys=True) for name, value in sorted(key.items())}
        self.location = folder / f"fit-{hashlib.sha256(repr(self.key).encode()).hexdigest()[:16]}"
        self._next = monotonic() + every

    def load(self) -> Snapshot | None:
        """Also finds out, before any training, whether a checkpoint can be written."""
        snapshot = self._read() if Manifest.is_committed(self.location) else None
        check_writable(self.location, KIND)
        if snapshot is None:
            self._say_what_differs()
        return snapshot

    def due(self) -> bool:
        return monotonic() >= self._next

    def save(self, snapshot: Snapshot) -> None:
        start = monotonic()
        with Writer(self.location, KIND) as writer:
            for name, array in snapshot.arrays.items():
                writer.append(name, array)
            writer.commit({"key": self.key, "state": snapshot.fields})
        now = monotonic()
        self._next = now + (self.every and max(self.every, _REST * (now - start)))

    def _read(self) -> Snapshot:
        try:
            manifest = Manifest.open(self.location, KIND)
            arrays = {name: array.read() for name, array in manifest.arrays.items()}
        except StorageError as error:
            raise StorageError(
                f"{error} To train afresh instead, remove {self.location}."
            ) from None
        return Snapshot(manifest.attributes["state"], arrays)

    def _say_what_differs(self) -> None:
        differences = []
        for name in [*filter(_NAME.fullmatch, self.folder.names() or ())][:_MOST_COMPARED]:
            with suppress(StorageError):  # its fit may be writing it just now
                other = Manifest.open(self.folder / name, KIND).attributes["key"]
                differences.append(
                    [
                        f"{field} is {other.get(field, 'unset'):.40} there and "
                        f"{self.key.get(field, 'unset'):.40} here"
                        for field in sorted(other.keys() | self.key.keys())
                        if other.get(field) != self.key.get(field)
                    ]
                )
        if differences:
            nearest = min(differences, key=len)
            log.warning(
                "%s holds only checkpoints of other fits, so this one starts afresh and leaves "
                "them as they are. In the nearest, %s.",
                self.folder,
                "; ".join(nearest),
            )
