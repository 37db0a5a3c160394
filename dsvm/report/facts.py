"""What a data set, a model or a folder of checkpoints holds, as plain values."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.columns.labels import label_text
from dsvm.errors import InputError
from dsvm.ingestion.data import Data
from dsvm.inputs.sources import DataSource
from dsvm.model.fitted import Model
from dsvm.model.parameters import CALLABLE, parameters_in_use
from dsvm.stores import checkpoints, models
from dsvm.stores.batches import batches_of
from dsvm.stores.dataset import Dataset
from dsvm.stores.location import Location
from dsvm.stores.manifest import Manifest, kind_at

Facts = dict[str, Any]

_LEAST_MEMORY = 1  # a model that is loaded within this leaves its support vectors in the store


def one_or_each(values: Array) -> float | list[float]:
    return float(values[0]) if len(values) == 1 else values.tolist()


def of_model(model: Model) -> Facts:
    solution, schema = model.solution, model.preparation.schema
    values = {
        "scale_target": None,
        **model.parameters.to_json(),
        "gamma": model.kernel.gamma,
        "sigma": None,
    }
    last = solution.history[-1] if solution.history else None
    facts = {
        "parameters": {name: values[name] for name in parameters_in_use(model.parameters)},
        "rows": model.rows,
        "sample_of_rows": model.sampled and model.sampled.of_rows,
        "seconds_for_all_rows": model.sampled and model.sampled.seconds,
        "features": schema.width,
        "coded_features": None
        if model.preparation.width == schema.width
        else model.preparation.width,
        "target": schema.target,
        "classes": model.classes,
        "positive": model.positive_label,
        "support_vectors": solution.support_count,
        "on_margin": int(solution.free.sum()),
        "at_bound": int(solution.bound.sum()),
        "intercept": one_or_each(model.intercepts),
        "margin": one_or_each(model.margins),
        "objective": one_or_each(solution.objective),
        "kkt_gap": float(solution.gap.max()),
        "certified": bool(solution.certified),
        "converged": model.converged,
        "stopped_by": None if model.converged else solution.reason,
        "rounds": last.number if last else 0,
        "seconds": last.seconds if last else 0.0,
    }
    if model.thresholds is not None:
        facts["threshold"] = one_or_each(model.thresholds)
        if (probabilities := model.threshold_probabilities) is not None:
            facts["threshold_probability"] = one_or_each(probabilities)
        facts["threshold_rule"] = model.recalibration and model.recalibration.rule
    if model.validation:
        facts["validation"] = asdict(model.validation)
    if model.compression:
        of_fit = dict.fromkeys(("on_margin", "at_bound", "stopped_by", "rounds", "seconds"))
        facts |= {**of_fit, "compression": asdict(model.compression)}
    return facts


def in_words(facts: Facts) -> Facts:
    """Those that would be misread as JSON has them: labels, and counts of different things."""
    words: Facts = {}
    if facts.get("classes") is not None:
        words["classes"] = [*map(label_text, np.asarray(facts["classes"]).tolist())]
    if facts.get("positive") is not None:
        words["positive"] = label_text(np.asarray(facts["positive"]).tolist())
    for name in "parameters", "best":
        weights = (facts.get(name) or {}).get("class_weight")
        if isinstance(weights, list | tuple | dict):
            pairs = (f"{label_text(label)}: {it:g}" for label, it in dict(weights).items())
            words[name] = {**facts[name], "class_weight": f"({', '.join(pairs)})"}
    if isinstance(facts.get("objective"), list) and facts.get("on_margin") is not None:
        words["support_vectors"] = f"{facts['support_vectors']:,} rows"
        for name in "on_margin", "at_bound":
            words[name] = f"{facts[name]:,} multipliers, over {len(facts['objective']):,} problems"
    return words


def of_data(source: DataSource) -> Facts:
    shape, schema = source.shape, source.schema
    first = source.part(0, 1).read()
    batches = batches_of(source.manifest) if isinstance(source, Dataset) else []
    return {
        "rows": shape.rows,
        "features": shape.columns,
        "sparse": shape.sparse,
        "type": str(source.dtype),
        "bytes_in_memory": round(shape.rows * shape.row_bytes),
        "labels": source.has_labels,
        "target": schema.target,
        "weights": first.weight is not None,
        "aside": list(first.aside),
        "identity": source.identity,
        "batches": [{"name": batch.name, "rows": batch.rows} for batch in batches],
        "columns": [
            {"name": it.name, "kind": it.kind, "categories": it.in_use}
            for it in schema.columns or ()
        ],
    }


def of_checkpoint(location: Location) -> Facts:
    attributes = Manifest.open(location, checkpoints.KIND).attributes
    history = attributes["state"]["history"]
    last = history[-1] if history else {}
    return {
        "path": str(location),
        "rounds": last.get("number", 0),
        "seconds": attributes["state"]["seconds"],
        "kkt_gap": last.get("gap"),
        "objective": last.get("objective"),
        "support_vectors": last.get("support"),
        "key": {name: json.loads(value) for name, value in attributes["key"].items()},
    }


def of_path(data: Data) -> Facts:
    """Of whatever lies at the one path of `data`."""
    location = Location(data.paths[0], data.options.storage_options)
    kind = kind_at(location)
    if kind == models.KIND:
        return {"kind": kind, **of_model(unloaded(location))}
    if kind not in (None, "dataset", checkpoints.KIND):
        return {"kind": kind}
    if fits := _checkpoints_at(location):
        return {"kind": checkpoints.KIND, "fits": [of_checkpoint(fit) for fit in fits]}
    if data.store is None:
        found = "does not exist" if location.names() is None else "is no store"
        raise InputError(
            f"{location} {found}. Give a data store, a model or a folder of checkpoints; "
            "`dsvm ingest` describes raw files as it reads them."
        )
    return {"kind": "dataset", **of_data(data.store)}


def unloaded(location: Location) -> Model:
    """Enough of a model to describe it. A Python kernel is never called, so any function serves."""
    kernel = Manifest.open(location, models.KIND).attributes["parameters"]["kernel"]
    function = np.dot if kernel == CALLABLE else None
    return models.load_model(location, _LEAST_MEMORY, function, checked=False)


def _checkpoints_at(location: Location) -> list[Location]:
    inside = (location / name for name in location.names() or () if name.startswith("fit-"))
    return [
        each
        for each in (location, *inside)
        if kind_at(each) == checkpoints.KIND and Manifest.is_committed(each)
    ]
