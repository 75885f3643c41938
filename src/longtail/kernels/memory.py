"""Raw memory for kernels: typed pointers, prefetch and atomics. An address is an int64."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from longtail.kernels.jit import inline

CACHE_LINE = 64

_I32, _I64 = ir.IntType(32), ir.IntType(64)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An uninitialized array that starts on a cache line."""
    space = np.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, space, -space.ctypes.data % CACHE_LINE)


def aligned_zeros(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    space = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, space, -space.ctypes.data % CACHE_LINE)


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Emit a call to the LLVM intrinsic or C function ``name``."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def repeat(builder: Any, scalar: Any, count: int) -> Any:
    """Emit a vector of ``count`` copies of ``scalar``."""
    empty = ir.VectorType(scalar.type, count)(ir.Undefined)
    first = builder.insert_element(empty, scalar, _I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_I32, count)(None))


def pointer_to(element: Any) -> Callable[[int], Any]:
    @intrinsic
    def pointer(typing: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), emit

    return pointer


floats_at = pointer_to(types.float32)
ints_at = pointer_to(types.int64)
offsets_at = pointer_to(types.int32)
shorts_at = pointer_to(types.uint16)
codes_at = pointer_to(types.int8)
bytes_at = pointer_to(types.uint8)
doubles_at = pointer_to(types.float64)


@intrinsic
def pointer_like(typing: Any, array: Any, address: Any) -> Any:
    """A pointer to what ``array`` holds."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[1], context.get_value_type(signature.return_type))

    return types.CPointer(array.dtype)(array, types.int64), emit


@intrinsic
def address_of(typing: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_pointer = isinstance(array, types.CPointer)
        data = args[0] if is_pointer else context.make_array(array)(context, builder, args[0]).data
        return builder.ptrtoint(data, _I64)

    return types.int64(array), emit


@inline
def is_outside(index: int, size: int) -> Any:
    """``not 0 <= index < size``, in one comparison."""
    return np.uint64(index) >= np.uint64(size)


@inline
def row_of(matrix: Any, row: int) -> Any:
    return pointer_like(matrix, address_of(matrix) + row * matrix.shape[1] * matrix.itemsize)


@intrinsic(prefer_literal=True)
def stack_ints(typing: Any, count: Any) -> Any:
    """Room for a constant number of int64 values, until the kernel returns."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, _I64, size=count.literal_value)

    return types.CPointer(types.int64)(count), emit


@intrinsic
def read_like(typing: Any, address: Any, example: Any) -> Any:
    """Read a value of ``example``'s type, from an address that need not be aligned."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], args[1].type.as_pointer()), align=1)

    return example(types.int64, example), emit


@intrinsic
def copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memcpy(builder, *pointers, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start loading a cache line. Any address is allowed, even one that is not mapped."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        read, keep_in_all_caches, data = _I32(0), _I32(3), _I32(1)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, keep_in_all_caches, data)

    return types.void(types.int64), emit


def _comparison(bits: int, count: int, relation: str = "==") -> Callable[[int, int], int]:
    @intrinsic
    def compare(typing: Any, address: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            element = ir.IntType(bits)
            values = builder.load(
                builder.inttoptr(args[0], ir.VectorType(element, count).as_pointer()), align=1
            )
            equal = builder.icmp_unsigned(
                relation, values, repeat(builder, builder.trunc(args[1], element), count)
            )
            return builder.zext(builder.bitcast(equal, ir.IntType(count)), _I64)

        return types.int64(types.int64, types.int64), emit

    return compare


# Compare all the values at an address with one. Bit i of the result is for the i-th.
equal_of_four = _comparison(64, 4)
equal_of_32_bytes = _comparison(8, 32)
at_most_of_32_bytes = _comparison(8, 32, "<=")


@intrinsic
def count_bits(typing: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def unfused(typing: Any, a: Any, b: Any) -> Any:
    """A float32 product that is rounded by itself. A GPU would else fuse it with an addition."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_gpu = builder.module.triple.startswith("nvptx")
        return call(builder, "__nv_fmul_rn", args[0].type, *args) if is_gpu else builder.fmul(*args)

    return types.float32(types.float32, types.float32), emit


@intrinsic
def atomic_add(typing: Any, address: Any, amount: Any) -> Any:
    """Add to the int64 at ``address``, and return what it held before."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", builder.inttoptr(args[0], _I64.as_pointer()), args[1], "acq_rel")

    return types.int64(types.int64, types.int64), emit


@intrinsic
def claim(typing: Any, address: Any, value: Any) -> Any:
    """Write ``value`` at ``address`` if the int64 there is still zero, and say whether it was."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], _I64.as_pointer())
        return builder.extract_value(builder.cmpxchg(pointer, _I64(0), args[1], "seq_cst"), 1)

    return types.boolean(types.int64, types.int64), emit


@intrinsic
def yield_core(typing: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", _I32)

    return types.void(), emit
