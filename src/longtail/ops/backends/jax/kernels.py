"""The array ops under XLA. Where indices are traced nothing can raise, so a failure shows in the result."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from longtail.ops.backends import portable
from longtail.ops.backends.jax.arrays import BACKEND, spoiled
from longtail.ops.dtypes import BOOL, FLOATS, NUMBERS
from longtail.ops.lookup import LOOKUPS, Lookup
from longtail.ops.registry import register


def _unless_refused(result: Any, valid: Any) -> Any:
    return result if BACKEND.is_traced(valid) or valid else None


@register("jax", NUMBERS, "add_n")
@jax.jit
def add_n(arrays: list[Any]) -> Any:
    return functools.reduce(operator.add, arrays)


l2_loss = register("jax", FLOATS, "l2_loss")(jax.jit(functools.partial(portable.l2_loss, BACKEND)))
_fill = jax.jit(functools.partial(portable.fill_empty_rows, BACKEND), static_argnums=(2, 4))


@register("jax", (BOOL, *NUMBERS), "sparse_fill_empty_rows", "ragged_fill_empty_rows")
def fill_empty_rows(
    op: str, indices: Any, values: Any, shape: tuple[int, ...], default: Any, capacity: Any
) -> Any:
    most = len(values) + shape[0]
    result, valid = _fill(indices, values, shape, default, most if capacity is None else capacity)
    if capacity is not None:
        return _unless_refused(result, valid)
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
    return _unless_refused(*_fill_grad(reverse, grads))


@functools.partial(jax.jit, static_argnums=4)
def _look_up(params: Any, indices: Any, ids: Any, weights: Any, how: Lookup) -> Any:
    result, valid = portable.look_up(BACKEND, params, indices, ids, weights, how)
    return spoiled(result, ~valid), valid


@register("jax", FLOATS, *LOOKUPS)
def look_up(*arguments: Any) -> Any:
    return _unless_refused(*_look_up(*arguments))


@register("jax", FLOATS, "sparse_apply_ftrl", "sparse_apply_adagrad")
def sparse_apply(op: str, state: Any, grad: Any, indices: Any, settings: Any, conditions: list[Any]) -> Any:
    takes_root = len(state) == 3 and not BACKEND.is_traced(settings[4]) and settings[4] == -0.5
    state, valid = _apply(state, grad, indices, settings, conditions, takes_root)
    return _unless_refused((*state, valid), valid)


@functools.partial(jax.jit, static_argnums=5)
def _apply(
    state: Any, grad: Any, indices: Any, settings: Any, conditions: list[Any], takes_root: bool
) -> Any:
    valid = functools.reduce(
        operator.and_, conditions, portable.step_is_valid(BACKEND, len(state[0]), grad, indices)
    )
    if takes_root:  # As a constant, the power compiles to a square root.
        settings = (*settings[:4], -0.5, settings[5])

    def one_by_one(state: Any) -> Any:
        def step(i: Any, state: Any) -> Any:
            at = indices[i]
            rows = [lax.dynamic_index_in_dim(each, at, keepdims=False) for each in state]
            new = lax.optimization_barrier(portable.stepped(BACKEND, rows, grad[i], settings))
            return tuple(
                lax.dynamic_update_index_in_dim(*pair, at, 0) for pair in zip(state, new, strict=True)
            )

        return lax.fori_loop(0, jnp.where(valid, len(indices), 0), step, state)

    def turn_by_turn(state: Any) -> Any:
        turns = portable.turns(BACKEND, indices)

        def step(turn: Any, state: Any) -> Any:
            new = portable.stepped(BACKEND, [each[indices] for each in state], grad, settings)
            at = jnp.where(turns == turn, indices, len(state[0]))
            return tuple(each.at[at].set(rows, mode="drop") for each, rows in zip(state, new, strict=True))

        return lax.fori_loop(0, jnp.where(valid, turns.max() + 1, 0), step, state)

    return lax.platform_dependent(state, cpu=one_by_one, default=turn_by_turn) if len(
        indices
    ) else state, valid
