"""What the solver asks of the data, wherever it lives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from dsvm.arrays import Array, Block

T = TypeVar("T")


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows, read into memory. The arrays may be the caller's own: never write to them.

    X is float32 where that holds the stored type exactly, else float64; NaN marks a gap.
    """

    start: int  # the number of the first row in the whole set
    X: Block
    y: Array | None = None  # labels or targets, in their own type
    weight: Array | None = None  # float64; None weighs every row 1
    aside: dict[str, Array] = field(default_factory=dict)  # columns that are no features: ids
    beyond: Block | None = None  # of LIBSVM rows: the values at indices that a model never saw


class Part(Protocol):
    """The way to one chunk. It pickles to little more than what reading that chunk needs."""

    def read(self) -> Chunk: ...


@dataclass(frozen=True)
class Shape:
    """The sizes that a memory plan is computed from."""

    rows: int
    columns: int
    sparse: bool
    row_bytes: float  # of one row of Chunk.X, on average
    stored_rows: int  # reads are cheapest between multiples of this; 1 where it makes no odds
    read_bytes: int  # what one read needs on top of its result, to decode stored chunks
    in_memory: bool  # the rows already lie in this process, so reading them costs nothing


class Source(Protocol):
    """Rows in a fixed order, which can be read again at any time, from any process."""

    @property
    def shape(self) -> Shape: ...

    @property
    def lazy(self) -> bool:
        """Whether a part is only the way to its rows. If not, it carries them."""

    def part(self, start: int, stop: int) -> Part: ...


class Fold(Protocol):
    """One pass over the data: `measure` each chunk where it lives, and `merge` the results.

    Both functions are pickled. Results are merged in no fixed order.
    """

    def __call__(self, measure: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T: ...
