"""Noticing that the training data changed, where a model reads its support vectors from it."""

from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from dsvm.arrays import Array
from dsvm.errors import InputError
from dsvm.model.hashes import row_hashes
from dsvm.source import Chunk, Fold, Part, Shape, Source


@dataclass(frozen=True)
class Sealed:
    """A source that refuses to give some of its rows once they differ from what they were."""

    source: Source
    numbers: Array  # of those rows, sorted
    checksums: Array

    @classmethod
    def of(cls, source: Source, numbers: Array, fold: Fold) -> "Sealed":
        """It takes a pass."""
        pieces = dict(fold(partial(_by_start, numbers), add))
        return cls(source, numbers, np.concatenate([pieces[start] for start in sorted(pieces)]))

    @property
    def shape(self) -> Shape:
        return self.source.shape

    @property
    def lazy(self) -> bool:
        return self.source.lazy

    def part(self, start: int, stop: int) -> Part:
        inside = slice(*np.searchsorted(self.numbers, [start, stop]))
        part = self.source.part(start, stop)
        return _SealedPart(part, self.numbers[inside], self.checksums[inside])


@dataclass(frozen=True)
class _SealedPart:
    part: Part
    numbers: Array
    checksums: Array

    def read(self) -> Chunk:
        chunk = self.part.read()
        if (changed := _checksums(chunk, self.numbers) != self.checksums).any():
            raise InputError(
                f"Row {self.numbers[changed.argmax()]} of the training data has changed since the "
                "fit. The support vectors outgrew `memory`, so the model reads them from that "
                "data. Restore it, or fit again and save the model before the data changes."
            )
        return chunk


def _by_start(numbers: Array, chunk: Chunk) -> list[tuple[int, Array]]:
    inside = slice(*np.searchsorted(numbers, [chunk.start, chunk.start + chunk.X.shape[0]]))
    return [(chunk.start, _checksums(chunk, numbers[inside]))]


def _checksums(chunk: Chunk, numbers: Array) -> Array:
    """Of the stored rows: the last bits of prepared ones may depend on the processor."""
    return row_hashes(chunk.X[numbers - chunk.start])
