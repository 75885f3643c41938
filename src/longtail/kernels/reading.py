"""Kernels that read a table."""

import numpy as np

from longtail.kernels.fresh import Fresh, write_fresh
from longtail.kernels.index import Index, find_records
from longtail.kernels.jit import kernel
from longtail.kernels.memory import CACHE_LINE, address_of, ints_at
from longtail.kernels.threads import Crew, first_task, next_task
from longtail.kernels.vectors import FLOAT, copy_row, prefetch_listed, stream_row

# Bytes of output that would only push the table out of the caches, and not stay there themselves.
STREAM_FROM = 16 << 20


@kernel
def find(crew: Crew, index: Index, ids: np.ndarray, records: np.ndarray) -> None:
    task = first_task(crew)
    while task >= 0:
        start, end = len(ids) * task // crew[1], len(ids) * (task + 1) // crew[1]
        find_records(index, ids[start:end], records[start:end])
        task = next_task(crew)


@kernel
def gather(
    crew: Crew, index: Index, fresh: Fresh, dim: int, ids: np.ndarray, records: np.ndarray, out: np.ndarray
) -> None:
    """Copy each id's weights, or its whole record if ``out`` is that wide."""
    width, task = out.shape[1], first_task(crew)
    streaming = out.size * FLOAT >= STREAM_FROM and (address_of(out) | width * FLOAT) % CACHE_LINE == 0
    while task >= 0:
        start, end = len(ids) * task // crew[1], len(ids) * (task + 1) // crew[1]
        found = records[start:end]
        find_records(index, ids[start:end], found)
        target = address_of(out) + start * width * FLOAT
        for i in range(len(found)):
            prefetch_listed(address_of(found), i, len(found), width)
            if found[i] and streaming:
                stream_row(target, found[i], width)
            elif found[i]:
                copy_row(target, found[i], width)
            else:
                write_fresh(fresh, ids[start + i], target, dim, width)
            target += width * FLOAT
        task = next_task(crew)


@kernel
def touch(crew: Crew, pages: np.ndarray) -> None:
    task = first_task(crew)
    while task >= 0:
        ints_at(pages[task])[0] = 0
        task = next_task(crew)
