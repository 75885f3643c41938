"""Kernels that change a table, in two rounds.

The first round only reads: it merges repeats, checks gradients and counts the ids that are new. The
caller can then refuse the call or make room. The second round writes, and cannot fail.
"""

from typing import Any

import numpy as np

from longtail.kernels.fresh import write_fresh
from longtail.kernels.grouping import SEEN_PER_ID, Dealt, collect_part, deal_chunk, number_distinct
from longtail.kernels.index import MARKED, Tiers
from longtail.kernels.jit import inline, kernel, or_zero
from longtail.kernels.lanes import LANES, load, spans, store, total, zeros
from longtail.kernels.ledger import (
    COUNT,
    DISTINCT,
    FIRST,
    KEY,
    LACK,
    LACKING,
    NEW_ROWS,
    RECORD,
    REFUSED,
    SOURCE,
    STEP,
    UPDATE,
    cold_rows,
    column,
    count_in_bloom,
    enter,
    find_again,
    judge,
)
from longtail.kernels.memory import address_of, ints_at
from longtail.kernels.records import DIM, DTYPE, STORED, WIDTH, Form, close, is_packed, opened, round_weights
from longtail.kernels.rules import align_record, step_record
from longtail.kernels.threads import Crew, await_tasks, first_task, next_task
from longtail.kernels.vectors import (
    FLOAT,
    copy_row,
    dot_rows,
    fill_row,
    prefetch_listed,
    prefetch_row,
    rows_ahead,
)

# Squares of larger gradients would soon overflow the float32 accumulators.
MAX_GRADIENT_NORM = 1e15

# The parts and the entries that `ledger` describes, where an id's source is the address of its new values or
# its gradient; and room for summed gradients, with one more row for each part (empty when assigning).
Plan = tuple[np.ndarray, np.ndarray, np.ndarray]
# Gradient rows; for bags, which row each id takes and times what; and how many occurrences each id stands
# for. All but the first may be empty.
Gradients = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
# The indexes, the ledger and the form; the write's kind, step and tier; the new records; and room for one
# unpacked record for each part.
Target = tuple[Tiers, int, Form, tuple[int, int, int], np.ndarray, np.ndarray]
SCRATCH_PER_ID = 3 + SEEN_PER_ID


@inline
def _place_sums(numbers: np.ndarray, sources: np.ndarray, first: int, size: int, spares_singles: bool) -> int:
    """Give each distinct id a row for its sum, after the one at ``first``, and return where they end.

    With ``spares_singles``, the ids that occur once share that first row, whose sum means nothing.
    """
    for i in range(len(sources)):
        sources[i] = 0
    for i in range(len(numbers) if spares_singles else 0):
        sources[numbers[i]] += 1
    end = first + size
    for i in range(len(sources)):
        is_summed = sources[i] != 1
        sources[i] = end if is_summed else first
        end += size * is_summed
    return end


@inline
def _count(marked: int | None, counts: Any, number: Any, repeats: np.ndarray, position: Any) -> None:
    if marked is not None:
        counts[number] += repeats[position] if len(repeats) else 1


@inline
def _sum_gradients(
    gradients: Gradients,
    positions: np.ndarray,
    numbers: np.ndarray,
    sources: np.ndarray,
    sums: int,
    counting: tuple[int | None, Any],
) -> bool:
    """Note where each distinct id's summed gradient is, and say whether all are safe to apply."""
    grads, bags, scales, repeats = gradients
    dim, pooled = grads.shape[1], len(bags) > 0
    first, size, squares = address_of(grads), dim * FLOAT, zeros(sums)
    # A long row that is an id's whole gradient is read where it is: copying it would cost more.
    end = _place_sums(numbers, sources, sums, size, dim > LANES and not pooled)
    fill_row(sums, 0.0, (end - sums) // FLOAT)
    for i in range(len(positions)):
        row, ahead = positions[i], positions[np.uint64(min(i + rows_ahead(dim), len(positions) - 1))]
        scale = np.float32(1)
        _count(counting[0], counting[1], numbers[i], repeats, row)
        if pooled:
            row, ahead, scale = bags[row], bags[ahead], scales[row]
        prefetch_row(first + ahead * size, dim)
        source, target = first + row * size, sources[numbers[i]]
        sources[numbers[i]] = source if target == sums else target
        for j in spans(dim):
            grad = load(source, j, dim) * scale
            store(target, j, dim, load(target, j, dim) + grad)
            squares = squares + grad * grad
    if total(squares) * len(positions) <= MAX_GRADIENT_NORM**2:  # It bounds every sum.
        return True
    safe = True
    for source in sources:
        safe &= dot_rows(source, source, dim) <= MAX_GRADIENT_NORM**2
    return safe


@kernel
def plan_writes(
    crew: Crew,
    tiers: Tiers,
    ledger: int,
    kind: int,
    ids: np.ndarray,
    gradients: Gradients,
    dealt: Dealt,
    scratch: np.ndarray,
    plan: Plan,
) -> None:
    """Fill in ``plan``: one task for each chunk of ids, then one for each part."""
    parts, entries, sums = plan
    n, chunks, salt, keys = len(ids), len(dealt[2]), tiers[0][0], entries[KEY]
    part_of, positions, numbers, seen = scratch[:n], scratch[n:], scratch[2 * n :], scratch[3 * n :]
    task = first_task(crew)
    while 0 <= task < chunks:
        deal_chunk(ids, salt, task, len(parts), part_of, dealt)
        task = next_task(crew)
    while task >= 0:
        await_tasks(crew, chunks)
        part = parts[task - chunks]
        start, end = collect_part(dealt, task - chunks, keys, positions)
        own_seen, own = seen[SEEN_PER_ID * start : SEEN_PER_ID * end], numbers[start:end]
        part[FIRST], part[REFUSED] = start, False
        part[DISTINCT] = number_distinct(keys[start:end], salt, own_seen, own)
        size, stop = gradients[0].shape[1] * FLOAT, start + part[DISTINCT]
        sources, counts, marked = entries[SOURCE, start:stop], column(entries, part, COUNT), tiers[0][MARKED]
        for i in range(part[DISTINCT] * or_zero(marked)):
            counts[i] = 0
        if len(sums):
            room = address_of(sums) + (start + task - chunks) * size
            safe = _sum_gradients(gradients, positions[start:end], own, sources, room, (marked, counts))
            part[REFUSED] = not safe
        else:
            for i in range(start, end):
                sources[numbers[i]] = address_of(gradients[0]) + positions[i] * size
                if kind == UPDATE:
                    _count(marked, counts, numbers[i], gradients[3], positions[i])
        judge(tiers, ledger, kind, entries, part)
        task = next_task(crew)


@kernel
def renew_slots(crew: Crew, tiers: Tiers, ledger: int, plan: Plan) -> None:
    task = first_task(crew)
    while task >= 0:
        find_again(tiers, ledger, plan[1], plan[0][task])
        task = next_task(crew)


@inline
def open_part(target: Target, plan: Plan, task: int) -> tuple[int, Any, Any, Any]:
    """Enter a part's ids, with records for the new. Return its length, ids, records and sources."""
    (tiers, ledger, form, write, spare, rooms), (parts, entries, _) = target, plan
    if task == 0:
        ints_at(ledger)[STEP] = write[1]
        for other in range(len(parts)):
            count_in_bloom(tiers[0][MARKED], ledger, write[0], entries, parts[other])
    part, front, back, room = parts[task], 0, len(spare), address_of(rooms[task])
    for earlier in range(task):
        on_disk = cold_rows(parts[earlier], write[2])
        front, back = front + parts[earlier, NEW_ROWS] - on_disk, back - on_disk
    enter(tiers, ledger, write, spare[front:back], entries, part)
    ids, records = column(entries, part, KEY), column(entries, part, RECORD)
    lacking = column(entries, part, LACKING)
    for j in range(part[LACK]):  # A loop of its own: an insert waits for all earlier writes.
        i, soon = lacking[j], lacking[min(j + rows_ahead(form[STORED]) // 4, part[LACK] - 1)]
        prefetch_row(records[soon] if records[soon] > 0 else ledger, form[STORED])
        if records[i] > 0:
            write_fresh(form, ids[i], room if is_packed(form) else records[i], form[WIDTH])
            close(form, records[i], room, ids[i], 0)
    return part[DISTINCT], ids, records, column(entries, part, SOURCE)


@kernel
def apply_gradients(crew: Crew, target: Target, plan: Plan, rule: Any) -> None:
    form, step, task = target[2], target[3][1], first_task(crew)
    while task >= 0:
        (count, ids, records, sources), room = open_part(target, plan, task), address_of(target[5][task])
        for i in range(count):
            prefetch_listed(address_of(records), i, count, form[STORED])
            prefetch_listed(address_of(sources), i, count, form[DIM])
            if records[i] > 0:
                step_record(rule, opened(form, records[i], room), sources[i], form[DIM])
                close(form, records[i], room, ids[i], step)
        task = next_task(crew)


@kernel
def assign_values(crew: Crew, target: Target, plan: Plan, rule: Any, values: np.ndarray) -> None:
    """Overwrite weights, or whole records if ``values`` is that wide; then ``rule`` must be None."""
    form, task = target[2], first_task(crew)
    while task >= 0:
        (count, ids, records, sources), room = open_part(target, plan, task), address_of(target[5][task])
        for i in range(count):
            prefetch_listed(address_of(records), i, count, form[STORED])
            if records[i] > 0:
                record = opened(form, records[i], room)
                copy_row(record, sources[i], values.shape[1])
                round_weights(form[DTYPE], record, form[DIM])
                align_record(rule, record, form[DIM])
                close(form, records[i], room, ids[i], 0)
        task = next_task(crew)


@kernel
def sum_of_squares(grads: np.ndarray) -> float:
    return dot_rows(address_of(grads), address_of(grads), grads.size)
