"""Merging the repeats in a batch of ids.

Ids are first dealt into parts by hash. A part then belongs to one thread, its working set stays in
cache, and an id's occurrences keep their order, so sums do not depend on the number of threads.
"""

import numpy as np

from longtail.kernels.hashing import mix
from longtail.kernels.jit import inline

CHUNK = 8192  # Ids dealt by one task.
SEEN_PER_ID = 4  # Entries of scratch space that `number_distinct` needs for each id.


@inline
def deal_chunk(
    ids: np.ndarray, salt: int, chunk: int, part_of: np.ndarray, order: np.ndarray, ends: np.ndarray
) -> None:
    """Sort one chunk's positions by part into ``order``, and note in ``ends`` where each part stops."""
    first, last = np.uint64(chunk * CHUNK), np.uint64(min(chunk * CHUNK + CHUNK, len(ids)))
    mask = len(ends) - 1
    for i in range(first, last):
        part_of[i] = (mix(ids[i] ^ salt) >> 48) & mask
    for part in range(len(ends)):
        ends[part] = 0
    for i in range(first, last):
        ends[part_of[i]] += 1
    start = np.uint32(first)
    for part in range(len(ends)):
        start, ends[part] = np.uint32(start + ends[part]), start
    for i in range(first, last):
        at = ends[part_of[i]]
        order[at] = i
        ends[part_of[i]] = at + 1


@inline
def collect_part(
    ids: np.ndarray, order: np.ndarray, ends: np.ndarray, part: int, positions: np.ndarray, keys: np.ndarray
) -> tuple[int, int]:
    """List a part's positions and ids, after those of all earlier parts, and return their span."""
    start = 0
    if part:
        for chunk in range(len(ends)):
            start += ends[chunk, part - 1] - chunk * CHUNK
    at = np.uint64(start)
    for chunk in range(len(ends)):
        for i in range(ends[chunk, part - 1] if part else np.uint32(chunk * CHUNK), ends[chunk, part]):
            positions[at], keys[at] = order[i], ids[order[i]]
            at += np.uint64(1)
    return start, int(np.int64(at))


@inline
def number_distinct(keys: np.ndarray, salt: int, seen: np.ndarray, numbers: np.ndarray) -> int:
    """Number the distinct keys as they first appear, move them to the front, and return their count."""
    mask = 1
    while mask < 2 * len(keys):
        mask = 2 * mask + 1
    mask = min(mask, len(seen) - 1)
    for i in range(mask + 1):
        seen[i] = 0xFFFFFFFF
    for i in range(len(keys)):
        numbers[i] = mix(keys[i] ^ salt) & mask
    count = np.uint32(0)
    for i in range(len(keys)):
        # Whether a key is new is a coin toss for the CPU, so the loop does not branch on it: the key is
        # written as if new, and a free entry points there.
        key, at = keys[i], numbers[i]
        keys[count] = key
        number = min(seen[at], count)
        while keys[number] != key:
            at = np.uint32((at + 1) & mask)
            number = min(seen[at], count)
        seen[at] = numbers[i] = number
        count = np.uint32(count + (number == count))
    return int(np.int64(count))
