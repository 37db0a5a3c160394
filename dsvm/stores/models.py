"""The model store: JSON fields and plain arrays, and no pickle. docs/internals.md describes it."""

from dataclasses import replace
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.budget import default_memory
from dsvm.errors import InputError, Stopped
from dsvm.kernels.functions import Kernel
from dsvm.kernels.rows import Rows
from dsvm.model.fitted import PER_PROBLEM, Model
from dsvm.model.parameters import CALLABLE, KernelFunction
from dsvm.model.stored import check_version, from_stored, to_stored
from dsvm.model.vectors import Stream, Vectors
from dsvm.stores.location import Location
from dsvm.stores.manifest import Manifest, Writer

KIND = "model"
_VECTORS, _PROBE, _PROBED = "support_vectors", "kernel_values", 16
_DIMENSIONS = {
    **dict.fromkeys(("support", _VECTORS), ("vector", "prepared_column")),
    **dict.fromkeys(("normals", *PER_PROBLEM), ("problem", "prepared_column")),
    **dict.fromkeys(("classes", "class_weight"), ("class",)),
    **dict.fromkeys(("fill", "centre", "factor"), ("column",)),
    **dict.fromkeys(("sigmoids", "target_scale"), ("problem", "coefficient")),
    "thresholds": ("problem",),
    "ramps": ("problem", "ramp_figure"),
}


def save_model(model: Model, location: Location) -> Model:
    """Write the model whole or not at all. The one returned streams, if it must, from there."""
    check_begun(model)
    (attributes, arrays), vectors = to_stored(model), model.vectors
    dimensions = _DIMENSIONS | ({"class_weight": ("problem", "class")} if model.targets else {})
    if (probe := _probe(model.kernel, vectors)) is not None:
        arrays[_PROBE] = probe
    with Writer(location, KIND) as writer:
        for name, array in arrays.items():
            writer.append(name, array, dimensions.get(name, ()))
        if vectors is not None:
            writer.append(_VECTORS, vectors.rows[:0], _DIMENSIONS[_VECTORS])
            for _, block in vectors.segments():
                writer.append(_VECTORS, block)
        manifest = writer.commit(attributes)
    if vectors is None or not vectors.streamed:
        return model
    return replace(model, vectors=_streamed(manifest))


def load_model(
    location: Location,
    memory: int | None = None,
    kernel: KernelFunction | None = None,
    checked: bool = True,
) -> Model:
    """Support vectors that outgrow `memory` stay in the store, and are read when needed.

    A `kernel` is `checked` against the values that the model's own gave.
    """
    manifest = Manifest.open(location, KIND)
    fields = manifest.attributes
    check_version(fields, location)
    _check_function(fields["parameters"]["kernel"], kernel, location)
    arrays = {name: array.read() for name, array in manifest.arrays.items() if name != _VECTORS}
    vectors = _streamed(manifest) if fields["vectors"] else None
    if vectors is not None and vectors.fit(memory or default_memory()):
        vectors = replace(vectors, rows=manifest.arrays[_VECTORS].read())
    rows = None if vectors is None else vectors.rows
    model = replace(from_stored(fields, arrays, rows, kernel), memory=memory)
    if checked and _PROBE in arrays:
        _check_kernel(arrays[_PROBE], _probe(model.kernel, vectors), location)
    return model


def check_begun(model: Model) -> None:
    history = model.solution.history
    if model.solution.reason == "max_time" and (not history or None in history[-1].gaps):
        raise Stopped(
            "The fit reached its time limit before its first round ended, so it has no model to "
            "save. Allow more time, or go on from a checkpoint."
        )


def _probe(kernel: Kernel, vectors: Vectors | None) -> Any:
    """A function's values among the first support vectors."""
    if kernel.function is None or not (vectors and vectors.count):
        return None
    rows = Rows.of(vectors.rows[:_PROBED])
    return kernel.call(rows, rows)


def _check_kernel(kept: Array, found: Array, location: Location) -> None:
    wrong = ~np.isclose(found, kept, rtol=1e-4, atol=1e-9 * np.abs(kept).max())
    if wrong.any():
        raise InputError(
            f"This is not the kernel that {location} was trained with: for two of its support "
            f"vectors it gives {found[wrong][0]:.6g}, and that gave {kept[wrong][0]:.6g}. Pass the "
            "same function, with the same parameters."
        )


def _check_function(name: str, kernel: KernelFunction | None, at: Location) -> None:
    if name == CALLABLE and not callable(kernel):
        raise InputError(
            f"The kernel of {at} is a Python function, and a model store holds no code. "
            "Pass the function again: dsvm.load(path, kernel=function)."
        )
    if name != CALLABLE and kernel is not None:
        raise InputError(f"{at} has its own kernel, {name}. Leave out kernel=.")


def _streamed(manifest: Manifest) -> Vectors:
    stored, sizes = manifest.arrays[_VECTORS], manifest.attributes["vectors"]
    stream = Stream(stored.read, np.arange(stored.shape[0]), sizes["segment"])
    return Vectors(stream, stored.shape[0], sizes["row_bytes"], sizes["segment"])
