"""A record as it is stored, and as the rules see it: float32 weights, and then each slot.

Stored weights may be 16-bit floats or, in a table that is only read, bytes followed by a float32 scale.
Slots are always float32.
"""

from typing import Any

import numpy as np

from longtail.kernels.hashing import mix
from longtail.kernels.jit import inline, or_zero
from longtail.kernels.lanes import bfloat16_at, dithered, float16_at, load, rounded, spans, store, zeros
from longtail.kernels.memory import codes_at, read_like
from longtail.kernels.vectors import FLOAT, copy_row

DTYPES = ("float32", "bfloat16", "float16", "int8")
FLOAT32, BFLOAT16, FLOAT16, INT8 = range(4)

# The seed; the address of the initializer's quantiles (0 for a constant); that of a record holding the
# constant parts; the floats in a row and in a record; where FTRL's linear term starts (else 0); the weights'
# dtype, or None for float32; and a stored record's length in floats.
# In that constant record, the linear term is the factor that turns a weight into it.
Form = tuple[Any, ...]
SEED, QUANTILES, TEMPLATE, DIM, WIDTH, LINEAR, DTYPE, STORED = range(8)


def plain_form(dim: int, width: int) -> Form:
    """Of float32 records that exist already."""
    return 0, 0, 0, dim, width, 0, FLOAT32, width


@inline
def stored_at(form: Form, record: int, position: int) -> int:
    """The address in a stored record of a slot that float32 weights would put at ``position``."""
    return record + (position - form[WIDTH] + form[STORED]) * FLOAT


@inline
def is_packed(form: Form) -> bool:
    return or_zero(form[DTYPE]) != FLOAT32


@inline
def round_weights(dtype: int | None, row: int, dim: int) -> None:
    """To the nearest that can be stored."""
    if dtype is None:
        return
    for j in spans(dim if BFLOAT16 <= dtype <= FLOAT16 else 0):
        value = load(row, j, dim)
        store(
            row,
            j,
            dim,
            rounded(bfloat16_at(0), value) if dtype == BFLOAT16 else rounded(float16_at(0), value),
        )


@inline
def _widen(dtype: int | None, form: Form, target: int, record: int, width: int) -> None:
    if dtype is None:
        return
    dim = form[DIM]
    if dtype == BFLOAT16:
        copy_row(target, bfloat16_at(record), dim)
    elif dtype == FLOAT16:
        copy_row(target, float16_at(record), dim)
    else:
        scale = read_like(record + dim, np.float32(0))
        for j in spans(dim):
            store(target, j, dim, (zeros(target) + load(codes_at(record), j, dim)) * scale)
    copy_row(target + dim * FLOAT, stored_at(form, record, dim), width - dim)


@inline
def unpack(form: Form, target: int, record: int, width: int) -> None:
    """Copy the weights if ``width`` is that of a row, else the whole record."""
    if is_packed(form):
        _widen(form[DTYPE], form, target, record, width)
    else:
        copy_row(target, record, width)


@inline
def _store_dithered(target: Any, row: int, dim: int, noise: Any) -> None:
    for j in spans(dim):
        store(target, j, dim, dithered(target, load(row, j, dim), noise + j))


@inline
def rounding_noise(form: Form, key: int, step: int) -> Any:
    return mix(mix(key ^ form[SEED]) + step)


@inline
def _narrow(dtype: int | None, form: Form, record: int, values: int, key: int, step: int) -> None:
    if dtype is None:
        return
    dim, noise = form[DIM], rounding_noise(form, key, step)
    if dtype == BFLOAT16:
        _store_dithered(bfloat16_at(record), values, dim, noise)
    else:
        _store_dithered(float16_at(record), values, dim, noise)
    copy_row(stored_at(form, record, dim), values + dim * FLOAT, form[WIDTH] - dim)


@inline
def pack(form: Form, record: int, values: int, key: int, step: int) -> None:
    """Store a whole record. Weights round up or down by chance, which is drawn from the id and the step."""
    if is_packed(form):
        _narrow(form[DTYPE], form, record, values, key, step)
    else:
        copy_row(record, values, form[WIDTH])


@inline
def opened(form: Form, record: int, room: int) -> int:
    """A record that rules can work on: itself, or else a copy in ``room``, for ``close`` to store."""
    if is_packed(form):
        _widen(form[DTYPE], form, room, record, form[WIDTH])
    return room if is_packed(form) else record


@inline
def close(form: Form, record: int, room: int, key: int, step: int) -> None:
    if is_packed(form):
        _narrow(form[DTYPE], form, record, room, key, step)
