"""DLRM (Naumov et al., 2019): an MLP makes the numbers one more field, and another reads all dot products."""

import jax
import jax.numpy as jnp
import numpy as np

from longtail.models.nets import Inputs, Net


def dlrm(inputs: Inputs, net: Net) -> jax.Array:
    numbers, dim = inputs.numbers, inputs.fields.shape[2]
    # Single fields count only through their products with this one, so it starts away from 0.
    bottom = jnp.broadcast_to(net.param("bottom/offset", (dim,), std=0.25), (len(numbers), dim))
    if numbers.size:
        bottom += net.mlp("bottom", numbers, (64, dim))
    fields = jnp.concatenate([bottom[:, None], inputs.fields], axis=1)
    first, second = np.triu_indices(fields.shape[1], 1)
    products = (fields @ fields.mT).reshape(len(fields), -1)
    dots = products.at[:, first * fields.shape[1] + second].get(unique_indices=True, indices_are_sorted=True)
    return net.score("score", net.mlp("top", [bottom, dots]))
