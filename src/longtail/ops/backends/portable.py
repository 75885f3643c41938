"""The ops written once for JAX and PyTorch, with shapes that do not depend on the data.

Each also returns whether the indices were valid. Invalid ones are clipped before they are used.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from longtail.kernels import rules
from longtail.ops import dtypes
from longtail.ops.backends.base import Backend
from longtail.ops.lookup import Lookup


class Portable(Backend):
    """The few functions that the two libraries spell differently."""

    def dtype(self, array: Any) -> np.dtype:
        return array.dtype

    def is_differentiated(self, array: Any) -> bool:
        return True  # As far as can be known. Where it is not, XLA fuses away what this costs.

    def full(self, shape: tuple[int, ...], value: Any, like: Any) -> Any:
        raise NotImplementedError

    def arange(self, count: int, like: Any) -> Any:
        raise NotImplementedError

    def put(self, array: Any, positions: Any, rows: Any) -> Any:
        """A copy with the rows at valid ``positions`` replaced."""
        raise NotImplementedError

    def sum_into(self, count: int, positions: Any, rows: Any) -> Any:
        """``count`` sums, where ``positions`` says which each row goes to."""
        raise NotImplementedError

    def sum_in_order(self, values: Any) -> Any:
        """On a CPU. Other devices choose their own order."""
        raise NotImplementedError

    def running_total(self, counts: Any) -> Any:
        return counts.cumsum(0)

    def ranks(self, keys: Any, starts: Any = None) -> Any:
        """Where a stable sort would put each key. ``starts[key]``, if given, is that for its first."""
        positions = self.arange(len(keys), keys)
        return self.put(positions, self.library.argsort(keys, stable=True), positions)


def inside(indices: Any, size: int) -> Any:
    return (indices >= 0) & (indices <= min(size - 1, 2 ** (8 * indices.dtype.itemsize - 1) - 1))


def _all_inside(indices: Any, sizes: Sequence[int]) -> Any:
    valid = (indices[:, :0] == 0).all()
    for axis, size in enumerate(sizes):
        valid = valid & inside(indices[:, axis], size).all()
    return valid


def _widened(xp: Portable, array: Any) -> Any:
    return array if array.dtype.itemsize >= 4 else xp.cast(array, dtypes.FLOAT32)


def l2_loss(xp: Portable, x: Any) -> Any:
    """Not yet rounded to a 16-bit dtype."""
    wide = _widened(xp, x)
    return (wide * wide).sum() / 2


def fill_empty_rows(
    xp: Portable, indices: Any, values: Any, shape: tuple[int, ...], default: Any, capacity: int
) -> tuple[Any, ...]:
    lib, matrix = xp.library, indices if indices.ndim == 2 else indices[:, None]
    valid, rows = _all_inside(matrix, shape), matrix[:, 0].clip(0, shape[0] - 1)
    sizes = xp.sum_into(shape[0], rows, lib.ones_like(rows))
    empty = sizes == 0
    ends, filled_so_far = xp.running_total(sizes), xp.running_total(xp.cast(empty, xp.dtype(rows)))
    reverse, count = (
        xp.ranks(rows, ends - sizes) + xp.take(filled_so_far, rows),
        len(rows) + filled_so_far[-1:].sum(),
    )
    # One more slot takes all that is not wanted, or does not fit.
    slots = reverse.clip(max=capacity)
    gaps = lib.where(empty, ends + filled_so_far - 1, capacity).clip(max=capacity)
    gap_rows = xp.put(xp.full((capacity + 1,), shape[0], rows), gaps, xp.arange(shape[0], rows))
    blank = lib.concatenate([gap_rows[:, None], xp.full((capacity + 1, len(shape) - 1), 0, rows)], 1)
    out_indices = xp.put(blank, slots, matrix)[:capacity]
    out_values = xp.put(lib.where(gap_rows < shape[0], default, lib.zeros_like(default)), slots, values)[
        :capacity
    ]
    out_indices = out_indices if indices.ndim == 2 else out_indices[:, 0]
    return (out_indices, out_values, empty, reverse, lib.where(valid, count, -1)), valid


def fill_empty_rows_grad(xp: Portable, reverse: Any, grads: Any) -> tuple[Any, ...]:
    lib, positions = xp.library, reverse.clip(0, len(grads) - 1)
    unnamed = xp.put(grads, positions, xp.full(reverse.shape, 0, grads))
    return (xp.take(grads, positions), xp.sum_in_order(unnamed)), lib.all(inside(reverse, len(grads)))


class Entries(NamedTuple):
    bags: Any
    kept: Any
    ids: Any
    weights: Any


def entries_of(xp: Portable, indices: Any, ids: Any, weights: Any, how: Lookup, limit: int | None) -> Any:
    """Whether a lookup's entries are valid, and the entries. Without a ``limit``, every id has a row."""
    valid, bags = _all_inside(indices, how.sizes), xp.library.zeros_like(ids)
    for axis, size in enumerate(how.sizes):
        bags = bags * size + indices[:, axis].clip(0, size - 1)
    kept = ids >= 0 if how.is_safe and limit is not None else ids == ids
    if not how.is_safe:
        valid = valid & (bags[1:] >= bags[:-1]).all()
    elif how.drops_weights:
        kept = kept & (weights > 0)
    if limit is not None:
        valid, ids = valid & (inside(ids, limit) | ~kept).all(), ids.clip(0, limit - 1)
    return valid, Entries(bags, kept, ids, weights)


def rows_of(xp: Portable, matrix: Any, ids: Any, max_norm: float, kept: Any = None) -> Any:
    rows = _widened(xp, xp.take(matrix, ids))
    return _clipped(xp, rows if kept is None else xp.library.where(kept[:, None], rows, 0), max_norm)


def pool(xp: Portable, matrix: Any, entries: Entries, count: int, how: Lookup) -> Any:
    lib, (bags, kept, ids, weights) = xp.library, entries
    rows = rows_of(xp, matrix, ids, how.max_norm, kept if how.is_safe else None)  # No dropped NaN passes.
    scales = xp.cast(kept, xp.dtype(rows))
    if weights is not None:
        scales = lib.where(kept, weights, 0)
        rows = rows * scales[:, None]
    pooled = xp.sum_into(count, bags, rows)
    if how.combiner == "sum":
        return pooled
    divisors = xp.sum_into(count, bags, scales if how.combiner == "mean" else scales * scales)
    nonzero = lib.where(divisors == 0, 1, divisors)  # Else the gradient would be NaN.
    return (
        pooled
        * lib.where(divisors == 0, 0, 1 / (nonzero if how.combiner == "mean" else nonzero**0.5))[:, None]
    )


def look_up(
    xp: Portable, params: Any, indices: Any, ids: Any, weights: Any, how: Lookup, pool: Any = pool
) -> tuple[Any, Any]:
    lib, count, matrix = xp.library, math.prod(how.sizes), params.reshape(len(params), math.prod(how.row))
    valid, entries = entries_of(xp, indices, ids, weights, how, len(params))
    if xp.is_differentiated(matrix):  # Else a frequent id's gradient would be summed in 16 bits.
        matrix = _widened(xp, matrix)
    pooled = pool(xp, matrix, entries, count, how)
    if how.default_id is not None:
        is_empty = xp.sum_into(count, entries.bags, lib.where(entries.kept, 1, 0)) == 0
        default = _clipped(xp, _widened(xp, matrix[how.default_id][None]), how.max_norm)
        pooled = lib.where(is_empty[:, None], default, pooled)
    return xp.cast(pooled, xp.dtype(params)).reshape(how.sizes + how.row), valid


def _clipped(xp: Portable, rows: Any, max_norm: float) -> Any:
    if max_norm == math.inf:
        return rows
    squares = (rows * rows).sum(1)
    is_long = squares > max_norm * max_norm
    return (
        rows * xp.library.where(is_long, max_norm / xp.library.where(is_long, squares, 1) ** 0.5, 1)[:, None]
    )


def step_is_valid(xp: Portable, rows: int, grad: Any, indices: Any) -> Any:
    return inside(indices, rows).all() & xp.library.isfinite(grad).all()


def stepped(xp: Portable, rows: Sequence[Any], grad: Any, settings: Any) -> list[Any]:
    """Rows of the weights and of each slot after a step."""
    rule: Any = rules.dense_ftrl if len(rows) == 3 else rules.dense_adagrad
    return [xp.cast(new, xp.dtype(grad)) for new in rule(settings, *[_widened(xp, x) for x in (*rows, grad)])]


def turns(xp: Portable, indices: Any) -> Any:
    """How often each index has come before. Those of one turn are distinct, and can step at once."""
    ranks = xp.ranks(indices)
    return ranks - xp.library.searchsorted(xp.put(indices, ranks, indices), indices)
