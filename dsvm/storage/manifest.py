"""Writing a data set, model or checkpoint whole or not at all, and opening it again.

The manifest is the root group's `zarr.json`. Replacing that one file is the commit: it is atomic
on a disk and on object storage alike. Until then new parts lie unlisted beside the old ones.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from dsvm.arrays import Block
from dsvm.errors import StorageError
from dsvm.storage import metadata
from dsvm.storage.location import TEMPORARY, Location
from dsvm.storage.parts import PartRecord, PartWriter, Stored

VERSION = 1
_PART = re.compile(r"part-\d+-[0-9a-f]{16}")


@dataclass(frozen=True)
class Manifest:
    """A committed thing. Chunks are checked as they are read, or all at once by `verify`."""

    location: Location
    kind: str
    attributes: dict[str, Any]
    parts: tuple[PartRecord, ...]

    @classmethod
    def open(cls, location: Location, kind: str | None = None) -> "Manifest":
        fields = _read(location, kind)
        if fields is None:
            if location.names() is None:
                raise StorageError(f"{location} does not exist. Check the path.")
            raise StorageError(
                f"{location} is not a dsvm {kind or 'store'}, or its {metadata.DOCUMENT} is "
                "damaged. Check the path."
            )
        if "identity" not in fields:
            raise StorageError(
                f"The {fields['kind']} at {location} is incomplete: its writer was stopped, or "
                "is still at work. Run the command that writes it again."
            )
        with suppress(KeyError, TypeError):
            parts = tuple(PartRecord(name, fields["arrays"][name]) for name in fields["parts"])
            manifest = cls(location, fields["kind"], fields["attributes"], parts)
            if manifest.identity == fields["identity"]:
                return manifest
        raise StorageError(
            f"The manifest {location / metadata.DOCUMENT} is damaged or was edited. "
            "Restore it from a copy, or write the store again."
        )

    @staticmethod
    def is_committed(location: Location) -> bool:
        return "identity" in (_read(location, None) or ())

    @cached_property
    def identity(self) -> str:
        """A digest of the content: the same for a copy, or for the same thing written again."""
        content = [self.kind, self.attributes, [part.arrays for part in self.parts]]
        return hashlib.sha256(metadata.to_json(content)).hexdigest()

    @cached_property
    def arrays(self) -> dict[str, Stored]:
        """The arrays of a thing in one part, as `Writer` makes them."""
        (part,) = self.parts
        return part.open(self.location)

    def verify(self) -> None:
        for part in self.parts:
            for array in part.open(self.location).values():
                array.verify()


class Transaction:
    """One rewriting of a location. It pickles, so that parts can be written anywhere."""

    def __init__(self, location: Location, kind: str) -> None:
        self.location, self.kind = location, kind
        fields, names = _read(location, kind), location.names()
        self._made_folder = names is None
        if fields is None:
            if any(not name.endswith(TEMPORARY) for name in names or ()):
                raise StorageError(
                    f"{location} exists and is not a dsvm {kind}, so it is not overwritten. "
                    "Choose another path, or remove it yourself."
                )
            # The claim: whatever a kill leaves here from now on is known to be ours.
            fields = {"kind": kind, "version": VERSION}
            try:
                metadata.write_group(location, fields)
            except StorageError:
                self._remove_folder()
                raise
        self.replaces = "identity" in fields
        # Part of every folder's name, so that no committed part is ever written to.
        self._generation = fields.get("generation", 0) + 1

    def part(self, name: str) -> PartWriter:
        return PartWriter(self.location, self._folder(name))

    def finished_part(self, name: str) -> PartRecord | None:
        """The part of this name, if this writer finished it, or one that was killed did."""
        return PartRecord.find(self.location, self._folder(name))

    def commit(self, parts: Sequence[PartRecord], attributes: dict[str, Any]) -> Manifest:
        for part in parts:
            if PartRecord.find(self.location, part.folder) != part:
                raise StorageError(
                    f"{self.location / part.folder} is not as it was written. Check that every "
                    "worker sees this path, and that nothing else writes to it; then run again."
                )
        manifest = Manifest(self.location, self.kind, attributes, tuple(parts))
        fields = {
            "kind": self.kind,
            "version": VERSION,
            "identity": manifest.identity,
            "generation": self._generation,
            "attributes": attributes,
            "parts": [part.folder for part in parts],
            "arrays": {part.folder: part.arrays for part in parts},
        }
        self.location.sync()
        metadata.write_group(self.location, fields)
        with suppress(StorageError):  # the commit stands; the next one sweeps again
            self._sweep(keep=fields["parts"])
        return manifest

    def abort(self) -> None:
        """Remove all that is not committed. Never raises, lest it hide the failure behind it."""
        with suppress(StorageError):
            fields = _read(self.location, self.kind)
            if fields is not None:
                self._sweep(keep=fields.get("parts", ()))
                if "identity" not in fields:
                    (self.location / metadata.DOCUMENT).remove()
                    self._remove_folder()

    def _folder(self, name: str) -> str:
        return f"part-{self._generation}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"

    def _sweep(self, keep: Sequence[str]) -> None:
        for name in set(self.location.names() or ()).difference(keep):
            if _PART.fullmatch(name) or name.endswith(TEMPORARY):
                (self.location / name).remove()

    def _remove_folder(self) -> None:
        if self._made_folder and self.location.is_local:
            with suppress(OSError):
                os.rmdir(self.location.url)


class Writer:
    """Writes a thing from one process. Leaving the `with` block without `commit` undoes it."""

    def __init__(self, location: Location, kind: str) -> None:
        self._transaction = Transaction(location, kind)
        self._part = self._transaction.part(os.urandom(16).hex())
        self._committed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._committed:
            self._transaction.abort()

    def append(self, name: str, rows: Block) -> None:
        """Add dense or sparse rows to the array `name`. One call writes a small array whole."""
        self._part.append(name, rows)

    def commit(self, attributes: dict[str, Any]) -> Manifest:
        manifest = self._transaction.commit([self._part.finish()], attributes)
        self._committed = True
        return manifest


def kind_at(location: Location) -> str | None:
    """The kind of dsvm thing at `location`, complete or not; None for anything else or nothing."""
    fields = _read(location, None)
    return None if fields is None else fields["kind"]


def check_writable(location: Location, kind: str) -> None:
    """Raise now what writing a `kind` would raise later. Leaves the location as it was."""
    claimed = kind_at(location) is None
    transaction = Transaction(location, kind)
    if claimed:
        transaction.abort()
    else:
        probe = location / f"{os.urandom(4).hex()}{TEMPORARY}"
        probe.write(b"probe")
        probe.remove()


def _read(location: Location, kind: str | None) -> dict[str, Any] | None:
    fields = metadata.read_group(location)
    if fields is None or "kind" not in fields or not isinstance(fields.get("version"), int):
        return None
    if fields["version"] > VERSION:
        raise StorageError(
            f"{location} has format version {fields['version']}, and this dsvm reads up to "
            f"version {VERSION}. Upgrade dsvm."
        )
    if kind is not None and fields["kind"] != kind:
        raise StorageError(
            f"{location} holds a dsvm {fields['kind']}, not a {kind}. Check the path."
        )
    return fields
