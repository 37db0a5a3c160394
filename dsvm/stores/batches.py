"""A data store's parts, by the ingest that wrote them. Batches are no part of its identity."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, chain, count, groupby, islice
from typing import Any, NamedTuple

from dsvm.model.hashes import MODULUS
from dsvm.stores.contents import Contents, as_runs, from_runs
from dsvm.stores.manifest import Manifest, damaged, generation_of
from dsvm.stores.parts import PartRecord

_REACH = 100_000  # a user's number that is further ahead, such as a date, need not be remembered


class StoredBatch(NamedTuple):
    name: str
    parts: tuple[PartRecord, ...]
    appended: bool
    numbered: bool  # dsvm chose the name
    # An earlier dsvm kept neither.
    digests: tuple[int, ...] = ()  # of each part
    contents: Contents | None = None

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    def holding(self, each: Sequence[Contents]) -> "StoredBatch":
        """With the contents of each of its parts."""
        return self._replace(
            digests=tuple(it.digest for it in each), contents=Contents.joined(each)
        )

    def to_json(self) -> dict[str, Any]:
        fields = {"name": self.name, "parts": len(self.parts), "appended": self.appended}
        fields["numbered"] = self.numbered
        if (contents := self.contents) is None:
            return fields
        return fields | {
            "digests": [f"{it:016x}" for it in self.digests],
            "codes": {str(at): as_runs(it) for at, it in contents.codes.items()},
            "blank": None if contents.blank is None else as_runs(contents.blank),
        }


class Numbering(NamedTuple):
    """The names that dsvm chooses. None is ever used twice, nor one that a user has given."""

    last: int = 0
    given: frozenset[int] = frozenset()

    @staticmethod
    def of(manifest: Manifest, batches: Sequence[StoredBatch]) -> "Numbering":
        if kept := manifest.notes.get("numbers"):
            return Numbering(kept["last"], frozenset(kept["given"]))
        numbering = Numbering(manifest.generation)  # no number that was removed is higher
        for batch in batches:
            numbering = numbering.beside(batch.name)
        return numbering

    def to_json(self) -> dict[str, Any]:
        return {"last": self.last, "given": sorted(it for it in self.given if it > self.last)}

    def beside(self, name: str) -> "Numbering":
        near = name.isdecimal() and len(name) < 20 and int(name) <= self.last + _REACH
        return self._replace(given=self.given | {int(name)}) if near else self

    def advanced(self, batches: Sequence[StoredBatch]) -> "Numbering":
        taken = {*map(str, self.given), *(it.name for it in batches)}
        return self._replace(last=next(it for it in count(self.last + 1) if str(it) not in taken))


def batches_of(manifest: Manifest) -> list[StoredBatch]:
    """Where none are listed, each commit made one. Its generation is in its parts' names."""
    parts = iter(manifest.parts)
    if not manifest.batches:
        runs = enumerate(groupby(parts, lambda part: generation_of(part.folder)))
        return [StoredBatch(str(at + 1), tuple(run), at > 0, True) for at, (_, run) in runs]
    try:
        batches, highest = [], 0
        for it in manifest.batches:
            # An earlier dsvm counted on from the highest number, and did not note that it had.
            number = int(it["name"]) if it["name"].isdecimal() else None
            likely = number is not None and (number <= manifest.generation or number == highest + 1)
            batches.append(_batch({"numbered": likely} | it, tuple(islice(parts, it["parts"]))))
            highest = max(highest, number or 0)
        if sum(it["parts"] for it in manifest.batches) == len(manifest.parts):
            return batches
    except (KeyError, TypeError, ValueError, AttributeError):
        pass
    raise damaged(manifest.location, manifest.kind)


def _batch(fields: dict[str, Any], parts: tuple[PartRecord, ...]) -> StoredBatch:
    batch = StoredBatch(fields["name"], parts, fields["appended"], fields["numbered"])
    if "digests" not in fields:
        return batch
    digests, blank = tuple(int(it, 16) for it in fields["digests"]), fields["blank"]
    codes = {int(at): Counter(from_runs(it)) for at, it in fields["codes"].items()}
    blank = None if blank is None else frozenset(from_runs(blank))
    return batch._replace(digests=digests, contents=Contents(sum(digests) % MODULUS, codes, blank))


def contents_of(batches: Sequence[StoredBatch]) -> Contents | None:
    """Of tables; None if that is not known of them all."""
    each = [it.contents for it in batches if it.rows]
    known = [it for it in each if it is not None and it.blank is not None]
    return Contents.joined(known) if len(known) == len(each) else None


def holder(batches: Sequence[StoredBatch], rows: int, digest: int) -> str | None:
    """The batch in which consecutive parts begin that hold just these rows."""
    known = [it for it in batches if it.digests]
    names = [batch.name for batch in known for _ in batch.parts]
    ends = [*accumulate((part.rows for it in known for part in it.parts), initial=0)]
    sums = dict(zip(ends, accumulate(chain(*(it.digests for it in known)), initial=0), strict=True))
    for name, at in zip(names, ends, strict=False):
        if rows and at + rows in sums and (sums[at + rows] - sums[at]) % MODULUS == digest:
            return name
    return None
