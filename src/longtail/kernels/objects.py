"""Reading a tuple of NumPy arrays inside a kernel, given its ``id``.

Numba compiles anew for each number of arrays that it is handed, and converting one costs more than adding
a thousand numbers. The layouts are those of ``PyTupleObject`` and ``PyArrayObject``, which C extensions
read through macros, so neither can change under a binary interface.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from longtail.kernels.jit import inline, kernel
from longtail.kernels.memory import copy_bytes, ints_at, offsets_at
from longtail.kernels.threads import Crew, first_task, next_task, run_tasks, share

_HEAD, _ITEMS = object.__basicsize__, tuple.__basicsize__
_FLAGS = _HEAD + 48  # After data, nd, dimensions, strides, base and descr.
_C_CONTIGUOUS = 1


def run_on_tuple(kernel: Callable[..., Any], tasks: int, arrays: tuple[np.ndarray, ...], *args: Any) -> Any:
    """``run_tasks`` with the tuple's id first.

    The tuple outlives every task, but not a helper that wakes late. So a helper may read it only in a task.
    """
    return run_tasks(kernel, tasks, id(arrays), *args)


@inline
def length_of(arrays: int) -> int:
    return ints_at(arrays + _HEAD)[0]


@inline
def data_of(arrays: int, i: int) -> int:
    return ints_at(ints_at(arrays + _ITEMS)[i] + _HEAD)[0]


@inline
def all_contiguous(arrays: int) -> bool:
    flags = _C_CONTIGUOUS
    for i in range(length_of(arrays)):
        flags &= offsets_at(ints_at(arrays + _ITEMS)[i] + _FLAGS)[0]
    return flags != 0


@kernel
def copy_pieces(crew: Crew, arrays: int, starts: np.ndarray, ends: np.ndarray) -> None:
    """Copy the bytes of array ``i`` from ``starts[i]`` on into the last array, up to ``ends[i]`` there."""
    task = first_task(crew)
    while task >= 0:
        out = data_of(arrays, len(ends))
        at, end = share(crew, task, ends[-1])
        piece, above = 0, len(ends)
        while piece < above:  # Find the first piece that ends after `at`.
            middle = (piece + above) // 2
            piece, above = (piece, middle) if ends[middle] > at else (middle + 1, above)
        while at < end:
            source = data_of(arrays, piece) + starts[piece] + at - (ends[piece - 1] if piece else 0)
            copy_bytes(out + at, source, min(ends[piece], end) - at)
            at, piece = min(ends[piece], end), piece + 1
        task = next_task(crew)
