"""Optimizer steps on dense tensors on a GPU, in place."""

from typing import Any

import numpy as np
import torch

from longtail.kernels.cuda import applying
from longtail.kernels.cuda.gpu import Gpu
from longtail.kernels.rules import ftrl_rule


def sparse_apply(gpu: Gpu, state: Any, grad: Any, indices: Any, settings: Any) -> None:
    """On checked arguments. The state is contiguous float32 or float64, and ``grad`` no view of it."""
    if len(state) == 3:
        settings = (*ftrl_rule(*settings[:5]), settings[5])
    own = gpu.upload(np.array(settings, np.float32 if grad.dtype is torch.float32 else np.float64))
    rows, order = indices.contiguous().sort(stable=True)
    arrays = rows, order, grad.contiguous(), own, *(*state, None)[:3]
    applying.apply_rows(gpu, grad.numel(), grad[:1].numel(), len(rows), *arrays)
    torch.autograd.graph.increment_version(state)
