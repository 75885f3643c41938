"""NumPy's arrays as the contracts and the Numba kernels see them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from longtail.kernels import halves
from longtail.ops import dtypes
from longtail.ops.backends.base import Backend
from longtail.ops.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, NUMBERS, STRING
from longtail.ops.registry import register

BYTES_PER_TASK = 1 << 20  # A task must outlast the waking of a thread.

HALVES = {FLOAT16: halves.FLOAT16, BFLOAT16: halves.BFLOAT16}
_PARTS = {**HALVES, np.dtype(np.complex64): FLOAT32, np.dtype(np.complex128): FLOAT64}


class NumpyBackend(Backend):
    name, noun, array_type, library = "numpy", "a NumPy array", np.ndarray, np

    def accept(self, op: str, name: str, array: Any) -> tuple[Any, np.dtype]:
        if type(array) is not np.ndarray:
            if hasattr(array, "mask"):
                raise TypeError(f"{op}: {name} cannot be a masked array. Pass its filled().")
            array = np.asarray(array)
        dtype = array.dtype
        return array, STRING if dtype.kind in dtypes.STRING_KINDS else dtype

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype, device: Any) -> Any:
        return np.full(shape, "", STRING) if dtype == STRING else np.zeros(shape, dtype)

    def keep(self, array: Any, *, is_new: bool = False) -> Any:
        if not is_new:
            array = array.astype(STRING, "C") if array.dtype.kind in dtypes.STRING_KINDS else array.copy()
        array.setflags(False)
        return array

    def lend(self, kept: Any) -> Any:
        return kept[...]  # A view cannot be made writable while its base is not.

    def unstack(self, kept: Any) -> tuple[Any, ...]:
        return tuple(kept) if kept.ndim > 1 else tuple([kept[i, ...] for i in range(len(kept))])

    def stack(self, arrays: Sequence[Any]) -> Any:
        first = arrays[0]
        return self._joined(arrays, len(arrays) * first.nbytes).reshape(len(arrays), *first.shape)

    def concatenate(self, arrays: Sequence[Any]) -> Any:
        rows = sum(map(len, arrays))
        return self._joined(arrays, sum([array.nbytes for array in arrays])).reshape(
            rows, *arrays[0].shape[1:]
        )

    def _joined(self, arrays: Sequence[Any], size: int) -> np.ndarray:
        if (
            0 < size < BYTES_PER_TASK and arrays[0].dtype.kind in "biufc"
        ):  # NumPy's cost for each array is thrice this.
            return np.frombuffer(bytearray().join(arrays), arrays[0].dtype)
        return np.concatenate(arrays, axis=None)


BACKEND = NumpyBackend()
register("numpy", (BOOL, *NUMBERS, STRING), "TensorList")(BACKEND)


def as_numbers(array: np.ndarray) -> np.ndarray:
    """A contiguous array as arithmetic kernels see it."""
    parts = _PARTS.get(array.dtype)
    return array if parts is None else array.view(parts)


def as_bits(array: np.ndarray) -> np.ndarray:
    """A contiguous array as kernels that only move values see it."""
    return array.view(np.uint16) if array.dtype in HALVES else array


def as_matrix(array: np.ndarray) -> np.ndarray:
    return as_numbers(array if array.ndim == 2 else array.reshape(len(array), math.prod(array.shape[1:])))
