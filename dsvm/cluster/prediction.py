"""Applying a model to data chunk by chunk: in this process, on workers, or as a Dask array."""

import logging
import math
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dsvm.arrays import Array
from dsvm.errors import ClusterError, DsvmError, InputError
from dsvm.model.alignment import Alignment
from dsvm.model.fitted import Model
from dsvm.model.vectors import batch_rows
from dsvm.solver.source import Chunk, Part
from dsvm.storage.sources import DataSource, open_source

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")

_OUTPUT_COPIES = 3  # of a chunk's decision values: the sums, a segment's, and what is made of them
_TASKS_A_THREAD = 3  # submitted ahead, so that no worker waits for a round trip
_WORKER_SHARE = 0.4  # of a worker's memory limit, where no budget is given

logger = logging.getLogger(__name__)


def map_chunks(
    function: Callable[[Model, Chunk], T],
    model: Model,
    source: DataSource,
    client: "Client | None" = None,
) -> Iterator[T]:
    """`function(model, chunk)` for each chunk, in row order, within the model's budget.

    Chunks come with the training data's columns, ready for `model.decide`. On a client the
    function is pickled, and runs again if its worker is lost.
    """
    alignment = Alignment.between(source.schema, model.preparation.schema)
    if client is None:
        parts = _parts(model, source, model.budget)
        return (function(model, alignment.apply(part.read())) for part in parts)
    return _on_workers(partial(_apply, function, alignment), model, source, client)


def _parts(model: Model, source: DataSource, memory: int) -> Iterator[Part]:
    shape = source.shape
    row_bytes = max(shape.row_bytes, model.preparation.shape(shape).row_bytes)
    step = batch_rows(row_bytes + 8 * _OUTPUT_COPIES * model.problems, memory)
    step = step // shape.stored_rows * shape.stored_rows or step
    return (source.part(at, min(at + step, shape.rows)) for at in range(0, shape.rows, step))


def _apply(
    function: Callable[[Model, Chunk], T], alignment: Alignment, part: Part, model: Model
) -> T | DsvmError:
    try:
        return function(model, alignment.apply(part.read()))
    except DsvmError as error:
        from distributed import get_worker

        # Raising it would print a traceback in the worker's log.
        if isinstance(error, InputError):
            return error
        return type(error)(f"On the worker {get_worker().address}: {error}")


def _for_tasks(model: Model, memory: int | None) -> Model:
    """A Dask task has one thread, and a linear model predicts without its support vectors."""
    vectors = None if model.kernel.name == "linear" else model.vectors
    return replace(model, vectors=vectors, memory=memory, threads=1)


def _same(model: Model) -> Model:
    return model


def _on_workers(
    task: Callable[[Part, Model], Any], model: Model, source: DataSource, client: "Client"
) -> Iterator[Any]:
    from distributed import KilledWorker
    from distributed.client import FutureCancelledError

    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    if not workers:
        logger.warning("The cluster has no workers yet. Waiting for one.")
    limits = [int(_WORKER_SHARE * each["memory_limit"]) for each in workers if each["memory_limit"]]
    memory = model.memory or min(limits, default=model.budget)
    threads = [worker["nthreads"] for worker in workers] or [1]
    job, pending = uuid.uuid4().hex, deque[Any]()
    with warnings.catch_warnings():
        # Scattered data would be lost with its workers. A task's result is made again.
        warnings.filterwarnings("ignore", "Sending large graph")
        sent = client.submit(partial(_same, _for_tasks(model, memory)), key=f"dsvm-model-{job}")

    def oldest() -> Any:
        if isinstance(result := pending.popleft().result(), DsvmError):
            raise result
        return result

    try:
        for number, part in enumerate(_parts(model, source, memory // max(threads))):
            key = (f"dsvm-predict-{job}", number)
            pending.append(client.submit(partial(task, part), sent, key=key))
            if len(pending) > _TASKS_A_THREAD * sum(threads):
                yield oldest()
        while pending:
            yield oldest()
    except (KilledWorker, FutureCancelledError) as error:
        raise ClusterError(
            f"The cluster could not finish the prediction ({error}). Check that it is up, and "
            "that its workers have memory enough; then run it again."
        ) from error
    finally:
        for future in (sent, *pending):
            future.release()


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
    # One key for the model: each worker fetches it once, however many blocks it computes.
    sent = dask.delayed(partial(_same, _for_tasks(model, model.memory)), name="dsvm-model")()
    compute = dask.delayed(partial(_block, function, like), name="dsvm-predict")
    pieces = [
        da.from_delayed(compute(sent, block, number), (height, *like.shape[1:]), meta=like)
        for number, (block, height) in enumerate(zip(blocks, heights, strict=True))
    ]
    return da.concatenate(pieces)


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
