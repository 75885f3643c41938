"""Kernels that turn a sparse array of ids into bags, by a counting sort."""

import numpy as np

from longtail.kernels.jit import inline, kernel
from longtail.kernels.memory import is_outside

OUTSIDE, INTACT = -1, -2

# The indices; the sizes of those axes that number the bags; the ids; the weights (empty: all 1); and
# whether to drop negative ids, and weights that are not positive.
Entries = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, bool, bool]


@inline
def _bag(entries: Entries, i: int) -> int:
    indices, sizes, bag = entries[0], entries[1], 0
    for axis in range(len(sizes)):
        index = indices[np.uint64(i), np.uint64(axis)]
        if is_outside(index, sizes[np.uint64(axis)]):
            return OUTSIDE
        bag = bag * sizes[np.uint64(axis)] + index
    return bag


@inline
def _is_kept(entries: Entries, i: int) -> bool:
    _, _, ids, weights, drops_ids, drops_weights = entries
    return not (drops_ids and ids[np.uint64(i)] < 0) and (not drops_weights or weights[np.uint64(i)] > 0)


@kernel
def count_bags(entries: Entries, id_limit: int, in_order: bool, least: int, offsets: np.ndarray) -> int:
    """Turn ``offsets`` from zeros into those of bags of ``least`` ids or more, and return how many ids.

    ``INTACT`` says that the entries are those bags as they stand. ``OUTSIDE`` stands for an index outside its
    axis, an id outside a limit that is not negative, or, if ``in_order`` is set, bags out of order.
    """
    ids, last, intact = entries[2], 0, True
    for i in range(len(ids)):
        bag, kept = _bag(entries, i), _is_kept(entries, i)
        is_unknown = kept and id_limit >= 0 and is_outside(ids[i], id_limit)
        if bag < 0 or is_unknown or (in_order and bag < last):
            return OUTSIDE
        offsets[np.uint64(bag + 1)] += kept
        last, intact = bag, intact & kept & (bag >= last)
    end = 0
    for bag in range(1, len(offsets)):
        end += max(offsets[bag], least)
        offsets[bag] = end
    return INTACT if intact and end == len(ids) else end


@kernel
def list_sources(entries: Entries, cursors: np.ndarray, sources: np.ndarray) -> None:
    """Note which entry goes to each place in the bags. ``cursors`` is a copy of the offsets."""
    for i in range(len(entries[2])):
        if _is_kept(entries, i):
            bag = np.uint64(_bag(entries, i))
            sources[np.uint64(cursors[bag])] = i
            cursors[bag] += 1
