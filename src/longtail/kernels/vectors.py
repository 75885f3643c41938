"""Whole-row arithmetic. A row is the address of ``dim`` float32 values, or a typed pointer."""

import numpy as np

from longtail.kernels.jit import inline
from longtail.kernels.lanes import LANES, load, spans, store, stream, total, zeros
from longtail.kernels.memory import ints_at, prefetch

FLOAT = 4  # Bytes.
AHEAD = 128  # Cache lines asked for before the first is used: what arrives in one trip to main memory.


@inline
def rows_ahead(dim: int) -> int:
    return max(AHEAD // (1 + dim // 16), 2)


@inline
def prefetch_row(row: int, dim: int) -> None:
    for j in spans(dim):
        prefetch(row + j * FLOAT)
    prefetch(row + dim * FLOAT - 1)  # A row that is not aligned ends in one more line.


@inline
def prefetch_listed(rows: int, i: int, count: int, dim: int) -> None:
    """On turn ``i`` of a loop over ``count`` addresses listed at ``rows``, ask for those needed soon."""
    ahead = rows_ahead(dim)
    if i == 0:
        for first in range(min(ahead, count)):
            prefetch_row(ints_at(rows)[first], dim)
    if i + ahead < count:
        row = ints_at(rows)[i + ahead]
        prefetch_row(row if row > 0 else rows, dim)  # Asking for no row would walk the page tables.


@inline
def fill_row(row: int, value: float, dim: int) -> None:
    for j in spans(dim):
        store(row, j, dim, value)


@inline
def copy_row(target: int, source: int, dim: int) -> None:
    for j in spans(dim):
        store(target, j, dim, load(source, j, dim))


@inline
def stream_row(target: int, source: int, dim: int) -> None:
    """``copy_row`` past the caches, for a target of whole, aligned cache lines."""
    for j in spans(dim):
        stream(target, j, load(source, j, j + LANES))


@inline
def add_row(target: int, source: int, scale: float | np.floating, dim: int) -> None:
    for j in spans(dim):
        store(target, j, dim, load(target, j, dim) + load(source, j, dim) * scale)


@inline
def dot_rows(first: int, second: int, dim: int) -> float:
    sums = zeros(first)
    for j in spans(dim):
        sums = sums + load(first, j, dim) * load(second, j, dim)
    return total(sums)
