"""Kernels over several tables, a task for each. A table is a part of a write, as in ``ledger``.

Its handle is its indexes, the forms of a new and of an unseen id, and its ledger.
"""

from collections.abc import Callable

import numpy as np

from longtail.kernels.index import MARKED, NO_INDEX, Tiers, find_records
from longtail.kernels.jit import inline, kernel
from longtail.kernels.ledger import (
    DISTINCT,
    FIRST,
    KEY,
    NEW_ROWS,
    RECORD,
    STEP,
    column,
    count_in_bloom,
    enter,
    find_again,
    judge,
)
from longtail.kernels.memory import address_of, ints_at, read_like
from longtail.kernels.reading import copy_records
from longtail.kernels.records import STORED, Form, pack
from longtail.kernels.threads import Crew, first_task, next_task
from longtail.kernels.vectors import prefetch_listed

Kernel = Callable[..., None]

# Examples of the indexes and the form. They are as general as any of the tables' own.
Types = tuple[Tiers, Form]


@inline
def _opened(handle: np.ndarray, types: Types) -> tuple[Tiers, tuple[Form, Form], int]:
    """None is stored like a number."""
    (hot, cold), form = types
    first, size = address_of(handle), 8 * len(NO_INDEX)
    tiers = read_like(first, hot), read_like(first + size, cold)
    return tiers, read_like(first + 2 * size, (form, form)), handle[-1]


@kernel
def read_tables(
    crew: Crew,
    handles: np.ndarray,
    types: Types,
    parts: np.ndarray,
    entries: np.ndarray,
    out: np.ndarray,
    kind: int,
) -> None:
    """Read records as a write of this kind would find or create them or, if it is -1, as a lookup would."""
    table = first_task(crew)
    while table >= 0:
        (tiers, forms, ledger), part = _opened(handles[table], types), parts[table]
        start, end = part[FIRST], part[FIRST] + part[DISTINCT]
        ids, records = entries[KEY, start:end], entries[RECORD, start:end]
        if kind < 0:
            find_records(tiers, ids, records)
        else:
            judge(tiers, ledger, kind, entries, part)
        copy_records((forms[1 if kind < 0 else 0], forms[1]), ids, records, out[start:end], False)
        table = next_task(crew)


@kernel
def write_tables(
    crew: Crew,
    handles: np.ndarray,
    types: Types,
    parts: np.ndarray,
    entries: np.ndarray,
    values: np.ndarray,
    kind: int,
    steps: int,
    tier_of: np.ndarray,
    spare: np.ndarray,
) -> None:
    table = first_task(crew)
    while table >= 0:
        (tiers, forms, ledger), part, taken = _opened(handles[table], types), parts[table], 0
        for earlier in range(table):
            taken += parts[earlier, NEW_ROWS]
        find_again(tiers, ledger, entries, part)
        ints_at(ledger)[STEP] = step = ints_at(ledger)[STEP] + steps
        count_in_bloom(tiers[0][MARKED], ledger, kind, entries, part)
        enter(
            tiers, ledger, (kind, step, tier_of[table]), spare[taken : taken + part[NEW_ROWS]], entries, part
        )
        ids, records = column(entries, part, KEY), column(entries, part, RECORD)
        for i in range(part[DISTINCT]):
            prefetch_listed(address_of(records), i, part[DISTINCT], forms[0][STORED])
            if records[i] > 0:
                pack(forms[0], records[i], address_of(values[part[FIRST] + i]), ids[i], step)
        table = next_task(crew)
