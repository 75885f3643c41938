"""A model of your own for the trainer: fields weighed by a gate, as in FiBiNET's SENet, and then an MLP.

Needs the jax extra. Run: longtail train clicks.csv --model examples/own_model.py:gated
"""

import jax

from longtail.models.nets import Inputs, Net


def gated(inputs: Inputs, net: Net) -> jax.Array:
    fields = inputs.fields
    gates = 2 * jax.nn.sigmoid(net.dense("gates", fields.mean(axis=2), len(inputs.names)))
    deep = net.mlp("deep", [fields * gates[..., None], inputs.numbers])
    return inputs.linear + net.score("score", deep)
