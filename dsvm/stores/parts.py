"""A part: a Zarr group of named arrays, written by one process and never changed afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.arrays import Block
from dsvm.errors import InputError
from dsvm.stores import metadata
from dsvm.stores.contents import Contents
from dsvm.stores.csr import CsrWriter, StoredCsr
from dsvm.stores.dense import ArrayWriter, StoredArray
from dsvm.stores.location import Location

Stored = StoredArray | StoredCsr


@dataclass(frozen=True)
class PartRecord:
    """What the manifest says of a finished part: each array's shape, type and checksums."""

    folder: str
    arrays: dict[str, dict[str, Any]]
    contents: Contents | None = field(default=None, compare=False)  # of a data set's new part

    @property
    def rows(self) -> int:
        """The length of the first array."""
        return next((fields["shape"][0] for fields in self.arrays.values()), 0)

    @cached_property
    def digest(self) -> str:
        return sha256(metadata.to_json(self.arrays)).hexdigest()[:16]

    def open(self, root: Location) -> dict[str, Stored]:
        return {
            name: (StoredCsr if "indptr" in fields else StoredArray).from_json(
                root / self.folder / name, fields
            )
            for name, fields in self.arrays.items()
        }

    @classmethod
    def find(cls, root: Location, folder: str) -> "PartRecord | None":
        """The record of the part in `folder`, if it was finished."""
        arrays = metadata.read_group(root / folder)
        return None if arrays is None else cls(folder, arrays)


class PartWriter:
    def __init__(self, root: Location, folder: str) -> None:
        self._folder, self._location = folder, root / folder
        self._writers: dict[str, ArrayWriter | CsrWriter] = {}
        self._dimensions: dict[str, list[str]] = {}
        (self._location / metadata.DOCUMENT).remove()  # unfinished from now on

    def append(self, name: str, rows: Block, dimensions: Sequence[str] = ()) -> None:
        """Add dense or sparse rows to the array `name`. The first call creates it.

        Axes that share a name in `dimensions` have one length. The others get names of their own.
        """
        kind = CsrWriter if sparse.issparse(rows) else ArrayWriter
        if kind is ArrayWriter:
            rows = np.atleast_1d(rows)
        if name not in self._writers:
            self._writers[name] = kind(self._location / name, rows)
            own = (f"{name}_{axis}" for axis in range(len(dimensions), rows.ndim))
            self._dimensions[name] = [*dimensions[: rows.ndim], *own]
        if not isinstance(self._writers[name], kind):
            raise InputError(f"{name} has both dense and sparse rows. Make them all one kind.")
        self._writers[name].append(rows)

    def finish(self) -> PartRecord:
        arrays = {name: self._finish(name).to_json() for name in self._writers}
        metadata.write_group(self._location, arrays)
        return PartRecord(self._folder, arrays)

    def _finish(self, name: str) -> Stored:
        writer = self._writers[name]
        if isinstance(writer, CsrWriter):
            return writer.finish()
        return writer.finish(self._dimensions[name])
