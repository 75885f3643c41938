"""A counting Bloom filter. An id has a cache line, and in each eighth of that one counter of a byte.

Its count is the least of them. Counters are raised to a count and never added to, so the order of a step's
ids does not matter. Saved filters depend on these hashes.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from longtail.kernels.hashing import GOLDEN, mix
from longtail.kernels.jit import inline
from longtail.kernels.memory import CACHE_LINE, call, repeat

COUNTERS_PER_ID = 8
MOST_COUNTED = 255

Bloom = tuple[int, int]  # The address of its lines, or 0 if there is no filter; and how many there are.


@inline
def code_of(key: int) -> np.int64:
    return mix(np.uint64(key) + GOLDEN)


@inline
def line_of(bloom: Bloom, key: int) -> int:
    return (code_of(key) >> 33 & 0x7FFFFFFF) * bloom[1] >> 31  # type: ignore[return-value]


@inline
def line_address(bloom: Bloom, key: int) -> int:
    return bloom[0] + line_of(bloom, key) * CACHE_LINE


@intrinsic
def _raise_counters(typing: Any, line: Any, code: Any, count: Any) -> Any:
    """Return the least of an id's counters and how many are 0. With a ``count``, raise them to it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        number = args[0].type
        vector = ir.VectorType(number, COUNTERS_PER_ID)
        pointer, bits = builder.inttoptr(args[0], vector.as_pointer()), ir.IntType(COUNTERS_PER_ID)
        picks = builder.lshr(
            repeat(builder, args[1], vector.count), vector([3 * i for i in range(vector.count)])
        )
        shifts = builder.shl(builder.and_(picks, vector(7)), vector(3))
        eighths = builder.load(pointer, align=1)
        own = builder.and_(builder.lshr(eighths, shifts), vector(MOST_COUNTED))
        if not isinstance(count, types.NoneType):
            wanted = call(builder, "llvm.umax.v8i64", vector, own, repeat(builder, args[2], vector.count))
            builder.store(
                builder.add(eighths, builder.shl(builder.sub(wanted, own), shifts)), pointer, align=1
            )
        zeros = builder.ctpop(builder.bitcast(builder.icmp_signed("==", own, vector(0)), bits))
        least = call(builder, "llvm.vector.reduce.umin.v8i64", number, own)
        return context.make_tuple(builder, signature.return_type, [least, builder.zext(zeros, number)])

    return types.UniTuple(types.int64, 2)(types.int64, types.int64, count), emit


@inline
def estimate(bloom: Bloom, key: int) -> int:
    return _raise_counters(line_address(bloom, key), code_of(key), None)[0]


@inline
def raise_to(bloom: Bloom, key: int, count: int) -> int:
    """Return how many of the id's counters are no longer 0."""
    return _raise_counters(line_address(bloom, key), code_of(key), count)[1] * (count > 0)
