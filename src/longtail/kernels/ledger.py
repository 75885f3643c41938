"""Which ids of a write get a row, and the counts, steps and epochs that the write leaves in the index.

A table's ledger is a vector of int64 that kernels know by its address. They keep its totals, so that those
change with the records or not at all.
"""

from typing import Any

import numpy as np

from longtail.kernels import bloom as blooms
from longtail.kernels.index import (
    ADDRESS,
    EPOCH_SHIFT,
    IS_COLD,
    MARKED,
    WAITS,
    Tiers,
    find_words,
    index_of,
    insert,
    mark_address,
    prefetch_home,
    word_at,
)
from longtail.kernels.jit import inline, or_zero
from longtail.kernels.memory import (
    CACHE_LINE,
    address_of,
    atomic_add,
    ints_at,
    prefetch,
    shorts_at,
    stack_ints,
)
from longtail.kernels.vectors import AHEAD

ROWS, WAITING, STEP = range(3)
HELD = 3  # The ids in each tier, with a row or waiting.
IS_TRACKING, EPOCH, THRESHOLD = range(5, 8)
BLOOM, BLOOM_LINES, BLOOM_EPOCHS, BLOOM_FILLED = range(8, 12)
# A list of ids that ought to move to memory: its address, its room, its length, and the step from which an
# id's last update is recent enough.
WISHES, WISH_ROOM, WISH_COUNT, WISH_FROM = range(12, 16)
LEDGER_LENGTH = 16

# A mark holds the step of the id's last change, and below that its count.
COUNT_BITS, STEP_BITS = 24, 39
MOST_COUNT, MOST_STEP = (1 << COUNT_BITS) - 1, (1 << STEP_BITS) - 1

# Kinds of write: an update, one on data that was counted before, an assignment, and one of waiting ids.
UPDATE, REPEAT, ASSIGN, WAIT = range(4)
NO_ROW = -1  # In place of the record of an id that is not admitted.

# A write's distinct ids are the columns of a matrix with these rows. `LACKING` lists those that have no
# record and are to be entered, and `UNCOUNTED` those that are for the Bloom filter.
KEY, RECORD, WORD, SLOT, COUNT, LACKING, UNCOUNTED, SOURCE, ENTRY_LENGTH = range(9)
# A part is a range of those columns. Its vector says where it starts and how many ids it has; the lengths of
# those two lists; how many ids get a record, and enter the index; and whether a gradient was refused.
FIRST, DISTINCT, LACK, FOR_BLOOM, NEW_ROWS, NEW_IDS, REFUSED = range(7)
WAITED, PART_LENGTH = 7, 9  # And how many that get a record were waiting in each tier.


@inline
def column(entries: np.ndarray, part: np.ndarray, row: int) -> Any:
    """A pointer to a part's share of a row."""
    return ints_at(address_of(entries) + 8 * (row * entries.shape[1] + part[FIRST]))


@inline
def cold_rows(part: Any, tier: int) -> int:
    """How many of a part's new records are on disk, if new ids enter ``tier``. They go with their ids."""
    return part[NEW_ROWS] - part[WAITED] if tier else part[WAITED + 1]


@inline
def _bloom_of(ledger: int, kind: int) -> blooms.Bloom:
    return ints_at(ledger)[BLOOM] if kind < ASSIGN else 0, ints_at(ledger)[BLOOM_LINES]


@inline
def needs_slots(tiers: Tiers, ledger: int) -> Any:
    return or_zero(tiers[0][MARKED]) | ints_at(ledger)[IS_TRACKING]


@inline
def threshold_of(kind: int, admitted_from: int) -> int:
    """The count that gets an id a row, in a write of this kind."""
    return admitted_from if kind < ASSIGN else 0 if kind == ASSIGN else MOST_COUNT + 1


@inline
def total_count(kind: int, earlier: int, count: int) -> int:
    return min(earlier + count if kind == UPDATE else max(earlier, count), MOST_COUNT)


@inline
def _or(slot: int, idle: int) -> int:
    """A stand-in spares a branch, and a prefetch of address 0, which walks the page tables every time."""
    return slot if slot else idle


@inline
def judge(tiers: Tiers, ledger: int, kind: int, entries: np.ndarray, part: np.ndarray) -> None:
    """Find a part's ids and decide on those that lack a record, whose counts become totals. Only reads."""
    records, lacking, lack = column(entries, part, RECORD), column(entries, part, LACKING), 0
    slots = address_of(column(entries, part, SLOT)) if needs_slots(tiers, ledger) else 0
    words, count, missing = column(entries, part, WORD), part[DISTINCT], 0
    find_words(tiers, address_of(column(entries, part, KEY)), count, address_of(words), slots)
    for i in range(count):
        records[i] = words[i] & ADDRESS
        missing += records[i] == 0
    for i in range(count if missing else 0):
        lacking[lack] = i  # A branch here would often be mispredicted.
        lack += records[i] == 0
    part[LACK] = part[NEW_ROWS] = part[NEW_IDS] = lack
    _admit(tiers[0][MARKED], ledger, kind, entries, part)


@inline
def _admit(marked: int | None, ledger: int, kind: int, entries: np.ndarray, part: np.ndarray) -> None:
    if marked is None:
        return
    ids, slots, counts = column(entries, part, KEY), column(entries, part, SLOT), column(entries, part, COUNT)
    lacking, lack, bloom = column(entries, part, LACKING), part[LACK] * marked, _bloom_of(ledger, kind)
    threshold = threshold_of(kind, ints_at(ledger)[THRESHOLD])
    uncounted, ahead = column(entries, part, UNCOUNTED), min(AHEAD // 2, lack)
    idle = ledger + CACHE_LINE  # A slot whose mark can be read, and means nothing.
    refused = known = waited = waited_on_disk = for_bloom = 0
    for j in range(-ahead, lack):
        soon = lacking[min(j + ahead, lack - 1)]
        prefetch(blooms.line_address(bloom, ids[soon]) if bloom[0] else mark_address(_or(slots[soon], idle)))
        if j >= 0:
            i = lacking[j]
            earlier = blooms.estimate(bloom, ids[i]) if bloom[0] else 0
            is_known, mark = slots[i] != 0, ints_at(mark_address(_or(slots[i], idle)))[0]
            earlier = mark & MOST_COUNT if is_known else earlier
            counts[i] = total_count(kind, earlier, counts[i])
            waits = counts[i] < threshold
            column(entries, part, RECORD)[i] = NO_ROW * waits
            lacking[j - for_bloom] = uncounted[for_bloom] = i
            for_bloom += waits & (bloom[0] != 0) & (not is_known)
            refused, known = refused + waits, known + is_known
            waited += (not waits) & is_known
            waited_on_disk += (not waits) & (slots[i] & IS_COLD != 0)
    part[LACK], part[FOR_BLOOM] = part[LACK] - for_bloom, for_bloom
    part[NEW_ROWS], part[NEW_IDS] = part[NEW_ROWS] - refused, part[LACK] - known
    part[WAITED], part[WAITED + 1] = waited - waited_on_disk, waited_on_disk


@inline
def find_again(tiers: Tiers, ledger: int, entries: np.ndarray, part: np.ndarray) -> None:
    """Renew a part's slots, which move when the index grows."""
    if needs_slots(tiers, ledger):
        ids, slots = address_of(column(entries, part, KEY)), address_of(column(entries, part, SLOT))
        find_words(tiers, ids, part[DISTINCT], address_of(column(entries, part, WORD)), slots)


@inline
def _wish(ledger: int, key: int) -> None:
    at = atomic_add(ledger + 8 * WISH_COUNT, 1)
    if at < ints_at(ledger)[WISH_ROOM]:
        ints_at(ints_at(ledger)[WISHES])[at] = key


@inline
def _stamp_epochs(ledger: int, entries: np.ndarray, part: np.ndarray) -> None:
    """Most ids have this epoch already, and the index is not read again for those."""
    words, slots, stale = column(entries, part, WORD), column(entries, part, SLOT), 0
    epoch = ints_at(ledger)[EPOCH] << EPOCH_SHIFT
    for i in range(part[DISTINCT] if ints_at(ledger)[IS_TRACKING] else 0):
        word = words[i]
        words[stale] = slots[i]  # The words are not needed again.
        stale += (word & ADDRESS != 0) & (word & ~ADDRESS != epoch)
    for i in range(stale):
        prefetch(words[min(i + AHEAD // 4, stale - 1)])
        word_at(words[i])[0] = word_at(words[i])[0] & ADDRESS | epoch


@inline
def _stamp_marks(
    marked: int | None, ledger: int, kind: int, step: int, entries: np.ndarray, part: np.ndarray
) -> None:
    if marked is None:
        return
    records, slots = column(entries, part, RECORD), column(entries, part, SLOT)
    counts, count, recent = column(entries, part, COUNT), part[DISTINCT] * marked, ints_at(ledger)[WISH_FROM]
    ahead = min(AHEAD, count)
    idle = address_of(stack_ints(1)) + CACHE_LINE  # A slot whose mark takes the writes of ids with no row.
    for i in range(-ahead, count):
        prefetch(mark_address(_or(slots[min(i + ahead, count - 1)], idle)))
        if i >= 0:
            slot = slots[i] if records[i] > 0 else idle
            mark = ints_at(mark_address(slot))
            old, added = mark[0], counts[i] if kind == UPDATE else 0
            mark[0] = step << COUNT_BITS | min((old & MOST_COUNT) + added, MOST_COUNT)
            if ((slot & IS_COLD) != 0) & ((old >> COUNT_BITS >= recent) | (counts[i] > 1)) & (kind < ASSIGN):
                _wish(ledger, column(entries, part, KEY)[i])


@inline
def enter(
    tiers: Tiers,
    ledger: int,
    write: tuple[int, int, int],
    spare: np.ndarray,
    entries: np.ndarray,
    part: np.ndarray,
) -> None:
    """Carry out what ``judge`` decided. ``write`` is its kind, the step after it, and the tier for new ids.

    New records are left uninitialized. ``spare`` starts with those in memory, and ends with those on disk.
    """
    (kind, step, tier), is_marked = write, or_zero(tiers[0][MARKED])
    _stamp_epochs(ledger, entries, part)
    _stamp_marks(tiers[0][MARKED], ledger, kind, step, entries, part)
    ids, records = column(entries, part, KEY), column(entries, part, RECORD)
    slots = column(entries, part, SLOT)
    counts, lacking, lack = column(entries, part, COUNT), column(entries, part, LACKING), part[LACK]
    index, epoch = index_of(tiers[0], tiers[1], tier), ints_at(ledger)[EPOCH] << EPOCH_SHIFT
    front, back, ahead = 0, len(spare) - 1, min(AHEAD // 4, lack)
    for j in range(-ahead, lack):
        prefetch_home(index, ids[lacking[min(j + ahead, lack - 1)]])
        if j >= 0:
            i, word = lacking[j], WAITS
            if records[i] == 0:
                is_cold = slots[i] & IS_COLD != 0 if is_marked and slots[i] else tier != 0
                records[i] = word = spare[back if is_cold else front]
                front, back = front + (not is_cold), back - is_cold
            mark = step << COUNT_BITS | counts[i] if is_marked else 0
            if is_marked and slots[i]:
                word_at(slots[i])[0], ints_at(mark_address(slots[i]))[0] = word | epoch, mark
            else:
                insert(index, ids[i], word | epoch, mark)
    if lack:
        atomic_add(ledger + 8 * ROWS, part[NEW_ROWS])
        atomic_add(ledger + 8 * WAITING, part[NEW_IDS] - part[NEW_ROWS])
        atomic_add(ledger + 8 * (HELD + tier), part[NEW_IDS])


@inline
def count_in_bloom(marked: int | None, ledger: int, kind: int, entries: np.ndarray, part: np.ndarray) -> None:
    """Count the part's ids that were not admitted. One thread at a time may do so for a table."""
    if marked is None:
        return
    bloom, own = _bloom_of(ledger, kind), ints_at(ledger)
    ids, listed, length = column(entries, part, KEY), column(entries, part, UNCOUNTED), part[FOR_BLOOM]
    ahead, is_tracking, filled = min(AHEAD // 2, length), own[IS_TRACKING], 0
    for j in range(-ahead, length):
        soon = blooms.line_of(bloom, ids[listed[min(j + ahead, length - 1)]])
        prefetch(bloom[0] + soon * CACHE_LINE)
        prefetch(own[BLOOM_EPOCHS] + 2 * soon * is_tracking)
        if j >= 0:
            i = listed[j]
            filled += blooms.raise_to(bloom, ids[i], column(entries, part, COUNT)[i])
            if is_tracking:
                shorts_at(own[BLOOM_EPOCHS])[blooms.line_of(bloom, ids[i])] = own[EPOCH]
    own[BLOOM_FILLED] += filled
