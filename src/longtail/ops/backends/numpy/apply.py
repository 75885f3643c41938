"""Optimizer steps on NumPy arrays, in place."""

import threading
from typing import Any

import numpy as np

from longtail.kernels import applying
from longtail.kernels.forking import hold_across_forks
from longtail.kernels.threads import get_num_threads, run_tasks
from longtail.ops.apply import STATE_NAMES, shared_memory
from longtail.ops.backends.numpy.arrays import BYTES_PER_TASK, as_matrix
from longtail.ops.dtypes import BOOL, FLOATS
from longtail.ops.registry import register

_ROWS_PER_TASK = 4096

# One lock for all arrays, as two may be views of the same memory. A large step uses every core anyway.
STEPPING = threading.RLock()
hold_across_forks(STEPPING)


@register("numpy", FLOATS, "sparse_apply_ftrl", "sparse_apply_adagrad")
def sparse_apply(
    op: str,
    state: tuple[np.ndarray, ...],
    grad: np.ndarray,
    indices: np.ndarray,
    settings: Any,
    _: Any = None,
) -> tuple[Any, ...] | None:
    is_contiguous = True
    for i, array in enumerate(state):
        flags = array.flags
        if not flags.writeable:
            raise ValueError(f"{op}: {STATE_NAMES[i]} must be writable, got a read-only array.")
        if _overlap(array, state[i - 1], np.shares_memory) or (
            not flags.c_contiguous and _repeats_itself(array)
        ):
            raise shared_memory(op, i)
        if _overlap(grad, array, np.may_share_memory):
            grad = grad.copy()
        is_contiguous &= flags.c_contiguous
    if not len(indices):
        return *state, True
    grad = as_matrix(np.ascontiguousarray(grad))
    tasks = 1 + grad.nbytes // BYTES_PER_TASK
    if not run_tasks(applying.accepts, tasks, indices, len(state[0]), grad, np.empty(tasks, BOOL)):
        return None
    tasks = min(get_num_threads(), 1 + len(indices) * (1 + grad.shape[1] // 16) // _ROWS_PER_TASK)
    with STEPPING:
        if is_contiguous:
            run_tasks(applying.apply_rows, tasks, tuple(map(as_matrix, state)), grad, indices, settings)
        else:
            rows, numbers = np.unique(indices, return_inverse=True)
            copies = [np.ascontiguousarray(array[rows]) for array in state]
            run_tasks(applying.apply_rows, tasks, tuple(map(as_matrix, copies)), grad, numbers, settings)
            for array, copy in zip(state, copies, strict=True):
                array[rows] = copy
    return *state, True


def _overlap(first: np.ndarray, second: np.ndarray, test: Any) -> bool:
    return first is second if first.base is None and second.base is None else test(first, second)


def _repeats_itself(array: np.ndarray) -> bool:
    return any(size > 1 and not stride for size, stride in zip(array.shape, array.strides, strict=True))
