"""The PyTorch backend: Numba's kernels on plain CPU and CUDA tensors, and PyTorch's own ops on others."""

from longtail.ops.backends.torch import kernels
from longtail.ops.backends.torch.arrays import BACKEND

__all__ = ["BACKEND", "kernels"]
