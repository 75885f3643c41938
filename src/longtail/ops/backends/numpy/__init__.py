"""The NumPy backend: outputs are allocated here, and Numba kernels fill them."""

from longtail.ops.backends.numpy import apply, fill, lookup, sums
from longtail.ops.backends.numpy.arrays import BACKEND

__all__ = ["BACKEND", "apply", "fill", "lookup", "sums"]
