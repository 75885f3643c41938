"""Kernels that read a table."""

import numpy as np

from longtail.kernels.fresh import Fresh, write_fresh
from longtail.kernels.index import Index, find_records
from longtail.kernels.jit import inline, kernel
from longtail.kernels.memory import CACHE_LINE, address_of, ints_at
from longtail.kernels.threads import Crew, first_task, next_task, share
from longtail.kernels.vectors import FLOAT, copy_row, prefetch_listed, stream_row

# Bytes of output that would only push the table out of the caches, and not stay there themselves.
STREAM_FROM = 16 << 20


@kernel
def find(crew: Crew, index: Index, ids: np.ndarray, records: np.ndarray) -> None:
    task = first_task(crew)
    while task >= 0:
        start, end = share(crew, task, len(ids))
        find_records(index, ids[start:end], records[start:end])
        task = next_task(crew)


@inline
def copy_records(
    fresh: Fresh, ids: np.ndarray, records: np.ndarray, out: np.ndarray, streaming: bool
) -> None:
    """Copy each id's weights, or its whole record if ``out`` is that wide."""
    width, target = out.shape[1], address_of(out)
    for i in range(len(records)):
        prefetch_listed(address_of(records), i, len(records), width)
        if records[i] and streaming:
            stream_row(target, records[i], width)
        elif records[i]:
            copy_row(target, records[i], width)
        else:
            write_fresh(fresh, ids[i], target, width)
        target += width * FLOAT


@kernel
def gather(
    crew: Crew, index: Index, fresh: Fresh, ids: np.ndarray, records: np.ndarray, out: np.ndarray
) -> None:
    is_aligned = (address_of(out) | out.shape[1] * FLOAT) % CACHE_LINE == 0
    streaming, task = is_aligned and out.size * FLOAT >= STREAM_FROM, first_task(crew)
    while task >= 0:
        start, end = share(crew, task, len(ids))
        find_records(index, ids[start:end], records[start:end])
        copy_records(fresh, ids[start:end], records[start:end], out[start:end], streaming)
        task = next_task(crew)


@kernel
def touch(crew: Crew, pages: np.ndarray) -> None:
    task = first_task(crew)
    while task >= 0:
        ints_at(pages[task])[0] = 0
        task = next_task(crew)


@kernel
def copy_floats(crew: Crew, target: np.ndarray, source: np.ndarray) -> None:
    task = first_task(crew)
    while task >= 0:
        start, end = share(crew, task, len(source))
        copy_row(address_of(target[start:]), address_of(source[start:]), end - start)
        task = next_task(crew)
