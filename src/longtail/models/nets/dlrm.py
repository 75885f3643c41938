"""DLRM (Naumov et al., 2019): an MLP makes the numbers one more field, and another reads all dot products."""

import jax
import jax.numpy as jnp
import numpy as np

from longtail.models.nets import Inputs, Net


def dlrm(inputs: Inputs, net: Net) -> jax.Array:
    numbers, dim = inputs.numbers, inputs.fields.shape[2]
    # Without numbers the bottom field is a learned constant, through which single fields still count.
    bottom = net.mlp("bottom", numbers, (64, dim)) if numbers.size else net.param("bottom", (dim,), std=0.5)
    bottom = jnp.broadcast_to(bottom, (len(numbers), dim))
    fields = jnp.concatenate([bottom[:, None], inputs.fields], axis=1)
    first, second = np.triu_indices(fields.shape[1], 1)
    products = (fields @ fields.mT).reshape(len(fields), -1)
    dots = products.at[:, first * fields.shape[1] + second].get(unique_indices=True, indices_are_sorted=True)
    return net.score("score", net.mlp("top", [bottom, dots]))
