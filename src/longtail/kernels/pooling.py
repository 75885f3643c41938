"""Kernels for ragged bags: bag ``b`` holds the ids from ``offsets[b]`` up to ``offsets[b + 1]``."""

import math
from typing import Any

import numpy as np

from longtail.kernels.fresh import Fresh, write_fresh
from longtail.kernels.index import Index, find_records
from longtail.kernels.jit import inline, kernel
from longtail.kernels.memory import address_of
from longtail.kernels.threads import Crew, first_task, next_task
from longtail.kernels.vectors import FLOAT, add_row, dot_rows, fill_row, prefetch_listed

COMBINERS = ("sum", "mean", "sqrtn")
_SUM, _MEAN, _SQRTN = range(3)

Bags = tuple[np.ndarray, np.ndarray, np.ndarray, int]  # Ids, offsets, weights (empty: all 1), combiner.


@inline
def _weight(bags: Bags, i: int) -> Any:
    return bags[2][i] if len(bags[2]) else np.float32(1)


@inline
def _bag_scale(bags: Bags, bag: int) -> float:
    """One over the bag's divisor, or 0 if that is 0."""
    _, offsets, weights, combiner = bags
    if combiner == _SUM:
        return 1.0
    divisor = float(offsets[bag + 1] - offsets[bag])
    if len(weights):
        divisor = 0.0
        for weight in weights[offsets[bag] : offsets[bag + 1]]:
            divisor += weight if combiner == _MEAN else np.float64(weight) ** 2
    if divisor == 0:
        return 0.0
    return 1 / (divisor if combiner == _MEAN else math.sqrt(divisor))


@inline
def _find_bags(index: Index, bags: Bags, records: np.ndarray, task: int, tasks: int) -> tuple[int, int]:
    """Find the records for one task's share of the bags, and return the span of those bags."""
    ids, offsets = bags[0], bags[1]
    first, last = (len(offsets) - 1) * task // tasks, (len(offsets) - 1) * (task + 1) // tasks
    find_records(index, ids[offsets[first] : offsets[last]], records[offsets[first] : offsets[last]])
    return first, last


@inline
def _row(fresh: Fresh, ids: np.ndarray, records: np.ndarray, i: int, spare: np.ndarray) -> int:
    if records[i]:
        return records[i]
    write_fresh(fresh, ids[i], address_of(spare), len(spare))
    return address_of(spare)


@kernel
def pool(
    crew: Crew,
    index: Index,
    fresh: Fresh,
    bags: Bags,
    records: np.ndarray,
    spare: np.ndarray,
    out: np.ndarray,
) -> None:
    ids, offsets, dim, task = bags[0], bags[1], out.shape[1], first_task(crew)
    while task >= 0:
        first, last = _find_bags(index, bags, records, task, crew[1])
        own = records[offsets[first] : offsets[last]]
        for bag in range(first, last):
            target, scale = address_of(out) + bag * dim * FLOAT, _bag_scale(bags, bag)
            fill_row(target, 0.0, dim)
            for i in range(offsets[bag], offsets[bag + 1]):
                prefetch_listed(address_of(own), i - offsets[first], len(own), dim)
                row = _row(fresh, ids, records, i, spare[task])
                add_row(target, row, scale * _weight(bags, i), dim)
        task = next_task(crew)


@kernel
def weight_gradients(
    crew: Crew,
    index: Index,
    fresh: Fresh,
    bags: Bags,
    records: np.ndarray,
    spare: np.ndarray,
    grads: np.ndarray,
    out: np.ndarray,
) -> None:
    ids, offsets, combiner, dim, task = bags[0], bags[1], bags[3], grads.shape[1], first_task(crew)
    while task >= 0:
        first, last = _find_bags(index, bags, records, task, crew[1])
        own = records[offsets[first] : offsets[last]]
        for bag in range(first, last):
            scale, pooled = _bag_scale(bags, bag), 0.0
            for i in range(offsets[bag], offsets[bag + 1]):
                prefetch_listed(address_of(own), i - offsets[first], len(own), dim)
                row = _row(fresh, ids, records, i, spare[task])
                out[i] = scale * dot_rows(row, address_of(grads) + bag * dim * FLOAT, dim)
                pooled += out[i] * _weight(bags, i)
            if combiner != _SUM:  # A weight also moves its bag's divisor.
                for i in range(offsets[bag], offsets[bag + 1]):
                    out[i] -= pooled * scale * (scale * _weight(bags, i) if combiner == _SQRTN else 1.0)
        task = next_task(crew)


@kernel
def spread_bags(bags: Bags, sources: np.ndarray, scales: np.ndarray) -> None:
    """Note each id's bag, and its share of that bag's gradient."""
    offsets = bags[1]
    for bag in range(len(offsets) - 1):
        scale = _bag_scale(bags, bag)
        for i in range(offsets[bag], offsets[bag + 1]):
            sources[i], scales[i] = bag, scale * _weight(bags, i)
