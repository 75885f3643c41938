"""What kernels need beyond arithmetic: their share of the items, atomics, and 16-bit floats."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import cuda, types
from numba.cuda.extending import register_jitable
from numba.extending import intrinsic

from longtail.kernels import halves
from longtail.kernels.jit import inline
from longtail.kernels.memory import address_of, repeat

TEAM_BITS = 4
TEAM = 1 << TEAM_BITS  # Threads that share a row, so that they read 64 bytes of it together.


@register_jitable
def each(count: int) -> range:
    """This thread's items."""
    return range(cuda.grid(1), count, cuda.gridsize(1))


@inline
def columns(item: int, width: int) -> range:
    """An item's share of the row ``item >> TEAM_BITS``."""
    return range(item & TEAM - 1, width, TEAM)


@inline
def is_given(pointer: Any) -> bool:
    return address_of(pointer) != 0


@inline
def fields_at(settings: Any, at: int) -> tuple[Any, ...]:
    """As many numbers as the longest rule has."""
    return settings[at], settings[at + 1], settings[at + 2], settings[at + 3], settings[at + 4]


_INTS = types.CPointer(types.int64)


@intrinsic
def add_to(typing: Any, ints: Any, at: Any, amount: Any) -> Any:
    """Atomically. Return what was there."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(args[0], [args[1]]), args[2], "monotonic")

    return types.int64(_INTS, types.int64, types.int64), emit


@intrinsic
def swap_if(typing: Any, ints: Any, at: Any, expected: Any, new: Any) -> Any:
    """Atomically write ``new`` if ``expected`` is there. Return what was."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        swapped = builder.cmpxchg(builder.gep(args[0], [args[1]]), args[2], args[3], "monotonic", "monotonic")
        return builder.extract_value(swapped, 0)

    return types.int64(_INTS, types.int64, types.int64, types.int64), emit


def _half(kind: Any) -> tuple[Any, Any, Any]:
    """The CPU's conversions, on vectors of one number."""

    def lowered(emit: Callable[..., Any]) -> Callable[..., Any]:
        return lambda context, builder, signature, args: builder.extract_element(
            emit(builder, *(repeat(builder, arg, 1) for arg in args)), ir.IntType(32)(0)
        )

    @intrinsic
    def widened(typing: Any, bits: Any) -> Any:
        return types.float32(types.uint16), lowered(lambda builder, x: halves.widen(None, builder, kind, x))

    @intrinsic
    def narrowed(typing: Any, value: Any) -> Any:
        return types.uint16(types.float32), lowered(lambda builder, x: halves.narrow(None, builder, kind, x))

    @intrinsic
    def dithered(typing: Any, value: Any, seed: Any) -> Any:
        emit = lowered(lambda builder, x, seeds: halves.dither(builder, kind, x, seeds))
        return types.float32(types.float32, types.uint32), emit

    return widened, narrowed, dithered


from_bfloat16, to_bfloat16, dither_bfloat16 = _half(halves.BFLOAT16_TYPE)
from_float16, to_float16, dither_float16 = _half(halves.FLOAT16_TYPE)
