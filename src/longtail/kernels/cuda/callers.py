"""The arrays of PyTorch, CuPy and JAX as tensors, and back, through DLPack and so with no copy."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from longtail.kernels.cuda.gpu import Gpu


def library_of(array: Any) -> str:
    if isinstance(array, torch.Tensor):
        return "torch"
    return type(array).__module__.partition(".")[0].replace("jaxlib", "jax")


def as_tensor(array: Any) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array.detach()
    return torch.from_dlpack(array.copy() if is_reversed(array) else array)


def is_reversed(array: Any) -> bool:
    """PyTorch has no views with negative strides."""
    return min(getattr(array, "strides", ()), default=0) < 0


def as_array(library: str, tensor: torch.Tensor) -> Any:
    """JAX gets a copy on the GPU, and a library that is none of the three one of NumPy's."""
    if library == "jax":
        # XLA lets go of a view as soon as it has queued its reads, and PyTorch would then reuse the memory.
        jax = sys.modules["jax"]
        with jax.ensure_compile_time_eval():
            return jax.numpy.array(jax.dlpack.from_dlpack(tensor.contiguous()), copy=True).block_until_ready()
    if library == "cupy":
        return sys.modules["cupy"].from_dlpack(tensor.contiguous())
    return tensor if library == "torch" else to_host(tensor)


def to_host(array: Any) -> np.ndarray:
    if not isinstance(array, torch.Tensor):
        return array
    return (array.float() if array.dtype is torch.bfloat16 else array).numpy(force=True)


@contextlib.contextmanager
def calling(gpu: Gpu, libraries: list[str]) -> Iterator[None]:
    """Work on the stream of the first library. DLPack makes that wait for the others'."""
    with gpu.working(), contextlib.ExitStack() as stack:
        if libraries[:1] == ["cupy"]:
            stack.enter_context(gpu.on_stream(sys.modules["cupy"].cuda.get_current_stream().ptr))
        if "jax" in libraries or len(set(libraries)) > 1:
            # JAX shows no stream, and another stream may reuse an argument's memory once this returns.
            stack.callback(gpu.synchronize)
        yield
