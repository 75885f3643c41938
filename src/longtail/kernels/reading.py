"""Kernels that read a table."""

import numpy as np

from longtail.kernels.fresh import write_fresh
from longtail.kernels.index import Tiers, find_records
from longtail.kernels.jit import inline, kernel
from longtail.kernels.lanes import LANES
from longtail.kernels.memory import CACHE_LINE, address_of, floats_at, ints_at
from longtail.kernels.records import DIM, QUANTILES, STORED, TEMPLATE, Form, is_packed, unpack
from longtail.kernels.threads import Crew, first_task, next_task, share
from longtail.kernels.vectors import FLOAT, copy_row, prefetch_listed, stream_row

# Bytes of output that would only push the table out of the caches, and not stay there themselves.
STREAM_FROM = 16 << 20


@kernel
def find(crew: Crew, tiers: Tiers, ids: np.ndarray, records: np.ndarray) -> None:
    task = first_task(crew)
    while task >= 0:
        start, end = share(crew, task, len(ids))
        find_records(tiers, ids[start:end], records[start:end])
        task = next_task(crew)


@inline
def _copy_each(
    forms: tuple[Form, Form], ids: np.ndarray, records: np.ndarray, target: int, width: int, streaming: bool
) -> None:
    form, is_plain = forms[0], not is_packed(forms[0])
    floats = width if is_plain else form[STORED] if width > form[DIM] else (width + 1) // 2
    for i in range(len(records)):
        prefetch_listed(address_of(records), i, len(records), floats)
        if records[i] <= 0:
            write_fresh(forms[1] if records[i] else form, ids[i], target, width)
        elif streaming and is_plain:
            stream_row(target, records[i], width)
        else:
            unpack(form, target, records[i], width)
        target += width * FLOAT


@inline
def copy_records(
    forms: tuple[Form, Form], ids: np.ndarray, records: np.ndarray, out: np.ndarray, streaming: bool
) -> None:
    """Copy each id's weights, or its whole record if ``out`` is that wide.

    A record of 0 gets the initial one of the first form, and one below 0 that of the second.
    """
    if out.shape[1] == LANES:  # The commonest width is worth a copy of the loop with no inner ones.
        _copy_each(forms, ids, records, address_of(out), LANES, streaming)
    else:
        _copy_each(forms, ids, records, address_of(out), out.shape[1], streaming)


@inline
def is_worth_streaming(out: np.ndarray) -> bool:
    return (address_of(out) | out.shape[1] * FLOAT) % CACHE_LINE == 0 and out.size * FLOAT >= STREAM_FROM


@kernel
def gather(
    crew: Crew, tiers: Tiers, form: Form, ids: np.ndarray, records: np.ndarray, out: np.ndarray
) -> None:
    streaming, task = is_worth_streaming(out), first_task(crew)
    # A row of zeros can be copied like any other, with no branch to mispredict.
    is_zero = not form[QUANTILES] and floats_at(form[TEMPLATE])[0] == 0 and out.shape[1] == form[DIM]
    absent = form[TEMPLATE] if is_zero else 0
    while task >= 0:
        start, end = share(crew, task, len(ids))
        find_records(tiers, ids[start:end], records[start:end], absent)
        copy_records((form, form), ids[start:end], records[start:end], out[start:end], streaming)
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
