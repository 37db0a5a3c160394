"""LIBSVM's model file, and the range file of its `svm-scale`."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from dsvm.errors import InputError
from dsvm.model.fitted import Model
from dsvm.model.layout import layout_of
from dsvm.model.parameters import parameters_in_use
from dsvm.stores.location import Location
from dsvm.stores.whole import suffixed, whole_file

log = logging.getLogger("dsvm")

_TYPES = {
    "classify": "c_svc",
    "nu-classify": "nu_svc",
    "regress": "epsilon_svr",
    "nu-regress": "nu_svr",
    "one-class": "one_class",
}
_KERNELS = {
    "linear": "linear",
    "poly": "polynomial",
    "rbf": "rbf",
    "sigmoid": "sigmoid",
    "precomputed": "precomputed",
}


def write(model: Model, location: Location) -> list[Location]:
    """Returns the files written."""
    model.require_one_target("a LIBSVM model file")
    if reason := _obstacle(model):
        raise InputError(
            f"A LIBSVM model file cannot express this model: {reason}, or export to scikit-learn."
        )
    model, written = model.shifted().expanded(), [location]
    with whole_file(location) as file:
        file.writelines(f"{line}\n".encode() for line in _lines(model))
        if model.preparation.scale:
            written.append(suffixed(location, ".range"))
            with whole_file(written[1]) as ranges:
                ranges.writelines(f"{line}\n".encode() for line in _range_lines(model))
            log.warning(
                "The model takes scaled rows: pass them through svm-scale -r %s.", written[1]
            )
    return written


def _obstacle(model: Model) -> str | None:
    preparation = model.preparation
    labels = [] if model.classes is None else model.classes.tolist()
    categories = [it.name for it in preparation.schema.columns or () if it.kind == "category"]
    if model.kernel.name not in _KERNELS:
        return f"LIBSVM has no {model.kernel.name} kernel. Train with another"
    if model.scheme == "ovr":
        return "it is one-vs-rest, and LIBSVM knows only one-vs-one. Train with --multiclass ovo"
    if model.scheme == "ovo" and model.parameters.break_ties:
        return "LIBSVM gives tied votes to the first class. Set break_ties=False"
    for label in labels:
        if not isinstance(label, int | float) or abs(label) >= 2**31:
            return f"its labels are 32-bit integers, and here one is {label!r}. Number the classes"
    if categories:
        return f'it cannot code the categories of "{categories[0]}". Code them as numbers'
    if preparation.missing == "median":
        return "it cannot fill gaps. Fill them before training"
    if preparation.scale == "unit":
        return "svm-scale cannot scale rows to length 1. Scale them before training"
    if preparation.scale and preparation.schema.index_base == 0:
        return "svm-scale passes over index 0. Number the indices from 1"
    return None


def _lines(model: Model) -> Iterator[str]:
    layout, kernel = layout_of(model, for_libsvm=True), model.kernel
    sign = -1 if model.scheme == "binary" else 1  # LIBSVM's first class is the positive one
    yield f"svm_type {_TYPES[model.parameters.task]}"
    yield f"kernel_type {_KERNELS[kernel.name]}"
    for name in ("degree", "gamma", "coef0"):
        if name in parameters_in_use(model.parameters):
            yield f"{name} {getattr(kernel, name)}"
    yield f"nr_class {2 if model.classes is None else len(model.classes)}"
    yield f"total_sv {len(layout.order)}"
    yield f"rho {_numbers(-sign * layout.intercepts)}"
    if model.classes is not None:
        yield f"label {_numbers(model.classes.astype(np.int64))}"
        if model.sigmoids is not None:
            yield f"probA {_numbers(model.sigmoids[:, 0])}"
            yield f"probB {_numbers(sign * model.sigmoids[:, 1])}"
        yield f"nr_sv {_numbers(layout.counts)}"
    yield "SV"
    coefficients = sign * layout.coefficients.toarray().T
    for own, vector in zip(coefficients, _vectors(model, layout.order), strict=True):
        yield f"{_numbers(own)} {vector}"


def _vectors(model: Model, order: Iterable[int]) -> Iterator[str]:
    if model.vectors is None:
        yield from (f"0:{model.solution.support[at] + 1}" for at in order)
        return
    rows, base = sparse.csr_array(model.vectors.whole()), model.preparation.schema.index_base
    for at in order:
        cut = slice(*rows.indptr[at : at + 2])
        indices = rows.indices[cut] + (1 if base is None else base)
        yield " ".join(map("{}:{}".format, indices.tolist(), rows.data[cut].tolist()))


def _range_lines(model: Model) -> Iterator[str]:
    """svm-scale maps each column's two given values to 0 and 1."""
    affine = model.preparation.affine()
    assert affine is not None
    factor, offset = affine
    yield "x\n0 1"
    for index, ends in enumerate(np.column_stack([-offset / factor, (1 - offset) / factor]), 1):
        yield f"{index} {_numbers(ends)}"


def _numbers(values: Any) -> str:
    return " ".join(map(str, values.tolist()))
