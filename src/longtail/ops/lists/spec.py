"""What a TensorList declares about its elements, and the checks against that."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from longtail.ops import dtypes
from longtail.ops.backends.base import Backend, describe
from longtail.ops.checks import whole, wholes
from longtail.ops.registry import backend_of, check_kernel, load

MOST_ELEMENTS = 100_000_000

Shape = tuple[int, ...] | None  # -1 is a size that is not known, and None a rank that is not.


class AnyList:
    """The base of ``TensorList``, by which a list of lists knows its elements."""

    __slots__ = ()


def as_shape(op: str, shape: Any) -> Shape:
    if isinstance(shape, tuple | list):
        shape = [-1 if size is None else size for size in shape]
    elif shape is None or (np.ndim(shape) == 0 and whole(op, "element_shape", shape, -1) == -1):
        return None
    return wholes(op, "element_shape", shape, -1)


def is_full(shape: Shape) -> bool:
    return shape is not None and -1 not in shape


def merged(op: str, name: str, shape: Shape, other: Shape) -> Shape:
    """All that two shapes say. ``name`` is where ``other`` comes from."""
    if shape is None or other is None or shape == other:
        return shape if other is None else tuple(other)
    if len(shape) != len(other) or any(-1 != a != b != -1 for a, b in zip(shape, other, strict=True)):
        raise ValueError(f"{op}: {name} must fit the element shape {shape}, got {tuple(other)}.")
    return tuple(map(max, shape, other))


def as_dtype(op: str, dtype: Any) -> tuple[Any, Backend | None]:
    """A dtype of any library in NumPy's spelling, with that library unless it is NumPy."""
    if isinstance(dtype, type) and issubclass(dtype, AnyList):
        return dtype, None
    library = type(dtype).__module__.partition(".")[0]
    spelling = str(dtype).removeprefix("torch.") if library == "torch" else dtype
    try:
        own = np.dtype(str if isinstance(spelling, str) and spelling == "string" else spelling)
    except TypeError:
        own = None
    if own is None or dtype is None:
        raise TypeError(f"{op}: element_dtype must be a dtype, got {describe(dtype)}.")
    backend = load(library) if library in ("jax", "torch") else None
    return dtypes.STRING if own.kind in dtypes.STRING_KINDS else own, backend


@dataclass(slots=True)
class Spec:
    dtype: Any
    shape: Shape
    cap: int | None
    backend: Backend | None  # Until the first element arrives, a list may belong to none.
    device: Any

    @staticmethod
    def declared(op: str, shape: Any, dtype: Any, cap: Any = None, device: Any = None) -> "Spec":
        if "jax" in sys.modules and "longtail.ops.backends.jax" not in sys.modules:
            load("jax")  # Which makes lists pytrees.
        dtype, backend = as_dtype(op, dtype)
        if device is not None:
            if backend is None or backend.name != "torch":
                raise TypeError(f"{op}: device needs a PyTorch dtype, got {dtypes.named(dtype)}.")
            device = backend.library.empty(0, device=device).device
        cap = None if cap is None else whole(op, "max_num_elements", cap, -1, MOST_ELEMENTS)
        spec = Spec(dtype, as_shape(op, shape), None if cap == -1 else cap, backend, device)
        if not spec.is_nested:
            check_kernel("TensorList", "element_dtype", spec.library, dtype)
        return spec

    def shaped(self, shape: Shape) -> "Spec":
        return Spec(self.dtype, shape, self.cap, self.backend, self.device)

    def capped(self, cap: int | None) -> "Spec":
        return Spec(self.dtype, self.shape, cap, self.backend, self.device)

    def placed(self, backend: Backend, device: Any) -> "Spec":
        return Spec(self.dtype, self.shape, self.cap, backend, device)

    @property
    def is_nested(self) -> bool:
        return isinstance(self.dtype, type)

    @property
    def library(self) -> Backend:
        return self.backend or load("numpy")

    def admit(self, op: str, name: str, value: Any, *, as_rows: bool = False) -> tuple["Spec", Any]:
        """Check an element, or an array of them. Return it as kept, with the spec of a list that holds it."""
        if self.is_nested:
            if as_rows or not isinstance(value, AnyList):
                raise TypeError(
                    f"{op}: {name} must be a TensorList, in a list of lists; got {describe(value)}."
                )
            return self, value
        spec, backend = self, self.backend or backend_of(value) or load("numpy")
        array = backend.values(op, name, value, self.dtype, self.device)
        if self.backend is None or self.device != backend.device(array):
            check_kernel("TensorList", name, backend, self.dtype)
            spec = self.placed(backend, backend.device(array))
        if as_rows and not array.ndim:
            raise ValueError(f"{op}: {name} must have a row for each element, got a scalar.")
        shape = array.shape[1:] if as_rows else array.shape
        if shape != self.shape:
            merged(op, f"the rows of {name}" if as_rows else name, self.shape, shape)
        return spec, backend.keep(array)

    def shape_to_read(self, op: str, shape: Any, dtype: Any) -> Shape:
        """The element shape, given what a reader expects."""
        self.check_dtype(op, dtype)
        return self.shape if shape is None else merged(op, "element_shape", self.shape, as_shape(op, shape))

    def check_dtype(self, op: str, dtype: Any) -> None:
        if dtype is not None and as_dtype(op, dtype)[0] != self.dtype:
            raise TypeError(
                f"{op}: element_dtype must be the list's {dtypes.named(self.dtype)}, got {dtype}."
            )

    def check_length(self, op: str, length: int) -> None:
        if length > (MOST_ELEMENTS if self.cap is None else self.cap):
            limit = (
                f"the limit of {MOST_ELEMENTS:,}" if self.cap is None else f"max_num_elements={self.cap:,}"
            )
            raise ValueError(f"{op}: the list would have {length:,} elements, more than {limit}.")

    def joined(self, op: str, name: str, other: "Spec") -> "Spec":
        """This spec, for a list that also holds the elements of ``other``."""
        if other.dtype != self.dtype:
            raise TypeError(
                f"{op}: {name} must hold {dtypes.named(self.dtype)}, got {dtypes.named(other.dtype)}."
            )
        if other.backend is None or (other.backend, other.device) == (self.backend, self.device):
            return self
        if self.backend not in (None, other.backend) or None not in (self.device, other.device):
            places = [f"{spec.library.noun} on {spec.device or 'its device'}" for spec in (self, other)]
            raise TypeError(f"{op}: each element of {name} must be {places[0]}, got {places[1]}.")
        return self.placed(other.backend, other.device or self.device)

    def zeros(self, op: str, shape: Shape, *leading: int) -> Any:
        """What unset elements read as."""
        if shape is None or -1 in shape:
            raise ValueError(f"{op}: the element shape must be known here, got {shape}. Pass element_shape.")
        self.check_holds_arrays(op)
        return self.library.zeros((*leading, *shape), self.dtype, self.device)

    def check_holds_arrays(self, op: str) -> None:
        if self.is_nested:
            raise TypeError(f"{op}: this needs a list of arrays, got a list of lists.")
