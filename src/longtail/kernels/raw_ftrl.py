"""DeepRec's raw FTRL op on a table: the second round of a write, with a step for each occurrence of an id."""

from typing import Any

import numpy as np

from longtail.kernels.jit import inline, kernel
from longtail.kernels.lanes import load, spans, store
from longtail.kernels.ledger import DISTINCT, FIRST, RECORD, column
from longtail.kernels.memory import address_of
from longtail.kernels.records import DIM, LINEAR, STORED, Form, close, opened, stored_at
from longtail.kernels.rules import step_record
from longtail.kernels.threads import Crew, first_task, next_task
from longtail.kernels.vectors import prefetch_row, rows_ahead
from longtail.kernels.writing import Plan, Target, open_part


@inline
def _scale_linear(records: Any, count: int, form: Form, scale: float) -> None:
    for i in range(count):
        record = records[i]
        linear = stored_at(form, record, form[LINEAR])
        for j in spans(form[DIM] if record > 0 else 0):
            store(linear, j, form[DIM], load(linear, j, form[DIM]) * scale)


@kernel
def apply(
    crew: Crew, target: Target, plan: Plan, rule: Any, grads: np.ndarray, scratch: np.ndarray, scale: float
) -> None:
    """If ``plan`` holds sums, each id takes one step. ``scale`` turns the linear slot into ``lr·z``."""
    parts, is_summed, n, form = plan[0], len(plan[2]) > 0, len(grads), target[2]
    positions, numbers, task = scratch[n:], scratch[2 * n :], first_task(crew)  # As `plan_writes` left them.
    while task >= 0:
        start, distinct, room = parts[task, FIRST], parts[task, DISTINCT], address_of(target[5][task])
        if scale != 1:
            _scale_linear(column(plan[1], parts[task], RECORD), distinct, form, scale)
        _, ids, records, sums = open_part(target, plan, task)
        count = distinct if is_summed else (parts[task + 1, FIRST] if task + 1 < len(parts) else n) - start
        ahead = min(rows_ahead(form[STORED]), count)
        for i in range(-ahead, count):
            soon = min(i + ahead, count - 1)
            prefetch_row(records[soon if is_summed else np.int64(numbers[start + soon])], form[STORED])
            prefetch_row(sums[soon] if is_summed else address_of(grads[positions[start + soon]]), form[DIM])
            own = i if is_summed or i < 0 else np.int64(numbers[start + i])
            if i >= 0 and records[own] > 0:
                position = 0 if is_summed else 0 + positions[start + i]
                grad = sums[i] if is_summed else address_of(grads[position])
                step_record(rule, opened(form, records[own], room), grad, form[DIM])
                close(form, records[own], room, ids[own], target[3][1] + (position << 32))
        if scale != 1:
            _scale_linear(records, distinct, form, 1 / scale)
        task = next_task(crew)
