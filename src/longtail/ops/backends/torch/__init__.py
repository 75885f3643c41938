"""The PyTorch backend: Numba's kernels on plain CPU tensors, and PyTorch's own ops on all others."""

from longtail.ops.backends.torch import kernels
from longtail.ops.backends.torch.arrays import BACKEND

__all__ = ["BACKEND", "kernels"]
