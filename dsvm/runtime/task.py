"""What a fit is asked to solve, in the form that reaches the workers."""

from collections.abc import Callable
from dataclasses import dataclass

from dsvm.arrays import Array, Block
from dsvm.kernels.functions import Kernel
from dsvm.solver.problem import Batch
from dsvm.source import Chunk


@dataclass(frozen=True)
class PreparedChunk:
    """A chunk as the solver needs it: prepared, finite, and with three numbers for each row.

    With several targets each of those arrays is targets x rows, and C-ordered.
    """

    X: Block
    kind: Array  # int: the row's column in the batch's tables, such as its class or class x fold
    value: Array  # float: its regression target, else 0
    weight: Array  # float, at least 0


@dataclass(frozen=True)
class Task:
    """What to solve. It is pickled, once for each worker."""

    kernel: Kernel
    batch: Batch
    label: Callable[[Chunk], PreparedChunk]
    width: int  # of Labelled.X
    names: tuple[str, ...] = ()  # of the problems, for progress and messages: "7", "a vs b"
