"""The CUDA backend. Its kernels take tensors, so they serve PyTorch's on a GPU as well as CuPy's arrays."""

from longtail.ops.backends.cuda.arrays import BACKEND

__all__ = ["BACKEND"]
