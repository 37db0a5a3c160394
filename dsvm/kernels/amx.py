"""Float32 dot products on Intel's matrix unit (AMX), which multiplies only bfloat16.

Each value is split into two bfloat16 halves, x = high + low, and x.z is summed in float32 from
high.high, high.low and low.high. A product then errs by about 2^-18 of itself. Those errors are
independent, so over many columns of like size they cancel to about what float32 loses anyway.

The unit works on slabs of 16 lines of 16 pairs of halves. Packed rows are kept as such slabs, the
high one before the low one. A right slab has a row on each line, and a left one in each lane.
"""

import ctypes
import sys
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from dsvm.arrays import Array
from dsvm.kernels.jit import inner, jit
from dsvm.kernels.simd import FEATURES, Memory, aligned, intrinsic

BAND = COLUMNS = 32  # right rows, and columns, that are multiplied at once
LEAST_COLUMNS = 64  # with fewer, the kernel function costs more than the products
# Of a product, against a row's squared norm: what about 20 independent columns give. An RBF value
# errs by 3 x 2^-24 over 64 columns, and by 0.8 x 2^-24 over 784.
_MOST_ERROR = 12 * 2.0**-24
DIAGONAL_BIAS = 16  # times float32's rounding: in a row's product with itself, low.low adds up
_LINES, _SLAB = 16, 256  # of a slab, and its pairs
_STRETCH = 32  # blocks of columns, whose part of the panel stays in the second cache
_LEFT_ROWS = 128  # of a float32 panel, on processors that have the unit
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18  # of Linux on x86-64
# Palette 1, with eight registers of 16 lines of 64 bytes.
_SHAPES = bytes([1, *[0] * 15, *[64, 0] * 8, *[0] * 16, *[_LINES] * 8, *[0] * 8])
_BYTE, _LONG = ir.IntType(8), ir.IntType(64)
u64: Any = np.uint64
u32: Any = np.uint32


@cache
def usable() -> bool:
    """Whether the processor has the unit, and Linux lets this process use it."""
    if sys.platform != "linux" or "+amx-bf16" not in FEATURES or "+avx512f" not in FEATURES:
        return False
    arguments = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))
    return bool(ctypes.CDLL(None).syscall(*arguments) == 0)


def padded(count: int) -> int:
    return -(-count // COLUMNS) * COLUMNS


def suits(sample: Array) -> bool:
    """Whether the errors cancel in these centred rows. Repeated or dominant columns prevent it."""
    if sample.shape[1] < LEAST_COLUMNS or not 0 < (top := np.abs(sample).max()) < np.inf:
        return False
    rows = (sample / top).astype(np.float32)
    kept = ((rows.view(np.uint32) + 0x40) & 0xFFFFFF80).view(np.float32)  # two halves hold 17 bits
    errors, norm = (rows - kept) @ rows.T, np.square(rows).sum() / len(rows)
    return bool(errors.std() < _MOST_ERROR * norm)


def split_rows(values: Array, rows: int, width: int) -> Array:
    """The slabs of float32 rows: bands x blocks of columns x 2 groups of rows x 2 halves."""
    halves = aligned(padded(rows) * padded(width), np.float32)
    halves[:] = 0
    _split_rows(values, rows, width, halves.view(np.uint16))
    return halves


@inner
def _halves(value: Any) -> tuple[Any, Any]:
    """Each in the upper 16 bits."""
    high = u32((np.float32(value).view(u32) + u32(0x8000)) & u32(0xFFFF0000))
    low = np.float32(value - high.view(np.float32)).view(u32)
    return high, u32((low + u32(0x8000)) & u32(0xFFFF0000))


@jit
def _split_rows(values: Array, rows: int, width: int, out: Array) -> None:
    blocks = -(-width // COLUMNS)
    for row in range(rows):
        for block in range(blocks):
            slab = 4 * (row // BAND * blocks + block) + 2 * (row // _LINES % 2)
            to = u64(2 * slab * _SLAB + row % _LINES * COLUMNS)
            at = u64(row * width + block * COLUMNS)
            for c in range(u64(min(COLUMNS, width - block * COLUMNS))):
                high, low = _halves(values[at + c])
                out[to + c], out[to + u64(2 * _SLAB) + c] = high >> 16, low >> 16


@inner
def split_panel(panel: Array, width: int, spare: Array) -> None:
    """Turn a panel into slabs where it lies: blocks of columns x groups of rows x 2 halves."""
    out, size = panel.view(np.uint32), u64(COLUMNS * _LEFT_ROWS)
    for block in range(0, width * _LEFT_ROWS, COLUMNS * _LEFT_ROWS):
        for k in range(size):
            spare[k] = panel[u64(block) + k] if block + np.int64(k) < width * _LEFT_ROWS else 0
        for pair in range(_LINES):
            for group in range(_LEFT_ROWS // _LINES):
                at = u64(2 * pair * _LEFT_ROWS + group * _LINES)
                to = u64(block + 2 * group * _SLAB + pair * _LINES)
                for i in range(u64(_LINES)):
                    even, odd = _halves(spare[at + i]), _halves(spare[at + u64(_LEFT_ROWS) + i])
                    out[to + i] = (even[0] >> 16) | odd[0]
                    out[to + u64(_SLAB) + i] = (even[1] >> 16) | odd[1]


@inner
def dots(panel: Array, halves: Array, width: int, first: int, count: int, tile: Array) -> None:
    """tile[j, i] = right row `first + j` . left row i, for whole bands."""
    blocks = -(-width // COLUMNS)
    stretch = -(-blocks // -(-blocks // _STRETCH))
    for start in range(0, blocks, stretch):
        for j in range(0, count, BAND):
            right = (first + j) // BAND * blocks
            for i in range(0, _LEFT_ROWS, 2 * _LINES):
                if start:
                    _load(tile, j * _LEFT_ROWS + i)
                else:
                    _clear()
                for block in range(start, min(blocks, start + stretch)):
                    left = (block * _LEFT_ROWS + i) * COLUMNS
                    _multiply(halves, (right + block) * 4 * _SLAB, panel, left)
                _store(tile, j * _LEFT_ROWS + i)


def _emit(builder: Any, name: str, *args: Any) -> None:
    """Plain numbers name registers: 0 to 3 hold sums, 4 and 5 right slabs, 6 and 7 left ones."""
    values = [_BYTE(arg) if isinstance(arg, int) else arg for arg in args]
    declared = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    builder.call(
        cgutils.get_or_insert_function(builder.module, declared, f"llvm.x86.{name}"), values
    )


@intrinsic
def begin(_: Any) -> Any:
    """Shape this thread's registers, which any other library may have shaped otherwise."""

    def codegen(context: Any, builder: Any, *_: Any) -> None:
        shapes = context.insert_const_bytes(builder.module, _SHAPES, "amx_shapes")
        _emit(builder, "ldtilecfg", shapes)

    return types.void(), codegen


@intrinsic
def end(_: Any) -> Any:
    """Spares the system 8 kB of state at each change of threads."""
    return types.void(), lambda context, builder, *_: _emit(builder, "tilerelease")


@intrinsic
def _clear(_: Any) -> Any:
    def codegen(context: Any, builder: Any, *_: Any) -> None:
        for register in range(4):
            _emit(builder, "tilezero", register)

    return types.void(), codegen


@intrinsic
def _multiply(_: Any, right: Any, right_at: Any, left: Any, left_at: Any) -> Any:
    """Add one block of columns to the sums of 32 x 32 rows: eight loads serve twelve products."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def load(register: int, half: int) -> None:
            side, group = divmod(register - 4, 2)
            slabs = Memory(context, builder, signature.args[2 * side], args[2 * side])
            slab = slabs.pointer(_BYTE, args[2 * side + 1], (2 * group + half) * _SLAB)
            _emit(builder, "tileloadd64", register, slab, _LONG(64))

        held: dict[int, int] = {}
        for halves in (0, 1), (0, 0), (1, 0):
            for j, i in (0, 0), (0, 1), (1, 0), (1, 1):
                for register, half in zip((4 + j, 6 + i), halves, strict=True):
                    if held.get(register) != half:
                        load(register, half)
                        held[register] = half
                _emit(builder, "tdpbf16ps", 2 * j + i, 4 + j, 6 + i)

    return types.void(right, types.intp, left, types.intp), codegen


def _mover(instruction: str) -> Any:
    """Between the sums' registers and a tile."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        tile = Memory(context, builder, signature.args[0], args[0])
        for register in range(4):
            j, i = divmod(register, 2)
            place = tile.pointer(_BYTE, args[1], (j * _LEFT_ROWS + i) * _LINES)
            _emit(builder, instruction, register, place, _LONG(4 * _LEFT_ROWS))

    return intrinsic(lambda _, tile, at: (types.void(tile, types.intp), codegen))


_load, _store = _mover("tileloadd64"), _mover("tilestored64")
