"""CuPy's arrays as the contracts see them. An op views them as tensors, on CuPy's current stream."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from longtail._devices import gpu_named
from longtail.kernels.cuda import callers
from longtail.ops.backends.base import Backend
from longtail.ops.backends.cuda.lookup import look_up_array_grads
from longtail.ops.backends.torch import kernels
from longtail.ops.dtypes import BOOL, FLOATS, INT64, NUMBERS
from longtail.ops.lookup import LOOKUP_GRADS, LOOKUPS
from longtail.ops.registry import register


class CudaBackend(Backend):
    name, noun = "cuda", "a CuPy array"

    @property
    def library(self) -> Any:
        return sys.modules["cupy"]

    @property
    def array_type(self) -> Any:
        return self.library.ndarray

    def device(self, array: Any) -> Any:
        return array.device

    def upload(self, op: str, name: str, array: np.ndarray, device: Any) -> Any:
        with device:
            return self.library.asarray(array)

    def host(self, array: Any) -> np.ndarray:
        return array.get()

    def cast(self, array: Any, dtype: np.dtype) -> Any:
        with array.device:
            return array.astype(dtype, copy=False)

    def as_indices(self, array: Any, dtype: np.dtype) -> Any:
        with array.device:  # What would wrap must stay out of range.
            return self.cast(array.clip(0, 2**63 - 1) if dtype == np.uint64 else array, INT64)


BACKEND = CudaBackend()


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    return (
        type(value)(_mapped(change, each) for each in value)
        if type(value) in (tuple, list)
        else change(value)
    )


def _on_tensors(kernel: Callable[..., Any], *arguments: Any) -> Any:
    found: list[Any] = []
    _mapped(lambda each: found.append(each) if isinstance(each, BACKEND.array_type) else None, arguments)
    gpu = gpu_named(f"cuda:{found[0].device.id}")
    assert gpu
    with callers.calling(gpu, ["cupy"]):
        tensors = {id(each): callers.as_tensor(each) for each in found}
        originals = {id(tensors[id(each)]): each for each in found}

        def returned(result: Any) -> Any:
            if not hasattr(result, "data_ptr"):
                return result
            original = originals.get(id(result))
            if original is None:
                return callers.as_array("cupy", result)
            if callers.is_reversed(original):  # The step was taken on a copy.
                original[...] = callers.as_array("cupy", result)
            return original

        return _mapped(returned, kernel(*_mapped(lambda each: tensors.get(id(each), each), arguments)))


for _kernel, _dtypes, _ops in (
    (kernels.add_n, NUMBERS, ["add_n"]),
    (kernels.l2_loss, FLOATS, ["l2_loss"]),
    (kernels.fill_empty_rows, (BOOL, *NUMBERS), ["sparse_fill_empty_rows", "ragged_fill_empty_rows"]),
    (kernels.fill_empty_rows_grad, NUMBERS, ["sparse_fill_empty_rows_grad", "ragged_fill_empty_rows_grad"]),
    (kernels.sparse_apply, FLOATS, ["sparse_apply_ftrl", "sparse_apply_adagrad"]),
    (kernels.look_up, FLOATS, LOOKUPS),
    (look_up_array_grads, FLOATS, LOOKUP_GRADS),
):
    register("cuda", _dtypes, *_ops)(functools.partial(_on_tensors, _kernel))
