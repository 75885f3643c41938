"""Where a TensorList keeps its elements. A store never changes: a write returns a new one."""

from collections.abc import Iterable, Sequence
from itertools import chain
from types import NoneType
from typing import Any

from longtail.ops.backends.base import Backend

_BITS = 6
_WIDTH = 1 << _BITS

Node = tuple[Any, ...]


class Elements:
    """Separate arrays, None where unset, at the leaves of a tree of tuples that is 64 wide.

    A write copies the few tuples on the way to its elements and shares all others with the older list.
    So it takes about the same time at any length, and needs neither a lock nor a count of owners.
    """

    __slots__ = ("length", "may_have_unset", "root", "shift")

    def __init__(
        self, root: Node = (), shift: int = 0, length: int = 0, may_have_unset: bool = False
    ) -> None:
        self.root, self.shift, self.length, self.may_have_unset = root, shift, length, may_have_unset

    def known(self, op: str) -> "Elements":
        return self

    def item(self, index: int) -> Any:
        node = self.root
        for shift in range(self.shift, 0, -_BITS):
            node = node[(index >> shift) % _WIDTH]
        return node[index % _WIDTH]

    def items(self) -> Node:
        nodes = self.root
        for _ in range(0, self.shift, _BITS):
            nodes = tuple(chain.from_iterable(nodes))
        return nodes

    def written(self, start: int, items: Node, may_have_unset: bool = False) -> "Elements":
        """With ``items`` from ``start`` on. A gap before them is unset."""
        if start > self.length:
            start, items, may_have_unset = self.length, (None,) * (start - self.length) + items, True
        if not items:
            return self
        root, shift, end = self.root, self.shift, start + len(items)
        while end > _WIDTH << shift:
            root, shift = (root,), shift + _BITS
        root = _write(root, shift, start, items)
        return Elements(root, shift, max(self.length, end), self.may_have_unset or may_have_unset)

    def cut(self, length: int) -> "Elements":
        return Elements(_cut(self.root, self.shift, length), self.shift, length, self.may_have_unset)


def _write(node: Node, shift: int, start: int, items: Node) -> Node:
    if shift:
        children, first = [], start >> shift
        for child in range(first, ((start + len(items) - 1) >> shift) + 1):
            before = start - (child << shift)
            own = items[max(-before, 0) : (1 << shift) - before]
            children.append(
                _write(node[child] if child < len(node) else (), shift - _BITS, max(before, 0), own)
            )
        start, items = first, tuple(children)
    return node[:start] + items + node[start + len(items) :]


def _cut(node: Node, shift: int, length: int) -> Node:
    whole, rest = divmod(length, 1 << shift)
    return (*node[:whole], _cut(node[whole], shift - _BITS, rest)) if rest else node[:whole]


class Rows:
    """The rows of one array, which is split only when an element is written."""

    __slots__ = ("_backend", "_split", "array", "length")
    may_have_unset = False

    def __init__(self, backend: Backend, array: Any) -> None:
        self._backend, self.array, self.length = backend, array, array.shape[0]
        self._split: Elements | None = None

    def known(self, op: str) -> "Rows":
        return self

    def item(self, index: int) -> Any:
        return self.array[index, ...]

    def items(self) -> Node:
        return self._elements().items()

    def written(self, start: int, items: Node, may_have_unset: bool = False) -> Elements:
        return self._elements().written(start, items, may_have_unset)

    def cut(self, length: int) -> Elements:
        return self._elements().cut(length)

    def _elements(self) -> Elements:
        split = self._split
        if split is None:
            items = self._backend.unstack(self.array) if self.length else ()
            split = elements_of(items)
            if not (items and self._backend.is_traced(items[0])):  # Those must not outlive their trace.
                self._split = split
        return split


def has_unset(store: Elements | Rows, items: Sequence[Any]) -> bool:
    """Whether any of these items of the store is."""
    return store.may_have_unset and NoneType in map(type, items)  # `None in items` would compare arrays.


def elements_of(items: Iterable[Any]) -> Elements:
    own = tuple(items)
    return Elements().written(0, own, NoneType in map(type, own))


def rows_of(backend: Backend, kept: Any) -> Elements | Rows:
    return Rows(backend, kept) if backend.keeps_whole(kept) else elements_of(backend.unstack(kept))
