"""Reading a table that cannot change: ids in the order of their codes, and a stored row for each.

An id's code is its product with ``GOLDEN``, in 64 unsigned bits. Exported tables depend on that order.
"""

import numpy as np
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros

from longtail.kernels.hashing import GOLDEN
from longtail.kernels.jit import inline, kernel
from longtail.kernels.memory import address_of, equal_of_four, ints_at, pointer_to, prefetch, read_like
from longtail.kernels.reading import copy_records, is_worth_streaming
from longtail.kernels.records import Form
from longtail.kernels.threads import Crew, first_task, next_task, share
from longtail.kernels.vectors import AHEAD

LEAST_IDS = 4  # That many must be readable, even if there are fewer.

# The address of the ids and their number; that of where each even range of codes starts among them, and the
# ranges' number; and that of the first row, with the bytes from one to the next.
Listing = tuple[int, int, int, int, int, int]
_LISTINGS = (0,) * 6, (0,) * 6
_starts_at = pointer_to(types.uint32)


@inline
def _code(key: int) -> np.uint64:
    return np.uint64(key) * GOLDEN


@inline
def _bucket(key: int, buckets: int) -> np.uint64:
    return (_code(key) >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)


@kernel
def find_starts(ids: int, count: int, starts: np.ndarray) -> None:
    """``starts`` holds zeros."""
    for i in range(count):
        starts[_bucket(ints_at(ids)[i], len(starts) - 1) + np.uint64(1)] += 1
    for bucket in range(1, len(starts)):
        starts[bucket] += starts[bucket - 1]


@inline
def _fill_in(listing: Listing, ids: np.ndarray, records: np.ndarray) -> None:
    """Look for the ids whose record is still 0."""
    listed, count, first_start, buckets, rows, size = listing
    starts, last = _starts_at(first_start), len(ids) - 1
    for i in range(len(ids) if count else 0):
        prefetch(address_of(starts) + 4 * np.int64(_bucket(ids[min(i + AHEAD // 2, last)], buckets)))
        soon = listed + 8 * np.int64(starts[_bucket(ids[min(i + AHEAD // 4, last)], buckets)])
        prefetch(soon)
        prefetch(soon + 8 * LEAST_IDS - 1)
        key, bucket = ids[i], _bucket(ids[i], buckets)
        low, high = 0 + starts[bucket], 0 + starts[bucket + np.uint64(1)]  # Signed.
        while high - low > LEAST_IDS:
            middle = (low + high) >> 1
            low, high = (middle, high) if _code(ints_at(listed)[middle]) <= _code(key) else (low, middle)
        low = max(min(low, count - LEAST_IDS), 0)
        at = low + trailing_zeros(equal_of_four(listed + 8 * low, key) | 1 << LEAST_IDS)
        records[i] |= (rows + at * size) & -np.int64(at < min(low + LEAST_IDS, count))


@inline
def _read(
    listings: tuple[Listing, Listing],
    form: Form,
    ids: np.ndarray,
    records: np.ndarray,
    out: np.ndarray,
    streaming: bool,
) -> None:
    for listing in listings:
        _fill_in(listing, ids, records)
    if out.shape[1]:
        copy_records((form, form), ids, records, out, streaming)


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
        _read(listings, form, ids[start:end], records[start:end], out[start:end], streaming)
        task = next_task(crew)


@kernel
def gather_tables(
    crew: Crew,
    handles: np.ndarray,
    form: Form,
    ids: np.ndarray,
    starts: np.ndarray,
    records: np.ndarray,
    out: np.ndarray,
) -> None:
    """A task for each table, whose handle is its listings and then its form, which ``form`` is like."""
    table = first_task(crew)
    while table >= 0:
        listings, own = read_like(address_of(handles[table]), (_LISTINGS, form))
        start, end = starts[table], starts[table + 1]
        _read(listings, own, ids[start:end], records[start:end], out[start:end], False)
        table = next_task(crew)
