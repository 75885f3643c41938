"""Filling empty rows in NumPy arrays."""

from typing import Any

import numpy as np

from longtail.kernels import filling
from longtail.kernels.threads import run_tasks
from longtail.ops.backends.numpy.arrays import HALVES, as_bits, as_numbers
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
    entries, rows, dtype = len(values), shape[0], values.dtype
    matrix, values = indices if indices.ndim == 2 else indices[:, None], values.ravel()
    if dtype in HALVES:
        values, default = as_bits(values), as_bits(default)
    room = max(entries + rows, capacity or 0)  # What stays unused is not touched.
    out_indices, out_values = np.empty((room, len(shape)), INT64), np.empty(room, values.dtype)
    empty, reverse = np.zeros(rows, BOOL), np.empty(entries, INT64)
    outputs = (out_indices, out_values, empty, reverse)
    if entries < _ENTRIES_PER_TASK:
        count = run_tasks(
            filling.fill_alone, 1, matrix, values, default, shape, np.zeros(rows + 1, INT64), *outputs
        )
    else:
        count = _fill_on_threads(matrix, values, default, shape, *outputs)
    if count == filling.OUTSIDE:
        return None
    end = count if capacity is None else max(count, capacity)
    if end > count:
        out_indices[count:end], out_values[count:end] = (rows, *[0] * (len(shape) - 1)), 0
    out_values = out_values[:end] if values.dtype is dtype else out_values[:end].view(dtype)
    return out_indices[:end] if indices.ndim == 2 else out_indices[:end, 0], out_values, empty, reverse, count


def _fill_on_threads(indices: Any, values: Any, default: Any, shape: Any, *outputs: Any) -> int:
    tasks = 1 + len(values) // _ENTRIES_PER_TASK
    tallies = np.empty(tasks, INT64)
    used = run_tasks(filling.survey, tasks, indices, shape, tallies)
    if used == filling.UNSORTED:
        starts = np.zeros(shape[0], INT64)
        count = filling.count_rows(indices, starts, *outputs[2:])
        run_tasks(filling.fill_unsorted, tasks, indices, values, default, shape, starts, *outputs)
        return count
    if used == filling.OUTSIDE:
        return used
    run_tasks(filling.fill_sorted, tasks, indices, values, default, shape, tallies, *outputs)
    return len(values) + shape[0] - used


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
    if values.dtype != STRING and not isinstance(text, bytes if values.dtype.kind == "S" else str):
        raise TypeError(f"{op}: default_value must fit dtype {values.dtype}, got {text!r}.")
    extras = np.array(
        [text[:0] if isinstance(text, bytes) else "", text],
        values.dtype if values.dtype.kind in "OT" else values.dtype.kind,
    )
    result = fill_empty_rows(op, indices, np.arange(2, len(values) + 2), shape, np.array(1), capacity)
    return result and (result[0], np.concatenate([extras, values])[result[1]], *result[2:])


@register("numpy", NUMBERS, "sparse_fill_empty_rows_grad", "ragged_fill_empty_rows_grad")
def fill_empty_rows_grad(reverse: np.ndarray, grads: np.ndarray) -> tuple[Any, Any] | None:
    grads, of_default = grads.ravel(), np.empty(1, grads.dtype)
    of_values = np.empty(len(reverse), grads.dtype)
    named = np.zeros(len(grads) + filling.SPARE_MARKS, BOOL)
    tasks = 1 + len(reverse) // (4 * _ENTRIES_PER_TASK)
    if not run_tasks(filling.take_named, tasks, reverse, as_bits(grads), as_bits(of_values), named):
        return None
    filling.sum_unnamed(as_numbers(grads), len(grads), named, as_numbers(of_default))
    return of_values, of_default[0]
