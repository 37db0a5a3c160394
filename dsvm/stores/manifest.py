"""Writing a data set, model or checkpoint whole or not at all, and opening it again.

The manifest is the root group's `zarr.json`. Replacing that one file is the commit: it is atomic
on a disk and on object storage alike. Until then new parts lie unlisted beside the old ones.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from dsvm.arrays import Block
from dsvm.errors import Contested, Damaged, StorageError
from dsvm.stores import lock, metadata
from dsvm.stores.location import TEMPORARY, Location
from dsvm.stores.lock import Lock
from dsvm.stores.parts import PartRecord, PartWriter, Stored

VERSION = 1
LATEST = 4  # a store is written as the oldest version that can hold it
DATASET = "dataset"  # the kind that cannot be made again
_PART = re.compile(r"part-(\d+)-[0-9a-f]{16}")
_CLAIMS = 10  # tries, each lost only to a writer that began in the same moment
_OF_A_CLAIM = {"kind", "version", "generation", "claimed", "writer"}
_CHECKED = ("version", "identity", "parts", "batches", "notes")  # by the field "checksum"
_FIELDS = {*_OF_A_CLAIM, *_CHECKED, "attributes", "arrays", "checksum"}


@dataclass(frozen=True)
class Manifest:
    """A committed thing. Chunks are checked as they are read, or all at once by `verify`."""

    location: Location
    kind: str
    attributes: dict[str, Any]
    parts: tuple[PartRecord, ...]
    batches: Sequence[dict[str, Any]] = ()  # of a data set, as are its notes
    notes: dict[str, Any] = field(default_factory=dict)
    generation: int = 0

    @classmethod
    def open(cls, location: Location, kind: str | None = None) -> "Manifest":
        fields = _read(location, kind)
        if fields is None:
            if location.names() is None:
                raise StorageError(f"{location} does not exist. Check the path.")
            raise Damaged(
                f"{location} is not a dsvm {kind or 'store'}, or its {metadata.DOCUMENT} is "
                "damaged. Check the path."
            )
        if _is_bare(fields):
            raise StorageError(
                f"The {fields['kind']} at {location} is incomplete: its writer was stopped, or "
                "is still at work. Run the command that writes it again."
            )
        return cls._of(location, fields)

    @classmethod
    def _of(cls, location: Location, fields: dict[str, Any]) -> "Manifest":
        with suppress(KeyError, TypeError, ValueError, IndexError):
            parts = tuple(PartRecord(name, fields["arrays"][name]) for name in fields["parts"])
            more = fields.get("batches", ()), fields.get("notes", {}), fields["generation"]
            manifest = cls(location, fields["kind"], fields["attributes"], parts, *more)
            if (
                manifest.identity == fields["identity"]
                and fields.keys() <= _FIELDS
                and ("checksum" not in fields or fields["checksum"] == _checksum(fields))
                and max(map(generation_of, fields["parts"]), default=0) <= fields["generation"]
            ):
                return manifest
        raise damaged(location, fields["kind"])

    @staticmethod
    def is_committed(location: Location) -> bool:
        """Or was, before it was damaged."""
        return not _is_bare(_read(location, None) or {})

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
    """One rewriting of a location. It pickles, so that parts can be written anywhere.

    On a disk it holds a lock. Behind a URL nothing would free the lock of a killed writer, so
    the writer that began last has the path: it signs the manifest, every later change is a
    conditional write, and an earlier writer's commit fails.

    Each such writer has a generation of its own, which is in its parts' names. An unlisted part
    that is no newer than the manifest's `generation` is never used again, so anyone may sweep it.
    """

    def __init__(self, location: Location, kind: str, precious: bool = False) -> None:
        """A `precious` store's manifest must be sound, and account for every part."""
        self.location, self.kind, self._precious = location, kind, precious
        self.before: Manifest | None = None  # what is committed there, if it is sound
        _find(location, kind)  # before the lock's file is put into a folder that is not ours
        self._lock = Lock(location)
        try:
            self._claim()
        except BaseException:
            self.close()
            raise

    def _claim(self) -> None:
        for _ in range(_CLAIMS):
            self._document, found = _find(self.location, self.kind)
            # With the claim, whatever a kill leaves here from now on is known to be ours.
            fields = found or {"kind": self.kind, "version": VERSION}
            self._unclaimed, self._spent = self._document, _number(fields, "generation")
            known = max(self._spent, _number(fields, "claimed"), bool(found and _is_bare(found)))
            names = filter(_PART.fullmatch, self.location.names() or ())
            strays = [it for it in names if generation_of(it) > known]
            if strays and (self.location / metadata.DOCUMENT).read() != self._document:
                continue
            with nullcontext() if self._precious else suppress(Damaged):
                self.before = None if _is_bare(fields) else Manifest._of(self.location, fields)
            if self._precious:
                self._refuse(strays)
            self._generation = max([known, *map(generation_of, strays)]) + 1
            if not self.location.is_local:
                fields = {**fields, "claimed": self._generation, "writer": os.urandom(8).hex()}
            elif self.kind == DATASET:  # so that its parts can be told from a later commit's
                fields = {**fields, "claimed": self._generation}
            if fields is found or self._swap(fields):
                return
        raise self._overtaken()

    def _refuse(self, strays: Sequence[str]) -> None:
        if finished := [it for it in strays if PartRecord.find(self.location, it)]:
            raise Damaged(
                f"{self.location} has {len(finished):,} parts that are newer than its "
                f"{metadata.DOCUMENT}, such as {finished[0]}, and writing would delete them. "
                f"Restore the latest {metadata.DOCUMENT}, or move those folders away."
            )

    def __getstate__(self) -> dict[str, Any]:
        """Whoever writes a part needs nothing of the manifest."""
        return {**vars(self), "before": None, "_document": None, "_unclaimed": None}

    def part(self, name: str) -> PartWriter:
        return PartWriter(self.location, _folder(self._generation, name))

    def finished_part(self, name: str) -> PartRecord | None:
        """The part of this name, if this writer finished it, or one that was killed did."""
        folders = (_folder(at, name) for at in range(self._generation, self._spent, -1))
        return next(filter(None, (PartRecord.find(self.location, at) for at in folders)), None)

    def commit(
        self,
        parts: Sequence[PartRecord],
        attributes: dict[str, Any],
        version: int = VERSION,
        batches: Sequence[dict[str, Any]] = (),
        notes: dict[str, Any] | None = None,
    ) -> Manifest:
        listed = {part.folder for part in self.before.parts} if self.before else ()
        for part in parts:
            if part.folder not in listed and PartRecord.find(self.location, part.folder) != part:
                if (self.location / metadata.DOCUMENT).read() != self._document:
                    raise self._overtaken()
                raise StorageError(
                    f"{self.location / part.folder} is not as it was written. Check that every "
                    "worker sees this path, and that nothing else writes to it; then run again."
                )
        manifest = Manifest(
            self.location,
            self.kind,
            attributes,
            tuple(parts),
            batches,
            notes or {},
            self._generation,
        )
        fields = {
            "kind": self.kind,
            "version": version,
            "identity": manifest.identity,
            "generation": self._generation,
            "attributes": attributes,
            "parts": [part.folder for part in parts],
            "arrays": {part.folder: part.arrays for part in parts},
        }
        if batches:
            fields |= {"batches": batches, "notes": manifest.notes}
            fields["checksum"] = _checksum(fields)
        self.location.sync()
        if not self._swap(fields):
            raise self._overtaken()
        with suppress(StorageError):  # the commit stands; the next one sweeps again
            self._sweep([part.folder for part in parts], self._generation)
        self.close()
        return manifest

    def abort(self) -> None:
        """Remove all that is not committed. Never raises, lest it hide the failure behind it."""
        with self._lock, suppress(StorageError):
            root = self.location / metadata.DOCUMENT
            fields = metadata.group_fields(self._document) or {}
            if self.location.is_local:
                ours = root.read() == self._document
            else:  # so that no later writer takes up the parts that are about to go
                ours = self._swap({**fields, "generation": self._generation})
            if not ours:
                if now := _read(self.location, self.kind):
                    if not _is_bare(now):
                        Manifest._of(self.location, now)
                    self._sweep(now.get("parts", ()), now.get("generation", 0))
                elif root.read() is None:  # without a claim, parts would bar the path
                    self._sweep((), self._generation)
                return
            if _is_bare(fields) or self.before:
                self._sweep(fields.get("parts", ()), self._generation)
            else:  # the manifest may be damaged, so only this writer's own parts go
                self._sweep((), self._generation, first=self._generation)
            if _is_bare(fields) and root.read() == self._document:
                root.remove()
            elif self.location.is_local and self._unclaimed not in (None, self._document):
                root.swap(self._document, self._unclaimed)

    def close(self) -> None:
        """Give the path up, and leave any finished parts to the next writer."""
        self._lock.release()

    def _swap(self, fields: dict[str, Any]) -> bool:
        """Replace the manifest, if it is still as this writer last saw it."""
        document = metadata.group_document(fields)
        if not (self.location / metadata.DOCUMENT).swap(self._document, document):
            return False
        self._document = document
        self.location.sync()
        return True

    def _sweep(self, keep: Sequence[str], generation: int, first: int = 0) -> None:
        for name in set(self.location.names() or ()).difference(keep):
            part = _PART.fullmatch(name)
            if (part and first <= int(part[1]) <= generation) or name.endswith(TEMPORARY):
                (self.location / name).remove()

    def _overtaken(self) -> Contested:
        return Contested(
            f"Another writer began on {self.location} meanwhile, so nothing of this one was "
            "stored. Run again when it has finished, or choose another path."
        )


class Writer:
    """Writes a thing from one process. Leaving the `with` block without `commit` undoes it."""

    def __init__(self, location: Location, kind: str) -> None:
        self._transaction = Transaction(location, kind)
        self._committed = False
        try:
            self._part = self._transaction.part(os.urandom(16).hex())
        except BaseException:
            self._transaction.abort()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._committed:
            self._transaction.abort()

    def append(self, name: str, rows: Block, dimensions: Sequence[str] = ()) -> None:
        """Add dense or sparse rows to the array `name`. One call writes a small array whole."""
        self._part.append(name, rows, dimensions)

    def commit(self, attributes: dict[str, Any], version: int = VERSION) -> Manifest:
        manifest = self._transaction.commit([self._part.finish()], attributes, version)
        self._committed = True
        return manifest


def kind_at(location: Location) -> str | None:
    """The kind of dsvm thing at `location`, complete or not; None for anything else or nothing."""
    fields = _read(location, None)
    return None if fields is None else fields["kind"]


def is_written(location: Location) -> bool:
    """Whether more is there than a first writer that was killed would leave."""
    if kind_at(location) is not None:
        return Manifest.is_committed(location)
    return not all(map(_is_debris, location.names() or ()))


def damaged(location: Location, kind: str) -> Damaged:
    anew = "write the store again"
    if kind == DATASET:
        anew = "give up all its rows, and ingest with --overwrite in place of --append"
    return Damaged(
        f"The manifest {location / metadata.DOCUMENT} is damaged or was edited. "
        f"Restore it from a copy, or {anew}."
    )


def generation_of(folder: str) -> int:
    return int(folder.split("-")[1])


def _number(fields: dict[str, Any], name: str) -> int:
    return value if isinstance(value := fields.get(name), int) else 0


def _is_bare(fields: dict[str, Any]) -> bool:
    """Whether nothing was ever committed."""
    return fields.keys() <= _OF_A_CLAIM


def _checksum(fields: dict[str, Any]) -> str:
    return hashlib.sha256(metadata.to_json([*map(fields.get, _CHECKED)])).hexdigest()[:16]


def _is_debris(name: str) -> bool:
    return name == lock.NAME or name.endswith(TEMPORARY)


def check_writable(location: Location, kind: str) -> None:
    """Raise now what writing a `kind` would raise later. Leaves the location as it was."""
    _find(location, kind)
    with suppress(Contested), Lock(location):  # where another writes, one can write
        probe = location / f"{os.urandom(4).hex()}{TEMPORARY}"
        probe.write(b"probe")
        probe.remove()


def _folder(generation: int, name: str) -> str:
    return f"part-{generation}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def _find(location: Location, kind: str) -> tuple[bytes | None, dict[str, Any] | None]:
    """The manifest's file and its fields, at a path where a `kind` may be written."""
    for _ in range(2):  # another writer may have made or undone its claim between the two looks
        document = (location / metadata.DOCUMENT).read()
        fields = _checked(metadata.group_fields(document), location, kind)
        if fields is not None or all(map(_is_debris, location.names() or ())):
            return document, fields
    raise Damaged(
        f"{location} exists and is not a dsvm {kind}, or its {metadata.DOCUMENT} is damaged, so it "
        "is not overwritten. Choose another path, or pass --overwrite to lose what it holds."
    )


def _read(location: Location, kind: str | None) -> dict[str, Any] | None:
    return _checked(metadata.read_group(location), location, kind)


def _checked(
    fields: dict[str, Any] | None, location: Location, kind: str | None
) -> dict[str, Any] | None:
    if (
        fields is None
        or not isinstance(fields.get("kind"), str)
        or not isinstance(fields.get("version"), int)
    ):
        return None
    if fields["version"] > LATEST:
        raise StorageError(
            f"{location} has format version {fields['version']}, and this dsvm reads up to "
            f"version {LATEST}. Upgrade dsvm."
        )
    if kind is not None and fields["kind"] != kind:
        if not _is_bare(fields):
            Manifest._of(location, fields)
        raise StorageError(
            f"{location} holds a dsvm {fields['kind']}, not a {kind}. Check the path."
        )
    return fields
