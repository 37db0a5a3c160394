"""Compressing a model: one streamed pass draws a sample, and workers give its exact values."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dsvm.arrays import Array, Block
from dsvm.budget import INTERPRETER, format_bytes, usable
from dsvm.cluster.blas import one_blas_thread
from dsvm.cluster.jobs import choose_client
from dsvm.cluster.prediction import map_chunks, map_stream
from dsvm.errors import InputError
from dsvm.inputs.sources import DataSource
from dsvm.kernels.rows import Rows
from dsvm.model.compression.imitation import imitate, least_rows, working_bytes
from dsvm.model.fitted import Model
from dsvm.model.hashes import mixed
from dsvm.model.parameters import check_number
from dsvm.model.vectors import batch_rows, joined
from dsvm.source import Chunk

if TYPE_CHECKING:
    from distributed import Client

_ROWS_PER_VECTOR = 60  # of the sample, whose exact values are a third of the work
_FEWEST_PER_VECTOR = 5  # with less room than this, the imitation would only learn its sample
_SMALL_SAMPLE = 20_000  # rows; a few vectors still get these, so that the loss is well measured
_SAMPLE_COPIES = 3  # while it is drawn: half as many rows again, and those joined
_TASK_ROWS = 2048  # of the sample, so that many workers share it


class HashedRows(NamedTuple):
    """Prepared rows, each with a hash of its number. The lowest hashes make the sample."""

    X: Block
    hashes: Array


# Applies a function to the model and each chunk of the data, as `map_chunks` does.
Pass = Callable[[Callable[[Model, Chunk], HashedRows], Model], Iterable[HashedRows]]


def compress_on(model: Model, vectors: int, source: DataSource, client: "Client | None") -> Model:
    """Workers read a source that is lazy, and compute the exact values of any."""
    client = choose_client(client, source.lazy)
    data = partial(map_chunks, source=source, client=client if source.lazy else None)
    return compress(model, vectors, data, source.shape.rows, client)


def compress(
    model: Model, vectors: int, data: Pass, rows: int | None, client: "Client | None" = None
) -> Model:
    """At most `vectors` vectors that imitate the model on the data, whose `rows` may be unknown."""
    _check(model, vectors)
    exact = len(model.solution.support)
    count, is_sparse = min(int(vectors), exact), bool(model.vectors and model.vectors.sparse)
    row_bytes = model.vectors.row_bytes if model.vectors and is_sparse else 0
    row_bytes = (row_bytes or 8 * model.preparation.width) + 8 * (model.problems + 1)
    size = _sample_size(model, count, row_bytes)
    share = 1 if rows is None else (size + 6 * math.sqrt(size)) / rows
    reader = replace(model, vectors=None)  # they need not travel for this pass
    X = _lowest(data(partial(_draw, share, is_sparse), reader), size)
    found, needed = 0 if X is None else X.shape[0], least_rows(count if count < exact else 0)
    if X is None or found < needed:
        raise InputError(
            f"The data has {found:,} rows, and {count:,} vectors need at least {needed:,}. "
            "Give more rows, which need no labels, or ask for fewer vectors."
        )
    step = min(_TASK_ROWS, batch_rows(row_bytes, model.budget))
    chunks = (Chunk(at, X[at : at + step]) for at in range(0, found, step))
    decisions = np.concatenate([*map_stream(_decide, model, chunks, client)])
    with one_blas_thread():  # NumPy's and SciPy's own would spin beside each other and ours
        return imitate(model, X, decisions, count)


def _check(model: Model, vectors: int) -> None:
    check_number("vectors", vectors, "a whole number above 0", _is_count)
    if model.kernel.name == "linear":
        raise InputError(
            "A model with the linear kernel already predicts from one vector for each problem. "
            "Use it as it is, or export it to ONNX, which keeps only those."
        )
    if model.compression:
        raise InputError(
            "The model is compressed already, and its losses would add up unmeasured. "
            "Compress the exact model."
        )


def _is_count(value: float) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def _sample_size(model: Model, vectors: int, row_bytes: float) -> int:
    exact = model.vectors.working_bytes(model.budget) if model.vectors else 0
    fixed, each = exact + working_bytes(model, vectors), _SAMPLE_COPIES * row_bytes
    room, fewest = (usable(model.budget) - fixed) / each, max(_FEWEST_PER_VECTOR * vectors, 100)
    if room < fewest:
        arrays = fixed - exact + each * fewest
        if model.vectors:  # a larger budget may hold all of them
            arrays += max(model.vectors.segment_bytes, min(model.vectors.resident_bytes, arrays))
        arrays *= 1.01
        raise InputError(
            f"Compressing to {vectors:,} vectors needs about "
            f"{format_bytes(min(4 * arrays, arrays + INTERPRETER))} of memory, and the budget is "
            f"{format_bytes(model.budget)}. Raise memory (--memory), or ask for fewer vectors."
        )
    return int(min(room, max(_ROWS_PER_VECTOR * vectors, _SMALL_SAMPLE)))


def _draw(share: float, is_sparse: bool, model: Model, chunk: Chunk) -> HashedRows:
    """Only the rows whose hash is in the lowest `share` leave the worker."""
    rows = Rows.of(model.preparation.apply(chunk, predicting=True).X)
    hashes = mixed(chunk.start + rows.index + 1)
    kept = hashes <= share * 2.0**64
    return HashedRows(rows[kept].copy().as_form(is_sparse).block(), hashes[kept])


def _lowest(draws: Iterable[HashedRows], size: int) -> Block | None:
    """The sample, in the order of its hashes, so that it does not depend on the chunks."""
    held: list[HashedRows] = []
    count = 0
    for draw in draws:
        held.append(draw)
        count += len(draw.hashes)
        if count > 1.5 * size:
            held, count = [_cut(held, size)], size
    return _cut(held, size).X if held else None


def _cut(draws: list[HashedRows], size: int) -> HashedRows:
    """Empties the list, to free its rows."""
    X, hashes = joined([it.X for it in draws]), np.concatenate([it.hashes for it in draws])
    draws.clear()
    order = np.argsort(hashes)[:size]
    return HashedRows(X[order], hashes[order])


def _decide(model: Model, chunk: Chunk) -> Array:
    return model.decide_prepared(chunk.X)
