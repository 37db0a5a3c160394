"""Wrote the samples beside it with anndata 0.12, which needs an environment with pandas 2."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

X = np.arange(120).reshape(20, 6) % 7 * (np.arange(120).reshape(20, 6) % 11 < 4)
columns = {
    "kind": pd.Categorical(["B", "T", "NK", "T"] * 5),
    "partly": pd.Categorical(["a", None, "b", "a"] * 5),
    "count": pd.array([1, None] * 10, "Int64"),
}
obs = pd.DataFrame(columns, [f"cell{n}" for n in range(20)])
matrix, layers = sparse.csr_matrix(X, dtype="f4"), {"by_column": sparse.csc_matrix(X)}
for version, data in (
    (2, anndata.AnnData(matrix, obs[["kind"]])),
    (3, anndata.AnnData(matrix, obs, layers=layers)),
):
    anndata.settings.zarr_write_format = version
    data.write_zarr(Path(__file__).with_name(f"anndata-{version}.zarr"))
