"""Giving each empty row of a sparse or ragged array one entry, and the gradient of that."""

from typing import Any, NamedTuple

from longtail.ops.backends.base import Backend
from longtail.ops.checks import MOST_ROWS, changed_meanwhile, check_inside, coordinates, whole, wrong_shape
from longtail.ops.registry import select


class Filled(NamedTuple):
    indices: Any  # Or row ids. Sorted by row; within a row, in the order of the input.
    values: Any
    empty_row_indicator: Any
    reverse_index_map: Any  # Where each entry of the input went.


class Padded(NamedTuple):
    """``Filled`` at a fixed length. The entries from ``count`` on are zeros, in the row after the last."""

    indices: Any
    values: Any
    empty_row_indicator: Any
    reverse_index_map: Any
    count: Any


class FillGrads(NamedTuple):
    values: Any
    default_value: Any


def sparse_fill_empty_rows(
    indices: Any, values: Any, dense_shape: Any, default_value: Any, *, capacity: int | None = None
) -> Any:
    """Give each row without an entry one at ``(row, 0, ..., 0)``, which holds ``default_value``.

    Returns the indices, the values, which rows were empty, and where each entry went. With ``capacity``,
    which ``jax.jit`` needs, the first two are padded to that length and the true count comes fifth.
    Under ``jax.jit`` nothing can raise: the count is then above ``capacity``, or -1 for a bad index.

    >>> import numpy as np
    >>> filled = sparse_fill_empty_rows([[2, 1], [0, 3]], np.array([7, 5]), (3, 4), -1)
    >>> [part.tolist() for part in filled]
    [[[0, 3], [1, 0], [2, 1]], [5, -1, 7], [False, True, False], [2, 0]]
    """
    op = "sparse_fill_empty_rows"
    chosen = backend, values, _, _ = select(op, "values", values)
    indices, shape = coordinates(op, backend, indices, dense_shape, backend.device(values))
    if shape[0] > MOST_ROWS:
        whole(op, "dense_shape[0]", shape[0])
    return _fill(op, chosen, "indices", indices, shape, default_value, capacity)


def ragged_fill_empty_rows(
    value_rowids: Any, values: Any, nrows: Any, default_value: Any, *, capacity: int | None = None
) -> Any:
    """``sparse_fill_empty_rows`` for entries that are named by their row alone.

    >>> filled = ragged_fill_empty_rows([0, 0, 2], ["a", "b", "c"], 4, "none")
    >>> filled.indices.tolist(), filled.values.tolist()
    ([0, 0, 1, 2, 3], ['a', 'b', 'none', 'c', 'none'])
    """
    op = "ragged_fill_empty_rows"
    chosen = backend, values, _, _ = select(op, "values", values)
    rows = backend.indices(op, "value_rowids", value_rowids, backend.device(values))
    if rows.ndim != 1:
        raise wrong_shape(op, "value_rowids", rows, "be a vector")
    return _fill(op, chosen, "value_rowids", rows, (whole(op, "nrows", nrows),), default_value, capacity)


def _fill(
    op: str,
    chosen: tuple[Backend, Any, Any, Any],
    name: str,
    indices: Any,
    shape: tuple[int, ...],
    default: Any,
    capacity: int | None,
) -> Filled | Padded:
    backend, values, dtype, kernel = chosen
    if values.shape != indices.shape[:1]:
        raise wrong_shape(
            op, "values", values, f"be a vector with one value for each of {len(indices)} entries"
        )
    default = backend.values(op, "default_value", default, dtype, backend.device(values))
    if default.ndim:
        raise wrong_shape(op, "default_value", default, "be a scalar")
    if not shape[0] and len(values):
        raise wrong_shape(op, name, indices, "be empty, as there are no rows")
    if capacity is not None:
        capacity = whole(op, "capacity", capacity)
    result = kernel(op, indices, values, shape, default, capacity)
    if result is None:
        check_inside(op, name, backend.host(indices), shape, "the size of its axis")
        raise changed_meanwhile(op)
    if capacity is None:
        return Filled._make(result[:4])
    if (count := backend.largest(result[4]) or 0) > capacity:
        raise ValueError(f"{op}: capacity must be at least the {count:,} entries, got {capacity:,}.")
    return Padded(*result)


def sparse_fill_empty_rows_grad(reverse_index_map: Any, grad_values: Any) -> FillGrads:
    """The gradients of ``values`` and ``default_value``, given that of the filled values.

    The default's is the sum of all positions that the map does not name, added in order in their dtype.

    >>> import numpy as np
    >>> grads = sparse_fill_empty_rows_grad([2, 0], np.array([1.0, 10.0, 100.0]))
    >>> grads.values.tolist(), float(grads.default_value)
    ([100.0, 1.0], 10.0)
    """
    return _fill_grad("sparse_fill_empty_rows_grad", reverse_index_map, grad_values)


def ragged_fill_empty_rows_grad(reverse_index_map: Any, grad_values: Any) -> FillGrads:
    """The same as ``sparse_fill_empty_rows_grad``."""
    return _fill_grad("ragged_fill_empty_rows_grad", reverse_index_map, grad_values)


def _fill_grad(op: str, reverse: Any, grads: Any) -> FillGrads:
    backend, grads, _, kernel = select(op, "grad_values", grads)
    reverse = backend.indices(op, "reverse_index_map", reverse, backend.device(grads))
    if reverse.ndim != 1:
        raise wrong_shape(op, "reverse_index_map", reverse, "be a vector")
    if grads.ndim != 1:
        raise wrong_shape(op, "grad_values", grads, "be a vector")
    if len(reverse) and not len(grads):
        raise wrong_shape(op, "reverse_index_map", reverse, "be empty, as grad_values is")
    result = kernel(reverse, grads)
    if result is None:
        check_inside(op, "reverse_index_map", backend.host(reverse), len(grads), "the length of grad_values")
        raise changed_meanwhile(op)
    return FillGrads._make(result)
