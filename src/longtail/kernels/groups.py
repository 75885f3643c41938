"""Kernels over several tables, a task for each. A table's handle is its index, ``Fresh`` and counts."""

from collections.abc import Callable

import numpy as np

from longtail.kernels.index import find_records
from longtail.kernels.jit import kernel
from longtail.kernels.memory import address_of, ints_at, read_like
from longtail.kernels.reading import copy_records
from longtail.kernels.threads import Crew, first_task, next_task
from longtail.kernels.vectors import FLOAT, copy_row, prefetch_listed
from longtail.kernels.writing import STEP, insert_new

Kernel = Callable[..., None]

_INDEX, _FRESH = (0,) * 4, (0,) * 6


@kernel
def read_tables(
    crew: Crew,
    handles: np.ndarray,
    starts: np.ndarray,
    ids: np.ndarray,
    records: np.ndarray,
    out: np.ndarray,
    new: np.ndarray,
) -> None:
    table = first_task(crew)
    while table >= 0:
        handle, start, end = address_of(handles[table]), starts[table], starts[table + 1]
        new[table] = find_records(read_like(handle, _INDEX), ids[start:end], records[start:end])
        fresh = read_like(handle + 8 * len(_INDEX), _FRESH)
        copy_records(fresh, ids[start:end], records[start:end], out[start:end], False)
        table = next_task(crew)


@kernel
def write_tables(
    crew: Crew,
    handles: np.ndarray,
    starts: np.ndarray,
    ids: np.ndarray,
    records: np.ndarray,
    values: np.ndarray,
    new: np.ndarray,
    spare: np.ndarray,
    steps: int,
) -> None:
    width, table = values.shape[1], first_task(crew)
    while table >= 0:
        start, end, counts, taken = starts[table], starts[table + 1], handles[table, -1], 0
        for earlier in range(table):
            taken += new[earlier]
        index, own = read_like(address_of(handles[table]), _INDEX), records[start:end]
        insert_new(index, counts, ids[start:end], own, spare[taken : taken + new[table]])
        for i in range(len(own)):
            prefetch_listed(address_of(own), i, len(own), width)
            copy_row(own[i], address_of(values) + (start + i) * width * FLOAT, width)
        ints_at(counts)[STEP] += steps
        table = next_task(crew)
