"""The Deep Interest Evolution Network (Zhou et al., 2019).

A GRU turns the history into interests, and learns to tell each next item from a sampled one. A second GRU,
whose update gate is scaled by attention to the candidate (AUGRU), follows how they evolve.

Sequences here are [position, dim, row]: with rows last, XLA runs each gate on whole vectors.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from longtail.models.nets import History, Inputs, Net
from longtail.ops import TensorList

_SHARPNESS = 16  # Of attention at the start. The dot products of young embeddings are all near 0.


def gru(name: str, steps: jax.Array, openings: jax.Array, net: Net) -> jax.Array:
    """The state after each step. ``openings``, [position, row], scales the update gate."""
    length, dim, rows = steps.shape
    # It starts by passing on its input, so that attention can match items from the first batch.
    passing = np.vstack([np.zeros((2 * dim, dim)), np.eye(dim)])
    of_input = net.param(f"{name}/input", (3 * dim, dim), std=0.2 / dim**0.5, mean=passing)
    of_state = net.param(f"{name}/state", (3 * dim, dim), std=0.2 / dim**0.5)
    bias = net.param(f"{name}/bias", (3 * dim,), mean=np.repeat([2, 0, 0], dim))[:, None]

    @functools.partial(jax.checkpoint, prevent_cse=False)  # Working the gates out again beats storing them.
    def advanced(state: jax.Array, x: jax.Array, opening: jax.Array) -> jax.Array:
        x, h = (of_input @ x + bias).reshape(3, dim, rows), (of_state @ state).reshape(3, dim, rows)
        update, reset = jax.nn.sigmoid(x[:2] + h[:2])
        return state + opening * update * (jnp.tanh(x[2] + reset * h[2]) - state)

    def step(carried: tuple[jax.Array, TensorList], now: tuple[jax.Array, jax.Array]) -> tuple[tuple, None]:
        state = advanced(carried[0], *now)
        return (state, carried[1].push_back(state)), None

    states = TensorList.from_tensor(steps[:0], max_num_elements=length)
    return jax.lax.scan(step, (jnp.zeros_like(steps[0]), states), (steps, openings))[0][1].stack()


def next_item_loss(guesses: jax.Array, steps: jax.Array, mask: jax.Array) -> jax.Array:
    """Each row's mean over its history. Another row of the batch lends the sampled items."""
    hits, misses = ((guesses[:-1] * items[1:]).sum(axis=1) for items in (steps, steps[..., ::-1]))
    losses = jax.nn.softplus(-hits) + jax.nn.softplus(misses)
    counted = mask[1:] * mask[1:, ::-1]
    return (losses * counted).sum(axis=0) / jnp.maximum(counted.sum(axis=0), 1)


def evolved(name: str, history: History, net: Net) -> list[jax.Array]:
    steps, mask = history.rows.transpose(1, 2, 0), history.mask.T.astype(jnp.float32)
    dim = steps.shape[1]
    interests = gru(f"{name}/extract", steps, mask, net)
    guess = net.param(
        f"{name}/guess", (dim, dim)
    )  # Or a history that foretells nothing would wipe the items.
    if net.training:
        net.add_loss(next_item_loss(jnp.einsum("ij,pjr->pir", guess, interests), steps, mask))
    query = net.param(f"{name}/attention", (dim, dim), mean=_SHARPNESS * np.eye(dim)) @ history.item.T
    attention = jax.nn.softmax((interests * query).sum(axis=1), axis=0, where=mask > 0)
    interest = gru(f"{name}/evolve", interests, attention, net)[-1].T
    return [interest, interest * history.item]


def dien(inputs: Inputs, net: Net) -> jax.Array:
    interests = [
        part for i, each in enumerate(inputs.histories) for part in evolved(f"interest{i}", each, net)
    ]
    return net.score("score", net.mlp("deep", [inputs.fields, inputs.numbers, *interests], None, net.dice))
