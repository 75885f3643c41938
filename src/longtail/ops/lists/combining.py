"""Ops on several TensorLists. A batch of lists is a NumPy array of objects, or nested Python lists."""

from collections.abc import Callable
from typing import Any

import numpy as np

from longtail.ops.backends.base import Backend, describe
from longtail.ops.checks import wrong_shape
from longtail.ops.lists.spec import Spec, is_full, merged
from longtail.ops.lists.stores import Elements, elements_of, rows_of
from longtail.ops.lists.tensor_list import TensorList, made
from longtail.ops.registry import check_kernel, select

Add = Callable[[list[Any]], Any]


def concat_lists(input_a: Any, input_b: Any, element_dtype: Any = None) -> Any:
    """The elements of ``input_a`` and then those of ``input_b``: two lists, or two batches of one shape.

    The declared element shapes must be identical. The time depends on ``input_b``'s length alone.

    >>> a, b = TensorList.from_tensor(np.array([1, 2])), TensorList.from_tensor(np.array([3]))
    >>> concat_lists(a, b).stack().tolist()
    [1, 2, 3]
    >>> [len(joined) for joined in concat_lists([a, b], [a, b])]
    [4, 2]
    """
    op = "concat_lists"
    if type(input_a) is TensorList and type(input_b) is TensorList:
        return _joined(op, input_a, input_b, element_dtype)
    first, second = _batch(op, "input_a", input_a), _batch(op, "input_b", input_b)
    if first.shape != second.shape:
        raise wrong_shape(op, "input_b", second, first.shape)
    joined = [_joined(op, a, b, element_dtype) for a, b in zip(first.flat, second.flat, strict=True)]
    return np.fromiter(joined, object, len(joined)).reshape(first.shape)


def _joined(op: str, first: TensorList, second: TensorList, dtype: Any) -> TensorList:
    first.spec.check_dtype(op, dtype)
    spec = first.spec.joined(op, "input_b", second.spec)
    if spec.shape != second.spec.shape:
        raise ValueError(
            f"{op}: input_b must declare the element shape {spec.shape}, got {second.spec.shape}."
        )
    head, tail = first.store.known(op), second.store.known(op)
    if head is None or tail is None:
        return first.buffer(op).extended(op, second.buffer(op)).as_list()
    spec.check_length(op, head.length + tail.length)
    return made(spec, head.written(head.length, tail.items(spec.library), tail.may_have_unset))


def push_back_batch(input_handles: Any, tensor: Any) -> np.ndarray:
    """Push row ``i`` of ``tensor`` onto list ``i`` of a vector of lists.

    >>> empty = TensorList.empty((), np.int64)
    >>> [pushed.stack().tolist() for pushed in push_back_batch([empty, empty], np.array([4, 5]))]
    [[4], [5]]
    """
    op = "push_back_batch"
    lists = _batch(op, "input_handles", input_handles)
    if lists.ndim != 1:
        raise wrong_shape(op, "input_handles", lists, "be a vector of lists")
    if not isinstance(tensor, list | tuple):
        backend, tensor, _, _ = select(op, "tensor", tensor, "TensorList")
        if not tensor.ndim:
            raise wrong_shape(op, "tensor", tensor, "have a row for each list")
        tensor = backend.unstack(tensor) if tensor.shape[0] else ()
    if len(tensor) != len(lists):
        raise ValueError(
            f"{op}: tensor must have a row for each of the {len(lists):,} lists, got {len(tensor):,}."
        )
    return np.fromiter(
        (each.pushed(op, row) for each, row in zip(lists, tensor, strict=True)), object, len(lists)
    )


def _batch(op: str, name: str, lists: Any) -> np.ndarray:
    is_batch = isinstance(lists, TensorList | list | tuple | np.ndarray)
    batch = np.asarray(lists, object) if is_batch else np.fromiter([lists], object)
    for each in batch.flat:
        if not isinstance(each, TensorList):
            raise TypeError(f"{op}: {name} must be a TensorList or a batch of them, got {describe(each)}.")
    return batch


def add_lists(lists: list[Any], add_n: Add) -> TensorList:
    """``add_n`` on lists. An element that is unset in all of them stays unset."""
    op, spec, stores, are_full = "add_n", lists[0].spec, [], True
    for i, each in enumerate(lists):
        if type(each) is not TensorList:
            raise TypeError(f"{op}: inputs[{i}] must be a TensorList like the others, got {describe(each)}.")
        if each.spec is not spec and each.spec != spec:
            shape = merged(op, f"inputs[{i}]", spec.shape, each.spec.shape)
            spec = spec.joined(op, f"inputs[{i}]", each.spec).shaped(shape)
        stores.append(each.store.known(op))
        are_full &= is_full(each.spec.shape)
    backend, is_nested = spec.library, spec.is_nested
    if (is_nested or backend.name == "jax") and any(map(_is_traced, lists)):
        return lists[0].buffer(op).added([each.buffer(op) for each in lists[1:]], add_n).as_list()
    spec, length = spec if spec.cap is None else spec.capped(None), stores[0].length
    for i, store in enumerate(stores):
        if store.length != length:
            raise ValueError(f"{op}: inputs[{i}] must have {length:,} elements, got {store.length:,}.")
    if not is_nested:
        check_kernel(op, "inputs[0]", backend, spec.dtype)
        if length and are_full and (total := _sum_of_whole(backend, stores, add_n)) is not None:
            return made(spec, rows_of(backend, backend.keep(total, is_new=True)))
    columns = [store.items(backend) for store in stores]
    return made(spec, elements_of(_sum_of_set(spec, terms, add_n) for terms in zip(*columns, strict=True)))


def _sum_of_whole(backend: Backend, stores: list[Elements], add_n: Add) -> Any:
    """The stacked sum in one call, or None if an element is unset."""
    if not stores[0].is_written and not any(store.is_written for store in stores):
        return add_n([store.whole() for store in stores])
    columns = []
    for store in stores:
        columns.append(store.items(backend))
        if store.has_unset(columns[-1]):
            return None
    return backend.add_stacked(columns, add_n)


def _sum_of_set(spec: Spec, terms: tuple[Any, ...], add_n: Add) -> Any:
    present = [term for term in terms if term is not None]
    if not present or spec.is_nested:
        return add_n(present) if present else None
    for term in present:
        merged(
            "add_n", "each element", merged("add_n", "each element", spec.shape, present[0].shape), term.shape
        )
    return spec.library.keep(add_n(present), is_new=True)


def _is_traced(tensor_list: TensorList) -> bool:
    spec, store = tensor_list.spec, tensor_list.store.known("add_n")
    if store is None:
        return True
    if spec.is_nested:
        return any(_is_traced(item) for item in store.items(spec.library) if item is not None)
    return store.is_traced(spec.library)
