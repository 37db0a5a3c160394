"""A model's support vectors: held in memory, or read again from where they lie."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.budget import usable

BATCH_BYTES = 2**24  # of rows at once: about 0.2 s of kernel values against as many others
_BATCHES = 16  # in a budget: a batch is read, prepared and packed, on both sides of the kernel
_COPIES = 3  # of resident vectors: as given, in the form that tiles prefer, and packed


def batch_rows(row_bytes: float, memory: int) -> int:
    return max(1, int(min(BATCH_BYTES, usable(memory) / _BATCHES) / max(row_bytes, 1)))


def bytes_of(block: Block) -> int:
    arrays = (block.data, block.indices, block.indptr) if sparse.issparse(block) else (block,)
    return sum(array.nbytes for array in arrays)


def joined(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    return sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


@dataclass(frozen=True)
class Stream:
    """Some rows of a stored array, which `read(start, stop)` gives range by range."""

    read: Callable[[int, int], Block]
    numbers: Array  # sorted
    step: int  # no read crosses a multiple of this

    def __getitem__(self, which: slice) -> Block:
        numbers = self.numbers[which]
        if not len(numbers):
            return self.read(0, 1)[:0]
        groups = np.split(numbers, np.flatnonzero(np.diff(numbers // self.step)) + 1)
        return joined([self.read(int(g[0]), int(g[-1]) + 1)[g - g[0]] for g in groups])


@dataclass(frozen=True)
class Vectors:
    """Prepared rows, dense or sparse as the training data was.

    Decision values are summed segment by segment. The segments are saved with the model, so the
    order of that sum is the same whether the rows are held or streamed.
    """

    rows: Block | Stream
    count: int
    row_bytes: float
    segment: int  # rows

    @classmethod
    def held(cls, block: Block, memory: int) -> "Vectors":
        row_bytes = bytes_of(block) / max(1, block.shape[0])
        return cls(block, block.shape[0], row_bytes, batch_rows(row_bytes, memory))

    @property
    def streamed(self) -> bool:
        return isinstance(self.rows, Stream)

    @property
    def sparse(self) -> bool:
        return sparse.issparse(self.rows[:0])

    @property
    def resident_bytes(self) -> float:
        return _COPIES * self.count * self.row_bytes

    @property
    def segment_bytes(self) -> float:
        return _COPIES * min(self.segment, self.count) * self.row_bytes

    def working_bytes(self, memory: int) -> float:
        """What prediction holds of them: all, or a segment."""
        return self.resident_bytes if self.fit(memory) else self.segment_bytes

    def fit(self, memory: int) -> bool:
        """Whether they may stay in memory, ready for prediction."""
        return self.resident_bytes <= usable(memory) / 2

    def segments(self) -> Iterator[tuple[slice, Block]]:
        for start in range(0, self.count, self.segment):
            which = slice(start, start + self.segment)
            yield which, self.rows[which]

    def whole(self) -> Block:
        return self.rows[:] if self.streamed else self.rows

    def take(self, places: Array) -> "Vectors":
        """Those at these sorted places."""
        if isinstance(self.rows, Stream):
            rows = replace(self.rows, numbers=self.rows.numbers[places])
        else:
            rows = self.rows[places]
        return replace(self, rows=rows, count=len(places))
