"""New data, read the way a model's training data was."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from dsvm.columns import kinds
from dsvm.columns.batch import CellBatch
from dsvm.columns.cells import Cells
from dsvm.columns.lists import Lists
from dsvm.columns.schema import Column, Schema
from dsvm.errors import InputError
from dsvm.ingestion.readers.coding import Coder, Labels, TableCoder, has_own_type, labels_of
from dsvm.ingestion.readers.columns import label_kind, shared_kind
from dsvm.ingestion.readers.delimited import DelimitedPiece
from dsvm.ingestion.readers.libsvm import SparseBatch, SparseCoder
from dsvm.ingestion.readers.options import ReadOptions
from dsvm.ingestion.readers.pieces import to_pieces
from dsvm.ingestion.readers.precomputed import KernelCoder
from dsvm.ingestion.readers.totals import Totals
from dsvm.source import Chunk


def read_like(
    data: Any,
    schema: Schema,
    *,
    options: ReadOptions | None = None,
    aside: Sequence[str] = (),
    need_target: bool = False,
    label_type: np.dtype | None = None,
) -> Iterator[Chunk]:
    """Stream files, or a data frame, in input order, typed and coded by `schema`.

    Columns are matched by name, others are ignored, and an unseen category is coded -1. A table's
    target, and its weight if it has one, are read only with `need_target`; the target is then read
    as `label_type` (the dtype of the model's classes), or as its first rows suggest. The columns
    in `aside` come as their text, unless the file gives them another type.
    """
    named = [*(schema.names or ()), *aside, *[*schema.targets, schema.weight] * need_target]
    options = (options or ReadOptions()).naming(named)
    inputs = to_pieces(data, options)
    start, labels = 0, None if label_type is None else labels_of(label_type)
    for piece in chain.from_iterable(inputs):
        coder: Coder | None = None
        totals = Totals()
        for batch in (piece.compute() if hasattr(piece, "dask") else piece).batches():
            if isinstance(batch, SparseBatch):
                coder = _sparse_coder(batch, schema, options, aside)
            else:
                if coder is None:
                    coder = _table_coder(batch, schema, aside, need_target, labels)
                    labels = coder.labels
            chunk = coder.encode(batch, start)
            if isinstance(piece, DelimitedPiece):
                totals.add(Totals.of(chunk.X))
            yield chunk
            start += len(batch)
        totals.check(piece, schema)


def _sparse_coder(
    batch: SparseBatch, schema: Schema, options: ReadOptions, aside: Sequence[str]
) -> Coder:
    if schema.columns is not None or aside:
        raise InputError(f"{batch.origin} is LIBSVM text, but named columns are needed.")
    if options.precomputed:
        return KernelCoder(schema.width)
    base = next(base for base in (options.index_base, schema.index_base, 1) if base is not None)
    return SparseCoder(base, True, schema.width, weighted=batch.weight is not None)


def _table_coder(
    batch: CellBatch, schema: Schema, aside: Sequence[str], need_target: bool, labels: Labels | None
) -> TableCoder:
    names = batch.names
    if schema.columns is None or not batch.named:
        schema = _by_position(schema, batch, aside, need_target)
    typed = (has_own_type(Cells(batch, at)) for at in names.find(aside))
    kept = tuple(map(Column, aside, ("number" if it else "category" for it in typed)))
    each = (Cells(batch, at) for at in range(batch.packed, len(names.names)))
    vectors = ([kinds.seen_in(it)] for it in each if Lists(it).are_vectors)
    coder = TableCoder(schema, None, kept, lenient=True, sparse=any(map(kinds.are_sparse, vectors)))
    if not need_target:
        return replace(coder, schema=replace(schema, weight=None))
    if schema.target is None:
        raise InputError(f"The model names no target column to look for in {batch.origin}.")
    targets = [Cells(batch, at) for at in names.find(schema.targets, " (the target)")]
    labels = labels or shared_kind({cells.name: label_kind([cells]) for cells in targets})
    if schema.weight and names.get(schema.weight) is None:
        schema = replace(schema, weight=None)
    return replace(coder, schema=schema, labels=labels)


def _by_position(
    schema: Schema, batch: CellBatch, aside: Sequence[str], need_target: bool
) -> Schema:
    """Where the model or the table has no names: exactly the features, in the model's order."""
    names = batch.names
    skipped = set(names.find([*aside, *names.index]))
    left = [name for at, name in enumerate(names.names) if at not in skipped]
    known = schema.names is not None and all(names.get(n) is not None for n in schema.names)
    if known and (len(left) > schema.width or need_target):
        return schema  # laid out as the training file, which had no header either
    count = min(len(left), len(schema.targets) or 1) * need_target
    left, target = left[: len(left) - count], tuple(left[len(left) - count :])
    for cells in (Cells(batch, at) for at in range(batch.packed, len(names.names))):
        if len(left) != schema.width and cells.name in left and Lists(cells).lengths():
            at, found = left.index(cells.name), kinds.features(cells.name, [kinds.seen_in(cells)])
            left[at : at + 1] = [column.name for column in found]
    if len(left) != schema.width:
        raise InputError(
            f"{names.origin} has {len(left)} feature columns, but the model has {schema.width}. "
            "Without names on both sides, columns are matched by position"
            + (", and the target comes last." if need_target else ".")
        )
    columns = schema.columns or (Column(""),) * schema.width
    renamed = tuple(replace(column, name=name) for column, name in zip(columns, left, strict=True))
    return Schema(schema.width, renamed, target)
