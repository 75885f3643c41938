"""Filling empty rows in NumPy arrays."""

from typing import Any

import numpy as np

from longtail.kernels import filling
from longtail.kernels.threads import run_tasks
from longtail.ops.backends.numpy.arrays import as_bits, as_numbers
from longtail.ops.dtypes import BOOL, INT64, NUMBERS, STRING
from longtail.ops.registry import register

_ENTRIES_PER_TASK = 1 << 15


@register("numpy", (BOOL, *NUMBERS), "sparse_fill_empty_rows", "ragged_fill_empty_rows")
def fill_empty_rows(
    op: str,
    indices: np.ndarray,
    values: np.ndarray,
    shape: tuple[int, ...],
    default: Any,
    capacity: int | None,
) -> tuple[Any, ...] | None:
    entries, rows = len(values), shape[0]
    matrix = indices if indices.ndim == 2 else indices[:, None]
    tasks = 1 + entries // _ENTRIES_PER_TASK
    tallies = np.empty(tasks, INT64)
    used = run_tasks(filling.survey, tasks, matrix, shape, tallies)
    if used == filling.OUTSIDE:
        return None
    empty, reverse = np.zeros(rows, BOOL), np.empty(entries, INT64)
    if used == filling.UNSORTED:
        kernel, plan = filling.fill_unsorted, np.zeros(rows, np.uint32 if entries < 2**31 else INT64)
        count = filling.count_rows(matrix, plan, empty, reverse)
    else:
        kernel, plan, count = filling.fill_sorted, tallies, entries + rows - used
    room = count if capacity is None else max(count, capacity)
    out_indices, out_values = np.empty((room, len(shape)), INT64), np.empty(room, values.dtype)
    if room > count:
        out_indices[count:], out_values[count:] = (rows, *[0] * (len(shape) - 1)), 0
    inputs = (matrix, as_bits(values.ravel()), as_bits(default.ravel()), shape, plan)
    run_tasks(kernel, tasks, *inputs, out_indices, as_bits(out_values), empty, reverse)
    return out_indices if indices.ndim == 2 else out_indices.ravel(), out_values, empty, reverse, count


@register("numpy", [STRING], "sparse_fill_empty_rows", "ragged_fill_empty_rows")
def _fill_strings(
    op: str,
    indices: np.ndarray,
    values: np.ndarray,
    shape: tuple[int, ...],
    default: Any,
    capacity: int | None,
) -> tuple[Any, ...] | None:
    text = default.item()
    extras = np.array(
        [text[:0] if isinstance(text, bytes) else "", text],
        values.dtype if values.dtype.kind in "OT" else values.dtype.kind,
    )
    result = fill_empty_rows(op, indices, np.arange(2, len(values) + 2), shape, np.array(1), capacity)
    return result and (result[0], np.concatenate([extras, values])[result[1]], *result[2:])


@register("numpy", NUMBERS, "sparse_fill_empty_rows_grad", "ragged_fill_empty_rows_grad")
def fill_empty_rows_grad(reverse: np.ndarray, grads: np.ndarray) -> tuple[Any, Any] | None:
    grads, of_values, of_default = (
        grads.ravel(),
        np.empty(len(reverse), grads.dtype),
        np.empty(1, grads.dtype),
    )
    named = np.zeros(len(grads) + filling.SPARE_MARKS, BOOL)
    tasks = 1 + len(reverse) // (4 * _ENTRIES_PER_TASK)
    if not run_tasks(filling.take_named, tasks, reverse, as_bits(grads), as_bits(of_values), named):
        return None
    filling.sum_unnamed(as_numbers(grads), len(grads), named, as_numbers(of_default))
    return of_values, of_default[0]
