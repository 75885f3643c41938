"""Kernels for NVIDIA GPUs. PyTorch holds their memory, and sorts, scans and sums for them."""

from longtail.errors import needing_extra

with needing_extra("cuda", "A GPU"):
    import numba_cuda  # noqa: F401  # Without it, `numba.cuda` is Numba's own older one.
    import torch  # noqa: F401
