"""Which shard holds an id, and the loops on both sides of a message.

A shard has a range of buckets. In a table with a Bloom filter the buckets are its lines, so that ids which
share counters share a shard. Sharded checkpoints depend on this.
"""

from typing import Any

import numpy as np

from longtail.kernels.bloom import line_of
from longtail.kernels.jit import inline, kernel
from longtail.kernels.memory import address_of, read_like
from longtail.kernels.reading import is_worth_streaming
from longtail.kernels.rules import step_record
from longtail.kernels.threads import Crew, first_task, next_task, share
from longtail.kernels.vectors import FLOAT, copy_row, dot_rows, prefetch_row, stream_row
from longtail.kernels.writing import MAX_GRADIENT_NORM

BUCKETS = 1 << 31  # Without a filter.
_AHEAD = 16


@inline
def owner_of(bucket: Any, buckets: int, shards: int) -> Any:
    return bucket * shards >> 31 if buckets == BUCKETS else bucket * shards // buckets


@inline
def _find_owners(ids: np.ndarray, buckets: int, shards: int, owners: np.ndarray) -> None:
    for i in range(len(ids)):
        owners[i] = owner_of(line_of((0, buckets), ids[i]), buckets, shards)


@kernel
def find_owners(ids: np.ndarray, buckets: int, shards: int, owners: np.ndarray) -> None:
    _find_owners(ids, buckets, shards, owners)


@kernel
def deal(
    ids: np.ndarray, starts: np.ndarray, buckets: np.ndarray, ends: np.ndarray, places: np.ndarray
) -> None:
    """Give ids their places in the order of shard, table and position. ``ends[shard, table]`` starts at 0."""
    shards, tables = ends.shape
    for table in range(tables):
        own = places[starts[table] : starts[table + 1]]
        _find_owners(ids[starts[table] : starts[table + 1]], buckets[table], shards, own)
        for i in range(len(own)):
            ends[own[i], table] += 1
    start = 0
    for shard in range(shards):
        for table in range(tables):
            start, ends[shard, table] = start + ends[shard, table], start
    for table in range(tables):
        own = places[starts[table] : starts[table + 1]]
        for i in range(len(own)):
            shard = own[i]
            own[i] = ends[shard, table]
            ends[shard, table] += 1


@kernel
def copy_listed(crew: Crew, addresses: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """Fill each row of ``out`` from the address at its place."""
    width, streaming, task = out.shape[1], is_worth_streaming(out), first_task(crew)
    while task >= 0:
        start, end = share(crew, task, len(places))
        for i in range(start, end):
            prefetch_row(addresses[places[min(i + _AHEAD, end - 1)]], width)
            if streaming:
                stream_row(address_of(out) + i * width * FLOAT, addresses[places[i]], width)
            else:
                copy_row(address_of(out) + i * width * FLOAT, addresses[places[i]], width)
        task = next_task(crew)


@kernel
def are_safe(sums: np.ndarray) -> bool:
    """Whether a table would take these gradients of distinct ids."""
    if dot_rows(address_of(sums), address_of(sums), sums.size) <= MAX_GRADIENT_NORM**2 / 2:
        return True
    safe = True
    for i in range(len(sums)):
        row = address_of(sums) + i * sums.strides[0]
        safe &= dot_rows(row, row, sums.shape[1]) <= MAX_GRADIENT_NORM**2
    return safe


@kernel
def step_listed(
    records: np.ndarray,
    places: np.ndarray,
    tables: np.ndarray,
    sums: np.ndarray,
    rule: Any,
    rules: np.ndarray,
) -> None:
    """Step some records, each by its table's row of ``rules``, which holds the fields of ``rule``'s type."""
    first, size = address_of(records), records.strides[0]
    for i in range(len(places)):
        prefetch_row(first + places[min(i + _AHEAD, len(places) - 1)] * size, records.shape[1])
        own = read_like(address_of(rules[tables[i]]), rule)
        step_record(own, first + places[i] * size, address_of(sums[i]), sums.shape[1])
