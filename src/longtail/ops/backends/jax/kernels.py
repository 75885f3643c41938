"""The array ops under XLA. Where indices are traced nothing can raise, so a failure shows in the result."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from longtail.ops.backends import portable
from longtail.ops.backends.jax.arrays import BACKEND, spoiled, unless_refused
from longtail.ops.dtypes import BOOL, FLOATS, NUMBERS
from longtail.ops.lookup import LOOKUPS, Lookup
from longtail.ops.registry import register

_BLOCK = 1 << 16


@register("jax", NUMBERS, "add_n")
@jax.jit
def add_n(arrays: list[Any]) -> Any:
    return functools.reduce(operator.add, arrays)


@register("jax", FLOATS, "l2_loss")
@jax.jit
def l2_loss(x: Any) -> Any:
    def by_blocks(x: Any) -> Any:
        """XLA would widen the whole array first, into fresh memory."""
        blocks, rest = jnp.split(x.ravel(), [x.size - x.size % _BLOCK])
        losses = lax.map(lambda block: portable.l2_loss(BACKEND, block), blocks.reshape(-1, _BLOCK))
        return losses.sum() + portable.l2_loss(BACKEND, rest)

    at_once = functools.partial(portable.l2_loss, BACKEND)
    if x.dtype.itemsize > 2 or x.size < 16 * _BLOCK:
        return at_once(x).astype(x.dtype)
    return lax.platform_dependent(x, cpu=by_blocks, default=at_once).astype(x.dtype)


_fill = jax.jit(functools.partial(portable.fill_empty_rows, BACKEND), static_argnums=(2, 4))


@register("jax", (BOOL, *NUMBERS), "sparse_fill_empty_rows", "ragged_fill_empty_rows")
def fill_empty_rows(
    op: str, indices: Any, values: Any, shape: tuple[int, ...], default: Any, capacity: Any
) -> Any:
    most = len(values) + shape[0]
    result, valid = _fill(indices, values, shape, default, most if capacity is None else capacity)
    if capacity is not None:
        return unless_refused(result, valid)
    if BACKEND.is_traced(valid):
        raise TypeError(
            f"{op}: capacity is needed under jax.jit, got None. {most:,} is enough for any indices."
        )
    count = int(result[4])
    return (result[0][:count], result[1][:count], *result[2:]) if valid else None


@jax.jit
def _fill_grad(reverse: Any, grads: Any) -> Any:
    result, valid = portable.fill_empty_rows_grad(BACKEND, reverse, grads)
    return [spoiled(each, ~valid) for each in result], valid


@register("jax", NUMBERS, "sparse_fill_empty_rows_grad", "ragged_fill_empty_rows_grad")
def fill_empty_rows_grad(reverse: Any, grads: Any) -> Any:
    return unless_refused(*_fill_grad(reverse, grads))


@functools.partial(jax.jit, static_argnums=4)
def _look_up(params: Any, indices: Any, ids: Any, weights: Any, how: Lookup) -> Any:
    result, valid = portable.look_up(BACKEND, params, indices, ids, weights, how)
    return spoiled(result, ~valid), valid


@register("jax", FLOATS, *LOOKUPS)
def look_up(*arguments: Any) -> Any:
    return unless_refused(*_look_up(*arguments))
