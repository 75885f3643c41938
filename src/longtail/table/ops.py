"""A table as a backend of ``longtail.ops``. The arguments beside it, and the results, are NumPy arrays.

Beside a table on a GPU they may also be PyTorch's tensors there.
"""

import functools
from typing import Any

import numpy as np

from longtail.kernels import rules
from longtail.kernels.writing import MAX_GRADIENT_NORM
from longtail.ops import l2_loss
from longtail.ops.backends.base import PLAIN_VALUES, Backend, describe
from longtail.ops.backends.numpy.arrays import BACKEND as NUMPY
from longtail.ops.backends.numpy.arrays import NumpyBackend
from longtail.ops.backends.numpy.lookup import look_up
from longtail.ops.dtypes import FLOAT32, FLOATS
from longtail.ops.lookup import LOOKUP_GRADS, LOOKUPS
from longtail.ops.registry import backend_of, register
from longtail.optimizers import Ftrl
from longtail.table.arguments import as_ids
from longtail.table.arrays import Arrays
from longtail.table.store import OnHost
from longtail.table.table import Table


class TableBackend(NumpyBackend):
    name, noun, array_type = "table", "a Table", Table

    def accept(self, op: str, name: str, array: Any) -> tuple[Any, np.dtype]:
        return array, FLOAT32

    def rows(self, op: str, params: Any) -> tuple[int | None, tuple[int, ...]]:
        return None, (params.dim,)

    def device(self, array: Any) -> Any:
        return array.store.gpu

    def host(self, array: Any) -> np.ndarray:
        return (backend_of(array) or NUMPY).host(array)

    def cast(self, array: Any, dtype: np.dtype) -> Any:
        with np.errstate(over="ignore"):
            return (backend_of(array) or NUMPY).cast(array, dtype)

    def array(self, op: str, name: str, value: Any, dtype: np.dtype, device: Any) -> tuple[Any, np.dtype]:
        backend, place = _beside(device, value)
        array, given = backend.array(op, name, value, dtype, place)
        if given == dtype or given not in FLOATS:
            return array, given
        return self.cast(array, dtype), dtype  # As in a table's methods, any float will do.

    def indices(self, op: str, name: str, value: Any, device: Any) -> Any:
        backend, place = _beside(device, value)
        return backend.indices(op, name, value, place)

    def ids(self, op: str, name: str, value: Any, device: Any) -> Any:
        is_tensor = _beside(device, value)[0] is not NUMPY
        if not (is_tensor or isinstance(value, (np.ndarray, *PLAIN_VALUES))):
            raise TypeError(f"{op}: {name} must be a NumPy array beside a Table, got {describe(value)}.")
        try:
            if not is_tensor:
                return as_ids(value)
            from longtail.table.cuda.arrays import GpuArrays

            return GpuArrays(device, ()).ids(value)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{op}: {name} cannot be used. {error}") from None


def _beside(gpu: Any, value: Any) -> tuple[Backend, Any]:
    """The backend of an argument beside a table, and the device that it must be on."""
    backend = gpu and backend_of(value)
    return (backend, gpu.place) if backend and backend.name == "torch" else (NUMPY, None)


BACKEND = TableBackend()


@register("table", [FLOAT32], *LOOKUPS, *LOOKUP_GRADS)
def _look_up(table: Table, *arguments: Any) -> Any:
    with table.locks.rows:
        if not isinstance(table.store, OnHost):
            from longtail.table.cuda import ops

            return ops.look_up(table, *arguments)
        return look_up(table.store.read_bags, -1, FLOAT32, *arguments)


@functools.lru_cache(maxsize=16)
def _rule(*settings: float) -> rules.GroupFtrlRule:
    return rules.GroupFtrlRule._make(map(np.float32, rules.ftrl_rule(*settings)))


@register("table", [FLOAT32], "kv_sparse_apply_ftrl")
def _apply(op: str, table: Table, grad: Any, ids: Any, settings: Any, sums: bool) -> bool | None:
    if not isinstance(table.optimizer, Ftrl):
        raise TypeError(
            f"{op}: table must have the slots of Ftrl or GroupFtrl, got those of {table.optimizer}."
        )
    with table.locks.changes, table.store.arrays(ids, grad) as arrays:
        ids, grad = arrays.ids(ids), arrays.floats("grad", grad, grad.shape)
        if not (sums or _is_safe(arrays, grad)):
            return None
        rule = _rule(*settings[:5])
        if not len(ids):
            return True
        with table.locks.rows:
            return table.writable.update_raw(rule, ids, grad, settings[5], summing=sums) or None


def _is_safe(arrays: Arrays, grad: Any) -> bool:
    if 2 * float(l2_loss(grad)) <= MAX_GRADIENT_NORM**2:
        return True
    return bool((arrays.row_squares(grad) <= MAX_GRADIENT_NORM**2).all())
