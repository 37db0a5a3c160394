"""From an ONNX graph's inputs to prepared rows: `Preparation.apply`, in ONNX's operators."""

import numpy as np

from dsvm.arrays import Array
from dsvm.columns.preparation import Preparation
from dsvm.columns.schema import Column
from dsvm.export.onnx_graph import ML, OnnxGraph, Tensor
from dsvm.export.spellings import GAPS, codes_by_text

_UNSEEN, _GAP = -1, -2
_NOTES = {"number": "", "date": "days since 1970-01-01"}
_NOT_FINITE = "dsvm: a value is infinite, or empty (NaN) and the model fills no gaps"


def prepared(graph: OnnxGraph, preparation: Preparation) -> tuple[Tensor, list[Tensor]]:
    """The rows; and for each column of categories, rows x 1: whether its value is a new one."""
    columns = preparation.schema.columns or ()
    coded = {at: column for at, column in enumerate(columns) if column.kind == "category"}
    if all(column.kind == "number" for column in columns):
        x = graph.input("X", float, preparation.schema.width)
    else:
        x = graph.joined([_column(graph, column).expand(1) for column in columns], axis=1)
    if preparation.fill is not None:
        x = x.op("IsNaN").where(_floats(preparation.fill), x)
    x = graph.finite(x, _NOT_FINITE)
    unseen = [x.take([at], axis=1).op("Less", 0.0) for at in coded]
    if preparation.centre is not None:
        x = x - _floats(preparation.centre)
    if preparation.factor is not None:
        x = x * _floats(preparation.factor)
    if coded:
        parts = [x.take([at], axis=1) for at in range(len(columns))]
        for at, column in coded.items():
            codes = np.arange(len(column.categories))
            parts[at] = parts[at].cast(np.int64).op("Equal", codes).cast(float)
        x = graph.joined(parts, axis=1)
    if preparation.scale == "unit":
        x = x / _divisor(x.op("Abs").max(axis=1))  # lest the squares overflow
        x = x / _divisor((x * x).sum(axis=1).op("Sqrt"))
    return x, unseen


def _column(graph: OnnxGraph, column: Column) -> Tensor:
    """As it is stored: a category is its index, and a gap is NaN."""
    if column.kind != "category":
        return graph.input(column.name, float, note=_NOTES[column.kind])
    codes = dict.fromkeys(("", *GAPS), _GAP) | codes_by_text(column)
    table = {"keys_strings": list(codes), "values_int64s": list(codes.values())}
    texts = graph.input(column.name, object)
    found = texts.op("LabelEncoder", domain=ML, default_int64=_UNSEEN, **table)
    return found.op("Equal", _GAP).where(np.nan, found.cast(float))


def _floats(values: Array) -> Array:
    return values.astype(np.float64)


def _divisor(sizes: Tensor) -> Tensor:
    return (sizes > 0.0).where(sizes, 1.0)
