"""``add_n`` and ``l2_loss`` on NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from longtail.kernels import sums
from longtail.kernels.memory import aligned_empty
from longtail.kernels.objects import run_on_tuple
from longtail.kernels.threads import run_tasks
from longtail.ops.backends.numpy.arrays import BYTES_PER_TASK, as_numbers
from longtail.ops.dtypes import FLOATS, NUMBERS
from longtail.ops.registry import register

_EXAMPLES = {dtype: as_numbers(np.empty(0, dtype)) for dtype in NUMBERS}


@register("numpy", NUMBERS, "add_n")
def add_n(arrays: Sequence[np.ndarray], stacked: int | None = None) -> np.ndarray:
    """With ``stacked``, ``arrays`` is lists of that length end to end, and their sum comes back stacked."""
    first = arrays[0]
    shape = first.shape if stacked is None else (stacked, *first.shape)
    size, example = first.nbytes, _EXAMPLES[first.dtype]
    tasks = 1 + size * len(arrays) // BYTES_PER_TASK
    out = np.empty(shape, first.dtype) if tasks < 8 else aligned_empty(shape, first.dtype)
    if run_on_tuple(sums.add_arrays, tasks, (*arrays, out), stacked or 1, size // example.itemsize, example):
        return out
    return add_n([np.asarray(array, order="C") for array in arrays], stacked)


@register("numpy", FLOATS, "l2_loss")
def l2_loss(x: np.ndarray) -> Any:
    tasks = 1 + x.nbytes // BYTES_PER_TASK
    loss = run_tasks(sums.sum_half_squares, tasks, as_numbers(x.ravel("K")), np.empty(tasks))
    if loss <= 65504:
        return x.dtype.type(loss)
    with np.errstate(over="ignore"):
        return x.dtype.type(loss)
