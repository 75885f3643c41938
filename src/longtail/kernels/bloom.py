"""A counting Bloom filter. An id has a cache line, and in each eighth of that one counter of a byte.

Its count is the least of them. Counters are raised to a count and never added to, so the order of a step's
ids does not matter. Saved filters depend on these hashes.
"""

import numpy as np

from longtail.kernels.hashing import GOLDEN, mix
from longtail.kernels.jit import inline
from longtail.kernels.memory import CACHE_LINE, bytes_at

COUNTERS_PER_ID = 8
MOST_COUNTED = 255

Bloom = tuple[int, int]  # The address of its lines, or 0 if there is no filter; and how many there are.


@inline
def _code(key: int) -> np.int64:
    return mix(np.uint64(key) + GOLDEN)


@inline
def line_of(bloom: Bloom, key: int) -> int:
    return (_code(key) >> 33 & 0x7FFFFFFF) * bloom[1] >> 31  # type: ignore[return-value]


@inline
def line_address(bloom: Bloom, key: int) -> int:
    return bloom[0] + line_of(bloom, key) * CACHE_LINE


@inline
def estimate(bloom: Bloom, key: int) -> int:
    counters, code, least = bytes_at(line_address(bloom, key)), _code(key), MOST_COUNTED
    for i in range(COUNTERS_PER_ID):
        least = min(least, counters[8 * i + (code >> 3 * i & 7)])
    return least


@inline
def raise_to(bloom: Bloom, key: int, count: int) -> int:
    """Return how many of the id's counters were 0."""
    counters, code, filled = bytes_at(line_address(bloom, key)), _code(key), 0
    for i in range(COUNTERS_PER_ID if count else 0):
        at = 8 * i + (code >> 3 * i & 7)
        filled += counters[at] == 0
        counters[at] = max(counters[at], count)
    return filled
