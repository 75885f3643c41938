"""As much of CuPy as longtail uses, in main memory."""

import contextlib
import types

import numpy as np

cuda = types.SimpleNamespace(get_current_stream=lambda: types.SimpleNamespace(ptr=1234))


class _Device(contextlib.nullcontext):
    id = 0


class ndarray:
    __module__, device = "cupy", _Device()

    def __init__(self, array):
        self._array = np.asarray(array)

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "strides", "item", "tolist"):
            return getattr(self._array, name)
        if name in ("astype", "clip", "copy", "reshape"):
            return lambda *args, **options: ndarray(getattr(self._array, name)(*args, **options))
        raise AttributeError(name)

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __index__(self):
        return self._array.__index__()

    def __len__(self):
        return len(self._array)

    def __getitem__(self, where):
        return ndarray(self._array[where])

    def __setitem__(self, where, values):
        self._array[where] = values._array

    def get(self):
        return self._array.copy()


def asarray(array):
    return ndarray(np.array(array))


def from_dlpack(tensor):
    return ndarray(np.from_dlpack(tensor))
