"""K beta for new rows, in float64, from support vectors that may not fit in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.kernels.cells import cell_order
from dsvm.kernels.functions import Kernel, traits
from dsvm.kernels.products import TILE_ROWS, Evaluator, Expansion
from dsvm.kernels.rows import Rows, prefers_sparse
from dsvm.kernels.threads import Threads
from dsvm.model.vectors import Vectors

_FEW_VECTORS = 1024  # with fewer, ordering the rows costs more than skipping tiles saves


class Expansions:
    """The functions f_p(x) = sum_j beta[p, j] K(x, vectors[j]).

    x has `zeros` more columns than the vectors, which are zero there.
    """

    def __init__(
        self, kernel: Kernel, vectors: Vectors, beta: Any, memory: int, zeros: int = 0
    ) -> None:
        self._kernel, self._vectors, self._zeros = kernel, vectors, zeros
        self._coefficients = sparse.csr_array(beta.T)
        self._resident = list(self._segments()) if vectors.fit(memory) else None

    def __call__(self, X: Block, threads: Threads) -> Array:
        """Functions x rows."""
        rows, order = Rows.of(X), None
        sums = np.zeros((self._coefficients.shape[1], len(rows)))
        for evaluator, local in self._resident or self._segments():
            if len(rows) == 1 and self._kernel.compiled:
                evaluator.add_one(rows, sums.ravel())
            elif local and len(rows) > TILE_ROWS:
                order = cell_order(rows, TILE_ROWS) if order is None else order
                sums[:, order] += evaluator(rows[order], threads)
            else:
                sums += evaluator(rows, threads)
        return sums

    def _segments(self) -> Iterator[tuple[Evaluator, bool]]:
        """Each segment made ready, and whether it skips far tiles."""
        for which, block in self._vectors.segments():
            if self._zeros:
                block = sparse.hstack(
                    [block, sparse.csr_array((block.shape[0], self._zeros))], "csr"
                )
            rows = Rows.of(block)
            if self._kernel.compiled:
                values = block.nnz if rows.sparse else np.count_nonzero(block)
                rows = rows.as_form(prefers_sparse(values / (len(rows) * rows.width)))
            local = len(rows) >= _FEW_VECTORS and traits(self._kernel, rows).local
            expansion = Expansion(rows, self._coefficients[which])
            yield Evaluator(self._kernel, expansion, np.float64, skip=local, keep=True), local
