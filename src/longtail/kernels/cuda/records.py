"""Single numbers of a record, which is laid out as on the CPU. A ``position`` counts as if in float32."""

from typing import Any

import numpy as np

from longtail.kernels.cuda import primitives as half
from longtail.kernels.fresh import initial_weight, stream_of
from longtail.kernels.jit import inline
from longtail.kernels.memory import floats_at, shorts_at
from longtail.kernels.records import (
    BFLOAT16,
    DIM,
    DTYPE,
    FLOAT32,
    Form,
    rounding_noise,
    stored_at,
)


@inline
def _widened(form: Form, bits: Any) -> Any:
    return half.from_bfloat16(bits) if form[DTYPE] == BFLOAT16 else half.from_float16(bits)


@inline
def _narrowed(form: Form, value: Any) -> Any:
    return half.to_bfloat16(value) if form[DTYPE] == BFLOAT16 else half.to_float16(value)


@inline
def slots_of(form: Form, record: int) -> Any:
    return floats_at(stored_at(form, record, form[DIM]))


@inline
def read(form: Form, record: int, position: int) -> Any:
    if position < form[DIM] and form[DTYPE] != FLOAT32:
        return _widened(form, shorts_at(record)[position])
    return floats_at(stored_at(form, record, position))[0]


@inline
def write(form: Form, record: int, position: int, value: Any) -> None:
    """A weight is rounded to the nearest that can be stored."""
    if position < form[DIM] and form[DTYPE] != FLOAT32:
        shorts_at(record)[position] = _narrowed(form, value)
    else:
        floats_at(stored_at(form, record, position))[0] = value


@inline
def dithered(form: Form, key: int, step: int, position: int, value: Any) -> Any:
    """What ``write`` stores exactly, rounded by the same chance as on the CPU."""
    if position >= form[DIM] or form[DTYPE] == FLOAT32:
        return value
    seed = np.uint32(rounding_noise(form, key, step) + position)
    return half.dither_bfloat16(value, seed) if form[DTYPE] == BFLOAT16 else half.dither_float16(value, seed)


@inline
def initial(form: Form, key: int, position: int) -> Any:
    """What ``write_fresh`` puts there."""
    seed, quantiles, template, dim, _, linear, dtype, _ = form
    is_linear = 0 < linear <= position
    column = position - linear if is_linear else position
    value = floats_at(template)[column]
    if column < dim and quantiles:
        value = np.float32(initial_weight(floats_at(quantiles), stream_of(key, seed), column))
    if column < dim and dtype != FLOAT32:
        value = _widened(form, _narrowed(form, value))
    return floats_at(template)[position] * value + np.float32(0) if is_linear else value
