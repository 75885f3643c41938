"""The factorization machine (Rendle, 2010): linear terms, and a dot product for each pair of fields."""

import jax
import jax.numpy as jnp

from longtail.models.nets import Inputs, Net


def pairs(fields: jax.Array) -> jax.Array:
    """The sum of the dot products of all pairs, as ``(‖Σv‖² - Σ‖v‖²) / 2``."""
    total, flat = fields.sum(axis=1), fields.reshape(len(fields), -1)
    return (jnp.square(total).sum(axis=1) - jnp.square(flat).sum(axis=1)) / 2


def fm(inputs: Inputs, net: Net) -> jax.Array:
    return inputs.linear + inputs.pairs + pairs(jnp.concatenate([inputs.fields, inputs.bins], axis=1))
