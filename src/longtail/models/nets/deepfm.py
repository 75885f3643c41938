"""DeepFM (Guo et al., 2017): a factorization machine and an MLP on the same embeddings."""

import jax

from longtail.models.nets import Inputs, Net
from longtail.models.nets.fm import pairs


def deepfm(inputs: Inputs, net: Net) -> jax.Array:
    deep = net.score("score", net.mlp("deep", [inputs.fields, inputs.numbers]))
    return inputs.linear + inputs.pairs + pairs(inputs.fields) + deep
