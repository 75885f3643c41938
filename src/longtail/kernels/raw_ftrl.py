"""DeepRec's raw FTRL op on a table: the second round of a write, with a step for each occurrence of an id."""

from typing import Any

import numpy as np

from longtail.kernels.fresh import Fresh
from longtail.kernels.index import Index
from longtail.kernels.jit import inline, kernel
from longtail.kernels.lanes import load, spans, store
from longtail.kernels.memory import address_of, ints_at
from longtail.kernels.rules import step_record
from longtail.kernels.threads import Crew, first_task, next_task
from longtail.kernels.vectors import FLOAT, prefetch_row, rows_ahead
from longtail.kernels.writing import DISTINCT, FIRST, STEP, Plan, create_records


@inline
def _scale_linear(records: np.ndarray, fresh: Fresh, scale: float) -> None:
    for record in records:
        for j in spans(fresh[3] if record else 0):
            store(
                record + fresh[5] * FLOAT, j, fresh[3], load(record + fresh[5] * FLOAT, j, fresh[3]) * scale
            )


@kernel
def apply(
    crew: Crew,
    index: Index,
    counts: int,
    fresh: Fresh,
    spare: np.ndarray,
    plan: Plan,
    rule: Any,
    grads: np.ndarray,
    scratch: np.ndarray,
    scale: float,
) -> None:
    """If ``plan`` holds sums, each id takes one step. ``scale`` turns the linear slot into ``lr·z``."""
    parts, is_summed, n, dim, width = plan[0], len(plan[4]) > 0, len(grads), fresh[3], fresh[4]
    positions, numbers, task = scratch[n:], scratch[2 * n :], first_task(crew)  # As `plan_writes` left them.
    while task >= 0:
        if task == 0:
            ints_at(counts)[STEP] += 1
        start, distinct = parts[task, FIRST], parts[task, DISTINCT]
        if scale != 1:
            _scale_linear(plan[2][start : start + distinct], fresh, scale)
        records, sums = create_records(index, counts, fresh, spare, plan, task)
        count = distinct if is_summed else (parts[task + 1, FIRST] if task + 1 < len(parts) else n) - start
        ahead = min(rows_ahead(width), count)
        for i in range(-ahead, count):
            soon = min(i + ahead, count - 1)
            prefetch_row(records[soon if is_summed else np.int64(numbers[start + soon])], width)
            prefetch_row(sums[soon] if is_summed else address_of(grads[positions[start + soon]]), dim)
            if i >= 0:
                record = records[i if is_summed else np.int64(numbers[start + i])]
                step_record(
                    rule, record, sums[i] if is_summed else address_of(grads[positions[start + i]]), dim
                )
        if scale != 1:
            _scale_linear(records, fresh, 1 / scale)
        task = next_task(crew)
