"""AnnData: an object in memory, and the names of the genes in one or in its Zarr store."""

from collections.abc import Sequence
from typing import Any

from dsvm.columns.schema import Column
from dsvm.errors import InputError


def is_anndata(data: Any) -> bool:
    return hasattr(type(data), "obs") and hasattr(type(data), "var_names")


def genes_path(x_name: str) -> str | None:
    """The table whose index names the columns of this matrix."""
    first = x_name.strip("/").partition("/")[0]
    return {"X": "var", "layers": "var", "raw": "raw/var"}.get(first)


def gene_columns(names: Sequence[Any]) -> tuple[Column, ...] | None:
    """Genes that were never named are only numbered."""
    numbered = all(str(name) == str(at) for at, name in enumerate(names))
    return None if numbered else tuple(Column(str(name)) for name in names)


def element(data: Any, name: str) -> Any:
    """What `write_zarr` would put at this path."""
    if data.isbacked:
        raise InputError("The AnnData is backed by a file. Pass its to_memory(), or write_zarr it.")
    found = data
    for step in name.strip("/").split("/"):
        try:
            is_slot = step == "_index" or found is data or found is data.raw
            found = getattr(found, step.lstrip("_")) if is_slot else found[step]
        except (AttributeError, KeyError):
            found = None
    if found is None:
        raise InputError(
            f'The AnnData has no "{name}". Name a matrix such as X or layers/counts with x_name, '
            "and a column such as obs/cell_type with y_name."
        )
    return found
