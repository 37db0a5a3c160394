"""A column whose cells are several numbers each: lists, Spark's vectors, or strings of bits."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.columns.cells import Cells, matches, value_counts
from dsvm.columns.patterns import FINGERPRINT, LONG

MAX_LENGTH = 2**20  # each place is a feature with a name, which takes about 1 kB
_DENSE = 1  # as the type of a vector
_VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


@dataclass(frozen=True)
class Lists:
    """A missing cell is a row of gaps."""

    cells: Cells

    @property
    def are_lists(self) -> bool:
        kind = self.cells.values.type
        is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        return is_list and bool(re.match("u?int|half|float|double|bool", str(kind.value_type)))

    @property
    def are_vectors(self) -> bool:
        kind = self.cells.values.type
        return isinstance(kind, pa.StructType) and {*kind.names} == {*_VECTOR.names}

    def lengths(self) -> Counter[int]:
        """How many cells have each length. It is empty for any other kind of column."""
        if self.cells.is_text:
            if pa.types.is_dictionary(self.cells.column.type):
                return Counter()
            if (pc.max(pc.binary_length(self.cells.text_as_it_is)).as_py() or 0) < LONG:
                return Counter()
            if not pc.all(matches(self.cells.text(), FINGERPRINT)).as_py():
                return Counter()
        elif not (self.are_lists or self.are_vectors):
            return Counter()
        return value_counts(self._lengths())

    def stored(self, lengths: Counter[int]) -> tuple[int, int]:
        """How many cells are sparse vectors, and how many values all cells store."""
        if not self.are_vectors:
            return 0, sum(length * count for length, count in lengths.items())
        kind, _, _, values = self.cells.cast(_VECTOR).flatten()
        return pc.sum(pc.not_equal(kind, _DENSE)).as_py(), len(values.flatten())

    def block(self, length: int) -> Block:
        """Rows x length; sparse for vectors."""
        cells, values = self.cells, self.cells.values
        if values.null_count == len(values):
            return np.full((len(values), length), np.nan, np.float32)
        lengths = self._lengths()
        if (row := pc.index(pc.not_equal(lengths, length), True).as_py()) >= 0:
            raise cells.error(
                row,
                f"{lengths[row]} values, where {length} are needed. Give every row's list the "
                "same length.",
            )
        if cells.is_text:
            return self._bits(length)
        if self.are_vectors:
            return self._vectors(length)
        if values.null_count:
            values = values.fill_null(pa.scalar([None] * length, values.type))
        return cells.floats(values.flatten() if self.are_lists else values).reshape(-1, length)

    def _lengths(self) -> pa.Array:
        values = self.cells.values
        if self.cells.is_text:
            return pc.utf8_length(self.cells.text())
        if self.are_vectors:
            kind, size, _, numbers = self.cells.cast(_VECTOR).flatten()
            return pc.if_else(pc.equal(kind, _DENSE), pc.list_value_length(numbers), size)
        return pc.list_value_length(values) if self.are_lists else pa.array([1])

    def _bits(self, length: int) -> Array:
        text = self.cells.text()
        if (row := pc.index(matches(text, "[01]*"), False).as_py()) >= 0:
            raise self.cells.wrong_kind(row, "a string of 0 and 1", ". Mend the cell.")
        joined = "".join(text.fill_null("2" * length).to_pylist()).encode()
        digits = np.frombuffer(joined, np.uint8).reshape(-1, length) - ord("0")
        return np.array([0, 1, np.nan], np.float32)[digits]

    def _vectors(self, length: int) -> Block:
        vectors = self.cells.cast(_VECTOR)
        if vectors.null_count:
            gaps = pa.scalar({"type": _DENSE, "values": [None] * length}, _VECTOR)
            vectors = vectors.fill_null(gaps)
        kind, _, indices, values = vectors.flatten()
        counts, named = (
            np.asarray(pc.list_value_length(it).fill_null(0)) for it in (values, indices)
        )
        is_sparse = np.asarray(kind) != _DENSE
        starts = np.concatenate([[0], np.cumsum(counts)])
        places = np.arange(starts[-1]) - starts[:-1].repeat(counts)
        if not (odd := named != counts * is_sparse).any():
            places[is_sparse.repeat(counts)] = indices.flatten().fill_null(-1)
            odd[np.arange(len(odd)).repeat(counts)[(places < 0) | (places >= length)]] = True
        if odd.any():
            raise self.cells.error(
                int(odd.argmax()), "its indices do not fit its size or values. Write it again."
            )
        parts = self.cells.floats(values.flatten()).copy(), places, starts
        matrix = sparse.csr_array(parts, shape=(len(counts), length))
        matrix.sum_duplicates()
        return matrix
