"""Categories of new rows that the training data did not have: finding, counting and telling."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from scipy import sparse

from dsvm.arrays import Array
from dsvm.columns.alignment import UNSEEN
from dsvm.columns.schema import Schema
from dsvm.source import Chunk

T = TypeVar("T")


def unseen_rows(schema: Schema, chunk: Chunk) -> dict[str, Array]:
    """A mask of the rows for each column of categories. The chunk has the schema's columns."""
    X = chunk.X
    return {
        column.name: (X[:, [at]].toarray()[:, 0] if sparse.issparse(X) else X[:, at]) == UNSEEN
        for at, column in enumerate(schema.columns or ())
        if column.kind == "category"
    }


def count_unseen(schema: Schema, chunk: Chunk) -> Counter[str]:
    return +Counter({name: int(rows.sum()) for name, rows in unseen_rows(schema, chunk).items()})


def warning_at_end(
    results: Iterable[tuple[T, Counter[str]]], task: str, warn: Callable[[str], object]
) -> Iterator[T]:
    """The results without their counts, and then one warning for them all."""
    total: Counter[str] = Counter()
    for result, counts in results:
        total += counts
        yield result
    if total:
        warn(unseen_warning(total, task))


def unseen_warning(counts: Counter[str], task: str) -> str:
    where = ", ".join(
        f'column "{name}" in {count:,} row{"s" * (count > 1)}'
        for name, count in counts.most_common()
    )
    effect = (
        "Such a row is unlike any that was seen, and so an outlier."
        if task == "one-class"
        else "Such a value counts as none of its column's categories."
    )
    return (
        f"The data has categories that the training data did not: {where}. {effect} "
        "Check their spelling, or train on rows that have them."
    )
