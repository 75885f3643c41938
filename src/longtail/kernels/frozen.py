"""Reading a table that cannot change: ids in the order of their codes, and a stored row for each.

An id's code is its product with ``GOLDEN``, in 64 unsigned bits. Exported tables depend on that order.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from longtail.kernels.hashing import GOLDEN
from longtail.kernels.jit import inline, kernel
from longtail.kernels.memory import address_of, equal_of_four, ints_at, prefetch
from longtail.kernels.reading import copy_records, is_worth_streaming
from longtail.kernels.records import Form
from longtail.kernels.threads import Crew, first_task, next_task, share
from longtail.kernels.vectors import AHEAD

LEAST_IDS = 4  # That many must be readable, even if there are fewer.

# The address of the ids and their number; where each even range of codes starts among them; and the address
# of the first row, with the bytes from one to the next.
Listing = tuple[int, int, np.ndarray, int, int]


@inline
def _code(key: int) -> np.uint64:
    return np.uint64(key) * GOLDEN


@inline
def _bucket(key: int, starts: np.ndarray) -> np.uint64:
    return (_code(key) >> np.uint64(32)) * np.uint64(len(starts) - 1) >> np.uint64(32)


@kernel
def find_starts(ids: int, count: int, starts: np.ndarray) -> None:
    """``starts`` holds zeros."""
    for i in range(count):
        starts[_bucket(ints_at(ids)[i], starts) + np.uint64(1)] += 1
    for bucket in range(1, len(starts)):
        starts[bucket] += starts[bucket - 1]


@inline
def _fill_in(listing: Listing, ids: np.ndarray, records: np.ndarray) -> None:
    """Look for the ids whose record is still 0."""
    (listed, count, starts, rows, size), last = listing, len(ids) - 1
    for i in range(len(ids) if count else 0):
        prefetch(address_of(starts) + 4 * np.int64(_bucket(ids[min(i + AHEAD // 2, last)], starts)))
        soon = listed + 8 * np.int64(starts[_bucket(ids[min(i + AHEAD // 4, last)], starts)])
        prefetch(soon)
        prefetch(soon + 8 * LEAST_IDS - 1)
        key, bucket = ids[i], _bucket(ids[i], starts)
        low, high = 0 + starts[bucket], 0 + starts[bucket + np.uint64(1)]  # Signed.
        while high - low > LEAST_IDS:
            middle = (low + high) >> 1
            low, high = (middle, high) if _code(ints_at(listed)[middle]) <= _code(key) else (low, middle)
        low = max(min(low, count - LEAST_IDS), 0)
        at = low + trailing_zeros(equal_of_four(listed + 8 * low, key) | 1 << LEAST_IDS)
        records[i] |= (rows + at * size) & -np.int64(at < min(low + LEAST_IDS, count))


@kernel
def gather(
    crew: Crew,
    listings: tuple[Listing, Listing],
    form: Form,
    ids: np.ndarray,
    records: np.ndarray,
    out: np.ndarray,
) -> None:
    """``records`` holds zeros. An id is in one of the listings at most."""
    streaming, task = is_worth_streaming(out), first_task(crew)
    while task >= 0:
        start, end = share(crew, task, len(ids))
        for listing in listings:
            _fill_in(listing, ids[start:end], records[start:end])
        if out.shape[1]:
            copy_records((form, form), ids[start:end], records[start:end], out[start:end], streaming)
        task = next_task(crew)
