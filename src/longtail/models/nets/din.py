"""The Deep Interest Network (Zhou et al., 2018): a past item counts as far as it bears on the candidate."""

import jax
import jax.numpy as jnp

from longtail.models.nets import History, Inputs, Net

_UNIT = 36  # The width of the activation unit.
_GAIN = 16  # Products of young embeddings are so small that the unit would take epochs to notice them.


def interest(name: str, history: History, net: Net) -> jax.Array:
    """As in the paper, the weights are not normalized, so that their sum tells how strong an interest is."""
    rows, item = history.rows, history.item[:, None]
    unit = net.dense(f"{name}/past", jnp.concatenate([rows, _GAIN * rows * item], axis=2), _UNIT)
    unit = net.prelu(name, unit + net.dense(f"{name}/item", item, _UNIT))
    weights = net.score(f"{name}/weight", unit) * history.mask
    return (weights[..., None] * rows).sum(axis=1)


def din(inputs: Inputs, net: Net) -> jax.Array:
    interests = [interest(f"interest{i}", history, net) for i, history in enumerate(inputs.histories)]
    return net.score("score", net.mlp("deep", [inputs.fields, inputs.numbers, *interests], None, net.dice))
