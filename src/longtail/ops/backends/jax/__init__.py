"""The JAX backend. Each op is one function that XLA compiles."""

from longtail.ops.backends.jax import apply, kernels, lists
from longtail.ops.backends.jax.arrays import BACKEND

__all__ = ["BACKEND", "apply", "kernels", "lists"]
