"""Wide & Deep (Cheng et al., 2016): a linear part trained by FTRL, which has the crosses, beside an MLP."""

import jax

from longtail.models.nets import Inputs, Net


def wdl(inputs: Inputs, net: Net) -> jax.Array:
    return inputs.linear + net.score("score", net.mlp("deep", [inputs.fields, inputs.numbers]))
