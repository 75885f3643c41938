"""Which backend an argument belongs to, and which kernel runs an op there."""

import importlib
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from longtail.ops.backends.base import PLAIN_VALUES, Backend, describe, from_python
from longtail.ops.dtypes import named

Kernel = TypeVar("Kernel")

# For each backend, the module that defines its arrays and the one that holds its kernels.
BACKENDS = {
    "numpy": ("numpy", "longtail.ops.backends.numpy"),
    "table": ("longtail.table", "longtail.table.ops"),
    "torch": ("torch", "longtail.ops.backends.torch"),
    "jax": ("jax", "longtail.ops.backends.jax"),
    "cuda": ("cupy", "longtail.ops.backends.cuda"),
}

KERNELS: dict[str, dict[str, dict[np.dtype, Any]]] = {}  # By op, backend and dtype.
_loaded: dict[str, Backend] = {}
_backend_of_type: dict[type, Backend] = {}


def register(backend: str, dtypes: Iterable[np.dtype], *ops: str) -> Callable[[Kernel], Kernel]:
    """Make a function the kernel of ``ops``.

    A kernel gets arguments whose shapes and dtypes are checked. It checks what depends on the data, such
    as the range of indices, and if that fails it writes nothing and returns None. The op then says why.
    """

    def add(kernel: Kernel) -> Kernel:
        for op in ops:
            KERNELS.setdefault(op, {}).setdefault(backend, {}).update(dict.fromkeys(dtypes, kernel))
        return kernel

    return add


def load(name: str) -> Backend:
    if name not in _loaded:
        _loaded[name] = importlib.import_module(BACKENDS[name][1]).BACKEND
    return _loaded[name]


def backend_of(value: Any) -> Backend | None:
    backend = _backend_of_type.get(type(value))
    if backend is None and not isinstance(value, PLAIN_VALUES):
        for name, (library, _) in BACKENDS.items():
            if library in sys.modules and isinstance(value, load(name).array_type):
                backend = _backend_of_type[type(value)] = load(name)
                break
    return backend


def _no_kernel(op: str, name: str, backend: Backend, dtype: np.dtype, family: str) -> TypeError:
    known = ", ".join(map(named, KERNELS.get(family, {}).get(backend.name, ())))
    if not known:
        return TypeError(f"{op}: {name} cannot be {backend.noun}. `longtail ops` lists the kernels.")
    return TypeError(f"{op}: {name} has dtype {named(dtype)}, but {backend.noun} must be one of {known}.")


def check_kernel(op: str, name: str, backend: Backend, dtype: np.dtype) -> None:
    if dtype not in KERNELS.get(op, {}).get(backend.name, ()):
        raise _no_kernel(op, name, backend, dtype, op)


def select(op: str, name: str, value: Any, family: str | None = None) -> tuple[Backend, Any, np.dtype, Any]:
    """The backend that an op's leading argument picks, that argument as an array, its dtype, the kernel.

    ``family`` is the name under which the op's kernels are registered, if that is not its own.
    """
    backend = _backend_of_type.get(type(value)) or backend_of(value)
    if backend is None:
        if not isinstance(value, PLAIN_VALUES):
            raise TypeError(f"{op}: {name} must be a NumPy, JAX or PyTorch array, got {describe(value)}.")
        backend, value = load("numpy"), from_python(op, name, value)
    value, dtype = backend.accept(op, name, value)
    try:
        return backend, value, dtype, KERNELS[family or op][backend.name][dtype]
    except KeyError:
        raise _no_kernel(op, name, backend, dtype, family or op) from None
