"""``TensorList``: the contract of each op on one list."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from longtail.ops import dtypes
from longtail.ops.backends.base import describe
from longtail.ops.checks import check_inside, flag, is_traced, whole, wholes, wrong_shape
from longtail.ops.lists import reading
from longtail.ops.lists.spec import MOST_ELEMENTS, AnyList, Shape, Spec, is_full, merged
from longtail.ops.lists.stores import Elements, elements_of, rows_of, unset
from longtail.ops.registry import backend_of, load, select

_ROWS: Any = "that of the rows"


class TensorList(AnyList):
    """An immutable list of arrays of one dtype. Each write returns a new list, and leaves the old one.

    ``element_shape`` may leave sizes (-1) or the rank (None) open, and then elements may differ. An element
    may be unset (None), and reads as zeros. Indices do not count from the end.

    >>> empty = TensorList.empty((2,), np.float32)
    >>> two = empty.push_back([1, 2]).push_back([3, 4])
    >>> two.set_item(0, [9, 9]).resize(3).stack().tolist()
    [[9.0, 9.0], [3.0, 4.0], [0.0, 0.0]]
    >>> len(empty), two[0].tolist()
    (0, [1.0, 2.0])

    To JAX a list is a pytree: a buffer of ``max_num_elements`` rows, or as many as the list is long, and a
    position. Where that position is traced, ``stack`` and ``concat`` give the whole buffer.
    """

    __slots__ = ("spec", "store")
    spec: Spec
    store: Any

    def __init__(
        self,
        elements: Iterable[Any] = (),
        element_shape: Any = None,
        element_dtype: Any = None,
        *,
        max_num_elements: int | None = None,
        device: Any = None,
    ) -> None:
        op = "TensorList"
        if not isinstance(elements, Iterable):
            raise TypeError(f"{op}: elements must be a list of arrays, got {describe(elements)}.")
        items = list(elements)
        if element_dtype is None:
            first = next((item for item in items if item is not None), None)
            if first is None:
                raise TypeError(f"{op}: element_dtype is needed when no element is set, got None.")
            element_dtype = TensorList if isinstance(first, TensorList) else select(op, "elements", first)[2]
        spec = Spec.declared(op, element_shape, element_dtype, max_num_elements, device)
        spec.check_length(op, len(items))
        for i, item in enumerate(items):
            if item is not None:
                spec, items[i] = spec.admit(op, f"elements[{i}]", item)
        self.spec, self.store = spec, elements_of(items)

    @staticmethod
    def empty(
        element_shape: Any, element_dtype: Any, max_num_elements: int | None = None, *, device: Any = None
    ) -> "TensorList":
        """A list without elements. A list that grows inside a JAX loop needs ``max_num_elements``."""
        return made(
            Spec.declared("TensorList.empty", element_shape, element_dtype, max_num_elements, device),
            Elements(),
        )

    @staticmethod
    def reserve(
        element_shape: Any, element_dtype: Any, num_elements: int, *, device: Any = None
    ) -> "TensorList":
        """A list of unset elements."""
        op = "TensorList.reserve"
        store = unset(whole(op, "num_elements", num_elements, 0, MOST_ELEMENTS))
        return made(Spec.declared(op, element_shape, element_dtype, None, device), store)

    @staticmethod
    def from_tensor(
        tensor: Any, element_shape: Any = _ROWS, *, max_num_elements: int | None = None
    ) -> "TensorList":
        """A list of the rows of ``tensor``."""
        op = "TensorList.from_tensor"
        spec, kept = _spec_of_rows(op, tensor, element_shape, max_num_elements)
        spec.check_length(op, kept.shape[0])
        return made(spec, rows_of(spec.library, kept))

    @staticmethod
    def from_scatter(
        tensor: Any, indices: Any, element_shape: Any = _ROWS, *, num_elements: int | None = None
    ) -> "TensorList":
        """A list with ``tensor[i]`` at ``indices[i]``, and the rest unset. Of repeats the last stays."""
        op = "TensorList.from_scatter"
        spec, kept = _spec_of_rows(op, tensor, element_shape, None)
        length = whole(op, "num_elements", -1 if num_elements is None else num_elements, -1, MOST_ELEMENTS)
        if length < 0 and is_traced(indices):
            raise TypeError(f"{op}: num_elements is needed when indices are traced, got None.")
        blank = made(spec, unset(max(length, 0)))
        return blank._scattered(op, spec if length < 0 else spec.capped(length), kept, indices)

    @staticmethod
    def from_split(tensor: Any, lengths: Any, element_shape: Any = _ROWS) -> "TensorList":
        """A list of consecutive blocks of ``tensor``'s rows."""
        op = "TensorList.from_split"
        lengths = wholes(op, "lengths", lengths)
        spec, kept = _spec_of_rows(op, tensor, None, None)
        loose = (-1, *kept.shape[1:])
        spec = spec.shaped(
            loose if element_shape is _ROWS else Spec.declared(op, element_shape, spec.dtype).shape
        )
        for shape in {loose, *((length, *loose[1:]) for length in lengths)}:
            merged(op, "each block", spec.shape, shape)
        if sum(lengths) != kept.shape[0]:
            raise ValueError(
                f"{op}: lengths must add up to the {kept.shape[0]:,} rows, got {sum(lengths):,}."
            )
        return made(spec, elements_of(spec.library.split(kept, lengths) if lengths else ()))

    @property
    def element_shape(self) -> Shape:
        """The declared shape. Writes never refine it."""
        return self.spec.shape

    @property
    def element_dtype(self) -> Any:
        """A NumPy dtype on every backend; ``object`` for strings, and ``TensorList`` for lists."""
        return self.spec.dtype

    @property
    def max_num_elements(self) -> int | None:
        return self.spec.cap

    @property
    def length(self) -> Any:
        """``len``, which also works where the length is traced. There it is negative after a failed write."""
        store = self.store.known("TensorList.length")
        return self.store.position if store is None else store.length

    def __len__(self) -> int:
        return self.known("len").length

    def elements(self) -> list[Any]:
        """The elements, with None for each that is unset."""
        items = self.known("TensorList.elements").items(self.spec.library)
        return [item if item is None else self._lent(item) for item in items]

    def __iter__(self) -> Iterator[Any]:
        shape = None
        for i, item in enumerate(self.elements()):
            if item is None:  # The shape is worked out once, as that may take a look at every element.
                item = self.get_item(i, shape)
                shape = item.shape
            yield item

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        """A list is a scalar to NumPy, so that ``np.array([a, b])`` is a batch of two lists."""
        if dtype is not None and np.dtype(dtype) != object:
            raise TypeError("A TensorList is not an array of numbers. Use its stack method.")
        batch = np.empty(1, object)
        batch[0] = self
        return batch.reshape(())

    def __repr__(self) -> str:
        spec, length = self.spec, self.store.length
        cap = "" if spec.cap is None else f", at most {spec.cap:,}"
        return f"TensorList({length} of {dtypes.named(spec.dtype)} in shape {spec.shape}{cap})"

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild = functools.partial(TensorList, max_num_elements=self.spec.cap)
        return rebuild, (self.known("pickle").items(self.spec.library), self.spec.shape, self.spec.dtype)

    def push_back(self, tensor: Any) -> "TensorList":
        return self.pushed("TensorList.push_back", tensor)

    def pop_back(self, element_shape: Any = None, *, element_dtype: Any = None) -> tuple["TensorList", Any]:
        """The list without its last element, and that element."""
        op = "TensorList.pop_back"
        shape, store = self.spec.shape_to_read(op, element_shape, element_dtype), self.store.known(op)
        if store is None:
            rest, last = self.store.popped(op)
            return made(self.spec, rest), last
        if not store.length:
            raise ValueError(f"{op}: the list must have an element, got an empty one.")
        return made(self.spec, store.cut(store.length - 1)), self._read(
            op, store.item(store.length - 1), shape
        )

    def get_item(self, index: Any, element_shape: Any = None, *, element_dtype: Any = None) -> Any:
        """An element. One that is unset may take its shape from those that are set."""
        op = "TensorList.get_item"
        shape, store = self.spec.shape_to_read(op, element_shape, element_dtype), self.store.known(op)
        if store is None or (type(index) is not int and is_traced(index)):
            return self.buffer(op).taken(op, "index", index, 0)
        item = store.item(_index(op, index, store.length))
        if item is None and not is_full(shape):
            shape = reading.common_shape(op, self.spec, shape, store.runs())
        return self._read(op, item, shape)

    __getitem__ = get_item

    def set_item(self, index: Any, item: Any, *, resize_if_index_out_of_bounds: bool = False) -> "TensorList":
        op = "TensorList.set_item"
        grows = flag(op, "resize_if_index_out_of_bounds", resize_if_index_out_of_bounds)
        spec, kept = self.spec.admit(op, "item", item)
        store = self.store.known(op)
        if store is None or (type(index) is not int and is_traced(index)):
            return self.buffer(op, kept.shape).set(op, index, kept, grows).as_list()
        index = whole(op, "index", index) if grows else _index(op, index, store.length)
        spec.check_length(op, index + 1)
        return made(spec, store.written(index, (kept,)))

    def resize(self, size: Any) -> "TensorList":
        """The list cut to ``size``, or padded with unset elements."""
        op = "TensorList.resize"
        if not is_traced(size):
            size = whole(op, "size", size)
            self.spec.check_length(op, size)
        store = self.store.known(op)
        if store is None or is_traced(size):
            return self.buffer(op).resized(op, size).as_list()
        return made(self.spec, store.cut(size) if size < store.length else store.written(size, ()))

    def scatter(self, tensor: Any, indices: Any) -> "TensorList":
        """The list with ``tensor[i]`` at ``indices[i]``, grown if need be. Of repeats the last stays."""
        op = "TensorList.scatter"
        return self._scattered(op, *self.spec.admit(op, "tensor", tensor, as_rows=True), indices)

    def zeros_like(self) -> "TensorList":
        """The list with zeros for each element that is set."""
        op, spec = "TensorList.zeros_like", self.spec
        store = self.store.known(op)
        if store is None:
            return made(spec, self.store.zeroed())
        if (rows := store.whole()) is not None:
            return made(
                spec, rows_of(spec.library, spec.library.keep(spec.zeros(op, rows.shape), is_new=True))
            )
        zeros = functools.cache(lambda shape: spec.library.keep(spec.zeros(op, shape), is_new=True))
        items = (
            x if x is None else x.zeros_like() if spec.is_nested else zeros(x.shape)
            for x in store.items(spec.library)
        )
        return made(spec, elements_of(items))

    def stack(
        self, element_shape: Any = None, *, num_elements: int | None = None, element_dtype: Any = None
    ) -> Any:
        """The elements as the rows of one array. ``num_elements``, if given, must be the length."""
        op = "TensorList.stack"
        shape, store = self.spec.shape_to_read(op, element_shape, element_dtype), self.store.known(op)
        count = -1 if num_elements is None else whole(op, "num_elements", num_elements, -1)
        if store is None:
            return self.store.stacked(op, count)
        if count not in (-1, store.length):
            raise ValueError(
                f"{op}: num_elements must be the list's length, {store.length:,}, got {count:,}."
            )
        return reading.stacked(op, self.spec, shape, store, store.runs())

    def gather(self, indices: Any, element_shape: Any = None, *, element_dtype: Any = None) -> Any:
        """The chosen elements as the rows of one array."""
        op, spec = "TensorList.gather", self.spec
        shape, store = spec.shape_to_read(op, element_shape, element_dtype), self.store.known(op)
        if store is None or is_traced(indices):
            return self.buffer(op).taken(op, "indices", indices, 1)
        chosen = _indices(op, indices, store.length, "the length of the list")
        if len(chosen) and (rows := store.whole()) is not None:
            reading.common_shape(op, spec, shape, [rows])
            return spec.library.take(rows, spec.library.upload(op, "indices", chosen, spec.device))
        pick = store.item if 8 * len(chosen) < store.length else store.items(spec.library).__getitem__
        return reading.stacked(op, spec, shape, store, [tuple(map(pick, chosen.tolist()))])

    def concat(
        self, element_shape: Any = None, *, leading_dims: Any = (), element_dtype: Any = None
    ) -> tuple[Any, Any]:
        """The elements joined on their first axis, and their lengths on it.

        An unset element is as long as ``leading_dims`` says, or else as all the others.
        """
        op = "TensorList.concat"
        shape, store = self.spec.shape_to_read(op, element_shape, element_dtype), self.store.known(op)
        leading_dims = wholes(op, "leading_dims", leading_dims)
        if store is None:
            return self.store.concatenated(op)
        return reading.concatenated(op, self.spec, shape, store, leading_dims)

    # What follows serves the ops on several lists, and JAX.

    def pushed(self, op: str, tensor: Any) -> "TensorList":
        spec, kept = self.spec.admit(op, "tensor", tensor)
        store = self.store.known(op)
        if store is None:
            return made(spec, self.store.pushed(op, kept))
        spec.check_length(op, store.length + 1)
        return made(spec, store.written(store.length, (kept,)))

    def known(self, op: str) -> Any:
        """The store, for an op that must know the length."""
        store = self.store.known(op)
        if store is None:
            raise TypeError(
                f"{op}: this needs a list whose length is known, got one that is traced. Use .length."
            )
        return store

    def buffer(self, op: str, shape: Shape = None) -> Any:
        """The list as XLA holds it. ``shape`` is that of an element about to be written."""
        from longtail.ops.backends.jax.lists import buffer_of

        return buffer_of(op, self, shape)

    def _scattered(self, op: str, spec: Spec, kept: Any, indices: Any) -> "TensorList":
        store = self.store.known(op)
        if store is None or is_traced(indices):
            return self.buffer(op, kept.shape[1:]).scattered(op, indices, kept).as_list()
        chosen = _indices(
            op, indices, MOST_ELEMENTS if spec.cap is None else spec.cap, "the most elements allowed"
        )
        if len(chosen) != kept.shape[0]:
            raise wrong_shape(op, "indices", chosen, f"have one index for each of the {kept.shape[0]:,} rows")
        writes = zip(chosen.tolist(), spec.library.unstack(kept) if len(chosen) else (), strict=True)
        if 32 * len(chosen) < store.length:
            for index, row in writes:
                store = store.written(index, (row,))
        else:
            items = [*store.items(spec.library), *[None] * (chosen.max(initial=-1) + 1 - store.length)]
            for index, row in writes:
                items[index] = row
            store = elements_of(items)
        return made(spec.capped(self.spec.cap), store)

    def _read(self, op: str, item: Any, shape: Shape) -> Any:
        if item is None:
            return self.spec.zeros(op, shape)
        if shape is not self.spec.shape:
            reading.common_shape(op, self.spec, shape, [(item,)])
        return self._lent(item)

    def _lent(self, item: Any) -> Any:
        return item if self.spec.backend is None else self.spec.backend.lend(item)


def made(spec: Spec, store: Any) -> TensorList:
    result = object.__new__(TensorList)
    result.spec, result.store = spec, store
    return result


def _spec_of_rows(op: str, tensor: Any, shape: Any, cap: int | None) -> tuple[Spec, Any]:
    _, tensor, dtype, _ = select(op, "tensor", tensor, "TensorList")
    spec = Spec.declared(op, tuple(tensor.shape[1:]) if shape is _ROWS else shape, dtype, cap)
    return spec.admit(op, "tensor", tensor, as_rows=True)


def _index(op: str, index: Any, length: int) -> int:
    if type(index) is not int:
        index = whole(op, "index", index, -(2**63), 2**64)
    if not 0 <= index < length:
        raise ValueError(
            f"{op}: index must be at least 0 and below the list's length, {length:,}, got {index:,}."
        )
    return index


def _indices(op: str, indices: Any, limit: int, of: str) -> np.ndarray:
    backend = backend_of(indices)
    chosen = load("numpy").indices(op, "indices", backend.host(indices) if backend else indices, None)
    if chosen.ndim != 1:
        raise wrong_shape(op, "indices", chosen, "be a vector")
    if len(chosen) and not (chosen.min() >= 0 and chosen.max() < limit):
        check_inside(op, "indices", chosen, limit, of)
    return chosen
