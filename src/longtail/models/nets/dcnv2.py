"""DCN V2 (Wang et al., 2021), in its parallel form: cross layers ``x₀ ⊙ (W·x + b) + x`` beside an MLP."""

import jax
import jax.numpy as jnp

from longtail.models.nets import Inputs, Net

_LAYERS = 2
_WIDEST_FULL, _RANK = 1024, 256  # A wider input gets the paper's low-rank W, whose size is linear in it.


def dcnv2(inputs: Inputs, net: Net) -> jax.Array:
    fields = inputs.fields
    first = crossed = jnp.hstack([fields.reshape(len(fields), -1), inputs.numbers])
    width = first.shape[1]
    for layer in range(_LAYERS):
        narrowed = crossed if width <= _WIDEST_FULL else net.dense(f"cross/{layer}/down", crossed, _RANK)
        crossed += first * net.dense(f"cross/{layer}", narrowed, width)
    return net.score("score", [crossed, net.mlp("deep", first)])
