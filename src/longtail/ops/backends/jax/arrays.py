"""JAX's arrays as the contracts and the portable kernels see them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from longtail.ops.backends.portable import Portable
from longtail.ops.dtypes import BOOL, INT64, NUMBERS
from longtail.ops.registry import register

_IN_BOUNDS = "promise_in_bounds"


class JaxBackend(Portable):
    name, noun, array_type, library = "jax", "a JAX array", jax.Array, jnp

    def is_traced(self, value: Any) -> bool:
        return isinstance(value, jax.core.Tracer) and value.to_concrete_value() is None

    def upload(self, op: str, name: str, array: np.ndarray, device: Any) -> Any:
        own = jax.dtypes.canonicalize_dtype(array.dtype)
        if own != array.dtype and own.kind in "iu":
            narrow = array.astype(own)
            for value in array[narrow != array][:1]:
                raise ValueError(f"{op}: {name} must fit in {own} unless jax_enable_x64 is set, got {value}.")
            return jax.device_put(narrow)
        return jnp.array(array)  # A copy: JAX may otherwise share memory that the caller goes on to change.

    def host(self, array: Any) -> np.ndarray:
        return np.asarray(array.to_concrete_value() if isinstance(array, jax.core.Tracer) else array)

    def largest(self, counts: Any) -> int | None:
        return None if self.is_traced(counts) else int(counts)

    def array(self, op: str, name: str, value: Any, dtype: Any, device: Any) -> tuple[Any, np.dtype]:
        array, given = super().array(op, name, value, dtype, device)
        if dtype is not None and given != dtype and array.weak_type:  # A Python number, through jax.jit.
            holds_it = jnp.issubdtype(dtype, jnp.inexact) or np.can_cast(given, dtype)
            if holds_it and jnp.result_type(array, dtype) == dtype:
                return array.astype(dtype), dtype
        return array, given

    def as_indices(self, array: Any, dtype: np.dtype) -> Any:
        own = jax.dtypes.canonicalize_dtype(INT64)
        if dtype == own:
            return array
        if dtype.kind == "u" and dtype.itemsize == own.itemsize:  # What would wrap must stay out of range.
            array = jnp.minimum(array, np.iinfo(own).max)
        return array.astype(own)

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype, device: Any) -> Any:
        return jnp.zeros(shape, jax.dtypes.canonicalize_dtype(dtype))

    def split(self, kept: Any, lengths: tuple[int, ...]) -> tuple[Any, ...]:
        return tuple(lax.split(kept, lengths))

    def full(self, shape: tuple[int, ...], value: Any, like: Any) -> Any:
        return jnp.full(shape, value, like.dtype)

    def arange(self, count: int, like: Any) -> Any:
        return jnp.arange(count, dtype=like.dtype)

    def take(self, array: Any, positions: Any) -> Any:
        return array.at[positions].get(mode=_IN_BOUNDS, wrap_negative_indices=False)

    def put(self, array: Any, positions: Any, rows: Any) -> Any:
        return array.at[positions].set(rows, mode=_IN_BOUNDS, wrap_negative_indices=False)

    def sum_into(self, count: int, positions: Any, rows: Any) -> Any:
        return jax.ops.segment_sum(rows, positions, count)

    # On a CPU, XLA runs a small loop much faster than a sort or a parallel scan.

    def sum_in_order(self, values: Any) -> Any:
        def in_order(values: Any) -> Any:
            return lax.scan(lambda total, value: (total + value, None), jnp.zeros((), values.dtype), values)[
                0
            ]

        return lax.platform_dependent(
            values, cpu=in_order, default=lambda values: values.sum(dtype=values.dtype)
        )

    def running_total(self, counts: Any) -> Any:
        def in_order(counts: Any) -> Any:
            return lax.scan(lambda total, count: (total + count,) * 2, jnp.zeros((), counts.dtype), counts)[1]

        return lax.platform_dependent(counts, cpu=in_order, default=jnp.cumsum)

    def ranks(self, keys: Any, starts: Any = None) -> Any:
        by_sorting = super().ranks
        if starts is None or not len(keys):
            return by_sorting(keys)

        def place(cursors: Any, key: Any) -> Any:
            cursors = lax.dynamic_update_index_in_dim(cursors, cursors[key] + 1, key, 0)
            return cursors, cursors[key] - 1  # Read after the write, or XLA would copy them all.

        def by_counting(keys: Any) -> Any:
            is_sorted = (keys[1:] >= keys[:-1]).all()
            return lax.cond(
                is_sorted, lambda: self.arange(len(keys), keys), lambda: lax.scan(place, starts, keys)[1]
            )

        return lax.platform_dependent(keys, cpu=by_counting, default=by_sorting)


BACKEND = JaxBackend()
register("jax", (BOOL, *NUMBERS), "TensorList")(BACKEND)


def unless_refused(result: Any, valid: Any) -> Any:
    return result if BACKEND.is_traced(valid) or valid else None


def spoiled(array: Any, is_bad: Any) -> Any:
    """All NaN if ``is_bad``, gradients included. Other dtypes get what ``jnp.take`` gives out of range."""
    if jnp.issubdtype(array.dtype, jnp.inexact):
        return jnp.where(is_bad, array * jnp.where(is_bad, jnp.nan, 1).astype(array.dtype), array)
    kind = array.dtype.kind
    mark = True if kind == "b" else np.iinfo(array.dtype).min if kind == "i" else np.iinfo(array.dtype).max
    return jnp.where(is_bad, np.array(mark, array.dtype), array)
