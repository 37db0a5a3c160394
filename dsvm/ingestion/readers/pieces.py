"""Choosing each file's reader, and cutting files and frames into pieces."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Protocol

from dsvm.errors import InputError
from dsvm.ingestion.readers.delimited import DelimitedPiece
from dsvm.ingestion.readers.dialect import detect_dialect
from dsvm.ingestion.readers.files import File, find_files
from dsvm.ingestion.readers.libsvm import LibsvmPiece, check_labelled, with_weights
from dsvm.ingestion.readers.options import ReadOptions
from dsvm.ingestion.readers.other_formats import HEAD_BYTES, refuse_arff, refuse_by_first_bytes
from dsvm.ingestion.readers.typed import FramePiece, parquet_pieces

LIBSVM_LINE = re.compile(
    r"^\ufeff?[ \t]*[-+]?[\d.][\w.+-]*(,\d+)*(:[\d.][\w.+-]*)?"
    r"[ \t]+(qid|\d+):[ \t]*[^\s:,;]+(\s|$)",
    re.M,
)


class Piece(Protocol):
    """A run of rows that one task reads. It pickles small."""

    @property
    def key(self) -> str:
        """Equal for two pieces only if they hold the same rows."""

    def batches(self) -> Iterator[Any]: ...


def is_files(data: Any) -> bool:
    listed = data if isinstance(data, list | tuple) else [data]
    return all(isinstance(path, str | os.PathLike) for path in listed)


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and hasattr(data, "iloc")


def to_pieces(data: Any, options: ReadOptions, cut: bool = False) -> list[Sequence[Any]]:
    """For each file, frame or partition in order, its pieces: one, or none, unless `cut`.

    The pieces of a Dask data frame are `dask.delayed` values.
    """
    if is_frame(data) and hasattr(data, "dask"):
        from dask import delayed

        return [
            [delayed(partial(FramePiece, options=options, origin=f"partition {at}"))(partition)]
            for at, partition in enumerate(data.to_delayed())
        ]
    if is_frame(data):
        return [[FramePiece(data, options)]]
    size = options.part_bytes if cut else None
    inputs = [_cut(file, size) for file in find_files(data, options)]
    pieces = [piece for of_file in inputs for piece in of_file]
    if len({isinstance(piece, LibsvmPiece) for piece in pieces}) > 1:
        sparse = next(piece.file.name for piece in pieces if isinstance(piece, LibsvmPiece))
        raise InputError(f"{sparse} is LIBSVM text, but other inputs are tables. Give one kind.")
    if options.weights is None or not pieces:
        return inputs
    if not isinstance(pieces[0], LibsvmPiece):
        raise InputError("A table's weights are one of its columns. Name it with --weight.")
    return with_weights(inputs, options)


def _cut(file: File, size: int | None) -> Sequence[Piece]:
    chosen = file.options.format
    with file.open() as stream:
        first = stream.read(HEAD_BYTES)
    if not first:
        return []
    if chosen == "parquet" or (chosen is None and first.startswith(b"PAR1")):
        return parquet_pieces(file, size)
    refuse_by_first_bytes(file, first)
    head = file.head()
    refuse_arff(file, head)
    if chosen == "libsvm" or (chosen is None and _is_libsvm(file, head)):
        if chosen is None:
            check_labelled(file, head)
        return [LibsvmPiece(file, *run) for run in file.ranges(0, size)]
    dialect = detect_dialect(file, head)
    runs = file.ranges(dialect.start, size)
    return [DelimitedPiece(file, dialect, *run) for run in runs]


def _is_libsvm(file: File, head: str) -> bool:
    named_table = {".csv", ".tsv"} & {*file.suffixes[-2:]}
    return not named_table and LIBSVM_LINE.search(head.replace("\r", "\n")) is not None
