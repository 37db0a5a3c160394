"""What is done to rows between the store and the kernel: fill gaps, scale, and one-hot code."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from dsvm.arrays import Array, Block
from dsvm.columns import learning
from dsvm.columns.alignment import Alignment, check_categories, check_width
from dsvm.columns.gaps import all_finite, first_marked, rows_with_gaps, values_of
from dsvm.columns.names import quoted
from dsvm.columns.schema import Schema
from dsvm.columns.statistics import ColumnStatistics, slabs
from dsvm.errors import InputError
from dsvm.source import Chunk, Fold, Shape

SCALES = ("standard", "minmax", "unit")
MISSING = ("median", "drop")
_ARRAYS = ("fill", "centre", "factor")


@dataclass(frozen=True, eq=False)
class Preparation:
    """A gap becomes `fill`, then x becomes `(x - centre) * factor`, for each stored column.

    | scale    | dense rows              | sparse rows, which are never shifted |
    | standard | mean 0, variance 1      | variance 1                           |
    | minmax   | from 0 to 1             | largest magnitude 1                  |
    | unit     | each row has length 1   | the same                             |

    A column of categories becomes, in its place, one unscaled column for each category of the
    schema; an unseen one is all zeros. Rows keep their floating type.
    """

    schema: Schema
    scale: str | None = None
    missing: str | None = None
    fill: Array | None = None
    centre: Array | None = None
    factor: Array | None = None
    # Only while a model is trained: from the source's category codes to those of `schema`.
    recoding: Alignment | None = None

    @classmethod
    def identity(cls, schema: Schema) -> "Preparation":
        """Learns nothing. Categories are still coded: their indices are no magnitudes."""
        for column in schema.columns or ():
            check_categories(column)
            if column.doubt:
                warnings.warn(column.doubt, stacklevel=2)
        return cls(schema)

    @classmethod
    def learn(
        cls,
        schema: Schema,
        fold: Fold,
        *,
        scale: str | None = None,
        missing: str | None = None,
        sparse: bool,
    ) -> "Preparation":
        """Learn from the rows whose weight is not zero, each counted once, in at most one pass.

        The schema keeps only those rows' categories, sorted. Medians are exact up to the size of
        `statistics.Sample`, and beyond it those of a sample chosen by row number. Means and
        deviations are rounded to 32 bits, so that they depend on the chunks only where a sum falls
        within rounding error of a step.
        """
        for name, value, choices in (("scale", scale, SCALES), ("missing", missing, MISSING)):
            if value is not None and value not in choices:
                raise InputError(f"{name} is one of {', '.join(choices)} or None, not {value!r}.")
        plain = replace(cls.identity(schema), scale=scale, missing=missing)
        if missing is None and scale in (None, "unit") and not plain._categories:
            return plain
        summary = learning.summarise(schema, fold, missing)
        own, recoding, tallies = learning.in_use(schema, summary.tallies)
        plain = replace(plain, schema=own, recoding=recoding)
        return plain.learnt(replace(summary, tallies=tallies), sparse)

    def summary(self, fold: Fold) -> ColumnStatistics:
        """Of some of the same source's rows, to learn from anew with the same categories."""
        return learning.summarise(self.schema, fold, self.missing, self.recoding)

    def learnt(self, summary: ColumnStatistics, sparse: bool) -> "Preparation":
        fill = learning.fills(summary) if self.missing else None
        if self.scale is None or self.scale == "unit":
            return replace(self, fill=fill)
        centre, factor = learning.scaling(self.schema, summary, fill, self.scale, sparse)
        return replace(self, fill=fill, centre=centre, factor=factor)

    @property
    def is_identity(self) -> bool:
        return self.scale is None and self.missing is None and not self._categories

    @property
    def width(self) -> int:
        """The number of columns after preparation."""
        return self.schema.width + sum(count - 1 for count in self._categories.values())

    @property
    def names(self) -> list[str] | None:
        """The names of the columns after preparation; `colour=red` for a category."""
        if self.schema.columns is None:
            return None
        return [
            f"{column.name}={category}" if column.kind == "category" else column.name
            for column in self.schema.columns
            for category in (column.categories if column.kind == "category" else ("",))
        ]

    def names_out(self, given: Any = None) -> Array:
        """`names`, as an array. Columns without a name are x0, x1, ... or `given`."""
        own = self.schema.names or [f"x{at}" for at in range(self.schema.width)]
        if given is not None and (len(given) != len(own) or (self.names and [*given] != own)):
            raise InputError(
                f"input_features must be the model's {len(own)} columns, {quoted(own, 5)}. "
                "Leave it out."
            )
        return np.array(self.names or (own if given is None else given), object)

    def shape(self, stored: Shape) -> Shape:
        """The sizes of a source's rows once they are prepared, which makes a copy of them."""
        if self.is_identity:
            return stored
        if not self._makes_dense(stored.sparse):
            growth = 1 if stored.sparse else self.width / stored.columns
            return replace(
                stored, columns=self.width, row_bytes=stored.row_bytes * growth, in_memory=False
            )
        return replace(
            stored, columns=self.width, sparse=False, row_bytes=8 * self.width, in_memory=False
        )

    def align(self, chunk: Chunk, schema: Schema) -> Chunk:
        """A chunk of other data, whose columns are `schema`, with the columns `apply` expects."""
        return Alignment.between(schema, self.schema).apply(chunk)

    def apply(self, chunk: Chunk, *, predicting: bool = False) -> Chunk:
        """The prepared rows. Under missing="drop", a row with a gap is filled too, so that row
        numbers hold, and is given the weight zero unless `predicting`.
        """
        chunk = chunk if self.recoding is None else self.recoding.apply(chunk)
        X, weight = chunk.X, chunk.weight
        check_width(X.shape[1], self.schema.width)
        gaps = rows_with_gaps(X, chunk.start, self.schema, allowed=self.missing is not None)
        if gaps is None and self.scale is None and not self._categories:
            return chunk
        if gaps is not None and self.missing == "drop" and not predicting:
            weight = np.where(gaps, 0.0, 1.0 if weight is None else weight)
        if self._makes_dense(issparse(X)):
            X = X.toarray()
        with np.errstate(over="ignore"):
            X = self._sparse(X) if issparse(X) else self._dense(X, gaps is not None)
        if self.factor is not None and not all_finite(X):
            row, _ = first_marked(X, ~np.isfinite(values_of(X)))
            raise InputError(
                f"row {chunk.start + row}: a value is too large for {X.dtype} once it is scaled. "
                "It lies far outside the training data: check it."
            )
        return replace(chunk, X=X, weight=weight)

    def affine(self) -> tuple[Array, Array] | None:
        """`(scale, offset)` such that a row without gaps is prepared as `x * scale + offset`.

        None if there are none: with categories, or with scale="unit".
        """
        if self._categories or self.scale == "unit":
            return None
        factor = np.ones(self.width) if self.factor is None else self.factor
        return factor, np.zeros(self.width) if self.centre is None else -self.centre * factor

    def to_state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """JSON fields, and named arrays."""
        fields = {"schema": self.schema.to_json(), "scale": self.scale, "missing": self.missing}
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return fields, {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def from_state(cls, fields: Mapping[str, Any], arrays: Mapping[str, Array]) -> "Preparation":
        learnt: dict[str, Any] = {name: arrays.get(name) for name in _ARRAYS}
        return cls(Schema.from_json(fields["schema"]), fields["scale"], fields["missing"], **learnt)

    @cached_property
    def _categories(self) -> dict[int, int]:
        return learning.category_counts(self.schema)

    @cached_property
    def _places(self) -> tuple[Array, Array]:
        """Where each stored column begins in a prepared row, and the stored columns of numbers."""
        widths = np.ones(self.schema.width, np.intp)
        widths[list(self._categories)] = list(self._categories.values())
        return np.cumsum(widths) - widths, np.delete(np.arange(len(widths)), [*self._categories])

    def _makes_dense(self, is_sparse: bool) -> bool:
        """Only a preparation that was learnt on dense rows can do that."""
        return is_sparse and (self.centre is not None or bool(self._categories))

    def _dense(self, X: Array, has_gaps: bool) -> Array:
        out = np.zeros((len(X), self.width), X.dtype)
        firsts, numbers = self._places
        for rows in slabs(out):
            slab = X[rows].astype(np.float64)
            if has_gaps and self.fill is not None:
                np.copyto(slab, self.fill, where=np.isnan(slab))
            if self.centre is not None:
                slab -= self.centre
            if self.factor is not None:
                slab *= self.factor
            if self._categories:
                codes, slab = slab, np.zeros((len(slab), self.width))
                slab[:, firsts[numbers]] = codes[:, numbers]
                for at, count in self._categories.items():
                    seen = np.flatnonzero((codes[:, at] >= 0) & (codes[:, at] < count))
                    slab[seen, firsts[at] + codes[seen, at].astype(np.intp)] = 1
            if self.scale == "unit":
                slab /= _divisor(np.abs(slab).max(axis=1))[:, None]  # lest the squares overflow
                slab /= _divisor(np.sqrt(np.einsum("ij,ij->i", slab, slab)))[:, None]
            out[rows] = slab
        return out

    def _sparse(self, X: Block) -> Block:
        values = X.data.astype(np.float64)
        if self.fill is not None:
            gaps = np.isnan(values)
            values[gaps] = self.fill[X.indices[gaps]]
        if self.factor is not None:
            values *= self.factor[X.indices]
        if self.scale == "unit":
            counts = np.diff(X.indptr)
            firsts, counts = X.indptr[:-1][counts > 0], counts[counts > 0]
            values /= _divisor(np.maximum.reduceat(np.abs(values), firsts)).repeat(counts)
            values /= _divisor(np.sqrt(np.add.reduceat(values**2, firsts))).repeat(counts)
        return csr_array((values.astype(X.dtype, copy=False), X.indices, X.indptr), shape=X.shape)


def _divisor(sizes: Array) -> Array:
    return np.where(sizes > 0, sizes, 1)
