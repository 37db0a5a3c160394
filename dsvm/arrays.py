"""Names for the array types that every layer passes around."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# Rows x columns: a C-ordered ndarray, or a scipy.sparse.csr_array with sorted, unique indices.
Block: TypeAlias = Any
