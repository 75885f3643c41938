"""A vector of 16 float32 values that kernels use like one number.

A rule written for scalars therefore runs on vector instructions, for any row length, and is compiled
once. LLVM splits the vector where the CPU's registers are narrower, with the same result.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

from longtail.kernels.memory import call, repeat

LANES = 16

_I32, _FLOAT = ir.IntType(32), ir.FloatType()
_VECTOR, _INDICES = ir.VectorType(_FLOAT, LANES), ir.VectorType(_I32, LANES)
_ZEROS = _VECTOR([0.0] * LANES)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = Lanes()


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _as_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if isinstance(numba_type, Lanes):
        return value
    return repeat(builder, context.cast(builder, value, numba_type, types.float32), LANES)


def _define(function: Any, arity: int, emit: Callable[..., Any]) -> None:
    """Extend a Python function or operator to vectors, and to vectors mixed with numbers."""

    class Typing(AbstractTemplate):
        def generic(self, args: Any, keywords: Any) -> Any:
            fits = len(args) == arity and all(isinstance(arg, Lanes | types.Number) for arg in args)
            return signature(_lanes, *args) if fits and _lanes in args else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    infer_global(function)(Typing)
    mixes = [(Lanes,)] if arity == 1 else [(Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)]
    for mix in mixes:
        lower_builtin(function, *mix)(lower)


def _llvm(name: str) -> Callable[..., Any]:
    return lambda builder, *args: call(builder, f"llvm.{name}.v{LANES}f32", _VECTOR, *args)


def _pick(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


_define(operator.add, 2, ir.IRBuilder.fadd)
_define(operator.sub, 2, ir.IRBuilder.fsub)
_define(operator.mul, 2, ir.IRBuilder.fmul)
_define(operator.truediv, 2, ir.IRBuilder.fdiv)
_define(operator.pow, 2, _llvm("pow"))
_define(math.sqrt, 1, _llvm("sqrt"))
_define(min, 2, _pick("<"))
_define(max, 2, _pick(">"))


def _by_count(builder: Any, count: Any, whole: Any, single: Any, masked: Any) -> None:
    """Branch on how many lanes are wanted.

    A masked move is slow on some CPUs, and touches the cache lines under its idle lanes too.
    """

    def mask(width: int) -> Any:
        lanes = ir.VectorType(_I32, width)(list(range(width)))
        return builder.icmp_signed("<", lanes, repeat(builder, builder.trunc(count, _I32), width))

    done = builder.append_basic_block()
    cases = [(">=", LANES, whole), ("==", 1, single), ("<=", 4, lambda: masked(mask(4)))]
    for comparison, limit, emit in cases:
        with builder.if_then(builder.icmp_signed(comparison, count, count.type(limit))):
            emit()
            builder.branch(done)
    masked(mask(LANES))
    builder.branch(done)
    builder.position_at_end(done)


def _resized(builder: Any, vector: Any, width: int) -> Any:
    """The first ``width`` lanes, padded with zeros."""
    picks = [min(lane, vector.type.count) for lane in range(width)]
    return builder.shuffle_vector(vector, vector.type(None), ir.VectorType(_I32, width)(picks))


def _float_at(builder: Any, row: Any, position: Any) -> Any:
    return builder.gep(builder.inttoptr(row, _FLOAT.as_pointer()), [position])


@intrinsic
def load(typing: Any, row: Any, start: Any, end: Any) -> Any:
    """Read floats ``start`` to ``start + LANES`` of the row at an address. Those from ``end`` on are 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, result = _float_at(builder, *args[:2]), cgutils.alloca_once(builder, _VECTOR)

        def whole() -> None:
            builder.store(builder.load(builder.bitcast(first, _VECTOR.as_pointer()), align=4), result)

        def single() -> None:
            builder.store(builder.insert_element(_ZEROS, builder.load(first), _I32(0)), result)

        def masked(mask: Any) -> None:
            part = ir.VectorType(_FLOAT, mask.type.count)
            value = call(
                builder, f"llvm.masked.load.v{part.count}f32.p0", part, first, _I32(4), mask, part(None)
            )
            builder.store(_resized(builder, value, LANES), result)

        _by_count(builder, builder.sub(args[2], args[1]), whole, single, masked)
        return builder.load(result)

    return _lanes(types.int64, types.int64, types.int64), emit


@intrinsic
def store(typing: Any, row: Any, start: Any, end: Any, value: Any) -> Any:
    """Write the floats that ``load`` would read. A number is written to each of them."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first, lanes = _float_at(builder, *args[:2]), _as_vector(context, builder, args[3], value)

        def whole() -> None:
            builder.store(lanes, builder.bitcast(first, _VECTOR.as_pointer()), align=4)

        def single() -> None:
            builder.store(builder.extract_element(lanes, _I32(0)), first)

        def masked(mask: Any) -> None:
            part = _resized(builder, lanes, mask.type.count)
            call(
                builder,
                f"llvm.masked.store.v{part.type.count}f32.p0",
                ir.VoidType(),
                part,
                first,
                _I32(4),
                mask,
            )

        _by_count(builder, builder.sub(args[2], args[1]), whole, single, masked)

    return types.void(types.int64, types.int64, types.int64, value), emit


@intrinsic
def stream(typing: Any, line: Any, value: Any) -> Any:
    """Write a whole, aligned cache line straight to memory. Other threads see it after the next atomic."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        write = builder.store(args[1], builder.inttoptr(args[0], _VECTOR.as_pointer()), align=LANES * 4)
        write.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))

    return types.void(types.int64, _lanes), emit


class _Spans(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("Spans", types.int64)


@register_model(_Spans)
class _SpansModel(models.StructModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(
            manager, numba_type, [("start", types.EphemeralPointer(types.int64)), ("end", types.int64)]
        )


@intrinsic
def spans(typing: Any, end: Any) -> Any:
    """``range(0, end, LANES)``, but never unrolled: most rows are a few vectors, which that slows down."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = cgutils.alloca_once_value(builder, args[0].type(0))
        return context.make_tuple(
            builder, types.Tuple([types.CPointer(types.int64), types.int64]), [start, args[0]]
        )

    return _Spans()(types.int64), emit


@lower_builtin("iternext", _Spans)
@iternext_impl(RefType.UNTRACKED)
def _next_span(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    state = context.make_helper(builder, signature.args[0], args[0])
    start = builder.load(state.start)
    result.set_valid(builder.icmp_signed("<", start, state.end))
    result.yield_(start)
    # LLVM cannot count the turns of a loop whose step passes through a minimum.
    step = builder.add(start, start.type(LANES))
    builder.store(call(builder, "llvm.smin.i64", start.type, step, state.end), state.start)


@intrinsic
def zeros(typing: Any) -> Any:
    return _lanes(), lambda context, builder, signature, args: _ZEROS


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """Sum the lanes pairwise, in one fixed order."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, half = args[0], LANES // 2
        while half:
            swapped = _INDICES([lane ^ half for lane in range(LANES)])
            value = builder.fadd(value, builder.shuffle_vector(value, value, swapped))
            half //= 2
        return builder.extract_element(value, _I32(0))

    return types.float32(_lanes), emit
