"""Making one array of a list's elements, of which some may be unset."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from longtail.ops.dtypes import INT64
from longtail.ops.lists.spec import Shape, Spec, is_full, merged
from longtail.ops.lists.stores import Elements


def common_shape(op: str, spec: Spec, shape: Shape, runs: Sequence[Any]) -> Shape:
    """``shape``, with all that these runs of elements add to it."""
    for run in () if is_full(spec.shape) or spec.is_nested else runs:
        for own in (
            {item.shape: 0 for item in run if item is not None} if type(run) is tuple else [run.shape[1:]]
        ):
            shape = merged(op, "each element", shape, own)
    return shape


def stacked(op: str, spec: Spec, shape: Shape, store: Elements, runs: Sequence[Any]) -> Any:
    spec.check_holds_arrays(op)
    shape = common_shape(op, spec, shape, runs)
    if len(runs) == 1:
        run = runs[0]
        return _stacked_items(op, spec, shape, store, run) if type(run) is tuple else spec.library.lend(run)
    return spec.library.concatenate(
        [_stacked_items(op, spec, shape, store, run) if type(run) is tuple else run for run in runs]
    )


def _stacked_items(op: str, spec: Spec, shape: Shape, store: Elements, items: Sequence[Any]) -> Any:
    if items and not store.has_unset(items):
        return spec.library.stack(items)
    if all(item is None for item in items):
        return spec.zeros(op, shape, len(items))
    zeros = spec.zeros(op, shape)
    return spec.library.stack([zeros if item is None else item for item in items])


def concatenated(
    op: str, spec: Spec, shape: Shape, store: Elements, leading_dims: tuple[int, ...]
) -> tuple[Any, Any]:
    spec.check_holds_arrays(op)
    whole = store.whole()
    items = store.items(spec.library) if whole is None else [whole[0, ...]]
    shapes = {item.shape: None for item in items if item is not None}
    if shape == () or () in shapes:
        raise ValueError(f"{op}: elements must have an axis to be joined on, got scalars. Use stack.")
    rest, firsts = shape and shape[1:], {own[0] for own in shapes}
    for own in shapes:
        merged(op, "each element", shape, own)
        rest = merged(op, "each element after its first axis", rest, own[1:])
    common = firsts.pop() if len(firsts) == 1 else shape[0] if shape else -1
    if whole is not None:
        joined = spec.library.lend(whole).reshape(store.length * common, *whole.shape[2:])
        return joined, spec.library.upload(op, "lengths", np.full(store.length, common, INT64), spec.device)
    blocks = list(items)
    for i in [i for i, item in enumerate(items) if item is None]:
        length = leading_dims[i] if i < len(leading_dims) else common
        if length < 0:
            raise ValueError(f"{op}: element {i} is unset and its length is not known. Pass leading_dims.")
        blocks[i] = spec.zeros(op, rest, length)
        merged(op, f"leading_dims[{i}]", shape, blocks[i].shape)
    joined = spec.library.concatenate(blocks) if blocks else spec.zeros(op, rest, 0)
    lengths = np.array([block.shape[0] for block in blocks], INT64)
    return joined, spec.library.upload(op, "lengths", lengths, spec.device)
