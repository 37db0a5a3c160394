"""The model store: JSON fields and plain arrays, and no pickle. docs/formats.md describes it."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
from scipy import sparse

from dsvm import __version__
from dsvm.arrays import Array
from dsvm.errors import InputError, Stopped, StorageError
from dsvm.kernels.functions import Kernel
from dsvm.kernels.rows import Rows
from dsvm.model.compression.record import Compression
from dsvm.model.fitted import PER_PROBLEM, Model
from dsvm.model.parameters import CALLABLE, KernelFunction, Parameters
from dsvm.model.preparation import Preparation
from dsvm.model.validation import Validation
from dsvm.model.vectors import Stream, Vectors
from dsvm.runtime.budget import default_memory
from dsvm.solver.records import Round, Solution, WorkerRecord
from dsvm.storage.location import Location
from dsvm.storage.manifest import Manifest, Writer

KIND = "model"
VERSION = 4  # the latest; a model is written as the oldest that can hold it
_VECTORS, _PROBE, _PROBED = "support_vectors", "kernel_values", 16
_LATER_VALIDATION = {"of_first", "shortfall"}  # keys that need version 4
_DIMENSIONS = {
    **dict.fromkeys(("support", _VECTORS), ("vector", "prepared_column")),
    **dict.fromkeys(("normals", *PER_PROBLEM), ("problem", "prepared_column")),
    **dict.fromkeys(("classes", "class_weight"), ("class",)),
    **dict.fromkeys(("fill", "centre", "factor"), ("column",)),
    **dict.fromkeys(("sigmoids", "target_scale"), ("problem", "coefficient")),
    "thresholds": ("problem",),
}


def save_model(model: Model, location: Location) -> Model:
    """Write the model whole or not at all. The one returned streams, if it must, from there."""
    check_begun(model)
    solution, vectors = model.solution, model.vectors
    dimensions = _DIMENSIONS | ({"class_weight": ("problem", "class")} if model.targets else {})
    preparation, learnt = model.preparation.to_state()
    arrays = {
        "support": solution.support,
        "beta": solution.beta,
        "normals": solution.normals,
        **{name: getattr(solution, name) for name in PER_PROBLEM},
        "classes": model.classes,
        "class_weight": model.class_weight,
        "sigmoids": model.sigmoids,
        "thresholds": model.thresholds,
        "target_scale": model.target_scale,
        _PROBE: _probe(model.kernel, vectors),
        **learnt,
    }
    attributes: dict[str, Any] = {
        "model_version": 1,
        "written_by": __version__,
        "parameters": model.parameters.to_json(),
        "gamma": model.kernel.gamma,
        "preparation": preparation,
        "rows": model.rows,
        "sparse": model.sparse,
        "vectors": vectors and {"row_bytes": vectors.row_bytes, "segment": vectors.segment},
        "certified": bool(solution.certified),
        "reason": solution.reason,
        "history": [asdict(record) for record in solution.history],
    }
    if model.validation:  # in any version: a reader that ignores it still predicts the same
        attributes["validation"] = asdict(model.validation)
        for name in _LATER_VALIDATION:
            if not attributes["validation"][name]:
                del attributes["validation"][name]
    if model.compression:
        attributes |= {"model_version": 2, "compression": asdict(model.compression)}
    if model.targets:
        attributes["model_version"] = 3
    if model.tolerance:
        attributes["tolerance"] = model.tolerance
    if model.parts:
        attributes["parts"] = model.parts
    later = model.thresholds is not None or model.target_scale is not None
    later |= model.parameters.of_counts
    if (
        later
        or model.preparation.schema.arrays
        or attributes.get("validation", {}).keys() & _LATER_VALIDATION
    ):
        attributes["model_version"] = 4
    with Writer(location, KIND) as writer:
        for name, array in arrays.items():
            if array is not None:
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
    if fields["model_version"] > VERSION:
        raise StorageError(
            f"{location} has model format {fields['model_version']}, and this dsvm reads up to "
            f"format {VERSION}. Upgrade dsvm."
        )
    parameters = _parameters(fields["parameters"], kernel, location)
    arrays = {name: array.read() for name, array in manifest.arrays.items() if name != _VECTORS}
    vectors = _streamed(manifest) if fields["vectors"] else None
    if vectors is not None and vectors.fit(memory or default_memory()):
        vectors = replace(vectors, rows=manifest.arrays[_VECTORS].read())
    model = Model(
        parameters=parameters,
        preparation=Preparation.from_state(fields["preparation"], arrays),
        kernel=Kernel(
            parameters.kernel_name, fields["gamma"], parameters.degree, parameters.coef0, kernel
        ),
        solution=_solution(fields, arrays),
        vectors=vectors,
        rows=fields["rows"],
        sparse=fields["sparse"],
        classes=arrays.get("classes"),
        class_weight=arrays.get("class_weight"),
        sigmoids=arrays.get("sigmoids"),
        memory=memory,
        compression=Compression(**fields["compression"]) if "compression" in fields else None,
        validation=Validation(**fields["validation"]) if "validation" in fields else None,
        tolerance=fields.get("tolerance"),
        thresholds=arrays.get("thresholds"),
        target_scale=arrays.get("target_scale"),
        parts=tuple((digest, rows) for digest, rows in fields.get("parts", ())),
    )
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


def _parameters(values: dict[str, Any], kernel: KernelFunction | None, at: Location) -> Parameters:
    if values["kernel"] == CALLABLE and not callable(kernel):
        raise InputError(
            f"The kernel of {at} is a Python function, and a model store holds no code. "
            "Pass the function again: dsvm.load(path, kernel=function)."
        )
    if values["kernel"] != CALLABLE and kernel is not None:
        raise InputError(f"{at} has its own kernel, {values['kernel']}. Leave out kernel=.")
    return Parameters.from_json({**values, "kernel": kernel or values["kernel"]})


def _streamed(manifest: Manifest) -> Vectors:
    stored, sizes = manifest.arrays[_VECTORS], manifest.attributes["vectors"]
    stream = Stream(stored.read, np.arange(stored.shape[0]), sizes["segment"])
    return Vectors(stream, stored.shape[0], sizes["row_bytes"], sizes["segment"])


def _solution(fields: dict[str, Any], arrays: dict[str, Array]) -> Solution:
    return Solution(
        support=arrays["support"],
        beta=sparse.csr_array(arrays["beta"]),
        rows=None,
        normals=arrays.get("normals"),
        certified=fields["certified"],
        reason=fields["reason"],
        history=[_round(record) for record in fields["history"]],
        **{name: arrays[name] for name in PER_PROBLEM},
    )


def _round(record: dict[str, Any]) -> Round:
    workers = tuple(WorkerRecord(**worker) for worker in record["workers"])
    return Round(**{**record, "gaps": tuple(record["gaps"]), "workers": workers})
