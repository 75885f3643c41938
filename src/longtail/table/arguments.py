"""Checks that turn a caller's arguments into the contiguous arrays that kernels trust."""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from longtail.kernels.pooling import COMBINERS, Bags
from longtail.kernels.records import DTYPES, INT8

MOST_IDS = 2**30  # In one call: kernels hold positions in 32 bits.
_NO_WEIGHTS = np.empty(0, np.float32)


def as_ids(ids: ArrayLike) -> np.ndarray:
    """The ids as int64, in their own shape. Unsigned ones are read by their bits."""
    array = np.asarray(ids)
    if array.dtype.kind not in "iu":
        array = _python_integers(ids, array)
    if array.size > MOST_IDS:
        raise ValueError(f"One call takes at most {MOST_IDS:,} ids, got {array.size:,}. Split the batch.")
    if array.dtype == np.uint64:
        array = array.view(np.int64)
    return np.asarray(array, np.int64, order="C")


def _python_integers(ids: Any, array: np.ndarray) -> np.ndarray:
    """NumPy makes floats of an empty list, and of one that mixes negative ids with ids of 2**63 and more."""
    if array.dtype == object or isinstance(ids, list | tuple | range):
        values = np.array(ids, object).ravel().tolist()
        if all(isinstance(value, int | np.integer) and not isinstance(value, bool) for value in values):
            values = [operator.index(value) for value in values]
            for value in values:
                if not -(2**63) <= value < 2**64:
                    raise ValueError(f"An id must fit in 64 bits, got {value}.")
            return np.array([value % 2**64 for value in values], np.uint64).reshape(array.shape)
    raise TypeError(
        f"A table takes integer ids, got {array.dtype}. Floats can merge distinct ids, so read the column "
        "as int64 instead of casting it. For strings, use longtail.hash_ids()."
    )


def as_whole(name: str, value: int, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be a whole number, got {value!r}.")
    if not low <= value <= high:
        raise ValueError(f"{name} must be from {low:,} to {high:,}, got {value:,}.")
    return operator.index(value)


def as_dtype(dtype: Any) -> str:
    """Of weights, from its name or from NumPy's, JAX's or PyTorch's type."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if name not in DTYPES[:INT8]:
        raise ValueError(f"dtype must be one of {', '.join(DTYPES[:INT8])}, got {dtype!r}.")
    return name


def as_floats(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype != np.float32:
        if array.dtype.kind == "b" or not np.can_cast(array.dtype, np.float64):
            raise TypeError(f"{name} must hold real numbers, got {array.dtype}.")
        with np.errstate(over="ignore"):  # What overflows is refused later, as not finite.
            array = array.astype(np.float32)
    if array.shape != shape and not (array.shape == (0,) and 0 in shape):
        raise ValueError(f"{name} must have shape {shape} to match the other arguments, got {array.shape}.")
    return np.asarray(array, order="C").reshape(shape)


def as_finite(name: str, values: ArrayLike, shape: tuple[int, ...], *, signed: bool = True) -> np.ndarray:
    array = as_floats(name, values, shape)
    if array.size:
        low, high = array.min(), array.max()
        if not (np.isfinite(low) and np.isfinite(high)):
            raise ValueError(f"{name} must be finite in float32, got {array[~np.isfinite(array)][0]}.")
        if low < 0 and not signed:
            raise ValueError(f"{name} cannot be negative, got {low}.")
    return array


def as_bags(ids: ArrayLike, offsets: ArrayLike, weights: ArrayLike | None, combiner: str) -> Bags:
    if combiner not in COMBINERS:
        raise ValueError(f"combiner must be one of {', '.join(COMBINERS)}, got {combiner!r}.")
    keys, bounds = as_ids(ids), np.asarray(offsets)
    if bounds.dtype.kind not in "iu" and bounds.size:
        raise TypeError(f"offsets must be integers, got {bounds.dtype}.")
    if keys.ndim != 1 or bounds.ndim != 1:
        raise ValueError(f"ids and offsets must be vectors, got shapes {keys.shape} and {bounds.shape}.")
    bounds = bounds.astype(np.int64)  # A copy, so that no other thread can change it after the check.
    if not len(bounds) or bounds[0] != 0 or bounds[-1] != len(keys) or (bounds[1:] < bounds[:-1]).any():
        raise ValueError(
            f"offsets must rise from 0 to the number of ids, {len(keys)}, with one more entry than there "
            f"are bags, got {np.array2string(bounds, threshold=8)}."
        )
    scales = _NO_WEIGHTS if weights is None else as_finite("weights", weights, keys.shape)
    return keys, bounds, scales, COMBINERS.index(combiner)
