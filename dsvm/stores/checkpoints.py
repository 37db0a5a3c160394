"""A folder of checkpoints, one for each combination of data and parameters."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic
from typing import Any

from dsvm.errors import Contested, Damaged, StorageError
from dsvm.solver.records import Snapshot
from dsvm.stores import lock
from dsvm.stores.location import Location
from dsvm.stores.lock import Lock
from dsvm.stores.manifest import Manifest, Writer, check_writable
from dsvm.stores.metadata import DOCUMENT

log = logging.getLogger("dsvm")

KIND = "checkpoint"
_NAME = re.compile(r"fit-[0-9a-f]{16}")
_REST = 30  # times as long as the last write took passes before the next: that keeps it under 5%
_LONGEST_SHOWN = 40  # characters of a value in a key; longer ones are digests
_MOST_COMPARED = 50
_READS = 10  # of a checkpoint that other fits keep replacing


class Checkpoints:
    """Meets `runtime.settings.Checkpointer`. With `every` = 0, it writes at every chance."""

    def __init__(self, folder: Location, key: Mapping[str, Any], every: float) -> None:
        self.folder, self.every = folder, every
        self.key = {name: json.dumps(value, sort_keys=True) for name, value in sorted(key.items())}
        self._name = f"fit-{hashlib.sha256(repr(self.key).encode()).hexdigest()[:16]}"
        self.location = folder / self._name
        self._first_stage = key.get("stage") == "model"
        self._failing = False
        self._next = monotonic() + every

    def load(self) -> Snapshot | None:
        """Also finds out whether a checkpoint can be written. That is an error before any
        training; in a later stage, such as calibration, it would cost the model, and only warns.
        """
        snapshot = None
        try:
            snapshot = self._read()
            check_writable(self.location, KIND)
            if snapshot is None:
                self._say_what_differs()
        except StorageError as error:
            if self._first_stage:
                raise
            self._warn(error)
        return snapshot

    def due(self) -> bool:
        return monotonic() >= self._next

    def save(self, snapshot: Snapshot) -> bool:
        """True if it was written, else False. A failure never ends the fit."""
        start, written = monotonic(), False
        try:
            with Writer(self.location, KIND) as writer:
                for name, array in snapshot.arrays.items():
                    writer.append(name, array)
                writer.commit({"key": self.key, "state": snapshot.fields}, snapshot.version)
            written, self._failing = True, False
        except Contested:  # by a fit with the same optimum, whose checkpoint serves as well
            log.info("Another fit is writing %s, so this one skips a checkpoint.", self.location)
        except StorageError as error:
            self._warn(error)
        now = monotonic()
        rest = (now - start) * (_REST if written else 1)  # storage that is down fails slowly
        self._next = now + (max(self.every, rest) if self.every else 0)
        return written

    def _warn(self, error: StorageError) -> None:
        if not self._failing:
            log.warning("No checkpoint was written; the fit goes on, and tries again. %s", error)
        self._failing = True

    def _read(self) -> Snapshot | None:
        root = self.location / DOCUMENT
        for _ in range(_READS):
            document = root.read()
            try:
                if not Manifest.is_committed(self.location):
                    check_writable(self.location, KIND)  # finds parts without a manifest
                    return None
                manifest = Manifest.open(self.location, KIND)
                arrays = {name: array.read() for name, array in manifest.arrays.items()}
                return Snapshot(manifest.attributes["state"], arrays)
            except Damaged as error:
                # Unless another fit replaced it, or set it aside, while it was being read.
                with suppress(StorageError), Lock(self.location):
                    if root.read() == document and {*(self.location.names() or ())} - {lock.NAME}:
                        self._set_aside(error)
        return None

    def _set_aside(self, error: Damaged) -> None:
        aside = self.folder / f"damaged-{self._name}-{os.urandom(4).hex()}"
        self.location.move(aside)
        (aside / lock.NAME).remove()
        cause = str(error).partition(". ")[0]  # its advice is for a store that cannot be remade
        log.warning(
            "The checkpoint %s is damaged, so it is moved to %s and the fit starts afresh. %s.",
            *(self.location, aside, cause),
        )

    def _say_what_differs(self) -> None:
        differences = []
        for name in [*filter(_NAME.fullmatch, self.folder.names() or ())][:_MOST_COMPARED]:
            if name == self._name:  # a fit that shares it has written it just now
                continue
            with suppress(StorageError):  # its fit may be writing it just now
                other = Manifest.open(self.folder / name, KIND).attributes["key"]
                differences.append(
                    [
                        _difference(field, other.get(field, "unset"), self.key.get(field, "unset"))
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


def _difference(field: str, there: str, here: str) -> str:
    if max(len(there), len(here)) > _LONGEST_SHOWN:
        return f"{field} differs"
    return f"{field} is {there} there and {here} here"
