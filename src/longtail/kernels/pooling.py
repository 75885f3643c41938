"""Kernels for ragged bags: bag ``b`` holds the ids from ``offsets[b]`` up to ``offsets[b + 1]``.

Rows come from a table, or from a matrix whose row numbers are the ids. A row longer than ``max_norm``
counts as scaled down to it.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from longtail.kernels.fresh import write_fresh
from longtail.kernels.index import Tiers, find_records
from longtail.kernels.jit import INLINE_OPTIONS, inline, kernel
from longtail.kernels.memory import address_of, floats_at, row_of
from longtail.kernels.records import Form, is_packed, unpack
from longtail.kernels.threads import Crew, first_task, next_task, share
from longtail.kernels.vectors import FLOAT, add_row, dot_rows, fill_row, prefetch_row, rows_ahead

COMBINERS = ("sum", "mean", "sqrtn")
_SUM, _MEAN, _SQRTN = range(3)

Bags = tuple[np.ndarray, np.ndarray, np.ndarray, int]  # Ids, offsets, weights (empty: all 1), combiner.
# A matrix; or a table's indexes and form, room for each id's address, and a row for each task.
Source = np.ndarray | tuple[Tiers, Form, np.ndarray, np.ndarray]


def _by_source(of_matrix: Callable[..., Any], of_table: Callable[..., Any]) -> Callable[..., Any]:
    def chosen(source: Source, ids: np.ndarray, i: int, other: int) -> Any:
        raise TypeError("This runs inside kernels only.")

    overload(chosen, jit_options=INLINE_OPTIONS, strict=False)(
        lambda source, ids, i, other: of_matrix if isinstance(source, types.Array) else of_table
    )
    return chosen


def _table_row(source: Any, ids: np.ndarray, i: int, task: int) -> Any:
    _, form, records, spare = source
    record = records[np.uint64(i)]
    if record and not is_packed(form):
        return floats_at(record)
    if record:
        unpack(form, address_of(spare[task]), record, spare.shape[1])
    else:
        write_fresh(form, ids[i], address_of(spare[task]), spare.shape[1])
    return floats_at(address_of(spare[task]))


_row = _by_source(lambda source, ids, i, task: row_of(source, ids[np.uint64(i)]), _table_row)
_find = _by_source(
    lambda source, ids, start, end: 0,
    lambda source, ids, start, end: find_records(source[0], ids[start:end], source[2][start:end]),
)
_prefetch = _by_source(
    lambda source, ids, i, dim: prefetch_row(
        address_of(source) + ids[np.uint64(i)] * dim * source.itemsize, dim * source.itemsize // FLOAT
    ),
    lambda source, ids, i, dim: prefetch_row(source[2][np.uint64(i)], dim),
)


@inline
def _weight(bags: Bags, i: int) -> Any:
    return bags[2][np.uint64(i)] if len(bags[2]) else np.float32(1)


@inline
def bag_scale(weights: Any, is_weighted: bool, combiner: int, start: int, end: int) -> float:
    """One over the divisor of the bag with these entries, or 0 if that is 0."""
    if combiner == _SUM:
        return 1.0
    divisor = 0.0 if is_weighted else float(end - start)
    for i in range(start, end if is_weighted else start):
        weight = np.float64(weights[np.uint64(i)])
        divisor += weight if combiner == _MEAN else weight * weight
    if divisor == 0:
        return 0.0
    return 1 / (divisor if combiner == _MEAN else math.sqrt(divisor))


@inline
def divisor_grad(combiner: int, scale: float, weight: float) -> float:
    """By what share a bag's result shrinks as one of its weights grows."""
    return 0.0 if combiner == _SUM else scale * (scale * weight if combiner == _SQRTN else 1.0)


@inline
def _bag_scale(bags: Bags, bag: int) -> float:
    _, offsets, weights, combiner = bags
    return bag_scale(weights, len(weights) > 0, combiner, offsets[bag], offsets[bag + 1])


@inline
def _shrinkage(row: Any, max_norm: float, dim: int) -> float:
    norm = math.sqrt(dot_rows(row, row, dim)) if max_norm < math.inf else 0.0
    return max_norm / norm if norm > max_norm else 1.0


@inline
def _open_share(crew: Crew, task: int, source: Source, bags: Bags, dim: int) -> tuple[int, int]:
    """Find the rows for a task's share of the bags, ask for the first, and return the span of those bags."""
    ids, offsets = bags[0], bags[1]
    first, last = share(crew, task, len(offsets) - 1)
    _find(source, ids, offsets[first], offsets[last])
    for i in range(offsets[first], min(offsets[first] + rows_ahead(dim), offsets[last])):
        _prefetch(source, ids, i, dim)
    return first, last


@kernel
def pool(crew: Crew, source: Source, bags: Bags, max_norm: float, out: np.ndarray) -> None:
    ids, offsets, dim, task = bags[0], bags[1], out.shape[1], first_task(crew)
    ahead = rows_ahead(dim)
    while task >= 0:
        first, last = _open_share(crew, task, source, bags, dim)
        final = offsets[last] - 1
        for bag in range(first, last):
            target, scale = row_of(out, bag), _bag_scale(bags, bag)
            fill_row(target, 0.0, dim)
            for i in range(offsets[bag], offsets[bag + 1]):
                _prefetch(source, ids, min(i + ahead, final), dim)
                row = _row(source, ids, i, task)
                add_row(target, row, scale * _weight(bags, i) * _shrinkage(row, max_norm, dim), dim)
        task = next_task(crew)


@kernel
def gradients(
    crew: Crew,
    source: Source,
    bags: Bags,
    max_norm: float,
    grads: np.ndarray,
    of_rows: np.ndarray,
    of_weights: np.ndarray,
) -> None:
    """Given those of the bags, the gradients of each id's row and weight. Either output may be empty."""
    ids, offsets, combiner, dim, task = bags[0], bags[1], bags[3], grads.shape[1], first_task(crew)
    ahead, reads_rows = rows_ahead(dim), len(of_weights) > 0 or max_norm < math.inf
    while task >= 0:
        first, last = (
            _open_share(crew, task, source, bags, dim) if reads_rows else share(crew, task, len(grads))
        )
        final = offsets[last] - 1
        for bag in range(first, last):
            grad, scale, pooled = row_of(grads, bag), _bag_scale(bags, bag), 0.0
            for i in range(offsets[bag], offsets[bag + 1]):
                target, factor = row_of(of_rows, i), scale * _weight(bags, i)
                if len(of_rows):
                    fill_row(target, 0.0, dim)
                if reads_rows:
                    _prefetch(source, ids, min(i + ahead, final), dim)
                    row = _row(source, ids, i, task)
                    shrinkage, along = _shrinkage(row, max_norm, dim), dot_rows(row, grad, dim)
                    factor *= shrinkage
                    if len(of_rows) and shrinkage < 1:  # Growing a row that is scaled down changes nothing.
                        add_row(target, row, -factor * along / dot_rows(row, row, dim), dim)
                    if len(of_weights):
                        of_weights[i] = scale * shrinkage * along
                        pooled += factor * along
                if len(of_rows):
                    add_row(target, grad, factor, dim)
            if combiner != _SUM and len(of_weights):  # A weight also moves its bag's divisor.
                for i in range(offsets[bag], offsets[bag + 1]):
                    of_weights[i] -= pooled * divisor_grad(combiner, scale, _weight(bags, i))
        task = next_task(crew)


@kernel
def spread_bags(bags: Bags, sources: np.ndarray, scales: np.ndarray) -> None:
    """Note each id's bag, and its share of that bag's gradient."""
    offsets = bags[1]
    for bag in range(len(offsets) - 1):
        scale = _bag_scale(bags, bag)
        for i in range(offsets[bag], offsets[bag + 1]):
            sources[i], scales[i] = bag, scale * _weight(bags, i)
