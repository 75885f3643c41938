"""Kernels on the index alone: choosing ids by what it says of them, removing them, and moving them."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from longtail.kernels.index import (
    ADDRESS,
    EPOCH_SHIFT,
    EPOCHS,
    SLOTS,
    Index,
    Tiers,
    find_words,
    free_slot,
    id_at,
    insert,
    line_at,
    mark_address,
    mark_in,
    prefetch_home,
    search,
    segment_number,
    word_at,
)
from longtail.kernels.jit import inline, kernel
from longtail.kernels.ledger import COUNT_BITS, HELD, MOST_COUNT, ROWS, STEP_BITS, WAITING
from longtail.kernels.memory import CACHE_LINE, address_of, atomic_add, ints_at, prefetch, repeat, stack_ints
from longtail.kernels.threads import Crew, first_task, next_task, share
from longtail.kernels.vectors import AHEAD, copy_row, prefetch_row

# A test is the bits of which a word must have one, and then one of these with two limits:
BY_EPOCH = 0  # The first epoch, and how many more.
BY_STEP = 1  # The highest rank by step and then count, and of that rank the highest id.
BY_COUNT = 2  # The same by count and then step.
Test = tuple[int, int, int, int]
LAST = 2**63 - 1  # The highest rank, and the highest id.
_AT_ONCE = 512


@intrinsic
def _at_most_of_four(typing: Any, address: Any, how: Any, limit: Any) -> Any:
    """Compare what ``rank_of`` makes of four values with a limit. Bit i of the result is for the i-th."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = builder.load(builder.inttoptr(args[0], ir.VectorType(args[0].type, 4).as_pointer()), align=1)
        down, low_bits, up, first, kept, most = (
            repeat(builder, each, 4) for each in (*cgutils.unpack_tuple(builder, args[1]), args[2])
        )
        turned = builder.or_(builder.lshr(values, down), builder.shl(builder.and_(values, low_bits), up))
        passed = builder.icmp_signed("<=", builder.and_(builder.sub(turned, first), kept), most)
        return builder.zext(builder.bitcast(passed, ir.IntType(4)), args[0].type)

    return types.int64(types.int64, types.UniTuple(types.int64, 5), types.int64), emit


@inline
def ranking(test: Test) -> tuple[Any, int, int]:
    """How ``rank_of`` reads a mark or, by epoch, a word; the highest rank; and of that the highest id."""
    _, order, limit, last = test
    if order == BY_EPOCH:
        return (EPOCH_SHIFT, 0, 0, limit, EPOCHS - 1), last, LAST
    return (COUNT_BITS, MOST_COUNT, STEP_BITS, 0, -1) if order == BY_COUNT else (0, 0, 0, 0, -1), limit, last


@inline
def rank_of(value: int, how: tuple[int, int, int, int, int]) -> int:
    down, low_bits, up, first, kept = how
    return (value >> down | (value & low_bits) << up) - first & kept


@inline
def is_within(rank: Any, key: Any, limit: int, last: int) -> Any:
    return rank - (key <= last) < limit


@kernel
def choose(
    crew: Crew, index: Index, segments: np.ndarray, lines: int, test: Test, out: np.ndarray, found: np.ndarray
) -> None:
    """List the ids in the first ``lines`` of each segment that pass a test, and below them their ranks."""
    (bits, order, _, _), (how, limit, last), task = test, ranking(test), first_task(crew)
    while task >= 0:
        ids, ranks, count = ints_at(address_of(out[task, 0])), ints_at(address_of(out[task, 1])), 0
        for offset in range(0, lines * CACHE_LINE, CACHE_LINE):
            line = line_at(index, segments[task], offset)
            words = address_of(word_at(line))
            values = words if order == BY_EPOCH else mark_address(line)
            prefetch(words + AHEAD // 4 * CACHE_LINE)
            prefetch(values + AHEAD // 4 * CACHE_LINE)
            if _at_most_of_four(values, how, limit) & ~_at_most_of_four(words, (0, 0, 0, 0, bits), 0):
                for slot in range(SLOTS):
                    key, rank = id_at(line)[slot], rank_of(ints_at(values)[slot], how)
                    ids[count], ranks[count] = key, rank
                    count += (ints_at(words)[slot] & bits != 0) & is_within(rank, key, limit, last)
        found[task] = count
        task = next_task(crew)


@kernel
def remove(crew: Crew, index: Index, ledger: int, tier: int, ids: np.ndarray, freed: np.ndarray) -> None:
    """Remove the ids that are in a tier, and write the record of each to ``freed``, or else 0.

    A task has segments of its own, so the tasks must be a power of two, and no more than the segments.
    """
    places, task = stack_ints(_AT_ONCE), first_task(crew)
    while task >= 0:
        i = count = rows = 0
        while i < len(ids):
            own = 0
            while i < len(ids) and own < _AT_ONCE:
                places[own], own, i = i, own + (segment_number(index, ids[i]) & crew[1] - 1 == task), i + 1
            for j in range(-min(AHEAD // 4, own), own):
                prefetch_home(index, ids[places[min(j + min(AHEAD // 4, own), own - 1)]])
                if j >= 0:
                    word, slot, segment, offset = search(index, ids[places[j]])
                    freed[places[j]] = word & ADDRESS
                    if word != 0:
                        free_slot(index, slot, segment, offset)
                        count, rows = count + 1, rows + (word & ADDRESS != 0)
        atomic_add(ledger + 8 * ROWS, -rows)
        atomic_add(ledger + 8 * WAITING, rows - count)
        atomic_add(ledger + 8 * (HELD + tier), -count)
        task = next_task(crew)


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
        words = address_of(room) + 8 * start
        find_words(tiers, address_of(ids) + 8 * start, end - start, words, address_of(slots) + 8 * start)
        for i in range(start, end):
            prefetch(mark_address(slots[min(i + AHEAD // 2, end - 1)]))
            if not writes:
                marks[i] = mark_in(tiers[0], slots[i]) if slots[i] else -1
            elif slots[i]:
                ints_at(mark_address(slots[i]))[0] = marks[i]
        task = next_task(crew)
