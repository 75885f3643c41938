"""How CUDA kernels are declared. Their annotations are their signatures, and arrays are bare pointers.

A kernel's first parameter is the number of items that its threads share. No thread waits for another.
"""

import typing
from collections.abc import Callable
from typing import Annotated, Any

import numba
import torch
from numba import types

from longtail.kernels.cuda.gpu import Gpu

# Contiguous tensors, or None for a null pointer. Where there is a choice, a kernel's all take the same.
Ints = Annotated[Any, torch.int64]
Shorts = Annotated[Any, torch.int16]
Floats = Annotated[Any, torch.float32]
Flags = Annotated[Any, torch.uint8]
Reals = Annotated[Any, torch.float32, torch.float64]
Bits = Annotated[Any, torch.uint8, torch.int16, torch.int32, torch.int64]
# Tuples of int64.
Form = Annotated[Any, 8]
Test = Annotated[Any, 4]

KERNELS: list["Kernel"] = []


class Kernel:
    def __init__(self, function: Callable[..., None]) -> None:
        hints = typing.get_type_hints(function, include_extras=True)
        self._kinds: list[Any] = [
            getattr(hint, "__metadata__", ()) for name, hint in hints.items() if name != "return"
        ]
        self._chooser = next((at for at, kind in enumerate(self._kinds) if kind[1:]), None)
        self.dtypes: Any = (None,) if self._chooser is None else self._kinds[self._chooser]
        self.function = function
        KERNELS.append(self)

    def __call__(self, gpu: Gpu, *arguments: Any) -> None:
        dtype = None if self._chooser is None else arguments[self._chooser].dtype
        for each, kind in zip(arguments, self._kinds, strict=True):
            if isinstance(each, torch.Tensor):  # A wrong pointer would end the process's use of the GPU.
                wanted = dtype if kind[1:] else kind[0]
                if each.dtype is not wanted or each.device != gpu.place or not each.is_contiguous():
                    raise TypeError(f"{self.function.__name__} got {each.type()} on {each.device}.")
        if arguments[0]:
            gpu.launch(self, dtype, arguments)

    def signature(self, dtype: torch.dtype | None) -> Any:
        return types.void(
            *(_numba_type(dtype if kind[1:] else next(iter(kind), None)) for kind in self._kinds)
        )


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, torch.dtype):
        return types.CPointer(getattr(numba, str(kind).removeprefix("torch.")))
    return types.int64 if kind is None else types.UniTuple(types.int64, kind)
