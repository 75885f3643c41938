"""Where a TensorList keeps its elements. A store never changes: a write returns a new one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from types import NoneType
from typing import Any

from longtail.ops.backends.base import Backend

_BITS = 6
_WIDTH = 1 << _BITS
_ROW = object()  # Stands for the row of the base that has the same index.

Node = tuple[Any, ...]


@dataclass(slots=True, eq=False)
class Elements:
    """Arrays, None where unset, at the leaves of a tree of tuples that is 64 wide.

    A write copies the few tuples on the way to its elements and shares all others with the older list.
    So it takes about the same time at any length, and needs neither a lock nor a count of owners.

    A list that began as the rows of one array keeps that as its ``base``, and never splits it.
    """

    root: Node = ()
    shift: int = 0
    length: int = 0
    may_have_unset: bool = False
    base: Any = None
    is_written: bool = True

    def known(self, op: str) -> "Elements":
        return self

    def whole(self) -> Any:
        """The elements as the rows of one array, if they are that already and there are any."""
        if self.is_written or not self.length:
            return None
        return self.base if self.length == len(self.base) else self.base[: self.length]

    def item(self, index: int) -> Any:
        node = self.root
        for shift in range(self.shift, 0, -_BITS):
            node = node[(index >> shift) % _WIDTH]
        item = node[index % _WIDTH]
        return self.base[index, ...] if item is _ROW else item

    def runs(self) -> list[Any]:
        """The elements in order: slices of the base, and between them tuples of separate ones."""
        if self.base is None:
            return [self._leaves()]
        if not self.is_written:
            return [self.whole() if self.length else ()]
        runs, end = [], 0
        for is_row, group in groupby(self._leaves(), lambda item: item is _ROW):
            items = tuple(group)
            start, end = end, end + len(items)
            runs.append(self.base[start:end] if is_row else items)
        return runs or [()]

    def items(self, backend: Backend) -> Node:
        if self.base is None:
            return self._leaves()
        return tuple(
            chain.from_iterable(run if type(run) is tuple else backend.unstack(run) for run in self.runs())
        )

    def has_unset(self, items: Sequence[Any]) -> bool:
        """Whether any of these items of the store is."""
        return self.may_have_unset and NoneType in map(type, items)  # `None in items` would compare arrays.

    def is_traced(self, backend: Backend) -> bool:
        return any(map(backend.is_traced, (self.base, *(self._leaves() if self.is_written else ()))))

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
        return Elements(root, shift, max(self.length, end), self.may_have_unset or may_have_unset, self.base)

    def cut(self, length: int) -> "Elements":
        root = _cut(self.root, self.shift, length)
        return Elements(root, self.shift, length, self.may_have_unset, self.base, self.is_written)

    def _leaves(self) -> Node:
        nodes, shift = self.root, self.shift
        while shift:
            nodes, shift = tuple(chain.from_iterable(nodes)), shift - _BITS
        return nodes


def _write(node: Node, shift: int, start: int, items: Node) -> Node:
    if shift:
        children, first = [], start >> shift
        for child in range(first, ((start + len(items) - 1) >> shift) + 1):
            before = start - (child << shift)
            old, own = (
                node[child] if child < len(node) else (),
                items[max(-before, 0) : (1 << shift) - before],
            )
            children.append(_write(old, shift - _BITS, max(before, 0), own))
        start, items = first, tuple(children)
    return node[:start] + items + node[start + len(items) :]


def _cut(node: Node, shift: int, length: int) -> Node:
    whole, rest = divmod(length, 1 << shift)
    return (*node[:whole], _cut(node[whole], shift - _BITS, rest)) if rest else node[:whole]


def _repeated(item: Any, length: int) -> tuple[Node, int, int]:
    """The root, shift and length of a tree that holds one item throughout. Equal branches are shared."""
    if length <= _WIDTH:
        return (item,) * length, 0, length
    root, shift = (item,) * _WIDTH, 0
    while length > _WIDTH << shift:
        root, shift = (root,) * _WIDTH, shift + _BITS
    return _cut(root, shift, length), shift, length


def unset(length: int) -> Elements:
    return Elements(*_repeated(None, length), True)


def elements_of(items: Iterable[Any]) -> Elements:
    own = tuple(items)
    return Elements().written(0, own, NoneType in map(type, own))


def rows_of(backend: Backend, kept: Any) -> Elements:
    if not backend.keeps_whole(kept):
        return elements_of(backend.unstack(kept))
    return Elements(*_repeated(_ROW, kept.shape[0]), False, kept, False)
