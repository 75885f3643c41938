"""A ``Gpu`` with no device.

Small launches run in numba-cuda's simulator, on a few threads. That would take minutes for large ones, so
those are compiled for the CPU, which also gives them Numba's own types.
"""

import contextlib
import ctypes
import functools
import sys
import threading
import types
from unittest import mock

import numba
import numpy as np
import torch
from numba import cuda
from numba.core.extending import _Intrinsic, overload
from numba.cuda.simulator.kernel import FakeCUDAKernel
from numba.cuda.simulator.kernelapi import swapped_cuda_module

from longtail.kernels import memory, rules
from longtail.kernels.cuda import primitives
from longtail.kernels.cuda.gpu import Gpu

from .pretending import is_on_gpu, pretending, watch

_atomics, _launching = threading.Lock(), threading.Lock()
# Backwards, as no kernel may count on an order.
overload(primitives.each, target="cpu")(lambda count: lambda count: range(count - 1, -1, -1))


def _add_to(ints, at, amount):
    with _atomics:
        ints[at] += amount
        return ints[at] - amount


def _swap_if(ints, at, expected, new):
    with _atomics:
        old = ints[at]
        ints[at] = new if old == expected else old
        return old


def _pointer(kind):
    return lambda address: np.frombuffer((kind * (1 << 20)).from_address(int(address)), kind)


def _compiled_alone(intrinsic, result):
    one, two = numba.njit(lambda a: intrinsic(a)), numba.njit(lambda a, b: intrinsic(a, b))
    return lambda *values: result((two if values[1:] else one)(*values))


# The simulator runs Python, and cannot call what is written as LLVM.
_IN_PYTHON = {
    primitives.add_to: _add_to,
    primitives.swap_if: _swap_if,
    memory.floats_at: _pointer(ctypes.c_float),
    memory.shorts_at: _pointer(ctypes.c_uint16),
    memory.address_of: lambda array: 0 if array is None else 1,
    memory.unfused: lambda a, b: a * b,
    **{
        getattr(primitives, f"{name}_{half}"): _compiled_alone(getattr(primitives, f"{name}_{half}"), result)
        for name, result in (("from", np.float32), ("to", np.uint16), ("dither", np.float32))
        for half in ("bfloat16", "float16")
    },
}


def _as_array(value):
    if not isinstance(value, torch.Tensor):
        return np.int64(value) if isinstance(value, int) else value
    return value.detach().view(-1).numpy() if value.numel() else None


def _simulate(function, arguments):
    def thread():
        with swapped_cuda_module(primitives.each, cuda), np.errstate(all="ignore"):
            function(*values)

    values, interval = list(map(_as_array, arguments)), sys.getswitchinterval()
    sys.setswitchinterval(5e-5)  # So that the threads interleave, and the simulator's polling is short.
    try:
        with (
            mock.patch.object(_Intrinsic, "__call__", lambda self, *values: _IN_PYTHON[self](*values)),
            mock.patch.object(rules, "square_root", np.sqrt),  # As kernels have it. A power may be a bit off.
        ):
            FakeCUDAKernel(thread, device=False)[1, 3]()
    finally:
        sys.setswitchinterval(interval)


@functools.cache
def _for_cpu(kernel, dtype):
    signature = kernel.signature(dtype)
    compiled = numba.cfunc(numba.void(*_flat(signature.args)), error_model="numpy")
    # A C function takes pointers as they are, and the numbers of a tuple one by one.
    names = [
        [f"a{i}_{j}" for j in range(len(kind))] if isinstance(kind, numba.types.UniTuple) else [f"a{i}"]
        for i, kind in enumerate(signature.args)
    ]
    passed = ", ".join(f"({', '.join(each)})" for each in names)
    inner = {"kernel": numba.njit(kernel.function, error_model="numpy")}
    function = compiled(eval(f"lambda {', '.join(_flat(names))}: kernel({passed})", inner))
    return function, ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(_flat(names)))(function.address)


def _flat(values):
    nested = list | tuple | numba.types.UniTuple
    return [each for value in values for each in (value if isinstance(value, nested) else [value])]


class SimulatedGpu(Gpu):
    most_simulated = 256  # Items of a launch.

    def __init__(self):
        super().__init__(0)
        self.simulated, self.streams = set(), []

    def selected(self):
        return pretending()

    def holds(self, array):
        if isinstance(array, torch.Tensor):
            return is_on_gpu(array)
        return hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray)

    def on_stream(self, handle):
        self.streams.append(handle)
        return contextlib.nullcontext()

    def synchronize(self):
        watch.syncs += 1

    def new_event(self):
        return types.SimpleNamespace(record=tuple, wait=tuple, synchronize=tuple)

    def compile(self, kernel, dtype=None):
        pass

    def launch(self, kernel, dtype, arguments):
        with _launching, torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            if arguments[0] <= self.most_simulated:
                self.simulated.add(kernel)
                _simulate(kernel.function, arguments)
            else:
                _for_cpu(kernel, dtype)[1](*_flat(self.values_of(arguments)))
