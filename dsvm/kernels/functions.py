"""The kernel functions: what to compute. `products` says how."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.errors import InputError
from dsvm.kernels.rows import Flat, Rows

COMPILED = ("linear", "poly", "rbf", "sigmoid", "laplacian", "chi2", "tanimoto")
TERMWISE = ("laplacian", "chi2", "tanimoto")  # they sum something other than products x_k z_k
OF_COUNTS = ("chi2", "tanimoto")  # they take no negative values


@dataclass(frozen=True)
class Kernel:
    """K(x, z), by name.

    linear x.z | poly (gamma x.z + coef0)^degree | rbf exp(-gamma |x - z|^2)
    sigmoid tanh(gamma x.z + coef0) | laplacian exp(-gamma |x - z|_1)
    chi2 exp(-gamma sum (x - z)^2 / (x + z)) | tanimoto sum min(x, z) / sum max(x, z); 0 / 0 is 1
    precomputed x[number of z] | callable function(block of x, block of z)
    """

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0
    function: Callable[[Block, Block], Array] | None = None
    table: Flat | None = field(default=None, compare=False, repr=False)  # see `lookup`

    def __str__(self) -> str:
        shown = {
            "poly": f" (gamma={self.gamma:g}, coef0={self.coef0:g}, degree={self.degree})",
            "sigmoid": f" (gamma={self.gamma:g}, coef0={self.coef0:g})",
            **dict.fromkeys(("rbf", "laplacian", "chi2"), f" (gamma={self.gamma:g})"),
        }
        return self.name + shown.get(self.name, "")

    @property
    def compiled(self) -> bool:
        return self.name in COMPILED

    @property
    def radial(self) -> bool:
        """Whether K depends on x - z alone, so that rows may be centred."""
        return self.name in ("rbf", "laplacian")

    def call(self, left: Rows, right: Rows) -> Array:
        """K (left x right) of a kernel that is not compiled."""
        if self.function is None:
            return left.flat.values.reshape(-1, left.width)[np.ix_(left.index, right.ids)]
        values: Any = self.function(*(rows.block().astype(np.float64) for rows in (left, right)))
        values = values.toarray() if sparse.issparse(values) else np.asarray(values)
        if values.shape != (len(left), len(right)):
            raise InputError(
                f"The kernel function returned the shape {values.shape} for blocks of {len(left)} "
                f"and {len(right)} rows. It must return one value for each pair of rows."
            )
        return values

    def overflow(self) -> InputError:
        return InputError(
            f"The kernel {self} overflows on this data: its values are not finite. "
            "Scale the columns (scale='standard', --scale standard), or lower gamma or degree."
        )


@dataclass(frozen=True)
class Traits:
    """How a kernel behaves on a data set, measured on a sample. They steer speed, never results."""

    rounding: float = 0.0  # the typical error of one float32 kernel value
    local: bool = False  # most pairs of rows are so far apart that their tiles can be skipped
    costly: bool = False  # a value costs more to compute than to fetch from memory


_SAMPLE_ROWS = 96
_FAR = 20.0  # exp(-20) is below float32's resolution of a sum
_COSTLY_LENGTH = 100  # values in a row; at 22 recomputing is as fast, at 784 nine times slower
BOXED_WIDTH = 512  # wider rows have no bounding boxes: they would cost more than they save


def traits(kernel: Kernel, rows: Rows) -> Traits:
    rows = rows.sample(_SAMPLE_ROWS)
    if not kernel.compiled or not len(rows):
        return Traits(math.inf)
    block = rows.block().astype(np.float64)
    if rows.sparse:
        block = block[:, np.unique(block.indices)]
    costly = rows.mean_length * (3 if rows.sparse else 1) > _COSTLY_LENGTH
    with np.errstate(all="ignore"):
        if kernel.radial and not (rows.sparse and block.shape[1] > BOXED_WIDTH):
            block = block.toarray() if rows.sparse else block
            block = block - block.mean(axis=0)
        size = np.asarray((abs(block) if kernel.name in TERMWISE else block * block).sum(axis=1))
        typical = float(np.sqrt(np.mean(size**2)))
        local = False
        if kernel.name == "rbf" and rows.width <= BOXED_WIDTH:
            distances = size[:, None] + size - 2 * block @ block.T
            local = bool(np.mean(kernel.gamma * distances > _FAR) > 0.4)
        if kernel.name == "linear":
            scale = typical
        elif kernel.name == "tanimoto":
            scale = 2.0
        elif kernel.name == "poly":
            scale = np.float64(kernel.gamma * typical + abs(kernel.coef0)) ** kernel.degree
        else:
            scale = 1 + kernel.gamma * typical
    return Traits(float(np.nan_to_num(scale, nan=math.inf)) * 2.0**-24, local, costly)
