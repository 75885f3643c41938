"""Kernels that change a table, in two rounds.

The first round only reads: it merges repeats, checks gradients and counts the ids that are new. The
caller can then refuse the call or make room. The second round writes, and cannot fail.
"""

from typing import Any

import numpy as np

from longtail.kernels.fresh import Fresh, write_fresh
from longtail.kernels.grouping import SEEN_PER_ID, Dealt, collect_part, deal_chunk, number_distinct
from longtail.kernels.index import Index, find_records, insert, prefetch_home
from longtail.kernels.jit import inline, kernel
from longtail.kernels.lanes import LANES, load, spans, store, total, zeros
from longtail.kernels.memory import address_of, atomic_add, ints_at
from longtail.kernels.rules import align_record, step_record
from longtail.kernels.threads import Crew, await_tasks, first_task, next_task
from longtail.kernels.vectors import (
    AHEAD,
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

# Columns of `parts`: where a part's distinct ids start, their count, how many are new, and whether a
# gradient was refused.
FIRST, DISTINCT, NEW, REFUSED = range(4)
SIZE, STEP = range(2)  # Entries of `counts`.

# `parts`; for each distinct id, itself, its record and the address of its new values or its gradient;
# and room for summed gradients, with one more row for each part (empty when assigning).
Plan = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
# Gradient rows; and for bags, which row each id takes and times what (both empty otherwise).
Gradients = tuple[np.ndarray, np.ndarray, np.ndarray]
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
def _sum_gradients(
    gradients: Gradients, positions: np.ndarray, numbers: np.ndarray, sources: np.ndarray, sums: int
) -> bool:
    """Note where each distinct id's summed gradient is, and say whether all are safe to apply."""
    grads, bags, scales = gradients
    dim, pooled = grads.shape[1], len(bags) > 0
    first, size, squares = address_of(grads), dim * FLOAT, zeros(sums)
    # A long row that is an id's whole gradient is read where it is: copying it would cost more.
    end = _place_sums(numbers, sources, sums, size, dim > LANES and not pooled)
    fill_row(sums, 0.0, (end - sums) // FLOAT)
    for i in range(len(positions)):
        row, ahead = positions[i], positions[np.uint64(min(i + rows_ahead(dim), len(positions) - 1))]
        scale = np.float32(1)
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
    index: Index,
    ids: np.ndarray,
    gradients: Gradients,
    dealt: Dealt,
    scratch: np.ndarray,
    plan: Plan,
) -> None:
    """Fill in ``plan``: one task for each chunk of ids, then one for each part."""
    parts, keys, records, sources, sums = plan
    n, chunks, salt = len(ids), len(dealt[2]), index[0]
    part_of, positions, numbers, seen = scratch[:n], scratch[n:], scratch[2 * n :], scratch[3 * n :]
    task = first_task(crew)
    while 0 <= task < chunks:
        deal_chunk(ids, salt, task, len(parts), part_of, dealt)
        task = next_task(crew)
    while task >= 0:
        await_tasks(crew, chunks)
        part = parts[task - chunks]
        start, end = collect_part(dealt, task - chunks, keys, positions)
        own_seen = seen[SEEN_PER_ID * start : SEEN_PER_ID * end]
        stop = start + number_distinct(keys[start:end], salt, own_seen, numbers[start:end])
        part[FIRST], part[DISTINCT], part[REFUSED] = start, stop - start, False
        size = gradients[0].shape[1] * FLOAT
        if len(sums):
            room = address_of(sums) + (start + task - chunks) * size
            safe = _sum_gradients(
                gradients, positions[start:end], numbers[start:end], sources[start:stop], room
            )
            part[REFUSED] = not safe
        else:
            for i in range(start, end):
                sources[start + numbers[i]] = address_of(gradients[0]) + positions[i] * size
        part[NEW] = find_records(index, keys[start:stop], records[start:stop])
        task = next_task(crew)


@inline
def insert_new(index: Index, counts: int, ids: np.ndarray, records: np.ndarray, spare: np.ndarray) -> None:
    """Give a ``spare`` record to each id that has none, and move those ids to the front."""
    count = 0
    for i in range(len(ids) if len(spare) else 0):  # A branch here would often be mispredicted.
        is_new = records[i] == 0
        ids[count], records[i] = ids[i], spare[min(count, len(spare) - 1)] if is_new else records[i]
        count += is_new
    for i in range(-min(AHEAD // 4, count), count):
        prefetch_home(index, ids[min(i + min(AHEAD // 4, count), count - 1)])
        if i >= 0:
            insert(index, ids[i], spare[i])
    atomic_add(counts + 8 * SIZE, count)


@inline
def create_records(
    index: Index, counts: int, fresh: Fresh, spare: np.ndarray, plan: Plan, part: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give the part's new ids their initial records. Return all its records, and their sources."""
    parts, taken = plan[0], 0
    for earlier in range(part):
        taken += parts[earlier, NEW]
    start, stop = parts[part, FIRST], parts[part, FIRST] + parts[part, DISTINCT]
    ids, records, new = plan[1][start:stop], plan[2][start:stop], spare[taken : taken + parts[part, NEW]]
    insert_new(index, counts, ids, records, new)
    for i in range(len(new)):  # A loop of its own: an insert waits for all earlier writes.
        write_fresh(fresh, ids[i], new[i], fresh[4])
    return records, plan[3][start:stop]


@kernel
def apply_gradients(
    crew: Crew, index: Index, counts: int, fresh: Fresh, spare: np.ndarray, plan: Plan, rule: Any
) -> None:
    dim, width, task = fresh[3], fresh[4], first_task(crew)
    while task >= 0:
        if task == 0:
            ints_at(counts)[STEP] += 1
        records, sources = create_records(index, counts, fresh, spare, plan, task)
        for i in range(len(records)):
            prefetch_listed(address_of(records), i, len(records), width)
            prefetch_listed(address_of(sources), i, len(sources), dim)
            step_record(rule, records[i], sources[i], dim)
        task = next_task(crew)


@kernel
def assign_values(
    crew: Crew,
    index: Index,
    counts: int,
    fresh: Fresh,
    spare: np.ndarray,
    plan: Plan,
    rule: Any,
    values: np.ndarray,
) -> None:
    """Overwrite weights, or whole records if ``values`` is that wide; then ``rule`` must be None."""
    width, task = values.shape[1], first_task(crew)
    while task >= 0:
        records, sources = create_records(index, counts, fresh, spare, plan, task)
        for i in range(len(records)):
            prefetch_listed(address_of(records), i, len(records), fresh[4])
            copy_row(records[i], sources[i], width)
            align_record(rule, records[i], fresh[3])
        task = next_task(crew)


@kernel
def sum_of_squares(grads: np.ndarray) -> float:
    return dot_rows(address_of(grads), address_of(grads), grads.size)
