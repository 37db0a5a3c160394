"""Applying a model to data chunk by chunk: in this process, on workers, or as a Dask array."""

import logging
import math
import sys
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from dsvm.arrays import Array
from dsvm.cluster.jobs import budget_on
from dsvm.errors import ClusterError, DsvmError, InputError
from dsvm.model.alignment import Alignment
from dsvm.model.fitted import Model
from dsvm.model.vectors import batch_rows
from dsvm.runtime.budget import format_bytes, usable
from dsvm.runtime.source import Chunk, Part
from dsvm.storage.sources import DataSource, open_source

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
_Task = Callable[[Part, Model], Any]

_OUTPUT_COPIES = 3  # of a chunk's decision values: the sums, a segment's, and what is made of them
_TASKS_A_THREAD = 3  # submitted ahead, so that no worker waits for a round trip
_KEPT: WeakValueDictionary[str, Model] = WeakValueDictionary()  # on a worker, by job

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
    task = partial(_apply, function, alignment)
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
    function: Callable[[Model, Chunk], T], alignment: Alignment, part: Part, model: Model
) -> T:
    return function(model, alignment.apply(part.read()))


def threads_here() -> int | None:
    """For `Model.using`: one inside a Dask task, which has one thread; else every core."""
    with suppress(KeyError, ValueError):
        sys.modules["distributed"].get_worker()
        return 1
    return None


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
    from distributed import KilledWorker
    from distributed.client import FutureCancelledError

    workers = client.scheduler_info(n_workers=-1)["workers"]
    if not workers:
        logger.warning("The cluster has no workers yet. Waiting for one.")
    memory = budget_on(client, model.memory) or model.budget
    threads = [worker["nthreads"] for worker in workers.values()] or [1]
    model = _for_tasks(model, memory)
    _check_size(model, budget_on(client, None))
    job = _Job(client, task, model)
    try:
        for address in workers:
            job.keep_on(address)
        for number, part in enumerate(parts(memory // max(threads))):
            ahead = number < _TASKS_A_THREAD * sum(threads)
            job.submit(part, with_model=ahead)  # the first ones may overtake `keep_on`
            if not ahead:
                yield job.oldest()
        while job.pending:
            yield job.oldest()
    except (KilledWorker, FutureCancelledError) as error:
        raise ClusterError(
            f"The cluster could not finish the prediction ({error}). Check that it is up, and "
            "that its workers have memory enough; then run it again."
        ) from error
    finally:
        job.release()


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


class _Job:
    """The tasks of one prediction.

    Dask drops a worker's copy of a shared input whenever that worker falls idle, and sends it
    again. So each worker keeps the model under a key of its own, and tasks find it in `_KEPT`.
    """

    def __init__(self, client: "Client", task: _Task, model: Model) -> None:
        self._client, self._task, self._name = client, task, uuid.uuid4().hex
        self._kept: dict[str, Any] = {}
        self.pending: deque[tuple[Part, Any]] = deque()
        # Scattered data would be lost with its workers. A task's result is made again.
        self._model = self._call("model", partial(_same, model))

    def keep_on(self, address: str) -> Any:
        if address not in self._kept:
            where = {"workers": [address], "allow_other_workers": True}
            self._kept[address] = self._call("model", _keep, self._name, self._model, **where)
        return self._kept[address]

    def submit(self, part: Part, with_model: bool) -> None:
        self.pending.append((part, self._predict(part, self._model if with_model else None)))

    def oldest(self) -> Any:
        part, future = self.pending.popleft()
        if isinstance(result := future.result(), _Unequipped):
            result = self._predict(part, self.keep_on(result.worker)).result()
        if isinstance(result, DsvmError):
            raise result
        return result

    def release(self) -> None:
        for future in (self._model, *self._kept.values(), *(each for _, each in self.pending)):
            future.release()

    def _predict(self, part: Part, model: Any) -> Any:
        return self._call("predict", partial(_with_kept, self._task, part), self._name, model)

    def _call(self, kind: str, function: Callable[..., Any], *inputs: Any, **where: Any) -> Any:
        key = f"dsvm-{kind}-{uuid.uuid4().hex}"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(function, *inputs, key=key, **where)


@dataclass(frozen=True)
class _Unequipped:
    """The answer of a worker that has no model: it came late, or was restarted."""

    worker: str


def _keep(job: str, model: Model) -> Model:
    return _KEPT.setdefault(job, model)


def _with_kept(task: _Task, part: Part, job: str, model: Model | None) -> Any:
    from distributed import get_worker

    model = _KEPT.get(job) if model is None else _keep(job, model)
    if model is None:
        return _Unequipped(get_worker().address)
    try:
        return task(part, model)
    except InputError as error:
        return error  # raising it would print a traceback in the worker's log
    except DsvmError as error:
        return type(error)(f"On the worker {get_worker().address}: {error}")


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
