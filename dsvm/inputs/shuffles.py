"""Dask collections that pass through a shuffle, as after `merge`, `set_index` or `sort_values`.

A shuffle orders its rows anew each time it runs. And Dask moves a choice of columns in front of
it, so `m[features]` and `m["y"]` are two shuffles, even when they are computed together.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask
import numpy as np
from dask.task_spec import Task
from dask.typing import Key

from dsvm.dask_internals import frame_of, rechunks, shuffles
from dsvm.errors import InputError

log = logging.getLogger("dsvm")

_NO_ROWS = (type(None), int, float, np.number)


def settled(*inputs: Any) -> list[Any]:
    """Inputs whose rows belong together, such as X and y, with each shuffle computed once.

    None and numbers pass through.
    """
    given = {at: it for at, it in enumerate(inputs) if not isinstance(it, _NO_ROWS)}
    done = dict(zip(given, _settle(list(given.values())), strict=True))
    return [done.get(at, it) for at, it in enumerate(inputs)]


def _settle(inputs: Sequence[Any]) -> Sequence[Any]:
    # A peer-to-peer rechunk keeps the order, but runs only under the scheduler.
    inputs = [it.persist() if _is_array(it) and _tasks(it, rechunks) else it for it in inputs]
    found = [_tasks(it) for it in inputs]
    if not any(found):
        return inputs
    if all(map(_is_array, inputs)) and all(each == found[0] for each in found):
        inputs = dask.persist(*inputs)
    else:
        inputs = _persist_parts(inputs, lambda part: part.ndim == 0)  # such as a count of values
        if not any(map(_tasks, inputs)):
            return inputs
        if all(map(_is_frame, inputs)):
            names = ({part._name for part in it.expr.walk()} for it in inputs)
            shared = set.intersection(*names)
            inputs = _persist_parts(inputs, lambda part: part._name in shared)
    if any(map(_tasks, inputs)):
        raise InputError(
            "X, y or the weights pass through a Dask shuffle (as in merge, set_index or "
            "sort_values) that the others do not share, so their rows cannot be matched. Take them "
            "all as columns of one Dask data frame; or persist the shuffled frame first, and take "
            "them all from the result."
        )
    log.warning(
        "The Dask collection is shuffled, so it is computed once and held in memory, outside "
        "dsvm's budget. If it is too large for that, write it to Parquet and use those files."
    )
    return inputs


def _persist_parts(inputs: Sequence[Any], wanted: Callable[[Any], bool]) -> list[Any]:
    """The frames among `inputs`, with their outermost wanted, shuffled expressions persisted."""
    frames = {at: it.expr for at, it in enumerate(inputs) if _is_frame(it)}
    if not frames:
        return list(inputs)
    parts = {part._name: part for expr in frames.values() for part in _outermost(expr, wanted)}
    # The largest first, since it may contain another.
    for part in sorted(parts.values(), key=lambda part: -len(list(part.walk()))):
        if _tasks(collection := frame_of(part)):
            held = collection.persist().expr
            frames = {at: expr.substitute(part, held) for at, expr in frames.items()}
    return [frame_of(frames[at]) if at in frames else it for at, it in enumerate(inputs)]


def _outermost(expr: Any, wanted: Callable[[Any], bool]) -> Iterator[Any]:
    stack, seen = [expr], set()
    while stack:
        if (part := stack.pop())._name not in seen:
            seen.add(part._name)
            if wanted(part):
                yield part
            else:
                stack += part.dependencies()


def _tasks(data: Any, test: Callable[[Any], bool] = shuffles) -> set[Key]:
    """Those with a part that passes the test."""
    if not hasattr(type(data), "to_delayed"):
        return set()
    graph = (data if _is_array(data) else data.optimize()).__dask_graph__()
    return {key for key, task in graph.items() if any(map(test, _parts(task)))}


def _parts(task: Any) -> Iterator[Any]:
    """A task and all that it holds. Dask may have fused many into it."""
    stack = [task]
    while stack:
        yield (part := stack.pop())
        if isinstance(part, Task):
            stack += [part.func, *part.args]
        elif isinstance(part, dict):
            stack += part.values()
        elif type(part) is tuple and part and callable(part[0]):  # the older form of a task
            stack += part


def _is_frame(data: Any) -> bool:
    return hasattr(type(data), "to_delayed") and hasattr(type(data), "map_partitions")


def _is_array(data: Any) -> bool:
    return hasattr(type(data), "to_delayed") and hasattr(type(data), "rechunk")
