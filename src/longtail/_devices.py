"""From a user's ``device`` to a GPU. Nothing of CUDA is loaded until one is asked for."""

import re
from typing import TYPE_CHECKING, Any

from longtail.errors import LongtailError

if TYPE_CHECKING:
    from longtail.kernels.cuda.gpu import Gpu


def gpu_named(device: Any) -> "Gpu | None":
    """None for the CPU. ``device`` is a name, or PyTorch's or JAX's object."""
    found = re.fullmatch(r"(cpu|cuda)(?::(\d{1,4}))?", "cpu" if device is None else str(device).lower())
    if not found:
        raise LongtailError(f"device must be cpu, cuda, or cuda:N for one of several GPUs, got {device!r}.")
    if found[1] == "cpu":
        return None
    from longtail.kernels.cuda import gpu

    return gpu.find(None if found[2] is None else int(found[2]))
