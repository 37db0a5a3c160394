"""A model's stored form: JSON fields and plain arrays. Stores and pickles both hold it."""

from dataclasses import asdict
from typing import Any

from scipy import sparse

from dsvm import __version__
from dsvm.arrays import Array, Block
from dsvm.columns.preparation import Preparation
from dsvm.errors import StorageError
from dsvm.kernels.functions import Kernel
from dsvm.model.compression.record import Compression
from dsvm.model.fitted import PER_PROBLEM, Model
from dsvm.model.parameters import KernelFunction, Parameters
from dsvm.model.validation import Recalibration, Validation, Whole
from dsvm.model.vectors import Stream, Vectors
from dsvm.solver.primal import ramps
from dsvm.solver.records import Solution, history_from_json, history_to_json

VERSION = 5  # the latest; a model is written as the oldest that can hold it


def _solution(fields: dict[str, Any], arrays: dict[str, Array]) -> Solution:
    return Solution(
        support=arrays["support"],
        beta=sparse.csr_array(arrays["beta"]),
        rows=None,
        normals=arrays.get("normals"),
        certified=fields["certified"],
        reason=fields["reason"],
        history=history_from_json(fields),
        ramps=ramps.from_table(arrays["ramps"]) if "ramps" in arrays else None,
        **{name: arrays[name] for name in PER_PROBLEM},
    )


def to_stored(model: Model) -> tuple[dict[str, Any], dict[str, Array]]:
    """All but the support vectors' rows, and a kernel that is a function."""
    solution, vectors = model.solution, model.vectors
    preparation, learnt = model.preparation.to_state()
    arrays = {
        "support": solution.support,
        "beta": solution.beta,
        "normals": solution.normals,
        "ramps": solution.ramps and ramps.as_table(solution.ramps),
        **{name: getattr(solution, name) for name in PER_PROBLEM},
        "classes": model.classes,
        "class_weight": model.class_weight,
        "sigmoids": model.sigmoids,
        "thresholds": model.thresholds,
        "target_scale": model.target_scale,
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
        **history_to_json(solution.history),
    }
    if model.validation:  # in any version: a reader that ignores it still predicts the same
        attributes["validation"] = asdict(model.validation)
        if not model.validation.shortfall:  # which needs version 4
            del attributes["validation"]["shortfall"]
    if model.positive is not None:  # likewise, as are the next
        attributes["positive"] = model.positive
    if model.sampled:
        attributes["sampled"] = asdict(model.sampled)
    if model.recalibration:
        attributes["recalibration"] = asdict(model.recalibration)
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
    if later or model.preparation.schema.arrays or "shortfall" in attributes.get("validation", {}):
        attributes["model_version"] = 4
    if solution.ramps:
        attributes["model_version"] = 5
    return attributes, {name: array for name, array in arrays.items() if array is not None}


def check_version(fields: dict[str, Any], name: object) -> None:
    if fields["model_version"] > VERSION:
        raise StorageError(
            f"{name} has model format {fields['model_version']}, and this dsvm reads up to "
            f"format {VERSION}. Upgrade dsvm."
        )


def from_stored(
    fields: dict[str, Any],
    arrays: dict[str, Array],
    rows: Block | Stream | None,
    kernel: KernelFunction | None,
) -> Model:
    """`rows` are the support vectors."""
    given, count = fields["parameters"], len(arrays["support"])
    parameters = Parameters.from_json({**given, "kernel": kernel or given["kernel"]})
    vectors = None if rows is None else Vectors(rows, count, **fields["vectors"])
    validation = dict(fields.get("validation", {}))
    of_first = validation.pop("of_first", False)  # how version 4 names the first class as positive
    return Model(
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
        compression=Compression(**fields["compression"]) if "compression" in fields else None,
        validation=Validation(**validation) if validation else None,
        positive=0 if of_first else fields.get("positive"),
        sampled=Whole(**fields["sampled"]) if "sampled" in fields else None,
        recalibration=Recalibration(**fields["recalibration"])
        if "recalibration" in fields
        else None,
        tolerance=fields.get("tolerance"),
        thresholds=arrays.get("thresholds"),
        target_scale=arrays.get("target_scale"),
        parts=tuple((digest, rows) for digest, rows in fields.get("parts", ())),
    )
