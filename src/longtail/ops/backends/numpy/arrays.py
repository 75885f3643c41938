"""NumPy's arrays as the contracts and the Numba kernels see them."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from longtail.kernels import halves, objects
from longtail.ops import dtypes
from longtail.ops.backends.base import Backend
from longtail.ops.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, NUMBERS, STRING
from longtail.ops.registry import KERNELS, register

BYTES_PER_TASK = 1 << 20  # A task must outlast the waking of a thread.
_THREADED_COPY = 2 * BYTES_PER_TASK

HALVES = {FLOAT16: halves.FLOAT16, BFLOAT16: halves.BFLOAT16}
_PARTS = {**HALVES, np.dtype(np.complex64): FLOAT32, np.dtype(np.complex128): FLOAT64}


class NumpyBackend(Backend):
    name, noun, library = "numpy", "a NumPy array", np
    array_type: Any = np.ndarray

    def accept(self, op: str, name: str, array: Any) -> tuple[Any, np.dtype]:
        if type(array) is not np.ndarray:
            if hasattr(array, "mask"):
                raise TypeError(f"{op}: {name} cannot be a masked array. Pass its filled().")
            array = np.asarray(array)
        dtype = array.dtype
        return array, STRING if dtype.kind in dtypes.STRING_KINDS else dtype

    # The next two only spare the usual arguments the general checks.

    def values(self, op: str, name: str, value: Any, dtype: np.dtype, device: Any) -> Any:
        if type(value) is np.ndarray and value.dtype is dtype:
            return value
        if type(value) is float and dtype is FLOAT32 and -1e38 < value < 1e38:
            return np.array(value, dtype)
        return super().values(op, name, value, dtype, device)

    def indices(self, op: str, name: str, value: Any, device: Any) -> Any:
        if type(value) is np.ndarray and value.dtype is INT64 and value.flags.c_contiguous:
            return value
        return super().indices(op, name, value, device)

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype, device: Any) -> Any:
        return np.full(shape, "", STRING) if dtype == STRING else np.zeros(shape, dtype)

    def keep(self, array: Any, *, is_new: bool = False) -> Any:
        if is_new:
            if array.base is not None:  # It was aligned within a larger one.
                array.base.setflags(False)
        elif array.dtype.kind in dtypes.STRING_KINDS:
            array = array.astype(STRING, "C")
        elif array.nbytes < _THREADED_COPY or not array.flags.c_contiguous:
            array = array.copy()
        else:
            array = _copied(array.shape, [array], np.zeros(1, INT64), np.array([array.nbytes]))
        array.setflags(False)
        return array

    def lend(self, kept: Any) -> Any:
        return kept[...]  # A view cannot be made writable while its base is not.

    def unstack(self, kept: Any) -> tuple[Any, ...]:
        return tuple(kept) if kept.ndim > 1 else tuple([kept[i, ...] for i in range(len(kept))])

    def take(self, array: Any, positions: Any) -> Any:
        size, count = array.nbytes // len(array), len(positions)
        if size < 256 or size * count < _THREADED_COPY or array.dtype == STRING:
            return array.take(positions, 0)
        ends = np.arange(1, count + 1) * size
        return _copied((count, *array.shape[1:]), [array] * count, positions * size, ends)

    def stack(self, arrays: Sequence[Any]) -> Any:
        return _joined((len(arrays), *arrays[0].shape), arrays)

    def concatenate(self, arrays: Sequence[Any]) -> Any:
        return _joined((sum(map(len, arrays)), *arrays[0].shape[1:]), arrays)

    def add_stacked(self, lists: Sequence[Sequence[Any]], add_n: Any) -> Any:
        kernel = KERNELS["add_n"][self.name][lists[0][0].dtype]  # It can add them where they are.
        return kernel(functools.reduce(operator.iadd, lists, []), len(lists[0]))


def _joined(shape: tuple[int, ...], kept: Sequence[Any]) -> np.ndarray:
    dtype = kept[0].dtype
    size = math.prod(shape) * dtype.itemsize
    if size >= _THREADED_COPY and dtype != STRING:
        return _copied(shape, kept, np.zeros(len(kept), INT64), np.cumsum([array.nbytes for array in kept]))
    if size and dtype.kind in "biufc":  # For each array, this costs a third of what NumPy's own does.
        return np.ndarray(shape, dtype, bytearray().join(kept))
    return np.concatenate(kept, axis=None).reshape(shape)


def _copied(shape: tuple[int, ...], arrays: Sequence[np.ndarray], starts: Any, ends: Any) -> np.ndarray:
    """A new array from pieces of contiguous ones, copied on all threads."""
    out = np.empty(shape, arrays[0].dtype)
    objects.run_on_tuple(objects.copy_pieces, out.nbytes // BYTES_PER_TASK, (*arrays, out), starts, ends)
    return out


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
