"""Kernels that add arrays, and that sum an array's squares."""

from typing import Any

import numpy as np

from longtail.kernels.jit import inline, kernel
from longtail.kernels.lanes import LANES, load, rounded, store, total, zeros
from longtail.kernels.memory import address_of, doubles_at, pointer_like
from longtail.kernels.threads import Crew, first_task, next_task, share

_STREAMS = 8  # Inputs read side by side: more would outrun the CPU's prefetcher.
_BLOCK = 2048  # Numbers whose running sums stay in the nearest cache from one such group to the next.


@kernel
def address(array: np.ndarray) -> int:
    """What ``array.ctypes.data`` gives, in a fifth of the time."""
    return address_of(array)


@inline
def _add_span(like: np.ndarray, target: Any, first: Any, others: np.ndarray, start: int, end: int) -> None:
    sums = load(first, start, end)
    for other in others:
        sums = rounded(target, sums + load(pointer_like(like, other), start, end))
    store(target, start, end, sums)


@kernel
def add_arrays(crew: Crew, inputs: np.ndarray, out: np.ndarray) -> None:
    """Add the arrays at the addresses ``inputs``, left to right, rounding each partial sum."""
    target, task = pointer_like(out, address_of(out)), first_task(crew)
    while task >= 0:
        start, end = share(crew, task, len(out))
        for block in range(start, end, _BLOCK):
            stop, first = min(block + _BLOCK, end), pointer_like(out, inputs[0])
            whole = stop - (stop - block) % LANES
            for group in range(1, max(len(inputs), 2), _STREAMS):
                others = inputs[group : group + _STREAMS]
                for i in range(block, whole, LANES):
                    _add_span(out, target, first, others, i, i + LANES)
                if whole < stop:
                    _add_span(out, target, first, others, whole, stop)
                first = target
        task = next_task(crew)


@inline
def half_squares(row: Any, start: int, end: int) -> float:
    """``sum(x²) / 2`` in float64, where no narrower number's square overflows or vanishes."""
    first = second = zeros(doubles_at(0))
    half, whole = first + 0.5, end - (end - start) % (2 * LANES)
    for i in range(start, whole, 2 * LANES):
        x, y = load(row, i, i + LANES), load(row, i + LANES, i + 2 * LANES)
        first, second = first + half * x * x, second + half * y * y
    for i in range(whole, end, LANES):
        x = load(row, i, end)
        first = first + half * x * x
    return total(first + second)


@kernel
def sum_half_squares(crew: Crew, x: np.ndarray, sums: np.ndarray) -> float:
    """``sums`` has room for each task's share. They are added in order, whichever thread made them."""
    task = first_task(crew)
    while task >= 0:
        start, end = share(crew, task, len(x))
        sums[task] = half_squares(pointer_like(x, address_of(x)), start, end)
        task = next_task(crew)
    result = 0.0
    for part in sums:
        result += part
    return result
