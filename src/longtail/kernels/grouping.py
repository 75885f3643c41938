"""Merging the repeats in a batch of ids.

Ids are first dealt into parts by hash. A part then belongs to one thread, its working set stays in
cache, and an id's occurrences keep their order, so sums do not depend on the number of threads.
"""

import numpy as np

from longtail.kernels.hashing import mix
from longtail.kernels.jit import inline, kernel
from longtail.kernels.lanes import LANES
from longtail.kernels.memory import address_of, copy_bytes, ints_at, prefetch
from longtail.kernels.threads import Crew, first_task, next_task, share
from longtail.kernels.vectors import FLOAT, add_row, fill_row, prefetch_row, rows_ahead

CHUNK = 8192  # Ids dealt by one task.
SEEN_PER_ID = 3  # Entries of scratch space for `number_distinct`, which uses at least half of them.

_FREE = 0xFFFFFFFF
_STRIP, _GROWTH, _CACHED = 1024, 32, 1 << 17

# Ids and their positions, sorted by part within each chunk; and for each chunk, where each part starts.
Dealt = tuple[np.ndarray, np.ndarray, np.ndarray]


@inline
def deal_chunk(ids: np.ndarray, salt: int, chunk: int, parts: int, part_of: np.ndarray, dealt: Dealt) -> None:
    first, last = np.uint64(chunk * CHUNK), np.uint64(min(chunk * CHUNK + CHUNK, len(ids)))
    keys, positions, starts = dealt[0], dealt[1], dealt[2][chunk]
    cursors = starts[1:]  # Each ends up at the end of its part, which is the start of the next.
    for part in range(parts + 1):
        starts[part] = 0
    for i in range(first, last):
        part_of[i] = (mix(ids[i] ^ salt) >> 48) & (parts - 1)
    for i in range(first, last):
        cursors[part_of[i]] += 1
    starts[0] = start = np.uint32(first)
    for part in range(parts):
        start, cursors[part] = np.uint32(start + cursors[part]), start
    for i in range(first, last):
        part = part_of[i]
        at = cursors[part]
        keys[at], positions[at], cursors[part] = ids[i], i, at + 1


@inline
def collect_part(dealt: Dealt, part: int, keys: np.ndarray, positions: np.ndarray) -> tuple[int, int]:
    """List a part's ids and positions, after those of all earlier parts, and return their span."""
    starts, start = dealt[2], 0
    for chunk in range(len(starts)):
        start += starts[chunk, part] - chunk * CHUNK
    end = start
    for chunk in range(len(starts)):
        source = 0 + starts[chunk, part]  # Signed, or the sums below would be floats.
        count = starts[chunk, part + 1] - source
        copy_bytes(address_of(keys) + 8 * end, address_of(dealt[0]) + 8 * source, 8 * count)
        copy_bytes(address_of(positions) + 4 * end, address_of(dealt[1]) + 4 * source, 4 * count)
        end += count
    return start, end


@inline
def _emptied(seen: np.ndarray, most: int) -> int:
    """Clear the most entries that are a power of two and at most ``most``, and return their mask."""
    mask = 1
    while 2 * mask + 1 < most:
        mask = 2 * mask + 1
    for i in range(min(mask + 1, len(seen))):
        seen[i] = _FREE
    return mask


@inline
def _number(keys: np.ndarray, known: int, done: int, mask: int, seen: np.ndarray, numbers: np.ndarray) -> int:
    """Number the keys after the first ``known``, which are distinct. ``numbers`` holds their hashes."""
    count, new = np.uint32(known), keys[known:]
    for i in range(len(numbers)):
        key, at = new[i], numbers[i]
        if 8 * count < done + i and seen[at] < count and keys[seen[at]] == key:  # Few keys are new.
            numbers[i] = seen[at]
            continue
        # Otherwise being new is a coin toss for the CPU, so there is no branch on it: the key is written
        # as if new, and a free entry points there.
        keys[count] = key
        number = min(seen[at], count)
        while keys[number] != key:
            at = np.uint32((at + 1) & mask)
            number = min(seen[at], count)
        seen[at] = numbers[i] = number
        count = np.uint32(count + (number == count))
    return int(np.int64(count))


@inline
def number_distinct(keys: np.ndarray, salt: int, seen: np.ndarray, numbers: np.ndarray) -> int:
    """Number the distinct keys as they first appear, move them to the front, and return their count."""
    mask = _emptied(seen, len(seen))
    for i in range(len(keys)):
        numbers[i] = mix(keys[i] ^ salt) & mask
    return _number(keys, 0, 0, mask, seen, numbers[: len(keys)])


@inline
def _regrown(keys: np.ndarray, salt: int, seen: np.ndarray, most: int) -> int:
    mask = _emptied(seen, min(most, len(seen)))
    for i in range(len(keys)):
        at = mix(keys[i] ^ salt) & mask
        while seen[at] != _FREE:
            at = (at + 1) & mask
        seen[at] = i
    return mask


@kernel
def number_each_row(
    pieces: np.ndarray,
    salt: int,
    seen: np.ndarray,
    numbers: np.ndarray,
    distinct: np.ndarray,
    starts: np.ndarray,
) -> None:
    """``number_distinct`` on each row of matrices side by side, each an address, a stride and a width.

    Keys go in strips, and the table grows with the distinct ones, so that it stays in cache if it can.
    """
    for row in range(len(starts) - 1):
        keys, count, done, mask = distinct[starts[row] :], 0, 0, 0
        for address, stride, width in pieces:
            for start in range(0, width, _STRIP):
                length = min(_STRIP, width - start)
                if 3 * (count + length) > mask and 2 * mask + 1 < len(seen):
                    mask = _regrown(keys[:count], salt, seen, _GROWTH * (count + _STRIP))
                own, given = numbers[row, done : done + length], ints_at(address + row * stride + 8 * start)
                copy_bytes(address_of(keys) + 8 * count, address_of(given), 8 * length)
                for i in range(length):
                    own[i] = mix(given[i] ^ salt) & mask
                for i in range(length if mask > _CACHED else 0):
                    prefetch(address_of(seen) + 4 * np.int64(own[i]))
                count, done = _number(keys, count, done, mask, seen, own), done + length
        starts[row + 1] = starts[row] + count


@kernel
def sum_repeats(
    crew: Crew,
    grads: np.ndarray,
    shares: tuple[np.ndarray, np.ndarray],
    numbers: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sum gradients into row ``numbers[i]`` of ``sums``. With ``shares``, each is a row of ``grads``, scaled.

    A task has some of the columns, so that each sum keeps its order.
    """
    (sources, scales), size, task = shares, sums.strides[0], first_task(crew)
    while task >= 0:
        start, end = share(crew, task, -(-sums.shape[1] // LANES))
        width, skipped = min(end * LANES, sums.shape[1]) - start * LANES, start * LANES * FLOAT
        first, target, ahead = address_of(grads) + skipped, address_of(sums) + skipped, rows_ahead(4 * width)
        for row in range(len(sums)):
            fill_row(target + row * size, 0.0, width)
        for i in range(len(numbers)):
            prefetch_row(target + np.int64(numbers[min(i + ahead, len(numbers) - 1)]) * size, width)
            source, scale = (0 + sources[i], scales[i]) if len(sources) else (i, np.float32(1))
            add_row(target + np.int64(numbers[i]) * size, first + source * size, scale, width)
        task = next_task(crew)
