"""A table as a backend of ``longtail.ops``. The arguments beside it, and the results, are NumPy arrays."""

import functools
from typing import Any

import numpy as np

from longtail.kernels import rules
from longtail.kernels.writing import MAX_GRADIENT_NORM
from longtail.ops import l2_loss
from longtail.ops.backends.base import PLAIN_VALUES, describe
from longtail.ops.backends.numpy.arrays import BACKEND as NUMPY
from longtail.ops.backends.numpy.arrays import NumpyBackend
from longtail.ops.backends.numpy.lookup import look_up
from longtail.ops.dtypes import FLOAT32, FLOATS
from longtail.ops.lookup import LOOKUP_GRADS, LOOKUPS
from longtail.ops.registry import register
from longtail.optimizers import Ftrl
from longtail.table.arguments import as_ids
from longtail.table.table import Table


class TableBackend(NumpyBackend):
    name, noun, array_type = "table", "a Table", Table

    def accept(self, op: str, name: str, array: Any) -> tuple[Any, np.dtype]:
        return array, FLOAT32

    def rows(self, op: str, params: Any) -> tuple[int | None, tuple[int, ...]]:
        return None, (params.dim,)

    def array(self, op: str, name: str, value: Any, dtype: np.dtype, device: Any) -> tuple[Any, np.dtype]:
        array, given = NUMPY.array(op, name, value, dtype, device)
        if given == dtype or given not in FLOATS:
            return array, given
        with np.errstate(over="ignore"):  # As in a table's methods, any float will do.
            return array.astype(dtype), dtype

    def indices(self, op: str, name: str, value: Any, device: Any) -> Any:
        return NUMPY.indices(op, name, value, device)

    def ids(self, op: str, name: str, value: Any, device: Any) -> Any:
        if not isinstance(value, (np.ndarray, *PLAIN_VALUES)):
            raise TypeError(f"{op}: {name} must be a NumPy array beside a Table, got {describe(value)}.")
        try:
            return as_ids(value)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{op}: {name} cannot be used. {error}") from None


BACKEND = TableBackend()


@register("table", [FLOAT32], *LOOKUPS, *LOOKUP_GRADS)
def _look_up(table: Table, *arguments: Any) -> Any:
    with table.locks.rows:
        return look_up(table.store.read_bags, -1, FLOAT32, *arguments)


@functools.lru_cache(maxsize=16)
def _rule(*settings: float) -> rules.GroupFtrlRule:
    return rules.GroupFtrlRule._make(map(np.float32, rules.ftrl_rule(*settings)))


@register("table", [FLOAT32], "kv_sparse_apply_ftrl")
def _apply(
    op: str, table: Table, grad: np.ndarray, ids: np.ndarray, settings: Any, sums: bool
) -> bool | None:
    if not isinstance(table.optimizer, Ftrl):
        raise TypeError(
            f"{op}: table must have the slots of Ftrl or GroupFtrl, got those of {table.optimizer}."
        )
    grad = np.ascontiguousarray(grad)
    if not (sums or _is_safe(grad)):
        return None
    if not len(ids):
        return True
    with table.locks.changes, table.locks.rows:
        return table.writable.update_raw(_rule(*settings[:5]), ids, grad, settings[5], summing=sums) or None


def _is_safe(grad: np.ndarray) -> bool:
    if 2 * float(l2_loss(grad)) <= MAX_GRADIENT_NORM**2:
        return True
    return bool((np.einsum("ij,ij->i", grad, grad, dtype=np.float64) <= MAX_GRADIENT_NORM**2).all())
