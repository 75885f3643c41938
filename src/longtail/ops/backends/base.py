"""What the ops' contracts need of an array library, and how arguments become its arrays."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from longtail.ops.dtypes import INT64, INTEGERS, STRING, named

PLAIN_VALUES = (int, float, complex, str, bytes, list, tuple, range, np.generic)
_KINDS = "biufVc"  # bfloat16 is of kind V.


def describe(value: Any) -> str:
    kind = type(value)
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        library = kind.__module__.partition(".")[0].replace("jaxlib", "jax")
        return f"a {library} array of dtype {value.dtype} and shape {tuple(value.shape)}"
    return repr(value)[:60] if value is None or isinstance(value, PLAIN_VALUES) else f"a {kind.__name__}"


def from_python(op: str, name: str, value: Any, dtype: np.dtype | None = None) -> np.ndarray:
    """A number, a string or nested lists of them as a NumPy array. Only floats may be rounded to fit."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{op}: {name} is not an array, got {describe(value)}: {error}") from None
    if array.dtype.kind in "US" and not isinstance(value, np.ndarray):
        array = np.array(value, STRING)  # NumPy's own strings would lose a final NUL.
    elif array.dtype.kind == "f" and isinstance(value, list | tuple) and array.size and array.max() >= 2**53:
        array = _exact_integers(value, array)
    if dtype is None or array.dtype == dtype:
        return array
    if not array.size:
        return np.array(value, dtype)
    if array.dtype.kind in _KINDS and dtype.kind in _KINDS and (array.dtype.kind != "c" or dtype.kind == "c"):
        with np.errstate(all="ignore"):
            cast = array.astype(dtype)
        if (cast == array if dtype.kind in "biu" else np.isinf(cast) == np.isinf(array)).all():
            return cast
    raise TypeError(f"{op}: {name} must fit dtype {named(dtype)}, got {describe(value)}.")


def _exact_integers(value: Any, floats: np.ndarray) -> np.ndarray:
    """NumPy makes floats of a list in which some integers need uint64 and others do not."""
    numbers = np.array(value, object)
    if all(isinstance(number, int | np.integer) and number >= 0 for number in numbers.flat):
        return numbers.astype(np.uint64)
    return floats


class Backend:
    """An array library. Dtypes are always NumPy's, and a device is None where the library picks it."""

    name: str
    noun: str
    array_type: Any
    library: Any  # The module with `where`, `stack` and the other functions that all three spell alike.

    def accept(self, op: str, name: str, array: Any) -> tuple[Any, np.dtype]:
        """One of this library's arrays as kernels want it, and its dtype."""
        return array, array.dtype

    def device(self, array: Any) -> Any:
        return None

    def is_traced(self, value: Any) -> bool:
        """Whether this stands for values that are not known until the program runs."""
        return False

    def upload(self, op: str, name: str, array: np.ndarray, device: Any) -> Any:
        return array

    def host(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def largest(self, counts: Any) -> int | None:
        """A count, or the largest in a batch of them. None if it is not known yet."""
        return counts

    def cast(self, array: Any, dtype: np.dtype) -> Any:
        return array.astype(dtype, copy=False)

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype, device: Any) -> Any:
        raise NotImplementedError

    def array(self, op: str, name: str, value: Any, dtype: Any, device: Any) -> tuple[Any, np.dtype]:
        """An argument beside the one that picked the kernel. Plain values get ``dtype``."""
        if isinstance(value, self.array_type):
            if device is not None and self.device(value) != device:
                raise ValueError(
                    f"{op}: {name} must be on {device} like the others, got {self.device(value)}."
                )
            return self.accept(op, name, value)
        if isinstance(value, PLAIN_VALUES):
            return self.upload(op, name, from_python(op, name, value, dtype), device), dtype
        raise TypeError(f"{op}: {name} must be {self.noun} like the others, got {describe(value)}.")

    def values(self, op: str, name: str, value: Any, dtype: np.dtype, device: Any) -> Any:
        """An argument that must be of ``dtype``."""
        array, given = self.array(op, name, value, dtype, device)
        if given != dtype:
            raise TypeError(f"{op}: {name} must have dtype {named(dtype)}, got {named(given)}.")
        return array

    def indices(self, op: str, name: str, value: Any, device: Any) -> Any:
        """An argument of any integer dtype, as this library's indices. NumPy arrays are welcome too."""
        if isinstance(value, self.array_type):
            array, dtype = self.array(op, name, value, None, device)
        elif isinstance(value, (np.ndarray, *PLAIN_VALUES)):
            array = from_python(op, name, value)
            dtype = array.dtype if array.size else INT64
        else:
            raise TypeError(f"{op}: {name} must be {self.noun} like the others, got {describe(value)}.")
        if dtype != INT64 and dtype not in INTEGERS:
            raise TypeError(f"{op}: {name} must hold integers, got dtype {named(dtype)}.")
        if not isinstance(array, np.ndarray):
            return self.as_indices(array, dtype)
        if dtype == np.uint64 and array.max() >= 2**63:
            raise ValueError(f"{op}: {name} must fit in int64, got {array.max()}.")
        return self.upload(op, name, np.asarray(array, INT64, order="C"), device)

    def rows(self, op: str, params: Any) -> tuple[int | None, tuple[int, ...]]:
        """How many embeddings there are, None if every id has one, and the shape of each."""
        if not params.ndim or 0 in params.shape[1:]:
            raise ValueError(
                f"{op}: params must have rows that are not empty, got shape {tuple(params.shape)}."
            )
        return params.shape[0], tuple(params.shape[1:])

    def ids(self, op: str, name: str, value: Any, device: Any) -> Any:
        """An argument that names rows of the leading one."""
        return self.indices(op, name, value, device)

    def as_indices(self, array: Any, dtype: np.dtype) -> Any:
        raise NotImplementedError

    # What a TensorList does with its elements.

    def keep(self, array: Any, *, is_new: bool = False) -> Any:
        """The array's values, where no later write by the caller reaches them. No one else has a new one."""
        return array

    def lend(self, kept: Any) -> Any:
        """The values of a kept array, such that the caller cannot change it."""
        return kept

    def keeps_whole(self, array: Any) -> bool:
        """Whether picking rows one at a time is as cheap as splitting the array once."""
        return True

    def unstack(self, kept: Any) -> tuple[Any, ...]:
        return tuple(kept)

    def split(self, kept: Any, lengths: tuple[int, ...]) -> tuple[Any, ...]:
        return tuple(kept[start:end] for start, end in pairwise(accumulate(lengths, initial=0)))

    def take(self, array: Any, positions: Any) -> Any:
        """The rows at valid ``positions``."""
        raise NotImplementedError

    def stack(self, arrays: Sequence[Any]) -> Any:
        return self.library.stack(arrays)

    def concatenate(self, arrays: Sequence[Any]) -> Any:
        return self.library.concatenate(arrays)

    def add_stacked(self, lists: Sequence[Sequence[Any]], add_n: Callable[[list[Any]], Any]) -> Any:
        return add_n([self.stack(arrays) for arrays in lists])
