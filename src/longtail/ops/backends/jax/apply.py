"""Optimizer steps under XLA. A repeated index takes its steps in order, which a scatter alone would not."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from longtail.ops.backends import portable
from longtail.ops.backends.jax.arrays import BACKEND, unless_refused
from longtail.ops.dtypes import FLOATS
from longtail.ops.registry import register


@register("jax", FLOATS, "sparse_apply_ftrl", "sparse_apply_adagrad")
def sparse_apply(op: str, state: Any, grad: Any, indices: Any, settings: Any, conditions: list[Any]) -> Any:
    takes_root = len(state) == 3 and not BACKEND.is_traced(settings[4]) and settings[4] == -0.5
    state, valid = _apply(state, grad, indices, settings, conditions, takes_root)
    return unless_refused((*state, valid), valid)


@functools.partial(jax.jit, static_argnums=5)
def _apply(state: Any, grad: Any, indices: Any, settings: Any, conditions: Any, takes_root: bool) -> Any:
    valid = jnp.array([portable.step_is_valid(BACKEND, len(state[0]), grad, indices), *conditions]).all()
    if not len(indices):
        return state, valid
    if takes_root:  # As a constant, the power compiles to a square root.
        settings = (*settings[:4], -0.5, settings[5])
    cpu, default = (functools.partial(way, settings) for way in (one_by_one, turn_by_turn))
    indices = indices.clip(0, len(state[0]) - 1)
    return lax.platform_dependent(state, grad, indices, valid, cpu=cpu, default=default), valid


def one_by_one(settings: Any, state: Any, grad: Any, indices: Any, valid: Any) -> Any:
    """Steps on a compact copy of the rows, as XLA would copy whole arrays at each turn of this loop."""
    if len(state[0]) < 256 * len(indices):  # Then a pass over all rows is cheaper than a sort.
        slot_of_row = BACKEND.put(jnp.zeros(len(state[0]), int), indices, jnp.arange(len(indices)))
        rows, slots = indices, slot_of_row[indices]
    else:
        rows = jnp.sort(indices)
        slots = jnp.searchsorted(rows, indices)

    def step(i: Any, records: Any) -> Any:
        new = portable.stepped(BACKEND, list(records[slots[i]]), grad[i], settings)
        return lax.dynamic_update_index_in_dim(records, jnp.stack(new), slots[i], 0)

    records = jnp.stack([each[rows] for each in state], 1)
    records = lax.fori_loop(0, jnp.where(valid, len(indices), 0), step, records)[slots]
    return tuple(BACKEND.put(each, indices, records[:, i]) for i, each in enumerate(state))


def turn_by_turn(settings: Any, state: Any, grad: Any, indices: Any, valid: Any) -> Any:
    """Steps on all first occurrences at once, then on all second ones, and so on."""
    turns = portable.turns(BACKEND, indices)

    def step(turn: Any, state: Any) -> Any:
        new = portable.stepped(BACKEND, [each[indices] for each in state], grad, settings)
        at = jnp.where(turns == turn, indices, len(state[0]))
        return tuple(each.at[at].set(rows, mode="drop") for each, rows in zip(state, new, strict=True))

    return lax.fori_loop(0, jnp.where(valid, turns.max() + 1, 0), step, state)
