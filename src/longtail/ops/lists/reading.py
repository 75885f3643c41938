"""Making one array of a list's elements, of which some may be unset."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from longtail.ops.dtypes import INT64
from longtail.ops.lists.spec import Shape, Spec, is_full, merged
from longtail.ops.lists.stores import has_unset


def common_shape(op: str, spec: Spec, shape: Shape, items: Sequence[Any]) -> Shape:
    if not is_full(spec.shape) and not spec.is_nested:
        for own in {item.shape: None for item in items if item is not None}:
            shape = merged(op, "each element", shape, own)
    return shape


def stacked(op: str, spec: Spec, shape: Shape, store: Any, items: Sequence[Any]) -> Any:
    spec.check_holds_arrays(op)
    shape = common_shape(op, spec, shape, items)
    if items and not has_unset(store, items):
        return spec.library.stack(items)
    if all(item is None for item in items):
        return spec.zeros(op, shape, len(items))
    zeros = spec.zeros(op, shape)
    return spec.library.stack([zeros if item is None else item for item in items])


def concatenated(
    op: str, spec: Spec, shape: Shape, items: Sequence[Any], leading_dims: tuple[int, ...]
) -> tuple[Any, Any]:
    spec.check_holds_arrays(op)
    shapes = {item.shape: None for item in items if item is not None}
    if shape == () or () in shapes:
        raise ValueError(f"{op}: elements must have an axis to be joined on, got scalars. Use stack.")
    rest, firsts = shape and shape[1:], {own[0] for own in shapes}
    for own in shapes:
        merged(op, "each element", shape, own)
        rest = merged(op, "each element after its first axis", rest, own[1:])
    common = firsts.pop() if len(firsts) == 1 else shape[0] if shape else -1
    blocks = list(items)
    for i in [i for i, item in enumerate(items) if item is None]:
        length = leading_dims[i] if i < len(leading_dims) else common
        if length < 0:
            raise ValueError(f"{op}: element {i} is unset and its length is not known. Pass leading_dims.")
        blocks[i] = spec.zeros(op, rest, length)
    joined = spec.library.concatenate(blocks) if blocks else spec.zeros(op, rest, 0)
    lengths = np.array([block.shape[0] for block in blocks], INT64)
    return joined, spec.library.upload(op, "lengths", lengths, spec.device)
