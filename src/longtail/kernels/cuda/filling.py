"""Filling empty rows, and its gradient. Values are moved as their bits, ``words`` of them to a value."""

from longtail.kernels.cuda.jit import Bits, Flags, Ints, Kernel
from longtail.kernels.cuda.primitives import each, is_given
from longtail.kernels.memory import is_outside

OUTSIDE, UNSORTED = range(2)


@Kernel
def survey(count: int, indices: Ints, rank: int, shape: Ints, empty: Flags, faults: Ints) -> None:
    """Clear ``empty`` for each row that has an entry."""
    for i in each(count):
        is_inside, row = True, indices[i * rank]
        for axis in range(rank):
            is_inside = is_inside and not is_outside(indices[i * rank + axis], shape[axis])
        if not is_inside:
            faults[OUTSIDE] = 1
        else:
            empty[row] = 0
        if i and row < indices[(i - 1) * rank]:
            faults[UNSORTED] = 1


@Kernel
def place_entries(
    count: int,
    indices: Ints,
    rank: int,
    values: Bits,
    words: int,
    order: Ints,
    gaps: Ints,
    out_indices: Ints,
    out_values: Bits,
    reverse: Ints,
) -> None:
    """``order`` sorts the entries by row, unless they are so. ``gaps`` counts empty rows up to each row."""
    for turn in each(count):
        i = order[turn] if is_given(order) else turn
        reverse[i] = at = turn + gaps[indices[i * rank]]
        for axis in range(rank):
            out_indices[at * rank + axis] = indices[i * rank + axis]
        for word in range(words):
            out_values[at * words + word] = values[i * words + word]


@Kernel
def place_defaults(
    rows: int,
    sorted_rows: Ints,
    stride: int,
    count: int,
    rank: int,
    default: Bits,
    words: int,
    empty: Flags,
    gaps: Ints,
    out_indices: Ints,
    out_values: Bits,
) -> None:
    for row in each(rows):
        if empty[row]:
            low, high = 0, count  # Around the number of entries in earlier rows.
            while low < high:
                middle = low + high >> 1
                low, high = (middle + 1, high) if sorted_rows[middle * stride] < row else (low, middle)
            at = low + gaps[row] - 1
            for axis in range(rank):
                out_indices[at * rank + axis] = 0 if axis else row
            for word in range(words):
                out_values[at * words + word] = default[word]


@Kernel
def take_named(
    count: int, reverse: Ints, grads: Bits, length: int, words: int, out: Bits, unnamed: Bits, faults: Ints
) -> None:
    """Copy out the gradients that ``reverse`` names, and zero them in the copy ``unnamed``."""
    for i in each(count):
        if is_outside(reverse[i], length):
            faults[OUTSIDE] = 1
            continue
        for word in range(words):
            out[i * words + word], unnamed[reverse[i] * words + word] = grads[reverse[i] * words + word], 0
