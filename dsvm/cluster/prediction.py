"""Applying a model to data chunk by chunk: in this process, on workers, or as a Dask array."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dsvm.arrays import Array
from dsvm.budget import format_bytes, usable
from dsvm.cluster.jobs import budget_on, executor_on, own_worker
from dsvm.columns.alignment import Alignment
from dsvm.columns.schema import Schema
from dsvm.columns.unseen import count_unseen, unseen_warning
from dsvm.errors import InputError
from dsvm.inputs.sources import DataSource, open_source
from dsvm.model.fitted import Model
from dsvm.model.vectors import batch_rows
from dsvm.runtime.executor import Watch
from dsvm.source import Chunk, Part

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
_Task = Callable[[Part, Model], Any]

_OUTPUT_COPIES = 3  # of a chunk's decision values: the sums, a segment's, and what is made of them


def map_chunks(
    function: Callable[[Model, Chunk], T],
    model: Model,
    source: DataSource,
    client: "Client | None" = None,
) -> Iterator[T]:
    """`function(model, chunk)` for each chunk, in row order, within the model's budget.

    Chunks come with the training data's columns and order of targets, ready for `model.decide`.
    On a client the function is pickled, and runs again if its worker is lost.
    """
    alignment = Alignment.between(source.schema, model.preparation.schema)
    theirs, order = source.schema.targets, None
    if theirs != model.targets and sorted(theirs) == sorted(model.targets):
        order = [theirs.index(name) for name in model.targets]
    task = partial(_apply, function, alignment, order)
    if client is None:
        return (task(part, model) for part in _parts(model, source, model.budget))
    return _on_workers(task, model, partial(_parts, model, source), client)


def map_stream(
    function: Callable[[Model, Chunk], T],
    model: Model,
    chunks: Iterable[Chunk],
    client: "Client | None" = None,
) -> Iterator[T]:
    """`map_chunks` for chunks that only this process can read. They travel in the tasks."""
    if client is None:
        return (function(model, chunk) for chunk in chunks)
    return _on_workers(partial(_as_read, function), model, lambda _: map(_Read, chunks), client)


@dataclass(frozen=True)
class _Read:
    chunk: Chunk

    def read(self) -> Chunk:
        return self.chunk


def _as_read(function: Callable[[Model, Chunk], T], part: Part, model: Model) -> T:
    return function(model, part.read())


def _parts(model: Model, source: DataSource, memory: int) -> Iterator[Part]:
    shape = source.shape
    row_bytes = max(shape.row_bytes, model.preparation.shape(shape).row_bytes)
    step = batch_rows(row_bytes + 8 * _OUTPUT_COPIES * model.problems, memory)
    step = step // shape.stored_rows * shape.stored_rows or step
    return (source.part(at, min(at + step, shape.rows)) for at in range(0, shape.rows, step))


def _apply(
    function: Callable[[Model, Chunk], T],
    alignment: Alignment,
    targets: list[int] | None,
    part: Part,
    model: Model,
) -> T:
    chunk = alignment.apply(part.read())
    if targets and chunk.y is not None:
        chunk = replace(chunk, y=chunk.y[:, targets])
    return function(model, chunk)


def threads_here() -> int | None:
    """For `Model.using`: one inside a Dask task, which has one thread; else every core."""
    return None if own_worker() is None else 1


def _for_tasks(model: Model, memory: int | None) -> Model:
    """A Dask task has one thread, and a linear model predicts without its support vectors."""
    vectors = None if model.kernel.name == "linear" else model.vectors
    return replace(model, vectors=vectors, memory=memory, threads=1)


def _same(model: Model) -> Model:
    return model


def _on_workers(
    task: _Task, model: Model, parts: Callable[[int], Iterable[Part]], client: "Client"
) -> Iterator[Any]:
    """`parts` cuts the data for a task's share of the memory."""
    memory = budget_on(client, model.memory) or model.budget
    _check_size(model, budget_on(client, None))
    threads = max(client.nthreads().values(), default=1)
    function = partial(_predict, task)
    return executor_on(client).map(function, parts(memory // threads), _for_tasks(model, memory))


def _predict(task: _Task, model: Model, part: Part, watch: Watch) -> Any:
    return task(part, model)


def _check_size(model: Model, budget: int | None) -> None:
    """Support vectors that are held here travel to every worker whole."""
    if budget is None or model.vectors is None or model.vectors.streamed:
        return
    if (size := model.vectors.count * model.vectors.row_bytes) > usable(budget):
        raise InputError(
            f"The model holds {format_bytes(size)} of support vectors, and a worker has room for "
            f"{format_bytes(usable(budget))}. Save it where the workers can read it, and open it "
            "with dsvm.load(path, client=client): they then stream them."
        )


def map_blocks(function: Callable[[Model, Array], Array], model: Model, X: Any) -> Any:
    """`function(model, decision values)` over a Dask array or data frame, as a lazy Dask array."""
    import dask
    import dask.array as da

    if hasattr(X, "partitions") and hasattr(X, "iloc"):
        blocks, heights = X.to_delayed(), [math.nan] * X.npartitions
    else:
        X = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
        blocks, heights = X.to_delayed().ravel(), X.chunks[0]
    like = function(model, np.zeros((1, model.problems)))[:0]
    sent = sent_once(model)
    compute = dask.delayed(partial(_block, function, like), name="dsvm-predict")
    pieces = [
        da.from_delayed(compute(sent, block, number), (height, *like.shape[1:]), meta=like)
        for number, (block, height) in enumerate(zip(blocks, heights, strict=True))
    ]
    return da.concatenate(pieces)


def sent_once(model: Model) -> Any:
    """One key for the model: each worker fetches it once, however many blocks it computes."""
    import dask

    return dask.delayed(partial(_same, _for_tasks(model, model.memory)), name="dsvm-model")()


def _block(
    function: Callable[[Model, Array], Array], like: Array, model: Model, block: Any, number: int
) -> Array:
    if not block.shape[0]:
        return like
    try:
        source = open_source(block.tocsr() if hasattr(block, "tocsr") else block)
        return np.concatenate(list(map_chunks(partial(of_decisions, function), model, source)))
    except InputError as error:
        raise InputError(f"In block {number}: {error}") from None


def of_decisions(function: Callable[[Model, Array], T], model: Model, chunk: Chunk) -> T:
    """With `partial`, makes a function of decision values one that `map_chunks` takes."""
    return function(model, model.decide(chunk))


def warning_by_partition(X: Any, model: Model) -> Any:
    """The same Dask collection. Each partition of a frame warns when it is computed."""
    columns = tuple(it for it in model.preparation.schema.columns or () if it.kind == "category")
    if not columns or not hasattr(X, "map_partitions"):
        return X
    schema, task = Schema(len(columns), columns), model.parameters.task
    return X.map_partitions(_warn, schema, task, meta=X, enforce_metadata=False)


def _warn(partition: Any, schema: Schema, task: str) -> Any:
    from distributed import warn  # on a worker, it warns the clients too

    if len(partition):
        source = open_source(partition)
        chunk = source.part(0, len(partition)).read()
        chunk = Alignment.between(source.schema, schema).apply(chunk)
        if counts := count_unseen(schema, chunk):
            warn(unseen_warning(counts, task))
    return partition


def counting(
    function: Callable[[Model, Chunk], T], model: Model, chunk: Chunk
) -> tuple[T, Counter[str]]:
    """With `partial`, a function of chunks whose results go to `warning_at_end`."""
    return function(model, chunk), count_unseen(model.preparation.schema, chunk)
