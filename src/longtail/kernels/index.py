"""The hash index from an id to the address of its record.

The index is a directory of equal segments, and a segment an array of cache lines::

    line:  id id id id | address address address address

An address of 0 marks a free slot, so no id is reserved. An id sits in its home line or, if that was
full, in a later one. Four ids are compared without a branch, and most searches read a single line.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from longtail.kernels.hashing import mix
from longtail.kernels.jit import inline, kernel
from longtail.kernels.memory import CACHE_LINE, address_of, claim, equal_of_four, ints_at, prefetch
from longtail.kernels.vectors import AHEAD

SLOTS = 4
# The hash's salt, the directory's address, its length less one, and a segment's bytes less one line.
Index = tuple[int, int, int, int]


@inline
def _place(index: Index, code: Any) -> tuple[int, int]:
    """The address of a hash code's segment, and the offset of its home line there."""
    return ints_at(index[1])[(code >> 32) & index[2]], code & index[3]


@inline
def _home(index: Index, key: int) -> tuple[int, int]:
    return _place(index, mix(key ^ index[0]))


@inline
def _after(index: Index, offset: int) -> int:
    return (offset + CACHE_LINE) & index[3]


@inline
def _free_slots(line: int) -> int:
    return equal_of_four(line + 8 * SLOTS, 0)


@inline
def _match(line: int, key: int) -> int:
    hits = equal_of_four(line, key) & ~_free_slots(line)
    return ints_at(line)[SLOTS + trailing_zeros(hits | 1 << SLOTS - 1)] & -np.int64(hits != 0)


@inline
def _search(index: Index, key: int) -> tuple[int, int, int]:
    """The id's record or 0, with the segment and the offset of the line where the search ended."""
    segment, offset = _home(index, key)
    while True:
        record = _match(segment + offset, key)
        if record != 0 or _free_slots(segment + offset):
            return record, segment, offset
        offset = _after(index, offset)


@inline
def find_records(index: Index, ids: np.ndarray, records: np.ndarray) -> int:
    """Write each id's record to ``records``, 0 if it has none, and return how many have none."""
    count, missing = len(ids), 0
    found, keys = ints_at(address_of(records)), ints_at(address_of(ids))
    for i in range(count):
        found[i] = mix(keys[i] ^ index[0])
    for i in range(-min(AHEAD, count), count):
        ahead = i + min(AHEAD, count)
        if ahead < count:
            segment, offset = _place(index, found[ahead])
            found[ahead] = segment + offset
            prefetch(segment + offset)
        if i >= 0:
            line = found[i]
            record = found[i] = _match(line, keys[i])
            prefetch(line + CACHE_LINE * (record == 0))
    for i in range(count):  # By now the line after each miss is here too.
        if found[i] == 0:
            found[i] = _search(index, keys[i])[0]
            missing += found[i] == 0
    return missing


@inline
def insert(index: Index, key: int, record: int) -> None:
    """Add an id that is known to be absent. Threads may do so at once, for different ids."""
    segment, offset = _home(index, key)
    while True:
        free = _free_slots(segment + offset)
        if free == 0:
            offset = _after(index, offset)
        elif claim(segment + offset + 8 * (SLOTS + trailing_zeros(free)), record):
            ints_at(segment + offset)[trailing_zeros(free)] = key
            return


@inline
def prefetch_home(index: Index, key: int) -> None:
    segment, offset = _home(index, key)
    prefetch(segment + offset)


@kernel
def rehash(index: Index, old_segment: np.ndarray) -> None:
    for line in range(len(old_segment)):
        for slot in range(SLOTS):
            if old_segment[line, SLOTS + slot] != 0:
                insert(index, old_segment[line, slot], old_segment[line, SLOTS + slot])


@inline
def _close_gap(index: Index, segment: int, offset: int, slot: int) -> None:
    """Free a slot, and pull back the ids that a search would no longer reach."""
    gap, was_full = offset, not _free_slots(segment + offset)
    ints_at(segment + gap)[SLOTS + slot] = 0
    while was_full:
        offset = _after(index, offset)
        slots, was_full = ints_at(segment + offset), not _free_slots(segment + offset)
        for other in range(SLOTS):
            displaced = (offset - _home(index, slots[other])[1]) & index[3]
            if slots[SLOTS + other] != 0 and displaced >= (offset - gap) & index[3]:
                ints_at(segment + gap)[slot] = slots[other]
                ints_at(segment + gap)[SLOTS + slot] = slots[SLOTS + other]
                slots[SLOTS + other] = 0
                gap, slot = offset, other
                break


@kernel
def remove(index: Index, ids: np.ndarray, size: np.ndarray, freed: np.ndarray) -> int:
    """Remove the ids that are present, list their records in ``freed``, and return how many."""
    count = 0
    for i in range(len(ids)):
        prefetch_home(index, ids[min(i + AHEAD, len(ids) - 1)])
        record, segment, offset = _search(index, ids[i])
        if record != 0:
            slot = trailing_zeros(equal_of_four(segment + offset + 8 * SLOTS, record))
            _close_gap(index, segment, offset, slot)
            freed[count] = record
            count += 1
    size[0] -= count
    return count


@kernel
def list_ids(segment: np.ndarray, out: np.ndarray) -> int:
    """List a segment's ids and return their count. ``out`` needs room for one more."""
    count = 0
    for line in range(len(segment)):
        for slot in range(SLOTS):
            out[count] = segment[line, slot]
            count += segment[line, SLOTS + slot] != 0
    return count
