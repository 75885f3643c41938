"""Pooled lookups in a NumPy array. A table's share all but the reading of rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from longtail.kernels import bagging, pooling
from longtail.kernels.threads import run_tasks
from longtail.ops import dtypes
from longtail.ops.backends.numpy.arrays import as_matrix
from longtail.ops.dtypes import FLOATS, INT64
from longtail.ops.lookup import LOOKUP_GRADS, LOOKUPS, Lookup
from longtail.ops.registry import register

_IDS_PER_TASK = 8192

# Runs a pooling kernel on bags, with `max_norm` and the kernel's arrays.
Reader = Callable[..., None]


@register("numpy", FLOATS, *LOOKUPS, *LOOKUP_GRADS)
def look_up_array(params: np.ndarray, *arguments: Any) -> Any:
    def read(kernel: Any, bags: pooling.Bags, *more: Any) -> None:
        source = params
        if not source.flags.c_contiguous:  # Copy the rows that are needed, not all.
            source, bags = np.ascontiguousarray(source[bags[0]]), (np.arange(len(bags[0])), *bags[1:])
        source = as_matrix(source)
        tasks = 1 + (len(bags[0]) + len(bags[1])) * (1 + source.shape[1] // 32) // _IDS_PER_TASK
        run_tasks(kernel, tasks, source, bags, *more)

    return look_up(read, len(params), params.dtype, *arguments)


def look_up(
    read: Reader,
    id_limit: int,
    dtype: np.dtype,
    indices: np.ndarray,
    ids: np.ndarray,
    weights: np.ndarray | None,
    how: Lookup,
    grad: np.ndarray | None = None,
) -> Any:
    """The pooled rows or, with ``grad``, the gradients. A negative ``id_limit`` admits every id."""
    working, count, dim = dtypes.working(dtype), math.prod(how.sizes), math.prod(how.row)
    scales = np.empty(0, working) if weights is None else weights.ravel()
    drops = (how.is_safe and id_limit >= 0, how.drops_weights)
    entries, offsets = (indices, np.array(how.sizes, INT64), ids, scales, *drops), np.zeros(count + 1, INT64)
    used = bagging.count_bags(entries, id_limit, not how.is_safe, int(how.default_id is not None), offsets)
    if used == bagging.OUTSIDE:
        return None
    if used != bagging.INTACT:
        sources = np.full(used, -1)  # Which picks the default, as that is put last.
        bagging.list_sources(entries, offsets.copy(), sources)
        ids = np.append(ids, np.array((how.default_id or 0) % 2**64, np.uint64).view(INT64)).take(sources)
        scales = scales if weights is None else np.append(scales, working.type(1)).take(sources)
    bags = (ids, offsets, scales, pooling.COMBINERS.index(how.combiner))
    if grad is None:
        out = np.empty((count, dim), working)
        read(pooling.pool, bags, how.max_norm, out)
        return out.reshape(how.sizes + how.row).astype(dtype, copy=False)
    of_rows, of_scales = np.empty((len(ids), dim), working), np.empty(len(scales), working)
    grads = np.ascontiguousarray(grad, working).reshape(count, dim)
    read(pooling.gradients, bags, how.max_norm, grads, of_rows, of_scales)
    of_weights = None if weights is None else of_scales
    if used == bagging.INTACT:
        ids = ids.copy()
    elif weights is not None:
        of_weights = np.zeros(len(weights) + 1, working)
        of_weights[sources] = of_scales
        of_weights = of_weights[:-1]
    return ids, of_rows.reshape(-1, *how.row).astype(dtype, copy=False), of_weights
