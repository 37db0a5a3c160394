"""Applying a model to the pixels of an xarray cube, in this process or lazily."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.cluster.prediction import map_chunks, of_decisions, sent_once
from dsvm.columns.schema import Schema
from dsvm.inputs.cubes import BAND, TARGET, bands_of, has_data
from dsvm.inputs.sources import open_source
from dsvm.model import outputs
from dsvm.model.fitted import Model

_WITH_GAPS = {"b": float, "i": float, "u": float, "U": object, "S": object}  # by a type's kind


def map_pixels(
    function: Callable[[Model, Array], Array], model: Model, X: Any, dim: str | None
) -> Any:
    """`function(model, decision values)` as a DataArray. It is lazy if the cube has chunks."""
    import xarray as xr

    cube, schema = bands_of(X, dim or BAND, model)
    like = function(model, np.zeros((1, model.problems)))[:0]
    if cube.dtype.kind == "f":  # it may have gaps
        like = like.astype(_WITH_GAPS.get(like.dtype.kind, like.dtype))
    compute = partial(_predicted, function, schema, like)
    if cube.chunks is None:
        values = compute(cube.to_numpy(), model)
    else:
        data = cube.data.rechunk({cube.ndim - 1: -1})
        values = data.map_blocks(
            compute,
            sent_once(model),
            chunks=(*data.chunks[:-1], *like.shape[1:]),
            drop_axis=[] if like.ndim > 1 else [cube.ndim - 1],
            meta=np.empty((0,) * (cube.ndim + like.ndim - 2), like.dtype),
        )
    coordinates = {name: it for name, it in cube.coords.items() if cube.dims[-1] not in it.dims}
    added = _last_axis(function, model) if like.ndim > 1 else {}
    return xr.DataArray(values, {**coordinates, **added}, (*cube.dims[:-1], *added))


def _last_axis(function: Any, model: Model) -> dict[str, Any]:
    if model.targets:
        return {TARGET: list(model.targets)}
    return {"pair": list(model.names)} if function is outputs.pairwise else {"class": model.classes}


def _predicted(
    function: Callable[[Model, Array], Array],
    schema: Schema,
    like: Array,
    block: Array,
    model: Model,
) -> Array:
    rows = block.reshape(-1, block.shape[-1])
    known = has_data(rows, bool(model.parameters.missing))
    out = np.empty((len(rows), *like.shape[1:]), like.dtype)
    if not known.all():
        out[~known], rows = None, rows[known]  # None is NaN among numbers, and NaT among dates
    if len(rows):
        source = open_source(rows)
        source.schema = schema
        out[known] = np.concatenate([*map_chunks(partial(of_decisions, function), model, source)])
    return out.reshape(*block.shape[:-1], *like.shape[1:])
