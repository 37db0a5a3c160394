"""xarray cubes, whose pixels are rows and whose bands are columns. xarray is imported for them."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.columns.alignment import Alignment
from dsvm.columns.labels import unlabelled
from dsvm.columns.names import quoted
from dsvm.columns.schema import Column, Schema
from dsvm.errors import InputError
from dsvm.inputs.packed import decoded, marks_of, packing_of
from dsvm.inputs.sources import DataSource, open_source
from dsvm.model.fitted import Model

BAND = "band"
TARGET = "target"


def is_cube(X: Any, dim: str | None) -> bool:
    """A DataArray of rows x columns that has no bands is a plain array."""
    xr = sys.modules.get("xarray")
    if xr and isinstance(X, xr.DataArray | xr.Dataset):
        return isinstance(X, xr.Dataset) or dim is not None or BAND in X.dims or X.ndim > 2
    if dim is not None:
        raise InputError("feature_dim names a dimension of an xarray cube. Leave it out.")
    return False


def has_data(rows: Array, fills: bool) -> Array:
    """A model that fills gaps needs one band of a pixel, and another needs them all."""
    gaps = rows != rows
    return ~(gaps.all(axis=1) if fills else gaps.any(axis=1))


def pixels(
    X: Any, y: Any, weight: Any, dim: str | None, fills: bool, model: Model | None = None
) -> DataSource:
    """The pixels that have data and a label. With a `model`, only its bands are read."""
    import xarray as xr

    if isinstance(X, xr.Dataset):
        named = [[it] if isinstance(it, str) else it for it in (y, weight)]
        named = [it if isinstance(it, list) else [] for it in named]
        if absent := [name for names in named for name in names if name not in X]:
            raise InputError(
                f"The Dataset has no {quoted(absent)}. It has {quoted([*map(str, X)])}."
            )
        y, weight = (X[it] if isinstance(it, str | list) else it for it in (y, weight))
        X = X.drop_vars([name for names in named for name in names])
    cube, schema = bands_of(X, dim or BAND, model)
    labels, targets = _layer(y, "y", cube)
    layers = [cube, labels, _layer(weight, "sample_weight", cube)[0]]
    if labels is not None and packing_of(labels.attrs):
        layers[1] = labels = decoded(labels)
    marks = [] if labels is None else marks_of(labels.attrs, labels.dtype)
    select: Callable[..., list[Any]] = partial(_selected, fills, marks)
    if any(it is not None and it.chunks for it in layers):
        arrays = _lazily(select, layers)
    else:
        arrays = select(*(None if it is None else it.to_numpy() for it in layers))
    if not len(arrays[0]):
        raise InputError("No pixel has both data and a label. Check the cube and its labels.")
    source = open_source(*arrays)
    source.schema = replace(schema, target=targets or source.schema.target)
    return source


def _selected(fills: bool, marks: list[Any], *blocks: Any) -> list[Any]:
    """X, y and the weights of the pixels to use, from a block of each layer or None."""
    X, y, weight = (it if it is None else it.reshape(-1, it.shape[-1]) for it in blocks)
    assert X is not None
    used = has_data(X, fills)
    if y is not None:
        gaps = unlabelled(y) | np.isin(y, marks)
        used &= ~gaps.all(axis=1)
        y = np.ma.MaskedArray(y, gaps) if y.shape[1] > 1 else y[:, 0]
    return [X[used], None if y is None else y[used], None if weight is None else weight[used, 0]]


def _lazily(select: Callable[..., list[Any]], layers: list[Any]) -> list[Any]:
    """Dask arrays of what `select` keeps of each chunk. One pass counts that."""
    import dask
    import dask.array as da

    cube = next(it for it in layers if it is not None and it.chunks)
    cuts = (*cube.chunks[:-1], -1)
    blocks = [
        None if it is None else da.asarray(it.data).rechunk(cuts).to_delayed().ravel()
        for it in layers
    ]
    kept = [
        dask.delayed(select)(*(None if it is None else it[at] for it in blocks))
        for at in range(len(blocks[0]))  # type: ignore[arg-type]
    ]
    counts = dask.compute(*(dask.delayed(len)(it[0]) for it in kept))
    likes = select(
        *(None if it is None else np.empty((0, it.shape[-1]), it.dtype) for it in layers)
    )
    if not any(counts):
        return likes
    return [
        None
        if like is None
        else da.concatenate(
            [
                da.from_delayed(block[at], (count, *like.shape[1:]), meta=like)
                for block, count in zip(kept, counts, strict=True)
                if count
            ]
        )
        for at, like in enumerate(likes)
    ]


def _layer(layer: Any, name: str, cube: Any) -> tuple[Any, tuple[str, ...]]:
    """Over the cube's pixels, with a last axis for the targets; and the names of those."""
    import xarray as xr

    if layer is None:
        return None, ()
    grid = cube.isel({cube.dims[-1]: 0}, drop=True)
    if isinstance(layer, xr.Dataset):
        layer = layer.map(decoded).to_dataarray(TARGET)
    if not isinstance(layer, xr.DataArray):
        if np.shape(layer) not in ((), grid.shape):
            raise InputError(
                f"{name} has the shape {np.shape(layer)}, and the cube's pixels {grid.shape}. "
                "Give a layer with one value for each pixel."
            )
        layer = xr.DataArray(layer, dims=grid.dims[: np.ndim(layer)])
    others = [dim for dim in layer.dims if dim not in grid.dims]
    if len(others) > (name == "y") or (others and len(others) == layer.ndim):
        raise InputError(
            f"{name} has the dimensions {layer.dims}, and the cube's pixels {grid.dims}. "
            "Give it the cube's."
        )
    try:
        xr.align(grid, layer, join="exact", copy=False)
    except ValueError as error:
        raise InputError(
            f"{name} is not on the cube's grid ({error}). Put it there, as with reindex_like."
        ) from None
    names = tuple(map(str, layer[others[0]].values)) if others and others[0] in layer.coords else ()
    layer, last = (layer, others[0]) if others else (layer.expand_dims(TARGET), TARGET)
    layer = layer.expand_dims(
        {dim: size for dim, size in grid.sizes.items() if dim not in layer.dims}
    )
    return layer.transpose(*grid.dims, last), names if len(names) > 1 else ()


def bands_of(X: Any, dim: str, model: Model | None) -> tuple[Any, Schema]:
    """The cube with its bands last and NaN for no data, and their schema."""
    import xarray as xr

    trained = model.preparation.schema if model else None
    if isinstance(X, xr.Dataset):
        stacked = [name for name, it in X.data_vars.items() if dim in it.dims]
        if len(stacked) > 1:
            raise InputError(
                f'{quoted([*map(str, stacked)])} all have the dimension "{dim}". Pass one of them.'
            )
        if not stacked:  # a variable without dimensions, such as a projection, is no band
            names = [name for name, it in X.data_vars.items() if it.ndim]
            names = [names[at] for at in _places(names, trained)]
            return bands_of(X[names].map(decoded).to_dataarray(dim), dim, model)
        X = X[stacked[0]]
    if dim not in X.dims:
        raise InputError(
            f'The cube has no dimension "{dim}", only {quoted([*map(str, X.dims)])}. Name the one '
            "that holds the features with feature_dim."
        )
    if X.dtype.kind not in "biuf":
        raise InputError(f"The cube holds {X.dtype}, not real numbers. Select its bands.")
    schema = Schema(X.sizes[dim])
    if dim in X.coords:
        X = X.isel({dim: _places(X[dim].values, trained)})
        schema = _schema(X[dim].values)
    if trained:
        Alignment.between(schema, trained)  # so that a mismatch is not left to a lazy task
    return decoded(X).transpose(..., dim), schema


def _schema(names: Any) -> Schema:
    return Schema(len(names), tuple(Column(str(name)) for name in names))


def _places(names: Any, trained: Schema | None) -> Any:
    """Of the bands that a model reads, in its order."""
    places = trained and Alignment.between(_schema(names), trained).places
    return np.arange(len(names)) if places is None else places
