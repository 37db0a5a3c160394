"""ONNX graphs, written as arithmetic on tensors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from dsvm import __version__

ML = "ai.onnx.ml"
_OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid(ML, 3)]
_BLOCK_VALUES = 2**20  # of one intermediate tensor: 8 MB


@dataclass(frozen=True)
class Tensor:
    """A value of a graph. The other operand may be a NumPy array or a number."""

    graph: "OnnxGraph"
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.node(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> "Tensor":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.op("Div", other)

    def __matmul__(self, other: Any) -> "Tensor":
        return self.op("MatMul", other)

    def __neg__(self) -> "Tensor":
        return self.op("Neg")

    def __gt__(self, other: Any) -> "Tensor":
        return self.op("Greater", other)

    def where(self, then: Any, otherwise: Any) -> "Tensor":
        return self.op("Where", then, otherwise)

    def cast(self, dtype: Any) -> "Tensor":
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def sum(self, axis: int, keep: bool = True) -> "Tensor":
        return self.op("ReduceSum", [axis], keepdims=int(keep))

    def max(self, axis: int) -> "Tensor":
        return self.op("ReduceMax", [axis])

    def take(self, places: Any, axis: int) -> "Tensor":
        return self.op("Gather", places, axis=axis)

    def expand(self, axis: int) -> "Tensor":
        return self.op("Unsqueeze", [axis])


@dataclass
class OnnxGraph:
    """Nodes go to the innermost body that is being built; constants are shared by all."""

    numbers: Iterator[int] = field(default_factory=count)
    nodes: list[Any] = field(default_factory=list)
    constants: list[TensorProto] = field(default_factory=list)
    inputs: list[Any] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)

    def _name(self, kind: str) -> str:
        return f"dsvm/{kind}/{next(self.numbers)}"

    def constant(self, values: Any) -> Tensor:
        if isinstance(values, Tensor):
            return values
        self.constants.append(numpy_helper.from_array(np.asarray(values), self._name("constant")))
        return Tensor(self, self.constants[-1].name)

    def node(self, kind: str, *operands: Any, **attributes: Any) -> Tensor:
        result, names = self._name(kind), [self.constant(each).name for each in operands]
        self.nodes.append(helper.make_node(kind, names, [result], **{"name": result, **attributes}))
        return Tensor(self, result)

    def input(self, name: str, dtype: Any, *shape: int, note: str = "") -> Tensor:
        self.inputs.append(_declared(name, dtype, ["rows", *shape], note))
        return Tensor(self, name)

    def output(self, name: str, tensor: Tensor, dtype: Any, *shape: int) -> None:
        while name in (each.name for each in self.inputs):
            name += "_"
        self.nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self.outputs.append(_declared(name, dtype, ["rows", *shape]))

    def joined(self, tensors: Sequence[Any], axis: int) -> Tensor:
        return self.node("Concat", *tensors, axis=axis)

    def finite(self, x: Tensor, message: str) -> Tensor:
        """The matrix x, or an error at run time if one of its rows is not finite.

        ONNX has no assertion. A wrong shape fails on every device, and the runtime names the node.
        An index out of range would not: on CUDA it gives zero.
        """
        faulty = (x - x).sum(axis=1).op("IsNaN").cast(float).sum(axis=0, keep=False)
        return x + self.node("Reshape", [0.0], (faulty + 1.0).cast(np.int64), name=message)

    def by_blocks(
        self, function: Callable[[Tensor], Tensor], x: Tensor, row_values: int, columns: int
    ) -> Tensor:
        """`function` of the matrix x, on so few rows at once that each may take `row_values`."""
        rows, width = x.op("Shape", end=1), x.op("Shape", start=1)
        some = rows.op("Max", [1])
        size = some.op("Min", [max(1, _BLOCK_VALUES // max(1, row_values))])
        blocks = (some + size - [1]) / size
        padded = x.op("Pad", self.joined([[0, 0], blocks * size - rows, [0]], axis=0))
        stack = padded.op("Reshape", self.joined([blocks, size, width], axis=0))
        results = stack.op("Scan", body=self._body(function), num_scan_inputs=1)
        return results.op("Reshape", [-1, columns]).op("Slice", [0], rows)

    def _body(self, function: Callable[[Tensor], Tensor]) -> GraphProto:
        outer, self.nodes = self.nodes, []
        block = Tensor(self, self._name("block"))
        result = function(block)
        nodes, self.nodes = self.nodes, outer
        given, made = ([_declared(it.name, float, [None, None])] for it in (block, result))
        return helper.make_graph(nodes, self._name("body"), given, made)

    def model(self, properties: dict[str, str]) -> ModelProto:
        graph = helper.make_graph(self.nodes, "dsvm", self.inputs, self.outputs, self.constants)
        model = helper.make_model_gen_version(
            graph, opset_imports=_OPSETS, producer_name="dsvm", producer_version=__version__
        )
        helper.set_model_props(model, properties)
        return model


def _declared(name: str, dtype: Any, shape: list[Any], note: str = "") -> Any:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, shape, note)
