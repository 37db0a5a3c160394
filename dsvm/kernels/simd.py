"""A vector type for compiled code, so that the hot loops keep their sums in registers.

A vector spans several machine registers; LLVM lowers it to whatever the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # its callers leave out the first argument


def _features() -> str:
    """Of the processor that Numba compiles for."""
    features = config.CPU_FEATURES  # type: ignore[attr-defined]
    return str(binding.get_host_cpu_features().flatten() if features is None else features)


# Six vectors must fit the register file with room to spare: see `tiles._dense_dots`.
VECTOR_BYTES = 4 * 64 if "+avx512f" in _features() else 64
SQUARE = 8  # rows and columns that are transposed at once
_I32 = ir.IntType(32)


def lanes_of(dtype: Any) -> int:
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def aligned(size: int, dtype: Any) -> Any:
    """An empty flat array on a cache line's border: loads that straddle two cost double."""
    raw = np.empty(size * np.dtype(dtype).itemsize + 64, np.uint8)
    skip = -raw.__array_interface__["data"][0] % 64
    return raw[skip : skip + len(raw) - 64].view(dtype)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.bits = dtype.bitwidth
        self.lanes = VECTOR_BYTES * 8 // self.bits
        self.floats = ir.VectorType(
            ir.FloatType() if self.bits == 32 else ir.DoubleType(), self.lanes
        )
        self.integers = ir.VectorType(ir.IntType(self.bits), self.lanes)
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.floats)


def _spread(builder: Any, kind: Any, scalar: Any) -> Any:
    one = builder.insert_element(kind(ir.Undefined), scalar, _I32(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_I32, kind.count)(None))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = args[-1].type
    element = {"float": "f32", "double": "f64"}.get(str(kind.element), str(kind.element))
    declared = ir.FunctionType(result, [arg.type for arg in args])
    name = f"llvm.{name}.v{kind.count}{element}"
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, name), args)


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """Signature and code of `emit(builder, vector, *args)`; scalars are spread over all lanes."""
    vector = next(kind for kind in kinds if isinstance(kind, Vector))

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        spread = [
            arg
            if isinstance(kind, Vector)
            else _spread(builder, vector.floats, context.cast(builder, arg, kind, vector.dtype))
            for arg, kind in zip(args, signature.args, strict=True)
        ]
        return emit(builder, vector, *spread)

    return vector(*kinds), codegen


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: _lanewise(emit, a, b))


def _pick(builder: Any, comparison: str, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _fma(builder: Any, vector: Vector, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, "fmuladd", vector.floats, a, b, c)


def _overload(symbol: Any, instruction: str) -> None:
    apply = _binary(lambda builder, _, a, b: getattr(builder, instruction)(a, b))

    def implementation(a: Any, b: Any) -> Any:
        return apply(a, b)

    @overload(symbol, jit_options={"forceinline": True})
    def _(a: Any, b: Any) -> Any:
        return implementation if isinstance(a, Vector) or isinstance(b, Vector) else None


_overload(operator.add, "fadd")
_overload(operator.sub, "fsub")
_overload(operator.mul, "fmul")
_overload(operator.truediv, "fdiv")
maximum = _binary(lambda builder, _, a, b: _pick(builder, ">", a, b))
minimum = _binary(lambda builder, _, a, b: _pick(builder, "<", a, b))


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c."""
    return _lanewise(_fma, a, b, c)


@intrinsic
def absolute(_: Any, a: Any) -> Any:
    return _lanewise(lambda builder, vector, x: _call(builder, "fabs", vector.floats, x), a)


def _exp2_series(degree: int) -> list[float]:
    """Coefficients, highest first, of 2^f on [-1/2, 1/2]; exact at f = 0."""
    nodes = np.cos((np.arange(degree + degree % 2) + 0.5) * math.pi / (degree + degree % 2)) / 2
    return [*np.polyfit(nodes, np.expm1(nodes * math.log(2)) / nodes, degree - 1), 1.0]


@intrinsic
def exp2(_: Any, a: Any) -> Any:
    """2^a to a few units in the last place, for a below 100. It stops short of slow subnormals."""

    def emit(builder: Any, vector: Vector, x: Any) -> Any:
        mantissa, degree, floor = (23, 6, -80.0) if vector.bits == 32 else (52, 11, -500.0)
        x = _pick(builder, ">", vector.floats(floor), x)
        # Adding this rounds to a whole number, which then lies in the lowest bits.
        shifter = vector.floats(1.5 * 2.0**mantissa)
        whole = builder.fadd(x, shifter)
        fraction = builder.fsub(x, builder.fsub(whole, shifter))
        series, *rest = (vector.floats(float(term)) for term in _exp2_series(degree))
        for term in rest:
            series = _fma(builder, vector, series, fraction, term)
        exponent = builder.shl(builder.bitcast(whole, vector.integers), vector.integers(mantissa))
        bits = builder.add(builder.bitcast(series, vector.integers), exponent)
        return builder.bitcast(bits, vector.floats)

    return _lanewise(emit, a)


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """How many of the array's elements one vector holds."""
    count = Vector(array.dtype).lanes
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def fill(_: Any, array: Any, value: Any) -> Any:
    """A vector of the array's element type, with `value` in every lane."""
    vector = Vector(array.dtype)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalar = context.cast(builder, args[1], signature.args[1], vector.dtype)
        return _spread(builder, vector.floats, scalar)

    return vector(array, value), codegen


class Memory:
    """A contiguous array among an intrinsic's arguments. Places are sums of offsets into it."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any) -> None:
        self._builder, self._data = builder, context.make_array(kind)(context, builder, array).data
        self._element = context.get_data_type(kind.dtype)

    def pointer(self, kind: Any, *offsets: Any) -> Any:
        place = self._data
        for offset in offsets:
            place = self._builder.gep(place, [_I32(offset) if isinstance(offset, int) else offset])
        return self._builder.bitcast(place, kind.as_pointer())

    def read(self, count: int, *offsets: Any) -> Any:
        kind = ir.VectorType(self._element, count)
        return self._builder.load(self.pointer(kind, *offsets), align=4, typ=kind)

    def write(self, vector: Any, *offsets: Any) -> None:
        """Rounded to the array's type."""
        kind = ir.VectorType(self._element, vector.type.count)
        rounded = self._builder.fptrunc(vector, kind)
        self._builder.store(rounded, self.pointer(kind, *offsets), align=4)


def _loading(array: Any, vector: Vector) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = Memory(context, builder, array, args[0]).read(vector.lanes, args[1])
        return builder.fpext(values, vector.floats)

    return vector(array, types.intp), codegen


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The vector that starts `offset` elements into a contiguous array."""
    return _loading(array, Vector(array.dtype))


@intrinsic
def load_double(_: Any, array: Any, offset: Any) -> Any:
    """`load`, of as many elements as a float64 vector holds."""
    return _loading(array, Vector(types.float64))


@intrinsic
def load_first(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """`load_double`, with zeros in place of all but the first `count`, which are not read."""
    vector = Vector(types.float64)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(context.get_data_type(array.dtype), vector.lanes)
        places = ir.VectorType(_I32, vector.lanes)
        end = _spread(builder, places, builder.trunc(args[2], _I32))
        mask = builder.icmp_signed("<", places(list(range(vector.lanes))), end)
        given = Memory(context, builder, array, args[0]).pointer(kind, args[1]), _I32(4), mask
        return builder.fpext(_call(builder, "masked.load", kind, *given, kind(None)), vector.floats)

    return vector(array, types.intp, types.intp), codegen


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        Memory(context, builder, array, args[0]).write(args[2], args[1])

    return types.void(array, types.intp, value), codegen


@intrinsic
def transpose_square(
    _: Any, source: Any, starts: Any, centre: Any, scale: Any, column: Any, panel: Any, lane: Any
) -> Any:
    """panel[c, i] = (source[starts[i] + c] - centre[c]) scale, computed in float64.

    c runs over SQUARE columns from `column`, and i from `lane`. A panel's line is two vectors.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values, firsts, middle, out = (
            Memory(context, builder, signature.args[at], args[at]) for at in (0, 1, 2, 5)
        )
        column, lane, lines = args[4], args[6], []
        offsets = middle.read(SQUARE, column)
        scales = _spread(builder, offsets.type, args[3])
        for i in range(SQUARE):
            start = builder.extract_element(firsts.read(1, lane, i), _I32(0))
            row = builder.fpext(values.read(SQUARE, start, column), offsets.type)
            lines.append(builder.fmul(builder.fsub(row, offsets), scales))
        half = SQUARE // 2
        zips = [[at + k // 2 + k % 2 * SQUARE for k in range(SQUARE)] for at in (0, half)]
        for _ in range(SQUARE.bit_length() - 1):  # so many perfect shuffles are a transpose
            lines = [
                builder.shuffle_vector(a, b, ir.VectorType(_I32, SQUARE)(mask))
                for a, b in zip(lines[:half], lines[half:], strict=True)
                for mask in zips
            ]
        length = 2 * Vector(panel.dtype).lanes
        for c, line in enumerate(lines):
            out.write(line, builder.mul(column, column.type(length)), lane, c * length)

    return types.void(source, starts, centre, types.float64, types.intp, panel, types.intp), codegen


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading a vector into the second cache. It may lie beyond the array."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = Memory(context, builder, array, args[0]).pointer(ir.IntType(8), args[1])
        declared = ir.FunctionType(ir.VoidType(), [first.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        for line in range(0, VECTOR_BYTES, 64):
            builder.call(function, [builder.gep(first, [_I32(line)]), _I32(0), _I32(2), _I32(1)])

    return types.void(array, types.intp), codegen


# Finding a maximum and its place at once: a positive float orders as its bits do, so with the
# place written over the lowest bits of the score, an integer maximum finds both.
PLACE_BITS = 14


@intrinsic
def keep_best(_: Any, best: Any, scores: Any, offset: Any) -> Any:
    """The lanewise better of `best` and `scores`, whose first lane has the place `offset`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = best.integers
        first = _spread(builder, kind, builder.trunc(args[2], kind.element))
        places = builder.or_(first, kind(list(range(best.lanes))))
        new = builder.and_(builder.bitcast(args[1], kind), kind(-(1 << PLACE_BITS)))
        new, old = builder.or_(new, places), builder.bitcast(args[0], kind)
        better = builder.select(builder.icmp_signed(">", new, old), new, old)
        return builder.bitcast(better, best.floats)

    return best(best, scores, types.intp), codegen


@intrinsic
def best_place(_: Any, best: Any) -> Any:
    """The place of the highest score that `keep_best` saw, provided that it was positive."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = best.integers.element
        top = _call(builder, "vector.reduce.smax", element, builder.bitcast(args[0], best.integers))
        return builder.zext(builder.and_(top, element((1 << PLACE_BITS) - 1)), ir.IntType(64))

    return types.intp(best), codegen


def _reduction(join: Callable[..., Any]) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        while (half := value.type.count // 2) >= 1:
            masks = (ir.VectorType(_I32, half)(list(range(at, at + half))) for at in (0, half))
            value = join(builder, *(builder.shuffle_vector(value, value, m) for m in masks))
        return builder.extract_element(value, _I32(0))

    return intrinsic(lambda _, a: (a.dtype(a), codegen))


largest = _reduction(lambda builder, a, b: _pick(builder, ">", a, b))
smallest = _reduction(lambda builder, a, b: _pick(builder, "<", a, b))
total = _reduction(lambda builder, a, b: builder.fadd(a, b))
