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
    WAITS,
    Tiers,
    find_slots,
    insert,
    mark_address,
    prefetch_home,
    word_at,
)
from longtail.kernels.jit import inline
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

# A write's distinct ids are the columns of a matrix with these rows. `LACKING` lists those with no record.
KEY, RECORD, SLOT, COUNT, LACKING, SOURCE, SPARE_ROW, ENTRY_LENGTH = range(8)
# A part is a range of those columns. Its vector says where it starts and how many ids it has; how many of
# them lack a record, get one, and enter the index; and whether a gradient was refused.
FIRST, DISTINCT, LACK, NEW_ROWS, NEW_IDS, REFUSED = range(6)
WAITED, PART_LENGTH = 6, 8  # And how many that get a record were waiting in each tier.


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
    return tiers[0][4] | ints_at(ledger)[IS_TRACKING]


@inline
def judge(tiers: Tiers, ledger: int, kind: int, entries: np.ndarray, part: np.ndarray) -> None:
    """Find a part's ids and decide on those that lack a record, whose counts become totals. Only reads."""
    ids, records = column(entries, part, KEY), column(entries, part, RECORD)
    slots = column(entries, part, SLOT)
    counts, lacking, lack = column(entries, part, COUNT), column(entries, part, LACKING), 0
    wanted = address_of(slots) if needs_slots(tiers, ledger) else 0
    missing = find_slots(tiers, address_of(ids), part[DISTINCT], address_of(records), wanted)
    for i in range(part[DISTINCT] if missing else 0):  # A branch here would often be mispredicted.
        lacking[lack] = i
        lack += records[i] == 0
    part[LACK] = part[NEW_ROWS] = part[NEW_IDS] = lack
    if not tiers[0][4]:
        return
    bloom, rows, entering, waited, waited_on_disk = _bloom_of(ledger, kind), 0, 0, 0, 0
    threshold = ints_at(ledger)[THRESHOLD] if kind < ASSIGN else 0 if kind == ASSIGN else MOST_COUNT + 1
    for j in range(-min(AHEAD // 2, lack), lack):
        soon = lacking[min(j + min(AHEAD // 2, lack), lack - 1)]
        prefetch(blooms.line_address(bloom, ids[soon]) if bloom[0] else mark_address(slots[soon]))
        if j >= 0:
            i, earlier = lacking[j], 0
            if slots[i]:
                earlier = ints_at(mark_address(slots[i]))[0] & MOST_COUNT
            elif bloom[0]:
                earlier = blooms.estimate(bloom, ids[i])
            counts[i] = min(earlier + counts[i] if kind == UPDATE else max(earlier, counts[i]), MOST_COUNT)
            is_admitted = counts[i] >= threshold
            records[i] = NO_ROW * (not is_admitted)
            rows, entering = rows + is_admitted, entering + ((slots[i] == 0) & (is_admitted | (not bloom[0])))
            waited += is_admitted & (slots[i] != 0)
            waited_on_disk += is_admitted & (slots[i] & IS_COLD != 0)
    part[NEW_ROWS], part[NEW_IDS] = rows, entering
    part[WAITED], part[WAITED + 1] = waited - waited_on_disk, waited_on_disk


@inline
def find_again(tiers: Tiers, ledger: int, entries: np.ndarray, part: np.ndarray) -> None:
    """Renew a part's slots, which move when the index grows."""
    if needs_slots(tiers, ledger):
        ids, slots = address_of(column(entries, part, KEY)), address_of(column(entries, part, SLOT))
        find_slots(tiers, ids, part[DISTINCT], address_of(column(entries, part, SPARE_ROW)), slots)


@inline
def _wish(ledger: int, key: int) -> None:
    at = atomic_add(ledger + 8 * WISH_COUNT, 1)
    if at < ints_at(ledger)[WISH_ROOM]:
        ints_at(ints_at(ledger)[WISHES])[at] = key


@inline
def _stamp_rows(
    is_marked: int, ledger: int, kind: int, step: int, entries: np.ndarray, part: np.ndarray
) -> None:
    records, slots = column(entries, part, RECORD), column(entries, part, SLOT)
    counts, epoch = column(entries, part, COUNT), ints_at(ledger)[EPOCH] << EPOCH_SHIFT
    idle = address_of(stack_ints(16)) + CACHE_LINE  # A slot that takes the writes of ids with no record.
    count, recent = part[DISTINCT], ints_at(ledger)[WISH_FROM]
    for i in range(count if ints_at(ledger)[IS_TRACKING] else 0):
        prefetch(slots[min(i + AHEAD // 4, count - 1)])
        word = word_at(slots[i] if records[i] > 0 else idle)
        if word[0] & ~ADDRESS != epoch:
            word[0] = word[0] & ADDRESS | epoch
    ahead = min(AHEAD, count)
    for i in range(-ahead, count if is_marked else -ahead):
        prefetch(mark_address(slots[min(i + ahead, count - 1)]))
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
    (kind, step, tier), is_marked = write, tiers[0][4]
    if needs_slots(tiers, ledger):
        _stamp_rows(is_marked, ledger, kind, step, entries, part)
    ids, records = column(entries, part, KEY), column(entries, part, RECORD)
    slots = column(entries, part, SLOT)
    counts, lacking, lack = column(entries, part, COUNT), column(entries, part, LACKING), part[LACK]
    index, epoch, has_bloom = tiers[tier], ints_at(ledger)[EPOCH] << EPOCH_SHIFT, _bloom_of(ledger, kind)[0]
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
            elif word != WAITS or not has_bloom:
                insert(index, ids[i], word | epoch, mark)
    if lack:
        atomic_add(ledger + 8 * ROWS, part[NEW_ROWS])
        atomic_add(ledger + 8 * WAITING, part[NEW_IDS] - part[NEW_ROWS])
        atomic_add(ledger + 8 * (HELD + tier), part[NEW_IDS])


@inline
def count_in_bloom(ledger: int, kind: int, entries: np.ndarray, part: np.ndarray) -> None:
    """Count the part's ids that were not admitted. One thread at a time may do so for a table."""
    bloom, own = _bloom_of(ledger, kind), ints_at(ledger)
    ids, lacking, lack = column(entries, part, KEY), column(entries, part, LACKING), part[LACK]
    for j in range(lack if bloom[0] else 0):
        i, soon = lacking[j], blooms.line_of(bloom, ids[lacking[min(j + AHEAD // 8, lack - 1)]])
        prefetch(bloom[0] + soon * CACHE_LINE)
        prefetch(own[BLOOM_EPOCHS] + 2 * soon)
        if column(entries, part, RECORD)[i] == NO_ROW:
            count = min(column(entries, part, COUNT)[i], blooms.MOST_COUNTED)
            own[BLOOM_FILLED] += blooms.raise_to(bloom, ids[i], count)
            shorts_at(own[BLOOM_EPOCHS])[blooms.line_of(bloom, ids[i])] = own[EPOCH]
