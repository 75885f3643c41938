"""Checks that several ops share. A message names the op, the argument and what arrived."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from longtail.ops.backends.base import Backend, describe
from longtail.ops.registry import backend_of

MOST_ROWS = 2**31 - 1  # JAX counts in 32 bits.


def is_traced(value: Any) -> bool:
    backend = backend_of(value)
    return backend is not None and backend.is_traced(value)


def _known(op: str, name: str, value: Any) -> None:
    if is_traced(value):
        raise TypeError(f"{op}: {name} must be static under jax.jit, got a traced value.")


def whole(op: str, name: str, value: Any, low: int = 0, high: int = MOST_ROWS) -> int:
    if type(value) is not int:
        _known(op, name, value)
        if getattr(value, "ndim", 0):
            raise ValueError(f"{op}: {name} must be a scalar, got shape {tuple(value.shape)}.")
        try:
            value = operator.index(None if isinstance(value, bool) else value)  # type: ignore[arg-type]
        except TypeError:
            raise TypeError(f"{op}: {name} must be a whole number, got {describe(value)}.") from None
    if not low <= value <= high:
        raise ValueError(f"{op}: {name} must be from {low:,} to {high:,}, got {value:,}.")
    return value


def wholes(op: str, name: str, value: Any, low: int = 0, high: int = MOST_ROWS) -> tuple[int, ...]:
    """A vector of whole numbers that must be known before the op runs, such as a shape."""
    if not isinstance(value, (tuple, list, range)):
        _known(op, name, value)
        if getattr(value, "ndim", None) != 1:
            raise ValueError(f"{op}: {name} must be a vector, got {describe(value)}.")
        value = value.tolist()
    for each in value:
        if type(each) is not int or not low <= each <= high:
            return tuple([whole(op, f"each of {name}", each, low, high) for each in value])
    return tuple(value)


def real(op: str, name: str, value: Any, *, may_be_traced: bool = False) -> Any:
    if type(value) is float:
        return value
    if getattr(value, "ndim", 0) or isinstance(value, list | tuple):
        raise ValueError(f"{op}: {name} must be a scalar, got {describe(value)}.")
    if may_be_traced and is_traced(value):
        return value
    _known(op, name, value)
    number = value.item() if hasattr(value, "item") else value
    if not isinstance(number, int | float) or isinstance(number, bool):
        raise TypeError(f"{op}: {name} must be a real number, got {describe(value)}.")
    return (
        float(number)
        if type(number) is float or abs(number) < 2**1023
        else math.inf * (1 if number > 0 else -1)
    )


def flag(op: str, name: str, value: Any) -> bool:
    if type(value) is not bool and type(value) is not np.bool_:
        raise TypeError(f"{op}: {name} must be True or False, got {describe(value)}.")
    return bool(value)


def wrong_shape(op: str, name: str, array: Any, wanted: Any) -> ValueError:
    wanted = wanted if isinstance(wanted, str) else f"have shape {tuple(wanted)}"
    return ValueError(f"{op}: {name} must {wanted}, got shape {tuple(array.shape)}.")


def coordinates(
    op: str, backend: Backend, indices: Any, dense_shape: Any, device: Any
) -> tuple[Any, tuple[int, ...]]:
    """The indices of a sparse array, with a row for each entry, and its shape."""
    shape = wholes(op, "dense_shape", dense_shape, 0, 2**63 - 1)
    if not shape:
        raise ValueError(f"{op}: dense_shape must have at least one size, got none.")
    indices = backend.indices(op, "indices", indices, device)
    if indices.shape[1:] != (len(shape),):
        if indices.shape != (0,):
            raise wrong_shape(op, "indices", indices, f"be a matrix with a column for each size in {shape}")
        indices = indices.reshape(0, len(shape))
    return indices, shape


def check_inside(op: str, name: str, indices: np.ndarray, sizes: int | Sequence[int], of: str) -> None:
    """Name the first index that is outside its axis. ``sizes`` is for the last axis of ``indices``."""
    limits = np.broadcast_to(sizes, indices.shape)
    for at in map(tuple, np.argwhere((indices < 0) | (indices >= limits))[:1].tolist()):
        raise ValueError(
            f"{op}: {name}{list(at)} must be at least 0 and below {limits[at]:,}, {of}, got {indices[at]:,}."
        )


def changed_meanwhile(op: str) -> ValueError:
    """For when a kernel refused its arguments and a second look finds nothing wrong."""
    return ValueError(f"{op}: an argument was changed by another thread during the call.")
