"""An ONNX model, from raw columns to labels and probabilities.

All of it is float64. ONNX's own SVM operators are float32, which is too little for columns with
large offsets, or for multipliers as large as C.
"""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.budget import format_bytes
from dsvm.errors import InputError
from dsvm.kernels.functions import TERMWISE, Kernel
from dsvm.kernels.tiles import TINY
from dsvm.model.classes import pairs, signs
from dsvm.model.fitted import Model
from dsvm.model.parameters import CALLABLE
from dsvm.model.probabilities import SURE
from dsvm.stores.location import Location
from dsvm.stores.whole import whole_file

try:
    from dsvm.export.onnx_graph import OnnxGraph, Tensor
    from dsvm.export.onnx_inputs import prepared
except ModuleNotFoundError as error:
    raise InputError(f"The ONNX export needs {error.name}: pip install 'dsvm[onnx]'.") from error

_MOST_BYTES = 2 * 10**9  # of numbers; a protocol buffer ends at 2 GiB
_NEGATIVE = "a value is negative, and this kernel takes only counts, shares or bits"
_OVERFLOW = "dsvm: the kernel overflows on a row that lies far outside the training data"


def write(model: Model, location: Location) -> list[Location]:
    """Returns the files written."""
    if reason := _obstacle(model):
        raise InputError(f"An ONNX file cannot express this model: {reason}.")
    content = _convert(model).SerializeToString()
    with whole_file(location) as file:
        file.write(content)
    return [location]


def _obstacle(model: Model) -> str | None:
    columns = model.preparation.schema.columns or ()
    vectors, width = len(model.solution.support), model.preparation.width
    numbers = {"linear": model.problems * width, "precomputed": model.problems * vectors}
    size = 8 * numbers.get(model.kernel.name, vectors * (width + model.problems))
    if model.kernel.name == CALLABLE:
        return "its kernel is a Python function. Train with a named kernel"
    if model.classes is not None and _labels(model.classes) is None:
        return f"it has no type for labels such as {model.classes[0]!r}. Make them text or numbers"
    if any(it.kind != "number" for it in columns) and not all(it.name for it in columns):
        return "each column is an input, and one has no name. Name it, or drop it"
    if size > _MOST_BYTES:
        return (
            f"its vectors and coefficients take {format_bytes(size)} as dense numbers, and a file "
            f"holds {format_bytes(_MOST_BYTES)}. Compress the model, or export to scikit-learn"
        )
    return None


def _labels(classes: Array) -> Array | None:
    labels = classes.tolist()
    if classes.dtype.kind in "OUT" and all(isinstance(label, str) for label in labels):
        return np.array(labels, object)
    typed = np.array(labels, None if classes.dtype == object else classes.dtype.newbyteorder("="))
    return typed if typed.dtype.kind in "biuf" else None


def _convert(model: Model) -> Any:
    graph, properties = OnnxGraph(), {"task": model.parameters.task}
    x, unseen = prepared(graph, model.preparation)
    decisions = graph.finite(_sums(model, x), _OVERFLOW) + model.intercepts
    each = [model.problems] if model.targets else []  # the columns of a result
    cuts = np.zeros(model.problems) if model.thresholds is None else model.thresholds
    if model.parameters.regresses:
        graph.output("value", decisions if each else decisions.take(0, axis=1), float, *each)
    elif model.classes is None:
        for new in unseen:  # as in `Model.decide`
            decisions = new.where(decisions.op("Min", model.intercepts), decisions)
        graph.output(
            "label", (decisions - cuts).take(0, axis=1).op("Less", 0.0).where(-1, 1), np.int64
        )
        graph.output("score", decisions.take(0, axis=1), float)
    else:
        labels = _labels(model.classes)
        assert labels is not None
        winners = _winners(model, decisions - cuts, len(labels))
        graph.output("label", graph.node("Gather", labels, winners), labels.dtype, *each)
        if model.sigmoids is not None:
            odds = decisions * -model.sigmoids[:, 0] - model.sigmoids[:, 1]
            found = _probabilities(model, odds, len(labels))
            graph.output("probabilities", found, float, *(each or [len(labels)]))
        properties["classes"] = json.dumps(labels.tolist())
    if names := model.preparation.schema.names:
        properties["columns"] = json.dumps(names)
    if model.targets:
        properties["targets"] = json.dumps(model.targets)
    if model.compression:
        properties["compression"] = json.dumps(asdict(model.compression))
    return graph.model(properties)


def _dense(block: Block) -> Array:
    return (block.toarray() if sparse.issparse(block) else block).astype(np.float64, copy=False)


def _sums(model: Model, x: Tensor) -> Tensor:
    """Rows x problems: the decision values, without their intercepts."""
    solution = model.solution
    if solution.normals is not None:
        return x @ (_dense(solution.normals).T / model.divisors)
    if not len(solution.support):
        return x @ np.zeros((model.preparation.width, model.problems))
    beta = _dense(solution.beta).T / model.divisors
    if model.vectors is None:
        return x.take(solution.support.astype(np.int64), axis=1) @ beta
    vectors = _dense(model.vectors.whole())
    row_values = vectors.size if model.kernel.name in TERMWISE else len(vectors)
    if model.parameters.of_counts:
        x = x + x.graph.finite(x.op("Sqrt"), _NEGATIVE) * 0.0
    kernel = _kernel(model.kernel, vectors)
    return x.graph.by_blocks(lambda rows: kernel(rows) @ beta, x, row_values, model.problems)


def _kernel(kernel: Kernel, vectors: Array) -> Callable[[Tensor], Tensor]:
    """K, rows x vectors.

    gamma goes into the vectors: a runtime would fuse a factor with the product, as a float32.
    """
    gamma = float(kernel.gamma)

    def rbf(x: Tensor) -> Tensor:
        centre = vectors.mean(axis=0)  # so that offsets cost no digits
        x, z = x - centre, vectors - centre
        extended = x.graph.joined([x, (x * x).sum(axis=1)], axis=1)
        factors = gamma * np.vstack([2 * z.T, -np.ones(len(z))])
        return (extended @ factors - gamma * (z * z).sum(axis=1)).op("Exp")

    def laplacian(x: Tensor) -> Tensor:
        return ((x.expand(1) - vectors).op("Abs").sum(axis=2, keep=False) * -gamma).op("Exp")

    def chi2(x: Tensor) -> Tensor:
        z = x.graph.constant(vectors)
        apart, together = x.expand(1) - z, (x.expand(1) + z).op("Max", TINY)
        return ((apart * apart / together).sum(axis=2, keep=False) * -gamma).op("Exp")

    def tanimoto(x: Tensor) -> Tensor:
        shared = x.expand(1).op("Min", vectors).sum(axis=2, keep=False)
        return (shared + TINY) / (x.sum(axis=1) + vectors.sum(axis=1) - shared).op("Max", TINY)

    def of_dots(x: Tensor) -> Tensor:
        dots = x @ (gamma * vectors.T) + float(kernel.coef0)
        return dots.op("Pow", float(kernel.degree)) if kernel.name == "poly" else dots.op("Tanh")

    return {it.__name__: it for it in (rbf, laplacian, chi2, tanimoto)}.get(kernel.name, of_dots)


def _winners(model: Model, decisions: Tensor, classes: int) -> Tensor:
    """The index of each row's class, as in `outputs.predictions`."""
    if model.targets:
        return (decisions > 0.0).cast(np.int64)
    if model.scheme == "binary":
        return (decisions.take(0, axis=1) > 0.0).cast(np.int64)
    scores = decisions
    if model.scheme == "ovo":
        sides = signs(classes, "ovo")
        scores = (decisions > 0.0).cast(float) @ sides + np.arange(classes, dtype=float)
        if model.parameters.break_ties:
            confidence = decisions @ sides
            scores = scores + confidence / ((confidence.op("Abs") + 1.0) * 3.0)
    return scores.op("ArgMax", axis=1, keepdims=0)


def _probabilities(model: Model, odds: Tensor, classes: int) -> Tensor:
    """As in `outputs.probabilities`."""
    if model.targets:
        return _log_expit(odds).op("Exp")
    if model.scheme == "binary":
        return _log_expit(odds * [-1.0, 1.0]).op("Exp")
    if model.scheme == "ovr":
        return _log_expit(odds).op("Softmax", axis=1)
    won = _log_expit(odds).op("Exp").op("Max", SURE).op("Min", 1 - SURE)
    return odds.graph.by_blocks(partial(_couple, classes), won, classes**2, classes)


def _log_expit(x: Tensor) -> Tensor:
    return x.op("Min", 0.0) - ((-x.op("Abs")).op("Exp") + 1.0).op("Log")


def _couple(classes: int, won: Tensor) -> Tensor:
    """Solves (Q + 1) p = 1 by Gauss-Jordan. The matrix is positive definite: no row is swapped."""
    graph, (first, second), eye = won.graph, pairs(classes), np.eye(classes)
    places = np.full((classes, classes), 2 * len(first))
    places[first, second], places[second, first] = np.arange(2 * len(first)).reshape(2, -1)
    entries = graph.joined([won, -won + 1.0], axis=1).op("Pad", [0, 0, 0, 1])
    r, transposed = entries.take(places, axis=1), entries.take(places.T, axis=1)
    Q = (r * r).sum(axis=1) * eye - r * transposed
    system = Q.op("Pad", [0, 0, 0, 0, 0, 1]) + 1.0
    for at in range(classes):
        row = system.take([at], axis=1)
        row = row / row.take([at], axis=2)
        system = system - (system.take([at], axis=2) - eye[:, [at]]) * row
    p = system.take(classes, axis=2).op("Max", np.finfo(float).tiny)
    return p / p.sum(axis=1)
