"""Tiles of 64 cells, and the vector operations that the kernels apply to them.

The operations are generic LLVM, so they compile for any CPU. A tile always has all its lanes
filled, which keeps a cell's arithmetic the same wherever the tile's edges fall.
"""

from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

SIDE = 8
LANES = SIDE * SIDE

kernel = partial(numba.njit, nogil=True, cache=True, error_model="numpy")
inlined = partial(numba.njit, inline="always", error_model="numpy")

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_BITS = ir.VectorType(ir.IntType(1), LANES)


def grid_tiles(ny: int, nx: int, row: int = 0, col: int = 0) -> np.ndarray:
    """Flat cell indices (tile, lane) covering a grid. Edge tiles repeat their outermost cells.

    Tiles start on multiples of SIDE, when the grid's first cell is numbered (row, col).
    """
    rows, cols = (
        np.clip(np.arange(-(-(n + skip) // SIDE) * SIDE) - skip, 0, n - 1)
        for n, skip in ((ny, row % SIDE), (nx, col % SIDE))
    )
    tiles = rows.reshape(-1, 1, SIDE, 1) * nx + cols.reshape(1, -1, 1, SIDE)
    return tiles.reshape(-1, LANES)


def row_tiles(n: int) -> np.ndarray:
    """Row indices (tile, lane) covering a table."""
    return np.minimum(np.arange(-(-n // LANES) * LANES), n - 1).reshape(-1, LANES)


@inlined
def aligned(n: int) -> np.ndarray:
    """Room for n float32 that starts on a cache line."""
    room = np.zeros(n + 16, np.float32)
    skip = (16 - np.int64(room.ctypes.data) // 4 % 16) % 16
    return room[skip : skip + n]


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(array.data, [args[1]])


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_FLOATS(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@intrinsic
def at_most(_: Any, array: Any, start: Any, limit: Any) -> Any:
    """Bit i is set where array[start + i] <= limit; never for NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        where = builder.bitcast(_address(context, builder, signature, args), _FLOATS.as_pointer())
        bits = builder.fcmp_ordered("<=", builder.load(where, align=4), _splat(builder, args[2]))
        return builder.bitcast(bits, ir.IntType(LANES))

    return types.uint64(array, types.uint64, types.float32), generate


@intrinsic
def put(_: Any, array: Any, start: Any, mask: Any, value: Any) -> Any:
    """Set array[start + i] = value for each bit i of the mask."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        where = builder.bitcast(_address(context, builder, signature, args), _FLOATS.as_pointer())
        mask, old = builder.bitcast(args[2], _BITS), builder.load(where, align=4)
        builder.store(builder.select(mask, _splat(builder, args[3]), old), where, align=4)

    return types.void(array, types.uint64, types.uint64, types.float32), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for array[index] ahead of its use."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        call = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        where = builder.bitcast(_address(context, builder, signature, args), pointer)
        builder.call(call, [where, word(0), word(3), word(1)])

    return types.void(array, types.uint64), generate


@inlined
def exp(x: Any) -> Any:
    """float32 exp in a form that vectorises, good to 1e-6. Arguments are held to ±60."""
    f = np.float32
    x = min(max(x, f(-60)), f(60))
    n = np.floor(x * f(1.442695041) + f(0.5))
    r = x - n * f(0.693359375) + n * f(2.12194440e-4)
    tail = f(1 / 6) + r * (f(1 / 24) + r * (f(1 / 120) + r * f(1 / 720)))
    power = np.int32((np.int32(n) + 127) << 23).view(np.float32)
    return (f(1) + r * (f(1) + r * (f(0.5) + r * tail))) * power


@inlined
def log(x: Any) -> Any:
    """float32 log of a positive number in a form that vectorises, good to 1e-6."""
    f = np.float32
    bits = f(x).view(np.int32)
    n = np.int32((bits - 0x3F3504F3) >> 23)  # leaves a mantissa between 1/√2 and √2
    m = np.int32(bits - (n << 23)).view(np.float32)
    s = (m - f(1)) / (m + f(1))
    q = s * s
    return f(n) * f(0.693147181) + s * (f(2) + q * (f(2 / 3) + q * (f(2 / 5) + q * f(2 / 7))))
