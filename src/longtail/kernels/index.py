"""The hash index from an id to the address of its record.

The index is a directory of equal segments, and a segment an array of cache lines::

    line:  id id id id | word word word word

A word holds the record's address, and 0 marks a free slot, so no id is reserved. An id sits in its home
line or, if that was full, in a later one. Four ids are compared without a branch, and most searches read a
single line. In a marked index each id also has a mark, and two lines share the line of marks between them.

A slot is the address of a word, with tags in its lowest bits.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from longtail.kernels.hashing import mix
from longtail.kernels.jit import inline, kernel, or_zero
from longtail.kernels.memory import (
    CACHE_LINE,
    address_of,
    claim,
    equal_of_four,
    ints_at,
    prefetch,
    stack_ints,
)
from longtail.kernels.vectors import AHEAD

SLOTS = 4
# A word: the address, or the flag of an id that waits for a row; and above, the epoch of its last change.
ADDRESS, WAITS, EPOCH_SHIFT, EPOCHS = (1 << 48) - 1, 1 << 48, 49, 1 << 14
ANY = ADDRESS | WAITS  # The word of every id that is there has one of these bits.
_MARKS_FOLLOW, IS_COLD = 1, 2  # A slot's tags.
_AT_ONCE = 512

# The hash's salt, the directory's address, its length less one, the bytes of a segment's lines less one
# line, and 1 if it is marked, else None.
Index = tuple[int, int, int, int, int | None]
MARKED = 4
# In memory, and on disk; an id is in one at most. Without the second, it is None beside an index that is not
# marked, and else `NO_INDEX`.
Tiers = tuple[Index, Any]
NO_INDEX = (0, 0, 0, 0, 0)


@inline
def word_at(slot: int) -> Any:
    return ints_at(slot & ~7)


@inline
def mark_address(slot: int) -> int:
    return (slot & ~7) - CACHE_LINE + (CACHE_LINE + 8 * SLOTS) * (slot & _MARKS_FOLLOW)


@inline
def id_at(slot: int) -> Any:
    return ints_at((slot & ~7) - 8 * SLOTS)


@inline
def line_at(index: Index, segment: int, offset: Any) -> int:
    """The first slot of a line, given the offset that it would have without marks."""
    marks = ((offset + CACHE_LINE) >> 1 & -CACHE_LINE) + (~offset >> 6 & _MARKS_FOLLOW)
    return segment + offset + 8 * SLOTS + (marks & -or_zero(index[MARKED]))


@inline
def _place(index: Index, code: Any) -> tuple[int, int]:
    """The address of a hash code's segment, and the offset of its home line there."""
    return ints_at(index[1])[(code >> 32) & index[2]], code & index[3]


@inline
def segment_number(index: Index, key: int) -> Any:
    return mix(key ^ index[0]) >> 32 & index[2]


@inline
def _home(index: Index, key: int) -> tuple[int, int]:
    return _place(index, mix(key ^ index[0]))


@inline
def _after(index: Index, offset: int) -> int:
    return (offset + CACHE_LINE) & index[3]


@inline
def _words(index: Index, line: int) -> int:
    return line & ~(_MARKS_FOLLOW * or_zero(index[MARKED]))


@inline
def _free_slots(index: Index, line: int) -> int:
    return equal_of_four(_words(index, line), 0)


@inline
def _match(index: Index, line: int, key: int) -> tuple[int, int]:
    """The id's word, or 0 if it is not in this line; and then its slot."""
    hits = equal_of_four(_words(index, line) - 8 * SLOTS, key) & ~_free_slots(index, line)
    at = trailing_zeros(hits | 1 << SLOTS - 1)
    return ints_at(_words(index, line))[at] & -np.int64(hits != 0), line + 8 * at


@inline
def search(index: Index, key: int) -> tuple[int, Any, int, int]:
    """The id's word and slot, or 0 for both; and the segment and offset of the line that ended the search."""
    segment, offset = _home(index, key)
    while True:
        line = line_at(index, segment, offset)
        word, slot = _match(index, line, key)
        if word != 0 or _free_slots(index, line):
            return word, slot & -np.int64(word != 0), segment, offset
        offset = _after(index, offset)


@inline
def _ask_for_line(index: Index, places: Any, i: int) -> None:
    places[i] = line = ints_at(index[1])[places[i] >> 32] + (places[i] & 0xFFFFFFFF)
    prefetch(line)


@inline
def _find_in(index: Index, ids: int, count: int, words: int, slots: int) -> None:
    """All but ``count`` are addresses of int64 values. With 0 for ``slots``, none are written."""
    found, keys = ints_at(words), ints_at(ids)
    for i in range(count):  # On vector instructions: the segment's number, and the line's place there.
        code = mix(keys[i] ^ index[0])
        found[i] = code & index[2] << 32 | line_at(index, 0, code & index[3])
    overflows, ahead = stack_ints(_AT_ONCE), min(AHEAD, count)
    for i in range(ahead):
        _ask_for_line(index, found, i)
    for start in range(0, count, _AT_ONCE):
        listed = 0
        for i in range(start, min(start + _AT_ONCE, count)):
            if i + ahead < count:
                _ask_for_line(index, found, i + ahead)
            line = found[i]
            word, slot = _match(index, line, keys[i])
            found[i], overflows[listed] = word, i
            if slots:
                ints_at(slots)[i] = slot & -np.int64(word != 0)
            listed += (word | _free_slots(index, line)) == 0
        for j in range(listed):  # Few ids are past their home line, and a branch on it would be mispredicted.
            segment, offset = _home(index, keys[overflows[j]])
            prefetch(line_at(index, segment, _after(index, offset)))
        for j in range(listed):
            i = overflows[j]
            found[i], slot, _, _ = search(index, keys[i])
            if slots:
                ints_at(slots)[i] = slot


@inline
def _find_missed(index: Index | None, ids: int, count: int, words: int, slots: int) -> None:
    """``_find_in`` on disk. The misses are listed first, so that their search can look ahead too."""
    if index is None:
        return
    found, i = ints_at(words), 0 if index[1] else count
    while i < count:
        places, own_ids = stack_ints(_AT_ONCE), stack_ints(_AT_ONCE)
        own_words, own_slots, missed = stack_ints(_AT_ONCE), stack_ints(_AT_ONCE), 0
        while i < count and missed < _AT_ONCE:
            places[missed], own_ids[missed] = i, ints_at(ids)[i]
            missed, i = missed + (found[i] == 0), i + 1
        _find_in(index, address_of(own_ids), missed, address_of(own_words), address_of(own_slots))
        for j in range(missed):
            found[places[j]] = own_words[j]
            if slots:
                ints_at(slots)[places[j]] = own_slots[j] | IS_COLD * (own_slots[j] != 0)


@inline
def find_words(tiers: Tiers, ids: int, count: int, words: int, slots: int) -> None:
    """Write each id's word and slot, or 0 for both. Lists are passed as in ``_find_in``."""
    _find_in(tiers[0], ids, count, words, slots)
    _find_missed(tiers[1], ids, count, words, slots)


@inline
def index_of(hot: Index, cold: Index | None, tier: int) -> Index:
    if cold is None:
        return hot
    return cold if tier else hot


@inline
def find_records(tiers: Tiers, ids: np.ndarray, records: np.ndarray, absent: int = 0) -> None:
    find_words(tiers, address_of(ids), len(ids), address_of(records), 0)
    found = ints_at(address_of(records))
    for i in range(len(ids)):
        found[i] = found[i] & ADDRESS if found[i] & ADDRESS else absent


@inline
def insert(index: Index, key: int, word: int, mark: int) -> None:
    """Add an id that is known to be absent. Threads may do so at once, for different ids."""
    segment, offset = _home(index, key)
    while True:
        line = line_at(index, segment, offset)
        free = _free_slots(index, line)
        slot = line + 8 * trailing_zeros(free | 1 << SLOTS)
        if free == 0:
            offset = _after(index, offset)
        elif claim(slot & ~7, word):
            id_at(slot)[0] = key
            if or_zero(index[MARKED]):
                ints_at(mark_address(slot))[0] = mark
            return


@inline
def mark_in(index: Index, slot: int) -> int:
    return ints_at(mark_address(slot))[0] if or_zero(index[MARKED]) else 0


@inline
def home_line(index: Index, key: int) -> int:
    return line_at(index, *_home(index, key))


@inline
def prefetch_home(index: Index, key: int) -> None:
    line = home_line(index, key)
    prefetch(line)
    prefetch(mark_address(line) if or_zero(index[MARKED]) else line)


@kernel
def rehash(index: Index, old_segment: int, old_lines: int) -> None:
    for offset in range(0, old_lines * CACHE_LINE, CACHE_LINE):
        line = line_at(index, old_segment, offset)
        for slot in range(line, line + 8 * SLOTS, 8):
            if word_at(slot)[0] != 0:
                insert(index, id_at(slot)[0], word_at(slot)[0], mark_in(index, slot))


@inline
def free_slot(index: Index, slot: int, segment: int, offset: int) -> None:
    """Free what ``search`` found, and pull back the ids that a search would no longer reach."""
    gap, was_full = offset, not _free_slots(index, line_at(index, segment, offset))
    word_at(slot)[0] = 0
    while was_full:
        offset = _after(index, offset)
        line = line_at(index, segment, offset)
        was_full = not _free_slots(index, line)
        for other in range(line, line + 8 * SLOTS, 8):
            displaced = (offset - _home(index, id_at(other)[0])[1]) & index[3]
            if word_at(other)[0] != 0 and displaced >= (offset - gap) & index[3]:
                id_at(slot)[0], word_at(slot)[0], word_at(other)[0] = id_at(other)[0], word_at(other)[0], 0
                if or_zero(index[MARKED]):
                    ints_at(mark_address(slot))[0] = mark_in(index, other)
                gap, slot = offset, other
                break
