"""PyTorch's tensors as the contracts and the kernels see them."""

from typing import Any

import numpy as np
import torch

from longtail.ops.backends.portable import Portable
from longtail.ops.dtypes import BFLOAT16, BOOL, FLOAT32, NUMBERS
from longtail.ops.registry import register

TORCH_DTYPES = {dtype: getattr(torch, dtype.name) for dtype in (BOOL, *NUMBERS)}
_NUMPY_DTYPES = {own: dtype for dtype, own in TORCH_DTYPES.items()}
SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def as_signed(tensor: torch.Tensor) -> torch.Tensor:
    """PyTorch has few ops on wide unsigned integers. Adding and moving signed ones gives the same bits."""
    return tensor.view(SIGNED[tensor.dtype]) if tensor.dtype in SIGNED else tensor


def viewed_like(signed: torch.Tensor, original: torch.Tensor) -> torch.Tensor:
    """Undo ``as_signed``."""
    return signed if signed.dtype == original.dtype else signed.view(original.dtype)


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """On the CPU this shares the tensor's memory, unless that is lazily conjugated or negated."""
    if tensor.dtype is torch.bfloat16:
        return tensor.resolve_neg().view(torch.int16).numpy(force=True).view(BFLOAT16)
    try:
        return tensor.detach().numpy() if tensor.requires_grad else tensor.numpy()
    except (RuntimeError, TypeError):  # Forcing at once would take twice as long.
        return tensor.numpy(force=True)


def from_numpy(array: Any) -> torch.Tensor:
    if array.dtype == BFLOAT16:
        return torch.from_numpy(np.asarray(array).view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.asarray(array))


def _is_dense(value: Any, dtype: torch.dtype, device: Any) -> bool:
    is_tensor = type(value) is torch.Tensor
    return is_tensor and value.dtype is dtype and value.device == device and value.layout is torch.strided


class TorchBackend(Portable):
    name, noun, array_type, library = "torch", "a PyTorch tensor", torch.Tensor, torch

    def accept(self, op: str, name: str, array: Any) -> tuple[Any, np.dtype]:
        if array.layout is not torch.strided or array.dtype not in _NUMPY_DTYPES:
            raise TypeError(
                f"{op}: {name} must be a dense tensor of numbers, got {array.layout} {array.dtype}."
            )
        return array, _NUMPY_DTYPES[array.dtype]

    def dtype(self, array: Any) -> np.dtype:
        return _NUMPY_DTYPES[array.dtype]

    def device(self, array: Any) -> Any:
        return array.device

    # The next two only spare the usual arguments the general checks.

    def values(self, op: str, name: str, value: Any, dtype: np.dtype, device: Any) -> Any:
        if type(value) is float and dtype is FLOAT32 and -1e38 < value < 1e38:
            return torch.scalar_tensor(value, dtype=torch.float32, device=device)
        if _is_dense(value, TORCH_DTYPES[dtype], device):
            return value
        return super().values(op, name, value, dtype, device)

    def indices(self, op: str, name: str, value: Any, device: Any) -> Any:
        return value if _is_dense(value, torch.int64, device) else super().indices(op, name, value, device)

    def upload(self, op: str, name: str, array: np.ndarray, device: Any) -> Any:
        device = device or torch.get_default_device()
        # CUDA takes the values at once, and need not be waited for.
        return from_numpy(array.copy()).to(device, non_blocking=str(device).startswith("cuda"))

    def host(self, array: Any) -> np.ndarray:
        if not torch._C._are_functorch_transforms_active():
            return to_numpy(array)
        with torch._C._DisableFuncTorch():  # Under torch.vmap this gives the whole batch.
            return to_numpy(torch.func.debug_unwrap(array))

    def largest(self, counts: Any) -> int | None:
        if type(counts) is int:
            return counts
        return None if torch.compiler.is_compiling() else int(self.host(counts).max(initial=0))

    def is_differentiated(self, array: Any) -> bool:
        return array.requires_grad and torch.is_grad_enabled()

    def cast(self, array: Any, dtype: np.dtype) -> Any:
        return array.to(TORCH_DTYPES[dtype])

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype, device: Any) -> Any:
        return torch.zeros(shape, dtype=TORCH_DTYPES[dtype], device=device)

    def as_indices(self, array: Any, dtype: np.dtype) -> Any:
        if array.dtype is torch.uint64:  # What would wrap must stay out of range.
            return torch.where(as_signed(array) < 0, 2**63 - 1, as_signed(array))
        return array if array.dtype is torch.int64 else array.long()

    def keep(self, array: Any, *, is_new: bool = False) -> Any:
        return array if is_new else array.clone()

    def lend(self, kept: Any) -> Any:
        return kept.clone()

    def keeps_whole(self, array: Any) -> bool:
        return not array.requires_grad  # The gradient of each row picked would be as large as the array.

    def unstack(self, kept: Any) -> tuple[Any, ...]:
        return kept.unbind()

    def split(self, kept: Any, lengths: tuple[int, ...]) -> tuple[Any, ...]:
        return kept.split(lengths)

    def full(self, shape: tuple[int, ...], value: Any, like: Any) -> Any:
        return like.new_full(shape, value)

    def arange(self, count: int, like: Any) -> Any:
        return torch.arange(count, dtype=like.dtype, device=like.device)

    def take(self, array: Any, positions: Any) -> Any:
        return viewed_like(as_signed(array).index_select(0, positions), array)

    def put(self, array: Any, positions: Any, rows: Any) -> Any:
        return array.index_put((positions,), rows)

    def sum_into(self, count: int, positions: Any, rows: Any) -> Any:
        return rows.new_zeros((count, *rows.shape[1:])).index_add(0, positions, rows)

    def sum_in_order(self, values: Any) -> Any:
        if not values.is_cpu:
            return values.sum(dtype=values.dtype)
        return self.sum_into(1, torch.zeros_like(values, dtype=torch.int64), values)[0]


BACKEND = TorchBackend()
register("torch", (BOOL, *NUMBERS), "TensorList")(BACKEND)
