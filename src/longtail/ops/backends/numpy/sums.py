"""``add_n`` and ``l2_loss`` on NumPy arrays."""

from typing import Any

import numpy as np

from longtail.kernels import sums
from longtail.kernels.threads import run_tasks
from longtail.ops.backends.numpy.arrays import BYTES_PER_TASK, HALVES, as_bits, as_numbers
from longtail.ops.dtypes import FLOATS, INT64, NUMBERS
from longtail.ops.registry import register


@register("numpy", NUMBERS, "add_n")
def add_n(arrays: list[np.ndarray]) -> np.ndarray:
    out = np.empty(arrays[0].shape, arrays[0].dtype)
    flat = (
        [as_bits(array.ravel()) for array in arrays]
        if out.dtype in HALVES
        else [array.ravel() for array in arrays]
    )
    addresses = np.array(list(map(sums.address, flat)), INT64)
    tasks = 1 + out.nbytes * (len(flat) + 1) // BYTES_PER_TASK
    run_tasks(sums.add_arrays, tasks, addresses, as_numbers(out.ravel()))
    return out


@register("numpy", FLOATS, "l2_loss")
def l2_loss(x: np.ndarray) -> Any:
    tasks = 1 + x.nbytes // BYTES_PER_TASK
    loss = run_tasks(sums.sum_half_squares, tasks, as_numbers(x.ravel("K")), np.empty(tasks))
    if loss <= 65504:
        return x.dtype.type(loss)
    with np.errstate(over="ignore"):
        return x.dtype.type(loss)
