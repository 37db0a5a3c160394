"""What a fit is asked to solve, in the form that reaches the workers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dsvm.arrays import Array, Block
from dsvm.kernels.functions import Kernel
from dsvm.kernels.rows import Rows
from dsvm.solver.problem import Batch
from dsvm.source import Chunk, Source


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

    def in_place(self, source: Source) -> "Task":
        """For a worker in the process of the source: it looks a precomputed kernel up there."""
        shape = source.shape
        if self.kernel.name != "precomputed" or not shape.in_memory or shape.rows != shape.columns:
            return self
        table = source.part(0, shape.rows).read().X
        if not np.may_share_memory(table, self.label(source.part(0, 1).read()).X):
            return self
        kernel = replace(self.kernel, table=Rows.of(table).flat)
        return replace(self, kernel=kernel, label=partial(_without_values, self.label), width=1)


def _without_values(label: Callable[[Chunk], PreparedChunk], chunk: Chunk) -> PreparedChunk:
    return replace(label(chunk), X=np.zeros((chunk.X.shape[0], 1)))
