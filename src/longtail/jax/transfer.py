"""Moving rows from a table to JAX, and their gradients back. Ids stay on the host, in all 64 bits."""

import dataclasses
import weakref
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from longtail.jax.pooling import BagPlaces
from longtail.table import Table
from longtail.table.arguments import as_bags, as_ids
from longtail.table.arrays import occurrences
from longtail.table.distinct import distinct
from longtail.table.pending import Pending, apply_together

_SMALLEST = 64
# The padded lengths so far, for each table and each shape of batch.
_lengths: "weakref.WeakKeyDictionary[Table, dict[Any, int]]" = weakref.WeakKeyDictionary()
_MOST_SHAPES = 1024


class Bags(NamedTuple):
    """Ragged ids: bag ``b`` is ``ids[offsets[b]:offsets[b + 1]]``."""

    ids: ArrayLike
    offsets: ArrayLike
    weights: ArrayLike | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Pulled:
    """``rows`` and ``places`` go into ``jit``. The rest stays here, for ``push``."""

    rows: jax.Array  # One for each of `ids`, and then zeros.
    places: Any  # Where each id's row is, in the structure of the ids that were passed.
    ids: np.ndarray  # The distinct ones.
    table: Table
    repeats: np.ndarray | None  # How often each occurs, if the table counts that.


def pull(table: Table, ids: Any, *, padding_id: int | None = None) -> Pulled:
    """Read the distinct rows of an array of ids, of ``Bags``, or of a dict or tuple of those.

    >>> import longtail as lt
    >>> pulled = pull(lt.Table(dim=8), {"item": [7, 2**63 - 1], "seen": [[7, 0], [0, 0]]}, padding_id=0)
    >>> pulled.places["item"].tolist(), pulled.places["seen"].tolist()
    ([0, 1], [[0, -1], [-1, -1]])
    """
    if not isinstance(table, Table):
        raise TypeError(f"pull takes a longtail.Table and then ids, got {type(table).__name__}.")
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(ids, lambda x: isinstance(x, list))):
        raise TypeError("pull runs outside jit. Pass its rows and places in, and pool them there.")
    leaves, structure = jax.tree.flatten(ids, lambda each: isinstance(each, Bags | list))
    checked: list[Any] = [
        as_bags(*each, "sum") if isinstance(each, Bags) else (as_ids(each),) for each in leaves
    ]
    padding = as_ids([] if padding_id is None else [padding_id])
    keys, numbers = distinct(padding, *(each[0].ravel() for each in checked))
    repeats = occurrences(numbers, len(keys)) if table.store.policies.counting else None
    keys, numbers = keys[len(padding) :], numbers[len(padding) :].view(np.int32) - np.int32(len(padding))
    shapes = structure, *(len(each[1]) if each[1:] else each[0].shape for each in checked)

    places = []
    for i, (leaf, (own, *ragged)) in enumerate(zip(leaves, checked, strict=True)):
        found, numbers = numbers[: own.size].reshape(own.shape), numbers[own.size :]
        if ragged:
            weights = None if leaf.weights is None else ragged[1]
            found = _bag_places(found, ragged[0], weights, _length(table, (shapes, i), len(own)))
        places.append(found)
    with table.store.arrays() as arrays:
        rows = arrays.empty_rows(_length(table, shapes, len(keys)), table.dim)
        table.read_into(keys, rows[: len(keys)])
        rows[len(keys) :] = 0
        if arrays.gpu:
            from longtail.kernels.cuda.callers import as_array

            rows = as_array("jax", rows)
    moved = jax.device_put((rows, jax.tree.unflatten(structure, places)))
    return Pulled(moved[0], moved[1], keys, table, None if repeats is None else repeats[len(padding) :])


def _length(table: Table, shapes: Any, needed: int) -> int:
    """A length with room to spare, which is kept while it is enough. Each new one costs a compilation."""
    known = _lengths.setdefault(table, {})
    if needed > known.get(shapes, -1):
        if len(known) >= _MOST_SHAPES:
            known.clear()
        roomy = max(needed + needed // 4, 2 * known.get(shapes, 0), _SMALLEST)
        step = 1 << (roomy.bit_length() - 3)
        known[shapes] = -(-roomy // step) * step
    return known[shapes]


def _bag_places(places: np.ndarray, offsets: np.ndarray, weights: np.ndarray | None, length: int) -> Any:
    spare, count = length - len(places), len(offsets) - 1
    bags = np.repeat(np.arange(count + 1, dtype=np.int32), np.diff(offsets, append=length))
    padded: Any = [np.pad(places, (0, spare), constant_values=-1), bags]
    return BagPlaces(*padded, None if weights is None else np.pad(weights, (0, spare)), count)  # type: ignore[call-arg]


def push(pulled: Any, grads: Any) -> None:
    """Take one optimizer step on each table, given the gradients of the ``rows`` that were pulled.

    Both may be lists or dicts alike, for several tables or batches. An id's gradients are summed first,
    and if any is refused, no table changes.
    """
    pendings: dict[Table, Pending] = {}

    def add(each: Any, grad: Any) -> None:
        if not isinstance(each, Pulled):
            raise TypeError(f"push takes what pull returned and then gradients, got {type(each).__name__}.")
        if isinstance(grad, jax.core.Tracer):
            raise TypeError("push runs outside jit. Return the gradients of the rows, and push them there.")
        with each.table.store.arrays(grad) as arrays:
            rows = arrays.floats("grads", grad, each.rows.shape)[: len(each.ids)]
            pendings.setdefault(each.table, Pending(each.table)).add(each.ids, rows, repeats=each.repeats)

    jax.tree.map(add, pulled, grads)
    apply_together(pendings.values())
