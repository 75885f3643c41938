"""``add_n`` and ``l2_loss``."""

from collections.abc import Iterable
from typing import Any

from longtail.ops.backends.base import describe
from longtail.ops.checks import wrong_shape
from longtail.ops.lists.combining import add_lists
from longtail.ops.lists.tensor_list import TensorList
from longtail.ops.registry import backend_of, select


def add_n(inputs: Iterable[Any]) -> Any:
    """Add arrays of one shape and dtype in one pass, or TensorLists element by element.

    Terms are added left to right. Each partial sum is rounded to the dtype, and integers wrap.

    >>> import numpy as np
    >>> add_n([np.array([1, 2]), np.array([10, 20]), np.array([100, 200])]).tolist()
    [111, 222]
    """
    if type(inputs) is not list and (
        backend_of(inputs) or isinstance(inputs, TensorList) or not isinstance(inputs, Iterable)
    ):
        raise TypeError(f"add_n: inputs must be a list of arrays or TensorLists, got {describe(inputs)}.")
    inputs = list(inputs)
    if not inputs:
        raise ValueError("add_n: inputs must hold at least one array, got none.")
    if type(inputs[0]) is TensorList:
        return add_lists(inputs, add_n)
    backend, first, dtype, kernel = select("add_n", "inputs[0]", inputs[0])
    kind, shape, own, device = type(first), first.shape, first.dtype, backend.device(first)
    for array in inputs:
        if (
            type(array) is not kind
            or array.dtype is not own
            or array.shape != shape
            or (device and array.device != device)
        ):
            break
    else:
        return kernel(inputs)
    arrays = [backend.values("add_n", f"inputs[{i}]", array, dtype, device) for i, array in enumerate(inputs)]
    for i, array in enumerate(arrays):
        if array.shape != shape:
            raise wrong_shape("add_n", f"inputs[{i}]", array, shape)
    return kernel(arrays)


def l2_loss(x: Any) -> Any:
    """``sum(x ** 2) / 2``, as a scalar of ``x``'s dtype. No root is taken, so the gradient is ``x``.

    The sum is kept in float32 or wider, and rounded once.

    >>> import numpy as np
    >>> float(l2_loss(np.array([200, 200], np.float16)))
    40000.0
    """
    _, x, _, kernel = select("l2_loss", "x", x)
    return kernel(x)
