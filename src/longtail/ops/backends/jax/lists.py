"""A TensorList as XLA holds it: a buffer of fixed size, and the position of the next push.

A write that fails at run time turns the position into a negative code, which stays. Reading such a list
raises, or inside ``jax.jit`` gives NaN. A failure is a value because ``jax.vmap`` runs both branches of
a condition, and finished loops too, and must be able to discard what happens there.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from longtail.ops.backends.jax.arrays import BACKEND, spoiled
from longtail.ops.checks import whole, wrong_shape
from longtail.ops.lists import reading
from longtail.ops.lists.spec import Shape, Spec, is_full, merged
from longtail.ops.lists.stores import Elements, rows_of
from longtail.ops.lists.tensor_list import TensorList, made
from longtail.ops.registry import check_kernel

_OVERFLOW, _EMPTY, _OUTSIDE = -1, -2, -3
_CAUSES = {
    _OVERFLOW: "it overflowed its buffer of {:,} elements. Give it a larger max_num_elements",
    _EMPTY: "it was popped while empty",
    _OUTSIDE: "it was given a size or an index out of range",
}


def _refuse(op: str, capacity: int, code: Any) -> Any:
    if np.min(code) < 0:
        raise ValueError(
            f"{op}: the list failed under JAX, as {_CAUSES[int(np.min(code))].format(capacity)}."
        )
    return code


class Buffer:
    """The rows from ``position`` on are zeros, as are unset elements."""

    __slots__ = ("array", "is_capped", "position")

    def __init__(self, array: Any, position: Any, is_capped: bool) -> None:
        self.array, self.position, self.is_capped = array, position, is_capped

    @property
    def length(self) -> Any:
        return "a traced number" if BACKEND.is_traced(self.position) else self.position

    def as_list(self) -> TensorList:
        """JAX rebuilds pytrees around all kinds of placeholder, so this assumes little."""
        shape = getattr(self.array, "shape", ())[len(getattr(self.position, "shape", ())) :]
        cap = shape[0] if shape and self.is_capped else None
        return made(Spec(getattr(self.array, "dtype", None), shape[1:], cap, BACKEND, None), self)

    def known(self, op: str) -> Elements | None:
        """The elements, unless the position is traced."""
        if np.ndim(self.position):
            raise ValueError(
                f"{op}: this needs one list, got a batch of shape {self.position.shape}. Use jax.vmap."
            )
        if BACKEND.is_traced(self.position):
            return None
        is_gradient = self.position.dtype == jax.dtypes.float0
        length = len(self.array) if is_gradient else _refuse(op, len(self.array), int(self.position))
        return rows_of(BACKEND, jnp.asarray(self.array)).cut(length)

    def pushed(self, op: str, item: Any) -> "Buffer":
        index = self._indices(op, "position", self.position, 0)
        return self._next(_fill_row(self.array, item, index), self._after_writing(index, True))

    def popped(self, op: str) -> tuple["Buffer", Any]:
        index = self._indices(op, "position", self.position - 1, 0)

        def read() -> Any:
            return lax.dynamic_index_in_dim(self.array, index, keepdims=False), index

        # XLA copies the buffer unless the write waits for the read. Nothing is fused across a condition.
        last, at = lax.cond(
            index >= 0, read, lambda: (jnp.zeros(self.array.shape[1:], self.array.dtype), index + 1)
        )
        array = lax.dynamic_update_index_in_dim(self.array, jnp.zeros_like(last), at, 0)
        return self._next(array, jnp.where(index >= 0, index, _EMPTY)), self._reported(op, last, index < 0)

    def set(self, op: str, index: Any, item: Any, grows: bool) -> "Buffer":
        index = self._indices(op, "index", index, 0)
        array = lax.dynamic_update_index_in_dim(self.array, item, index, 0)
        return self._next(array, self._after_writing(index, grows))

    def scattered(self, op: str, indices: Any, rows: Any) -> "Buffer":
        indices, capacity = self._indices(op, "indices", indices, 1), len(self.array)
        if len(indices) != len(rows):
            raise wrong_shape(op, "indices", indices, f"have one index for each of the {len(rows):,} rows")
        if not len(rows):
            return self
        order = jnp.arange(len(rows))  # XLA leaves open which of a repeated index stays.
        is_last = jnp.zeros(capacity, order.dtype).at[indices].max(order)[indices] == order
        array = self.array.at[jnp.where(is_last, indices, capacity)].set(rows, mode="drop")
        return self._next(array, self._after_writing(indices, True))

    def resized(self, op: str, size: Any) -> "Buffer":
        array = self.array
        if type(size) is int and size > len(array) and not self.is_capped:
            array = jnp.pad(array, [(0, size - len(array))] + [(0, 0)] * (array.ndim - 1))
        size = self._indices(op, "size", size, 0, needs_rows=False)
        position = jnp.where(size < 0, _OUTSIDE, jnp.where(size > len(array), _OVERFLOW, size))
        return self._next(_first_rows(array, jnp.minimum(size, self.position)), position)

    def extended(self, op: str, other: "Buffer") -> "Buffer":
        merged(op, "input_b", self.array.shape[1:], other.array.shape[1:])
        roomy = jnp.concatenate([self.array, jnp.zeros_like(other.array)])
        roomy = lax.dynamic_update_slice_in_dim(
            roomy, _first_rows(other.array, other.position), self.position, 0
        )
        array, end = roomy[: len(self.array)] if self.is_capped else roomy, self.position + other.position
        position = jnp.where(other.position < 0, other.position, jnp.where(end > len(array), _OVERFLOW, end))
        return self._next(array, position)

    def added(self, others: list["Buffer"], add_n: Callable[[list[Any]], Any]) -> "Buffer":
        position = self.position
        for other in others:
            if BACKEND.is_traced(other.position):  # A known one has been checked.
                position = jnp.where(other.position < 0, other.position, position)
        total = add_n([self.array, *(other.array for other in others)])
        # A longer list leaves rows past the end, as in TensorFlow. `_fill_row` needs them to be constants.
        return Buffer(_first_rows(total, position, lax.stop_gradient(total)), position, self.is_capped)

    def zeroed(self) -> "Buffer":
        return Buffer(jnp.zeros_like(self.array), self.position, self.is_capped)

    def taken(self, op: str, name: str, indices: Any, rank: int) -> Any:
        indices = self._indices(op, name, indices, rank)
        rows = BACKEND.take(self.array, indices.clip(0, len(self.array) - 1))
        return self._reported(op, rows, ((indices < 0) | (indices >= self.position)).any())

    def stacked(self, op: str, count: int) -> Any:
        if count > len(self.array):
            raise ValueError(
                f"{op}: num_elements must be at most the buffer's {len(self.array):,}, got {count:,}."
            )
        if count < 0:
            return self._reported(op, self.array, False)
        return self._reported(op, self.array[:count], self.position != count)

    def concatenated(self, op: str) -> tuple[Any, Any]:
        if self.array.ndim < 2:
            raise ValueError(f"{op}: elements must have an axis to be joined on, got scalars. Use stack.")
        capacity, length, *rest = self.array.shape
        lengths = _first_rows(jnp.full(capacity, length), self.position)
        return self._reported(op, self.array.reshape(capacity * length, *rest), False), lengths

    def _indices(self, op: str, name: str, indices: Any, rank: int, *, needs_rows: bool = True) -> Any:
        if needs_rows and not len(self.array):
            raise ValueError(
                f"{op}: under JAX the list needs room, got a buffer of 0 elements. Pass max_num_elements."
            )
        if not rank and not BACKEND.is_traced(indices):
            indices = whole(op, name, indices, 0, len(self.array) - 1) if needs_rows else indices
        indices = BACKEND.indices(op, name, indices, None)
        if indices.ndim != rank:
            raise wrong_shape(op, name, indices, "be a vector" if rank else "be a scalar")
        return indices

    def _after_writing(self, indices: Any, grows: bool) -> Any:
        last = indices.max()
        if grows:
            position = jnp.where(last < len(self.array), jnp.maximum(self.position, last + 1), _OVERFLOW)
        else:
            position = jnp.where(last < self.position, self.position, _OUTSIDE)
        return jnp.where(indices.min() < 0, _OUTSIDE, position)

    def _next(self, array: Any, position: Any) -> "Buffer":
        position = jnp.where(self.position < 0, self.position, position)
        return Buffer(array, position.astype(jnp.int32), self.is_capped)

    def _reported(self, op: str, values: Any, is_bad: Any) -> Any:
        position = jnp.asarray(self.position)
        if not jnp.issubdtype(values.dtype, jnp.inexact):  # With no NaN to give, the host has to raise.
            refuse = functools.partial(_refuse, op, len(self.array))
            kind = jax.ShapeDtypeStruct((), position.dtype)
            position = lax.cond(
                position < 0,
                lambda code: jax.pure_callback(refuse, kind, code, vmap_method="expand_dims"),
                lambda code: code,
                position,
            )
        return spoiled(values, is_bad | (position < 0))


@jax.custom_jvp
def _fill_row(array: Any, row: Any, index: Any) -> Any:
    return lax.dynamic_update_index_in_dim(array, row, index, 0)


@_fill_row.defjvp
def _fill_row_tangent(primals: Any, tangents: Any) -> Any:
    """The old row is a constant, so this can add. The gradient of overwriting would copy the whole buffer."""
    array, row, _ = tangents
    if array.dtype != jax.dtypes.float0:
        array = array.at[primals[2]].add(row, mode="clip")
    return _fill_row(*primals), array


def _first_rows(array: Any, count: Any, rest: Any = None) -> Any:
    """The array with zeros, or ``rest``, from row ``count`` on."""
    is_kept = (jnp.arange(len(array)) < count).reshape(-1, *[1] * (array.ndim - 1))
    return jnp.where(is_kept, array, jnp.zeros((), array.dtype) if rest is None else rest)


def _as_buffer(op: str, tensor_list: TensorList, written: Shape = None) -> Buffer:
    spec, store = tensor_list.spec, tensor_list.store
    if type(store) is Buffer:
        return store
    if spec.is_nested or spec.library.name == "torch":
        got = "a list of lists" if spec.is_nested else "a list of PyTorch tensors"
        raise TypeError(f"{op}: under JAX a list must hold JAX or NumPy arrays, got {got}.")
    check_kernel("TensorList", "element_dtype", BACKEND, spec.dtype)
    runs = store.runs()
    shape = merged(op, "the item", reading.common_shape(op, spec, spec.shape, runs), written)
    if not is_full(shape):
        raise ValueError(f"{op}: under JAX a list needs a known element shape, got {shape}.")
    array = reading.stacked(op, spec, shape, store, runs)
    if spec.cap is not None and spec.cap > store.length:
        array = spec.library.concatenate([array, spec.zeros(op, array.shape[1:], spec.cap - store.length)])
    return Buffer(array, np.int32(store.length), spec.cap is not None)


def buffer_of(op: str, tensor_list: TensorList, written: Shape = None) -> Buffer:
    buffer = _as_buffer(op, tensor_list, written)
    array = (
        BACKEND.upload(op, "each element", buffer.array, None)
        if type(buffer.array) is np.ndarray
        else buffer.array
    )
    return Buffer(array, buffer.position, buffer.is_capped)


def _flatten(tensor_list: TensorList) -> tuple[Any, bool]:
    buffer = _as_buffer("TensorList", tensor_list)
    return (buffer.array, buffer.position), buffer.is_capped


jax.tree_util.register_pytree_node(
    TensorList, _flatten, lambda capped, leaves: Buffer(leaves[0], leaves[1], capped).as_list()
)
