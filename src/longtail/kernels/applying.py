"""Kernels that take optimizer steps on the listed rows of dense arrays.

A row belongs to one task, which meets its repeats in order, so results do not depend on the threads.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from longtail.kernels.hashing import mix
from longtail.kernels.jit import INLINE_OPTIONS, inline, kernel
from longtail.kernels.lanes import LANES, load, spans, store, total, zeros
from longtail.kernels.memory import address_of, is_outside, row_of, stack_ints
from longtail.kernels.rules import dense_adagrad, dense_ftrl
from longtail.kernels.threads import Crew, first_task, next_task, share
from longtail.kernels.vectors import FLOAT, prefetch_row, rows_ahead

_BLOCK = 2048  # Indices from which a task picks its own at a time.

State = tuple[np.ndarray, ...]  # Matrices: the weights, the accumulator and, for FTRL, the linear term.


@kernel
def accepts(crew: Crew, indices: np.ndarray, rows: int, grad: np.ndarray, verdicts: np.ndarray) -> bool:
    """Whether every index is a row and every gradient finite."""
    task = first_task(crew)
    while task >= 0:
        start, end = share(crew, task, len(indices))
        values, size = row_of(grad, start), (end - start) * grad.shape[1]
        outside, spoilt = False, zeros(values)
        for i in range(start, end):
            outside |= is_outside(indices[np.uint64(i)], rows)
        for j in range(0, size, LANES):
            spoilt = spoilt + load(values, j, size) * 0  # NaN, unless the value is finite.
        verdicts[task] = not (outside or math.isnan(total(spoilt)))
        task = next_task(crew)
    accepted = True
    for verdict in verdicts:
        accepted &= verdict
    return accepted


@inline
def _pick(crew: Crew, task: int, indices: np.ndarray, start: int, picked: Any) -> int:
    """List the positions in a block whose rows are this task's, and return how many there are."""
    count = 0
    for i in range(start, min(start + _BLOCK, len(indices))):
        picked[count] = i
        code = np.int64(mix(indices[i] >> 4) & 0xFFFF)  # Short rows that share a cache line share a task.
        count += code * crew[1] >> 16 == task
    return count


def _step_ftrl(state: State, settings: Any, row: int, g: Any, dim: int) -> None:
    w, n, z = row_of(state[0], row), row_of(state[1], row), row_of(state[2], row)
    for j in spans(dim):
        new = dense_ftrl(settings, load(w, j, dim), load(n, j, dim), load(z, j, dim), load(g, j, dim))
        store(w, j, dim, new[0])
        store(n, j, dim, new[1])
        store(z, j, dim, new[2])


def _step_adagrad(state: State, settings: Any, row: int, g: Any, dim: int) -> None:
    w, n = row_of(state[0], row), row_of(state[1], row)
    for j in spans(dim):
        new = dense_adagrad(settings, load(w, j, dim), load(n, j, dim), load(g, j, dim))
        store(w, j, dim, new[0])
        store(n, j, dim, new[1])


def _step(state: State, settings: Any, row: int, g: Any, dim: int) -> None:
    raise TypeError("_step runs inside kernels only.")


@overload(_step, jit_options=INLINE_OPTIONS)
def _choose_step(state: State, settings: Any, row: int, g: Any, dim: int) -> Callable[..., None]:
    return _step_ftrl if len(state) == 3 else _step_adagrad


@kernel
def apply_rows(
    crew: Crew, state: State, grad: np.ndarray, indices: np.ndarray, settings: tuple[float, ...]
) -> None:
    dim, size = grad.shape[1], grad.shape[1] * grad.itemsize
    picked, task = stack_ints(_BLOCK), first_task(crew)
    ahead = max(rows_ahead(size // FLOAT) // len(state), 2)
    while task >= 0:
        for start in range(0, len(indices), _BLOCK):
            count = _pick(crew, task, indices, start, picked)
            for i in range(-min(ahead, count), count):
                soon = picked[min(i + min(ahead, count), count - 1)]
                prefetch_row(address_of(grad) + soon * size, size // FLOAT)
                for array in state:
                    prefetch_row(address_of(array) + indices[soon] * size, size // FLOAT)
                if i >= 0:
                    _step(state, settings, indices[picked[i]], row_of(grad, picked[i]), dim)
        task = next_task(crew)
