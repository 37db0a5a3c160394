"""Choosing, from a sample of the input, how its rows are coded."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from dsvm.columns.batch import CellBatch
from dsvm.errors import InputError
from dsvm.ingestion.readers.coding import Coder
from dsvm.ingestion.readers.columns import Survey, plan_append, plan_table
from dsvm.ingestion.readers.delimited import DelimitedPiece
from dsvm.ingestion.readers.libsvm import SparseBatch, SparseCoder
from dsvm.ingestion.readers.options import ReadOptions, Roles
from dsvm.ingestion.readers.pieces import Piece
from dsvm.ingestion.readers.precomputed import KernelCoder, is_kernel_matrix
from dsvm.stores.dataset_writer import Base

SAMPLED_INPUTS = 4  # files or partitions
SAMPLED_ROWS = 50_000  # of each: over twice the limit on categories, to tell those from ids


def spread(inputs: Sequence[Any]) -> list[Any]:
    """All the inputs, starting with a few from the first to the last."""
    first = {round(at) for at in np.linspace(0, len(inputs) - 1, SAMPLED_INPUTS)}
    return [inputs[at] for at in sorted(range(len(inputs)), key=lambda at: at not in first)]


def plan_coder(
    pieces: Iterable[Piece], roles: Roles, options: ReadOptions, stored: Base | None, survey: Survey
) -> Coder:
    """Samples the first few of `pieces` that have rows."""
    firsts = (_sample(batch) for piece in pieces for batch in islice(_uncut(piece).batches(), 1))
    sample = list(islice(firsts, SAMPLED_INPUTS))
    if not sample and stored and stored.schema.columns:
        return plan_append(stored, roles)
    if not sample:
        raise InputError("The input has no rows. Check the files, and --skip-rows.")
    first = sample[0]
    is_sparse = isinstance(first, SparseBatch)
    if stored and (stored.schema.index_base if is_sparse else stored.schema.columns) is None:
        raise InputError(
            f"{first.origin} is {'LIBSVM text' if is_sparse else 'a table'}, and the store was "
            "made from another kind of input. Append the same kind, or write a new store."
        )
    if not is_sparse:
        if stored is None:
            return plan_table(sample, roles, survey)
        coder = plan_append(stored, roles)
        return coder.merge([coder.widen(batch) for batch in sample])
    if roles != Roles():
        raise InputError(
            f"{first.origin} is LIBSVM text, which has no named columns: its target comes first. "
            "Leave out --target, --weight, --drop, --aside and --categorical; --weights takes a "
            "file of weights."
        )
    unsaid = options.precomputed is None and options.index_base is None and not stored
    if options.precomputed or (unsaid and is_kernel_matrix(first)):
        return KernelCoder.starting_with(first)
    base = options.index_base
    if base is None and stored:
        base = stored.schema.index_base
    sparse = SparseCoder() if base is None else SparseCoder(base, fixed_base=True)
    sparse = replace(sparse, weighted=stored is not None and "weight" in stored.dataset.types)
    return sparse.merge([sparse.widen(batch) for batch in sample])


def _uncut(piece: Piece) -> Piece:
    """The cut that ends a piece of delimited text may lie inside a quoted cell."""
    return replace(piece, stop=None) if isinstance(piece, DelimitedPiece) else piece


def _sample(batch: Any) -> Any:
    if isinstance(batch, CellBatch):
        return replace(batch, table=batch.table.slice(0, SAMPLED_ROWS))
    return batch
