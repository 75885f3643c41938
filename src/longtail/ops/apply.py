"""Optimizer steps on the listed rows of dense arrays, and on a table. The rules are the optimizers' own."""

from typing import Any, NamedTuple

import numpy as np

from longtail.ops.backends.base import describe
from longtail.ops.checks import changed_meanwhile, check_inside, flag, is_traced, real, wrong_shape
from longtail.ops.registry import select

STATE_NAMES = ("var", "accum", "linear")
_LARGEST = 3e38  # Kernels work in float32.
_TINIEST = 1e-37
_RANGES = {
    "finite": (-_LARGEST, _LARGEST),
    "finite and above 0": (_TINIEST, _LARGEST),
    "finite and at least 0": (0.0, _LARGEST),
    "finite and at most 0": (-_LARGEST, 0.0),
}


class FtrlState(NamedTuple):
    var: Any
    accum: Any
    linear: Any
    applied: Any  # False only under jax.jit, where a refused step cannot raise.


class AdagradState(NamedTuple):
    var: Any
    accum: Any
    applied: Any


def _setting(op: str, name: str, value: Any, wanted: str, conditions: list[Any]) -> Any:
    """A checked scalar. If it is traced, its check joins ``conditions``."""
    low, high = _RANGES[wanted]
    if type(value) is not float:
        value = real(op, name, value, may_be_traced=True)
        if is_traced(value):
            value = value * np.float32(1)  # In 16 bits the limits would round to 0 and infinity.
            conditions.append((value >= low) & (value <= high))
            return value
    if not low <= value <= high:
        raise ValueError(f"{op}: {name} must be {wanted} in float32, got {value}.")
    return value


def _ftrl_settings(op: str, given: tuple[Any, ...], zero_lr: bool, conditions: list[Any]) -> tuple[Any, ...]:
    lr, l1, l2, l2_shrinkage, lr_power = given
    return (
        _setting(op, "lr", lr, "finite and at least 0" if zero_lr else "finite and above 0", conditions),
        _setting(op, "l1", l1, "finite and at least 0", conditions),
        _setting(op, "l2", l2, "finite and at least 0", conditions),
        _setting(op, "l2_shrinkage", l2_shrinkage, "finite and at least 0", conditions),
        _setting(op, "lr_power", lr_power, "finite and at most 0", conditions),
    )


def sparse_apply_ftrl(
    var: Any,
    accum: Any,
    linear: Any,
    grad: Any,
    indices: Any,
    lr: Any,
    l1: Any = 0.0,
    l2: Any = 0.0,
    *,
    l2_shrinkage: Any = 0.0,
    lr_power: Any = -0.5,
    multiply_linear_by_lr: bool = False,
) -> FtrlState:
    """A step of ``longtail.Ftrl`` on row ``indices[i]`` with ``grad[i]``, for each ``i`` in order.

    NumPy and PyTorch arrays change in place. JAX returns new ones. ``linear`` holds ``z``, or with
    ``multiply_linear_by_lr`` it holds ``lr·z``, which permits ``lr=0``.

    >>> var, accum, linear = np.zeros((2, 2)), np.zeros((2, 2)), np.zeros((2, 2))
    >>> sparse_apply_ftrl(var, accum, linear, [[3, 8]], [1], lr=1, l1=4).var.tolist()
    [[0.0, 0.0], [0.0, -0.5]]
    """
    op, conditions = "sparse_apply_ftrl", list[Any]()
    scaled = flag(op, "multiply_linear_by_lr", multiply_linear_by_lr)
    settings = _ftrl_settings(op, (lr, l1, l2, l2_shrinkage, lr_power), scaled, conditions)
    settings = (*settings, 1.0 if scaled else settings[0])
    return FtrlState(*_apply(op, var, (accum, linear), grad, indices, settings, conditions))


def sparse_apply_adagrad(
    var: Any, accum: Any, grad: Any, indices: Any, lr: Any, *, epsilon: Any = 0.0, update_slots: bool = True
) -> AdagradState:
    """``accum += g²; var -= lr·g / (√accum + epsilon)`` on row ``indices[i]``, for each ``i`` in order.

    NumPy and PyTorch arrays change in place. JAX returns new ones. Without ``update_slots``, ``accum`` stays.

    >>> var, accum = np.ones(3), np.full(3, 9.0)
    >>> sparse_apply_adagrad(var, accum, [4], [2], lr=5).var.tolist(), accum.tolist()
    ([1.0, 1.0, -3.0], [9.0, 9.0, 25.0])
    """
    op, conditions = "sparse_apply_adagrad", list[Any]()
    settings = (
        _setting(op, "lr", lr, "finite", conditions),
        _setting(op, "epsilon", epsilon, "finite and at least 0", conditions),
        float(flag(op, "update_slots", update_slots)),
    )
    return AdagradState(*_apply(op, var, (accum,), grad, indices, settings, conditions))


def _apply(
    op: str, var: Any, slots: tuple[Any, ...], grad: Any, indices: Any, settings: Any, conditions: list[Any]
) -> tuple[Any, ...]:
    backend, weights, dtype, kernel = select(op, "var", var)
    state, shape, device = [weights], weights.shape, backend.device(weights)
    if not isinstance(var, backend.array_type):
        raise TypeError(f"{op}: var must be an array, to hold the result, got {describe(var)}.")
    if not shape or 0 in shape[1:]:
        raise wrong_shape(op, "var", weights, "have rows that are not empty")
    for slot in slots:
        name = STATE_NAMES[len(state)]
        if not isinstance(slot, backend.array_type):
            raise TypeError(f"{op}: {name} must be {backend.noun} like var, got {describe(slot)}.")
        state.append(backend.values(op, name, slot, dtype, device))
        if slot.shape != shape:
            raise wrong_shape(op, name, slot, shape)
    indices = backend.indices(op, "indices", indices, device)
    grad = _one_row_each(op, backend.values(op, "grad", grad, dtype, device), indices, shape[1:])
    if len(indices) and not shape[0]:
        raise wrong_shape(op, "indices", indices, "be empty, as var has no rows")
    if conditions and backend.name != "jax":
        raise TypeError(f"{op}: var must be a JAX array when a setting is traced, got {describe(var)}.")
    result = kernel(op, tuple(state), grad, indices, settings, conditions)
    if result is None:
        check_inside(op, "indices", backend.host(indices), shape[0], "the number of rows in var")
        _check_finite(op, backend.host(grad))
        raise changed_meanwhile(op)
    return result


def shared_memory(op: str, position: int) -> ValueError:
    """For the backends that write in place."""
    return ValueError(
        f"{op}: {STATE_NAMES[position]} must have memory of its own, got a view that shares it."
    )


def _one_row_each(op: str, grad: Any, indices: Any, row: tuple[int, ...]) -> Any:
    if indices.ndim != 1:
        raise wrong_shape(op, "indices", indices, "be a vector")
    shape = (indices.shape[0], *row)
    if grad.shape != shape:
        if shape[0] or grad.shape != (0,):
            raise wrong_shape(op, "grad", grad, f"have a row for each index, in shape {shape}")
        return grad.reshape(shape)
    return grad


def _check_finite(op: str, grad: np.ndarray) -> None:
    for at in np.argwhere(~np.isfinite(grad))[:1].tolist():
        raise ValueError(f"{op}: grad{at} must be finite, got {grad[tuple(at)]}. Nothing was changed.")


def kv_sparse_apply_ftrl(
    table: Any,
    grad: Any,
    indices: Any,
    lr: Any,
    l1: Any = 0.0,
    l2: Any = 0.0,
    *,
    l2_shrinkage: Any = 0.0,
    lr_power: Any = -0.5,
    sum_duplicates: bool = False,
    multiply_linear_by_lr: bool = True,
) -> None:
    """A step of DeepRec's row rule, ``longtail.GroupFtrl``, on a table made with ``Ftrl`` or ``GroupFtrl``.

    The settings are these arguments, not those of the table's optimizer. Unseen ids are created. A repeated
    id takes a step for each gradient, in order, or with ``sum_duplicates`` one step on their sum.

    The slot ``linear`` holds ``lr·z``, as in all of a table's methods. With ``multiply_linear_by_lr=False``
    it is read and written as ``z``, so that a change of ``lr`` rescales the weights as it does in DeepRec.

    >>> import longtail as lt
    >>> table = lt.Table(2, lt.GroupFtrl(initial_accumulator=0), initializer=lt.Zeros())
    >>> kv_sparse_apply_ftrl(table, [[3, 4]], [-7], lr=1, l1=2.5)
    >>> table.lookup(-7).tolist()
    [-0.5, -0.5]
    """
    op, conditions = "kv_sparse_apply_ftrl", list[Any]()
    backend, table, dtype, kernel = select(op, "table", table)
    device = backend.device(table)
    ids = backend.ids(op, "indices", indices, device)
    if ids.ndim != 1:
        raise wrong_shape(op, "indices", ids, "be a vector")
    settings = _ftrl_settings(op, (lr, l1, l2, l2_shrinkage, lr_power), False, conditions)
    if conditions:
        raise TypeError(f"{op}: a table cannot be changed under jax.jit, and a setting is traced.")
    if 2 * settings[0] * max(settings[1], settings[2]) > _LARGEST:
        raise ValueError(f"{op}: lr times l1 or l2 must be finite in float32, got {settings[:3]}.")
    grad = _one_row_each(op, backend.values(op, "grad", grad, dtype, device), ids, (table.dim,))
    scale = 1.0 if flag(op, "multiply_linear_by_lr", multiply_linear_by_lr) else settings[0]
    if kernel(op, table, grad, ids, (*settings, scale), flag(op, "sum_duplicates", sum_duplicates)) is None:
        _check_finite(op, grad := backend.host(grad))
        raise ValueError(
            f"{op}: grad is too large for float32, got {np.abs(grad).max():g}. Nothing was changed."
        )
