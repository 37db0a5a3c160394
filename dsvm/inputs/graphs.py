"""Dask arrays and data frames.

A window carries the tasks of its own blocks and runs them in the thread that reads it. Handing
them to the scheduler would deadlock a worker whose only thread is the one that waits.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.sizeof import sizeof
from dask.task_spec import DataNode
from dask.typing import Key
from scipy import sparse

from dsvm.arrays import Block
from dsvm.columns.labels import joined_labels
from dsvm.dask_internals import as_tasks
from dsvm.errors import InputError
from dsvm.inputs.persisted import Persisted
from dsvm.inputs.rows import RowSource, as_block
from dsvm.model.hashes import digest

COPIES = 3  # of a row of blocks at once: a task's input, its result, and the converted rows
KEPT_BYTES = 2**22  # of results that all blocks depend on, carried by every window

Convert = Callable[[Any, np.dtype | None], Block]


def dask_array_rows(array: Any) -> RowSource:
    if array.ndim not in (1, 2):
        return RowSource(array.shape, array.dtype, _Graph([], None).window([], (), as_block))
    blocks = array.to_delayed(optimize_graph=False).reshape(array.numblocks[0], -1)
    graph = _Graph([[block.key for block in row] for row in blocks], array)
    heights, widths = array.chunks[0], array.chunks[1] if array.ndim == 2 else (1,)
    # A sparse array's declared block type is often wrong, so one block is looked at.
    seen = graph.measure([blocks[0, 0]])
    is_sparse = array.ndim == 2 and seen[0].entries is not None
    entries, largest = None, 0
    if is_sparse or math.isnan(sum(heights) + sum(widths)):
        found = np.array(graph.measure(blocks.ravel()), object).reshape(blocks.shape)
        seen = tuple(found[:, 0])
        heights, widths = [size.rows for size in seen], [size.width for size in found[0]]
        counts = [sum(size.entries or 0 for size in row) for row in found]
        if is_sparse:
            entries, largest = sum(counts), max(counts) * (array.dtype.itemsize + 8)
    if not is_sparse:
        largest = max(heights) * sum(widths) * array.dtype.itemsize
    shape = (sum(heights), sum(widths))[: array.ndim]
    window, largest = graph.window(heights, seen, _convert_block), largest + graph.shared_bytes
    return RowSource(
        shape, array.dtype, window, entries, _step(heights), COPIES * largest, lazy=True
    )


def dask_frame_rows(frame: Any) -> RowSource:
    """A data frame or a series. One pass finds its partitions' lengths and its categories."""
    from dsvm.inputs import frames

    partitions = frame.to_delayed()
    graph = _Graph([[partition.key] for partition in partitions], partitions[0])
    if frame.ndim == 1:
        sizes = graph.measure(partitions)
        heights = [size.rows for size in sizes]
        dtype = frame.dtype if isinstance(frame.dtype, np.dtype) else np.dtype(object)
        window, read_bytes = graph.window(heights, sizes, as_block), COPIES * 8 * max(heights)
        return RowSource(
            (sum(heights),), dtype, window, None, _step(heights), read_bytes, lazy=True
        )
    surveys, sizes = graph.compute(
        *([*map(dask.delayed(look), partitions)] for look in (frames.survey, _measure))
    )
    layout, heights = frames.FrameLayout.of(frame.columns, surveys), [it.rows for it in surveys]
    schema, is_sparse = layout.schema, layout.entries is not None
    length = schema.width if layout.entries is None else 2 * layout.entries // sum(heights)
    largest = max(max(each.bytes, 8 * each.rows * length) for each in surveys)
    return RowSource(
        (sum(heights), schema.width),
        layout.dtype,
        graph.window(heights, sizes, partial(frames.encode, schema, is_sparse=is_sparse)),
        layout.entries,
        stored_rows=_step(heights),
        read_bytes=COPIES * (largest + graph.shared_bytes),
        lazy=True,
        schema=schema,
    )


@dataclass(frozen=True)
class _Size:
    rows: int
    width: int
    entries: int | None
    digest: int


def _measure(block: Any) -> _Size:
    entries = getattr(block, "nnz", None)
    return _Size(block.shape[0], math.prod(block.shape[1:]), entries, digest(block))


def _if_small(limit: int, value: Any) -> tuple[int, Any]:
    """`(0, value)`, or the size of a value that is over the limit."""
    size = sizeof(value)
    return (0, value) if size <= limit else (size, None)


def _step(heights: Sequence[int]) -> int:
    """The height of regular blocks. Uneven ones are cut somewhere by any step: their largest."""
    return max(1, *heights)


def _convert_block(block: Any, dtype: np.dtype | None) -> Block:
    return as_block(block.tocsr() if hasattr(block, "tocsr") else block, dtype)


@dataclass(frozen=True)
class _Stripe:
    """Rows `start` to `stop` of one row of blocks, which is `height` high."""

    keys: list[Key]
    tasks: dict[Key, Any]
    persisted: Persisted | None
    digest: int | None  # of the first block, if it was computed before
    height: int
    start: int
    stop: int

    def read(self, convert: Convert, dtype: np.dtype | None) -> Block:
        known = self.persisted.fetch() if self.persisted else {}
        tasks = {**self.tasks, **{key: DataNode(key, block) for key, block in known.items()}}
        pieces: list[Block] = []
        for block in dask.core.get(tasks, self.keys):
            if block.shape[0] != self.height:
                raise InputError(
                    f"The Dask block {self.keys[0]} has {block.shape[0]} rows, where "
                    f"{self.height} were declared or found before. Declare the right chunks, and "
                    "persist a collection whose rows change from one computation to the next."
                )
            if not pieces and self.digest is not None and digest(block) != self.digest:
                raise InputError(
                    f"The Dask block {self.keys[0]} came out with other rows, or in another order, "
                    "than before. Persist the collection, or write it to a store, and take X and y "
                    "from the result."
                )
            block = block.tocsr() if hasattr(block, "tocsr") else getattr(block, "iloc", block)
            pieces.append(convert(block[self.start : self.stop], dtype))
        if len(pieces) == 1:
            return pieces[0]
        return sparse.hstack(pieces, "csr") if sparse.issparse(pieces[0]) else np.hstack(pieces)


@dataclass(frozen=True)
class _GraphWindow:
    stripes: tuple[_Stripe, ...]
    convert: Convert

    def read(self, dtype: np.dtype | None) -> Block:
        first = self.stripes[0].read(self.convert, dtype)
        if dtype is None or sparse.issparse(first):
            pieces = [first, *(stripe.read(self.convert, dtype) for stripe in self.stripes[1:])]
            joined = joined_labels(pieces) if dtype is None else sparse.vstack(pieces, "csr")
            return as_block(joined, dtype)
        # Always a copy: a view would keep its whole block alive.
        ends = list(accumulate(stripe.stop - stripe.start for stripe in self.stripes))
        out = np.empty((ends[-1], *first.shape[1:]), dtype)
        out[: ends[0]] = first
        del first
        for stripe, low, high in zip(self.stripes[1:], ends, ends[1:], strict=False):
            out[low:high] = stripe.read(self.convert, dtype)
        return out


class _Graph:
    """A collection's tasks, and the keys of its blocks, row by row."""

    def __init__(self, keys: list[list[Key]], collection: Any) -> None:
        self._keys, self._collection = keys, collection  # holding it keeps its futures alive
        graph = {} if collection is None else dict(collection.__dask_graph__())
        self._persisted = Persisted.of(graph)
        remote = set(self._persisted.keys if self._persisted else ())
        self._tasks = as_tasks(
            {key: task for key, task in graph.items() if key not in remote}, {*graph, *remote}
        )

        self.shared_bytes = self._keep_shared(graph) if len(keys) > 1 else 0

    def compute(self, *values: Any) -> tuple[Any, ...]:
        """Where its persisted blocks lie, even if that client is not the default one."""
        return dask.compute(*values, scheduler=self._persisted and self._persisted.client)

    def measure(self, blocks: Sequence[Any]) -> tuple[_Size, ...]:
        return self.compute(*map(dask.delayed(_measure), blocks))

    def _keep_shared(self, graph: dict[Key, Any]) -> int:
        """Compute once what all blocks depend on, as in `X - X.mean(0)`, or every read would go
        over the whole array. Returns the size of what is too large to keep.
        """
        first, last = (self._cull(self._keys[end])[0] for end in (0, -1))
        needed = {key for own in first.keys() - last.keys() for key in first[own].dependencies}
        shared = [key for key in needed if key in last and not isinstance(last[key], DataNode)]
        if not shared:
            return 0
        keep = dask.delayed(partial(_if_small, KEPT_BYTES // len(shared)))
        whole = HighLevelGraph.from_collections("whole", graph)
        results = self.compute(*(keep(Delayed(key, whole, layer="whole")) for key in shared))
        for key, (size, value) in zip(shared, results, strict=True):
            if not size:
                self._tasks[key] = DataNode(key, value)
        return sum(size for size, _ in results)

    def window(
        self, heights: Sequence[int], seen: Sequence[_Size], convert: Convert
    ) -> Callable[..., _GraphWindow]:
        """`seen` is what was found in the first rows of blocks, or in all."""
        digests = {index: size.digest for index, size in enumerate(seen)}
        return partial(self._window, [0, *accumulate(heights)], digests, convert)

    def _window(
        self, starts: list[int], digests: dict[int, int], convert: Convert, start: int, stop: int
    ) -> _GraphWindow:
        first = min(bisect_right(starts, start), len(self._keys)) - 1
        stripes = []
        for index in range(first, max(first + 1, bisect_left(starts, stop))):
            offset, end = starts[index : index + 2]
            if end > offset or index == first:
                rows = max(start, offset) - offset, min(stop, end) - offset
                keys = self._keys[index]
                stripes.append(
                    _Stripe(keys, *self._cull(keys), digests.get(index), end - offset, *rows)
                )
        return _GraphWindow(tuple(stripes), convert)

    def _cull(self, keys: list[Key]) -> tuple[dict[Key, Any], Persisted | None]:
        tasks, remote, wanted = {}, set(), list(keys)
        while wanted:
            key = wanted.pop()
            if key not in self._tasks:
                remote.add(key)
            elif key not in tasks:
                tasks[key] = self._tasks[key]
                wanted += tasks[key].dependencies
        return tasks, self._persisted and self._persisted.only(remote)
