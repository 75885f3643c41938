"""Kernels that give each empty row of a sparse array one entry, and their gradient.

Entries in order of row are cut into shares, and a task also fills the empty rows before its entries.
Entries out of order are placed by a counting sort.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from longtail.kernels.jit import inline, kernel
from longtail.kernels.lanes import load, rounded, store, zeros
from longtail.kernels.memory import address_of, equal_of_32_bytes, is_outside, pointer_like, prefetch
from longtail.kernels.threads import Crew, first_task, next_task, share
from longtail.kernels.vectors import AHEAD

OUTSIDE, UNSORTED = -1, -2

Shape = tuple[int, ...]  # A tuple, so that loops over the rank are unrolled.
SPARE_MARKS = 32  # Marks are read 32 at a time.
Entries = tuple[np.ndarray, np.ndarray]  # Indices and values.


@kernel
def survey(crew: Crew, indices: np.ndarray, shape: Shape, tallies: np.ndarray) -> int:
    """Count the rows that begin in each task's share. Return their sum, ``OUTSIDE`` or ``UNSORTED``."""
    flat, rank, task = pointer_like(indices, address_of(indices)), len(shape), first_task(crew)
    while task >= 0:
        start, end = share(crew, task, len(indices))
        begun, outside, unsorted = int(start == 0 < end), False, False
        for i in range(start, end):
            for axis in range(rank):
                outside |= is_outside(flat[i * rank + axis], shape[axis])
            row, before = flat[i * rank], flat[max(i - 1, 0) * rank]
            begun, unsorted = begun + (row != before), unsorted | (row < before)
        tallies[task] = OUTSIDE if outside else UNSORTED if unsorted else begun
        task = next_task(crew)
    result = 0
    for tally in tallies:
        if tally == OUTSIDE:
            return OUTSIDE
        result = UNSORTED if min(tally, result) < 0 else result + tally
    return result


@inline
def _move(entries: Entries, i: int, shape: Shape, out: Entries, at: int) -> None:
    source, target = pointer_like(out[0], address_of(entries[0])), pointer_like(out[0], address_of(out[0]))
    for axis in range(len(shape)):
        target[at * len(shape) + axis] = source[i * len(shape) + axis]
    out[1][np.uint64(at)] = entries[1][np.uint64(i)]


@inline
def _fill(row: int, default: np.ndarray, shape: Shape, out: Entries, at: int) -> None:
    target = pointer_like(out[0], address_of(out[0]))
    for axis in range(len(shape)):
        target[at * len(shape) + axis] = 0 if axis else row
    out[1][np.uint64(at)] = default[()]


@kernel
def fill_sorted(
    crew: Crew,
    indices: np.ndarray,
    values: np.ndarray,
    default: np.ndarray,
    shape: Shape,
    tallies: np.ndarray,
    out_indices: np.ndarray,
    out_values: np.ndarray,
    empty: np.ndarray,
    reverse: np.ndarray,
) -> None:
    """``empty`` starts out all false."""
    out, rows, task = (out_indices, out_values), pointer_like(indices, address_of(indices)), first_task(crew)
    while task >= 0:
        start, end = share(crew, task, len(values))
        following = rows[(start - 1) * len(shape)] + 1 if start else 0
        at = start + following
        for earlier in range(task):
            at -= tallies[earlier]
        for i in range(start, end):
            row = rows[i * len(shape)]
            while following < row:
                _fill(following, default, shape, out, at)
                empty[np.uint64(following)], following, at = True, following + 1, at + 1
            _move((indices, values), i, shape, out, at)
            reverse[np.uint64(i)], following, at = at, row + 1, at + 1
        for row in range(following, shape[0] if task == crew[1] - 1 else 0):
            _fill(row, default, shape, out, at)
            empty[row], at = True, at + 1
        task = next_task(crew)


@kernel
def count_rows(indices: np.ndarray, starts: np.ndarray, empty: np.ndarray, reverse: np.ndarray) -> int:
    """Note each entry's place in its row, and each row's start in the output. Return the output's length."""
    for i in range(len(indices)):
        own = np.uint64(indices[i, 0])
        reverse[i] = starts[own]
        starts[own] += 1
    count = 0
    for row in range(len(starts)):
        size = starts[row]
        empty[row], starts[row], count = size == 0, count, count + max(size, 1)
    return count


@kernel
def fill_unsorted(
    crew: Crew,
    indices: np.ndarray,
    values: np.ndarray,
    default: np.ndarray,
    shape: Shape,
    starts: np.ndarray,
    out_indices: np.ndarray,
    out_values: np.ndarray,
    empty: np.ndarray,
    reverse: np.ndarray,
) -> None:
    """Finish what ``count_rows`` began. Each task moves a share of the entries and of the rows."""
    out, task = (out_indices, out_values), first_task(crew)
    while task >= 0:
        start, end = share(crew, task, len(values))
        for i in range(start, end):
            reverse[np.uint64(i)] += starts[np.uint64(indices[np.uint64(i), 0])]
        for i in range(start, end):
            ahead = reverse[np.uint64(min(i + AHEAD // 4, end - 1))]
            prefetch(address_of(out_indices) + ahead * len(shape) * 8)
            prefetch(address_of(out_values) + ahead * values.itemsize)
            _move((indices, values), i, shape, out, reverse[np.uint64(i)])
        start, end = share(crew, task, shape[0])
        for row in range(start, end):
            if empty[row]:
                _fill(row, default, shape, out, starts[row])
        task = next_task(crew)


@kernel
def fill_alone(
    crew: Crew,
    indices: np.ndarray,
    values: np.ndarray,
    default: np.ndarray,
    shape: Shape,
    starts: np.ndarray,
    out_indices: np.ndarray,
    out_values: np.ndarray,
    empty: np.ndarray,
    reverse: np.ndarray,
) -> int:
    """All the steps in one call, as calls take most of a small job's time. Gives the count or ``OUTSIDE``."""
    used = survey(crew, indices, shape, starts[shape[0] :])
    if used == UNSORTED:
        count = count_rows(indices, starts[: shape[0]], empty, reverse)
        fill_unsorted(crew, indices, values, default, shape, starts, out_indices, out_values, empty, reverse)
        return count
    if used == OUTSIDE:
        return OUTSIDE
    fill_sorted(crew, indices, values, default, shape, starts, out_indices, out_values, empty, reverse)
    return len(values) + shape[0] - used


@kernel
def take_named(
    crew: Crew, reverse: np.ndarray, grads: np.ndarray, out: np.ndarray, named: np.ndarray
) -> bool:
    """Gather ``grads`` and mark what was taken. Return False if a position is outside."""
    count, task = np.uint64(len(grads)), first_task(crew)
    while task >= 0:
        start, end = share(crew, task, len(reverse))
        for i in range(np.uint64(start), np.uint64(end)):
            at = min(np.uint64(reverse[i]), count)
            named[at] = True
            if at < count:
                out[i] = grads[at]
        task = next_task(crew)
    return not named[count]


@kernel
def sum_unnamed(grads: np.ndarray, count: int, named: np.ndarray, out: np.ndarray) -> None:
    """Add the other gradients in order, rounding each partial sum. Complex ones come as pairs of floats."""
    source, target = pointer_like(grads, address_of(grads)), pointer_like(out, address_of(out))
    for part in range(len(out)):
        result = zeros(target)
        for first in range(0, count, 32):
            left = equal_of_32_bytes(address_of(named) + first, 0) & (1 << min(count - first, 32)) - 1
            while left:
                at, left = (first + trailing_zeros(left)) * len(out) + part, left & left - 1
                result = rounded(target, result + load(source, at, at + 1))
        store(target, part, part + 1, result)
