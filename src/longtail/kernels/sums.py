"""Kernels that add arrays, and that sum an array's squares."""

from typing import Any

import numpy as np

from longtail.kernels.jit import inline, kernel
from longtail.kernels.lanes import LANES, load, rounded, store, stream, total, zeros
from longtail.kernels.memory import CACHE_LINE, address_of, doubles_at, pointer_like, prefetch, stack_ints
from longtail.kernels.objects import all_contiguous, data_of, length_of
from longtail.kernels.threads import Crew, first_task, next_task, share

_STREAM_FROM = 48 << 20  # Bytes read and written, from which the sum would not stay in the caches anyway.
_GROUP = 9  # Inputs read side by side: more would outrun the CPU's prefetcher.
_AHEAD = 4096  # Bytes.
_BLOCK = 2048  # Numbers whose running sums stay in the nearest cache from one such group to the next.


@inline
def _add_rows(
    like: np.ndarray, out: int, rows: Any, count: int, start: int, end: int, prefetches: bool, streams: bool
) -> None:
    """Add a stretch of the ``count`` rows whose addresses are listed in ``rows``."""
    target, first = pointer_like(like, out), pointer_like(like, rows[0])
    whole = end - (end - start) % (4 * LANES)
    for i in range(start, whole, 4 * LANES):  # Four chains of additions hide each other's latency.
        j, k, m, n = i + LANES, i + 2 * LANES, i + 3 * LANES, i + 4 * LANES
        a, b, c, d = load(first, i, j), load(first, j, k), load(first, k, m), load(first, m, n)
        for term in range(count if prefetches else 0):
            for line in range(i * like.itemsize, n * like.itemsize, CACHE_LINE):
                prefetch(rows[term] + line + _AHEAD // 2)
        for term in range(1, count):
            row = pointer_like(like, rows[term])
            a, b = rounded(target, a + load(row, i, j)), rounded(target, b + load(row, j, k))
            c, d = rounded(target, c + load(row, k, m)), rounded(target, d + load(row, m, n))
        for at, sums in ((i, a), (j, b), (k, c), (m, d)):
            if streams:
                stream(target, at, sums)
            else:
                store(target, at, at + LANES, sums)
    for i in range(whole, end, LANES):
        a = load(first, i, end)
        for term in range(1, count):
            a = rounded(target, a + load(pointer_like(like, rows[term]), i, end))
        store(target, i, end, a)


@kernel
def add_arrays(crew: Crew, arrays: int, sums: int, count: int, like: np.ndarray) -> bool:
    """Add arrays of ``count`` numbers like ``like``'s, left to right, rounding each partial sum.

    The tuple ``arrays`` has the first term of each sum, then the second of each, and so on; and last an
    array with a row for each sum. Returns False, and does nothing, unless all are contiguous.
    """
    if crew[2] and not all_contiguous(arrays):
        return False
    blocks, size = -(-count // _BLOCK), count * like.itemsize
    rows, task = stack_ints(_GROUP), first_task(crew)
    prefetches = like.itemsize == 2 and crew[1] > 8  # Conversions keep the CPU from running ahead by itself.
    while task >= 0:
        terms = (length_of(arrays) - 1) // sums
        for piece in range(*share(crew, task, sums * blocks)):
            row, start, listed = piece // blocks, piece % blocks * _BLOCK, 0
            out, end = data_of(arrays, sums * terms) + row * size, min(start + _BLOCK, count)
            streams = sums * size * (terms + 1) >= _STREAM_FROM and out % CACHE_LINE == 0
            for term in range(terms):
                rows[listed] = data_of(arrays, term * sums + row)
                listed, is_last = listed + 1, term == terms - 1
                if is_last or listed == _GROUP:
                    _add_rows(like, out, rows, listed, start, end, prefetches, streams and is_last)
                    rows[0], listed = out, 1
        task = next_task(crew)
    return True


@inline
def _half_squares(x: np.ndarray, start: int, end: int) -> float:
    """``sum(x²) / 2`` in float64, where no narrower number's square overflows or vanishes."""
    first = second = zeros(doubles_at(0))
    row, half, length = pointer_like(x, address_of(x)), first + 0.5, (end - start) // (2 * LANES) * LANES
    for i in range(start, start + length, LANES):  # Memory serves two distant streams faster than one.
        prefetch(address_of(x) + i * x.itemsize + _AHEAD)
        prefetch(address_of(x) + (i + length) * x.itemsize + _AHEAD)
        a, b = load(row, i, i + LANES), load(row, i + length, i + length + LANES)
        first, second = first + half * a * a, second + half * b * b
    for i in range(start + 2 * length, end, LANES):
        a = load(row, i, end)
        first = first + half * a * a
    return total(first + second)


@kernel
def sum_half_squares(crew: Crew, x: np.ndarray, sums: np.ndarray) -> float:
    """``sums`` has room for each task's share. They are added in order, whichever thread made them."""
    task = first_task(crew)
    while task >= 0:
        start, end = share(crew, task, len(x))
        sums[task] = _half_squares(x, start, end)
        task = next_task(crew)
    result = 0.0
    for part in sums:
        result += part
    return result
