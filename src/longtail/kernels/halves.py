"""float16 and bfloat16 for kernels. Numba has neither, so it sees each as a record that holds the bits."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir

FLOAT16, BFLOAT16 = np.dtype([("float16", np.uint16)]), np.dtype([("bfloat16", np.uint16)])

FLOAT16_TYPE, BFLOAT16_TYPE = numba.from_dtype(FLOAT16), numba.from_dtype(BFLOAT16)
_FLOAT, _HALF, _I16, _I32 = ir.FloatType(), ir.HalfType(), ir.IntType(16), ir.IntType(32)


class _Emitter:
    """Arithmetic on the bits of a vector of float32."""

    def __init__(self, builder: Any, count: int) -> None:
        self.builder, self.count = builder, count

    def of(self, element: Any) -> Any:
        return ir.VectorType(element, self.count)

    def __call__(self, instruction: str, *operands: Any) -> Any:
        vectors = [self.of(_I32)([each] * self.count) if type(each) is int else each for each in operands]
        return getattr(self.builder, instruction)(*vectors)

    def on_floats(self, instruction: str, bits: Any, number: float) -> Any:
        floats = self("bitcast", bits, self.of(_FLOAT))
        return self("bitcast", self(instruction, floats, floats.type([number] * self.count)), bits.type)

    def above(self, bits: Any, limit: int, then: Any, otherwise: Any) -> Any:
        return self("select", self("icmp_unsigned", ">", bits, limit), then, otherwise)


def _converts_float16(context: Any) -> bool:
    """Without the instructions, LLVM would call a C function that Numba does not link, and crash."""
    if context is None:  # Asked for by a caller that wants plain integer code.
        return False
    triple, _, features = context.codegen().magic_tuple()
    return "+f16c" in features or triple.startswith(("aarch64", "arm64"))


def widen(context: Any, builder: Any, kind: Any, halves: Any) -> Any:
    """Emit the float32 values of a vector of 16-bit patterns."""
    emit = _Emitter(builder, halves.type.count)
    if kind != BFLOAT16_TYPE and _converts_float16(context):
        return emit("fpext", emit("bitcast", halves, emit.of(_HALF)), emit.of(_FLOAT))
    bits = emit("shl", emit("zext", halves, emit.of(_I32)), 16)
    if kind != BFLOAT16_TYPE:
        size = emit("lshr", emit("and_", bits, 0x7FFF0000), 3)
        size = emit.above(
            size, 0x0F7FFFFF, emit("or_", size, 0x70000000), emit.on_floats("fmul", size, 2.0**112)
        )
        bits = emit("or_", size, emit("and_", bits, 0x80000000))
    return emit("bitcast", bits, emit.of(_FLOAT))


def narrow(context: Any, builder: Any, kind: Any, floats: Any) -> Any:
    """Emit the 16-bit patterns nearest to a vector of float32, with ties to even."""
    emit = _Emitter(builder, floats.type.count)
    if kind != BFLOAT16_TYPE and _converts_float16(context):
        return emit("bitcast", emit("fptrunc", floats, emit.of(_HALF)), emit.of(_I16))
    bits = emit("bitcast", floats, emit.of(_I32))
    size = emit("and_", bits, 0x7FFFFFFF)

    def drop(bits: Any, count: int) -> Any:
        half = emit("add", emit("and_", emit("lshr", bits, count), 1), (1 << count - 1) - 1)
        return emit("lshr", emit("add", bits, half), count)

    if kind == BFLOAT16_TYPE:
        halves = drop(bits, 16)
    else:
        tiny = emit("sub", emit.on_floats("fadd", size, 0.5), 0x3F000000)  # Rounds to a multiple of 2**-24.
        halves = emit.above(size, 0x387FFFFF, drop(emit("sub", size, 112 << 23), 13), tiny)
        halves = emit.above(size, 0x477FFFFF, 0x7C00, halves)
        halves = emit("or_", halves, emit("and_", emit("lshr", bits, 16), 0x8000))
    return emit("trunc", emit.above(size, 0x7F800000, 0x7FFF, halves), emit.of(_I16))


def dither(builder: Any, kind: Any, floats: Any, seeds: Any) -> Any:
    """Emit floats that 16 bits hold: each rounded away from 0 with a chance that makes its mean exact.

    What is too large becomes the largest that is finite. ``seeds`` is a vector of distinct 32-bit numbers.
    """
    emit = _Emitter(builder, floats.type.count)
    noise = emit("mul", seeds, 0x9E3779B1)
    noise = emit("mul", emit("xor", noise, emit("lshr", noise, 15)), 0x2C1B3C6D)
    bits = emit("bitcast", floats, emit.of(_I32))
    size = emit("and_", bits, 0x7FFFFFFF)

    def drop(size: Any, count: int) -> Any:
        return emit("and_", emit("add", size, emit("lshr", noise, 32 - count)), (1 << 32) - (1 << count))

    if kind == BFLOAT16_TYPE:
        size = emit.above(size, 0x7F7F0000, 0x7F7F0000, drop(size, 16))
    else:  # Below 2**-14 the steps stay those of the numbers just above it.
        tiny = emit.on_floats("fsub", drop(emit.on_floats("fadd", size, 2.0**-14), 13), 2.0**-14)
        size = emit.above(size, 0x477FE000, 0x477FE000, emit.above(size, 0x387FFFFF, drop(size, 13), tiny))
    return emit("bitcast", emit("or_", size, emit("and_", bits, 0x80000000)), floats.type)
