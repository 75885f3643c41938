"""A vector of 16 numbers that kernels use like one number.

A rule written for scalars therefore runs on vector instructions, for any row length, and is compiled
once. LLVM splits the vector where the CPU's registers are narrower, with the same result.

A row is a typed pointer, or a bare address for float32. 16-bit floats are float32 once loaded.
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

from longtail.kernels import halves
from longtail.kernels.memory import CACHE_LINE, call, pointer_to, repeat

LANES = 16

_I32 = ir.IntType(32)

float16_at, bfloat16_at = pointer_to(halves.FLOAT16_TYPE), pointer_to(halves.BFLOAT16_TYPE)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        element = manager.lookup(numba_type.dtype).get_value_type()
        super().__init__(manager, numba_type, ir.VectorType(element, LANES))


def _row(row: Any) -> Any:
    return row if isinstance(row, types.CPointer) else types.int64


def _element(row: Any) -> Any:
    return getattr(row, "dtype", types.float32)


def _is_half(row: Any) -> bool:
    return isinstance(_element(row), types.Record)


def _lanes_of(row: Any) -> Lanes:
    return Lanes(types.float32 if _is_half(row) else _element(row))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Lanes) -> Any:
    if not isinstance(given, Lanes):
        return repeat(builder, context.cast(builder, value, given, wanted.dtype), LANES)
    widen = builder.sitofp if isinstance(given.dtype, types.Integer) else builder.fpext
    return value if given == wanted else widen(value, context.get_value_type(wanted))


def _define(function: Any, arity: int, emit: Callable[..., Any]) -> None:
    """Extend a Python function or operator to vectors, and to vectors mixed with numbers."""

    class Typing(AbstractTemplate):
        def generic(self, args: Any, keywords: Any) -> Any:
            vectors = [arg for arg in args if isinstance(arg, Lanes)]
            fits = vectors and len(args) == arity and all(isinstance(a, Lanes | types.Number) for a in args)
            return signature(max(vectors, key=lambda each: each.dtype.bitwidth), *args) if fits else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair, signature.return_type) for pair in pairs))

    infer_global(function)(Typing)
    mixes = [(Lanes,)] if arity == 1 else [(Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)]
    for mix in mixes:
        lower_builtin(function, *mix)(lower)


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _llvm(name: str) -> Callable[..., Any]:
    return lambda builder, *args: call(builder, f"llvm.{name}.{_suffix(args[0].type)}", args[0].type, *args)


def _pick(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.add(a, b) if isinstance(a.type.element, ir.IntType) else builder.fadd(a, b)


_define(operator.add, 2, _add)  # The one operation on integers.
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


def _element_at(context: Any, builder: Any, row_type: Any, row: Any, position: Any) -> Any:
    stored = ir.IntType(16) if _is_half(row_type) else context.get_value_type(_element(row_type))
    cast = builder.bitcast if isinstance(row_type, types.CPointer) else builder.inttoptr
    return builder.gep(cast(row, stored.as_pointer()), [position])


def _widened(context: Any, builder: Any, row: Any, stored: Any) -> Any:
    return halves.widen(context, builder, row.dtype, stored) if _is_half(row) else stored


def _narrowed(context: Any, builder: Any, row: Any, lanes: Any) -> Any:
    return halves.narrow(context, builder, row.dtype, lanes) if _is_half(row) else lanes


@intrinsic
def load(typing: Any, row: Any, start: Any, end: Any) -> Any:
    """Read numbers ``start`` to ``start + LANES`` of a row. Those from ``end`` on are 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _element_at(context, builder, row, *args[:2])
        vector = ir.VectorType(first.type.pointee, LANES)
        result = cgutils.alloca_once(builder, vector)

        def whole() -> None:
            builder.store(builder.load(builder.bitcast(first, vector.as_pointer()), align=1), result)

        def single() -> None:
            builder.store(builder.insert_element(vector(None), builder.load(first, align=1), _I32(0)), result)

        def masked(mask: Any) -> None:
            part = ir.VectorType(vector.element, mask.type.count)
            value = call(
                builder, f"llvm.masked.load.{_suffix(part)}.p0", part, first, _I32(1), mask, part(None)
            )
            builder.store(_resized(builder, value, LANES), result)

        _by_count(builder, builder.sub(args[2], args[1]), whole, single, masked)
        return _widened(context, builder, row, builder.load(result))

    return _lanes_of(row)(_row(row), types.int64, types.int64), emit


@intrinsic
def store(typing: Any, row: Any, start: Any, end: Any, value: Any) -> Any:
    """Write the numbers that ``load`` would read. A single number is written to each of them."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first = _element_at(context, builder, row, *args[:2])
        lanes = _narrowed(context, builder, row, _as_vector(context, builder, args[3], value, _lanes_of(row)))

        def whole() -> None:
            builder.store(lanes, builder.bitcast(first, lanes.type.as_pointer()), align=1)

        def single() -> None:
            builder.store(builder.extract_element(lanes, _I32(0)), first, align=1)

        def masked(mask: Any) -> None:
            part = _resized(builder, lanes, mask.type.count)
            call(
                builder,
                f"llvm.masked.store.{_suffix(part.type)}.p0",
                ir.VoidType(),
                part,
                first,
                _I32(1),
                mask,
            )

        _by_count(builder, builder.sub(args[2], args[1]), whole, single, masked)

    return types.void(_row(row), types.int64, types.int64, value), emit


@intrinsic
def rounded(typing: Any, row: Any, value: Any) -> Any:
    """What ``load`` would give after ``store``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _widened(context, builder, row, _narrowed(context, builder, row, args[1]))

    return value(row, value), emit


@intrinsic
def dithered(typing: Any, row: Any, value: Any, seed: Any) -> Any:
    """``rounded`` to 16 bits, but up or down by chance. Lane ``i`` draws from ``seed + i``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = repeat(builder, builder.trunc(args[2], _I32), LANES)
        return halves.dither(builder, row.dtype, args[1], builder.add(first, first.type(list(range(LANES)))))

    return value(row, value, types.int64), emit


@intrinsic
def stream(typing: Any, row: Any, start: Any, value: Any) -> Any:
    """``store`` a whole vector straight to memory. Other threads see it after the next atomic.

    Its address must be a multiple of its size, or of a cache line.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first, lanes = (
            _element_at(context, builder, row, *args[:2]),
            _narrowed(context, builder, row, args[2]),
        )
        alignment = min(context.get_abi_sizeof(lanes.type), CACHE_LINE)
        write = builder.store(lanes, builder.bitcast(first, lanes.type.as_pointer()), align=alignment)
        write.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))

    return types.void(_row(row), types.int64, value), emit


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
def zeros(typing: Any, row: Any) -> Any:
    """Zeros of the type that loading from ``row`` gives."""
    lanes = _lanes_of(row)
    return lanes(row), lambda context, builder, signature, args: context.get_value_type(lanes)(None)


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """Sum the lanes pairwise, in one fixed order."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, half = args[0], LANES // 2
        while half:
            swapped = ir.VectorType(_I32, LANES)([lane ^ half for lane in range(LANES)])
            value = builder.fadd(value, builder.shuffle_vector(value, value, swapped))
            half //= 2
        return builder.extract_element(value, _I32(0))

    return vector.dtype(vector), emit
