"""Kernels on the index alone: choosing ids by what it says of them, removing them, and moving them."""

import numpy as np

from longtail.kernels.index import (
    ADDRESS,
    EPOCH_SHIFT,
    EPOCHS,
    SLOTS,
    Index,
    Tiers,
    find_slots,
    free_slot,
    id_at,
    insert,
    line_at,
    mark_address,
    mark_in,
    prefetch_home,
    search,
    word_at,
)
from longtail.kernels.jit import inline, kernel
from longtail.kernels.ledger import COUNT_BITS, HELD, MOST_COUNT, ROWS, STEP_BITS, WAITING
from longtail.kernels.memory import CACHE_LINE, address_of, ints_at, prefetch
from longtail.kernels.threads import Crew, first_task, next_task, share
from longtail.kernels.vectors import AHEAD, copy_row, prefetch_row

# A test is the bits of which a word must have one, and then one of these with two limits:
BY_EPOCH = 0  # The first epoch, and how many more.
BY_STEP = 1  # The highest rank by step and then count, and of that rank the highest id.
BY_COUNT = 2  # The same by count and then step.
Test = tuple[int, int, int, int]


@inline
def _rank(mark: int, order: int) -> int:
    return mark if order == BY_STEP else (mark & MOST_COUNT) << STEP_BITS | mark >> COUNT_BITS


@kernel
def choose(
    crew: Crew, index: Index, segments: np.ndarray, lines: int, test: Test, out: np.ndarray, found: np.ndarray
) -> None:
    """List the ids in the first ``lines`` of each segment that pass a test, and below them their ranks."""
    (bits, order, low, high), task = test, first_task(crew)
    while task >= 0:
        ids, ranks, count = ints_at(address_of(out[task, 0])), ints_at(address_of(out[task, 1])), 0
        for offset in range(0, lines * CACHE_LINE, CACHE_LINE):
            line = line_at(index, segments[task], offset)
            words, keys, marks = word_at(line), id_at(line), ints_at(mark_address(line))
            if order == BY_EPOCH:
                for slot in range(SLOTS):
                    word, ids[count] = words[slot], keys[slot]
                    count += (word & bits != 0) & ((word >> EPOCH_SHIFT) - low & EPOCHS - 1 <= high)
            else:
                for slot in range(SLOTS):
                    word, key, rank = words[slot], keys[slot], _rank(marks[slot], order)
                    ids[count], ranks[count] = key, rank
                    count += (word & bits != 0) & (rank - (key <= high) < low)
        found[task] = count
        task = next_task(crew)


@kernel
def remove(index: Index, ledger: int, tier: int, ids: np.ndarray, freed: np.ndarray) -> int:
    """Remove the ids that are in a tier, list their records in ``freed``, and return how many had one."""
    count, rows, own = 0, 0, ints_at(ledger)
    for i in range(len(ids)):
        prefetch_home(index, ids[min(i + AHEAD // 4, len(ids) - 1)])
        word, slot, segment, offset = search(index, ids[i])
        if word != 0:
            free_slot(index, slot, segment, offset)
            freed[rows] = word & ADDRESS
            count, rows = count + 1, rows + (word & ADDRESS != 0)
    own[ROWS] -= rows
    own[WAITING] -= count - rows
    own[HELD + tier] -= count
    return rows


@kernel
def move(tiers: Tiers, ledger: int, source: int, ids: np.ndarray, records: np.ndarray, floats: int) -> int:
    """Move the ids that are in one tier to the other, or with 0 for ``ledger`` copy them.

    Their new ``records`` are replaced by the old ones. Return how many that is.
    """
    old, new, rows, ahead = tiers[source], tiers[1 - source], 0, AHEAD // 8
    for i in range(len(ids)):
        prefetch_home(old, ids[min(i + 2 * ahead, len(ids) - 1)])
        prefetch_home(new, ids[min(i + ahead, len(ids) - 1)])
        prefetch_row(search(old, ids[min(i + ahead, len(ids) - 1)])[0] & ADDRESS, floats)
        prefetch_row(records[min(rows + ahead, len(records) - 1)], floats)
        word, slot, segment, offset = search(old, ids[i])
        if word != 0:
            record = word & ADDRESS
            if record:
                copy_row(records[rows], record, floats)
                word, records[rows], rows = word - record + records[rows], record, rows + 1
            insert(new, ids[i], word, mark_in(old, slot))
            if ledger:
                free_slot(old, slot, segment, offset)
                ints_at(ledger)[HELD + source] -= 1
                ints_at(ledger)[HELD + 1 - source] += 1
    return rows


@kernel
def swap_marks(
    crew: Crew, tiers: Tiers, ids: np.ndarray, room: np.ndarray, marks: np.ndarray, writes: bool
) -> None:
    """Read or write each id's mark. An id that is not in the index reads -1, and without marks others 0."""
    slots, task = room[1], first_task(crew)
    while task >= 0:
        start, end = share(crew, task, len(ids))
        records = address_of(room) + 8 * start
        find_slots(tiers, address_of(ids) + 8 * start, end - start, records, address_of(slots) + 8 * start)
        for i in range(start, end):
            prefetch(mark_address(slots[min(i + AHEAD // 2, end - 1)]))
            if not writes:
                marks[i] = mark_in(tiers[0], slots[i]) if slots[i] else -1
            elif slots[i]:
                ints_at(mark_address(slots[i]))[0] = marks[i]
        task = next_task(crew)
