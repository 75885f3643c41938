"""Whole records of many sharded tables at once, in one message to each shard."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from longtail.distributed.routing import Route, fill_rows
from longtail.distributed.shard import Shard
from longtail.table import Table
from longtail.table.allocation import empty_rows
from longtail.table.group import Counts, Group, Lent
from longtail.table.locks import holding

if TYPE_CHECKING:
    from longtail.distributed.shards import Shards

Key = tuple[int, ...]  # The numbers of a group's tables.


class Opened(NamedTuple):
    """Records that are lent out on their shards."""

    key: Key
    route: Route
    lent: Lent | None  # A copy, if one was asked for, which then takes their place.


class ShardedGroup(Group):
    def __init__(self, shards: "Shards", tables: Sequence[Table]) -> None:
        super().__init__(tables)
        self._shards = shards

    def pin(self) -> None:
        pass

    def read(self, ids: np.ndarray, starts: np.ndarray, counter: Counts | None = None) -> Lent:
        with holding(self._locks, changes=False):
            stores, route, args = self._dealt(ids, starts, self._counted(counter) if counter else None)
            return self._joined(route, self._shards.ask(stores, _read, args))

    @contextlib.contextmanager
    def editing(
        self, ids: np.ndarray, starts: np.ndarray, counter: Counts, steps: int, again: bool
    ) -> Iterator[Lent]:
        with self.opening(ids, starts, counter, steps, again, copied=True) as opened:
            assert opened.lent
            yield opened.lent

    @contextlib.contextmanager
    def opening(
        self, ids: np.ndarray, starts: np.ndarray, counter: Counts, steps: int, again: bool, *, copied: bool
    ) -> Iterator[Opened]:
        """``editing``, where the records need not leave their shards."""
        with holding(self._locks, rows=False):
            stores, route, dealt = self._dealt(ids, starts, self._counted(counter))
            key, lent = dealt[0][0], None
            args = {shard: (*own, steps, again) for shard, own in dealt.items()}
            if copied:
                lent = self._joined(route, self._shards.ask(stores, _open, args))
            else:
                self._shards.post(stores, _open, args)
            yield Opened(key, route, lent)
            shares = route.shares(lent and route.sorted(lent.values), everyone=True)
            with holding(self._locks, changes=False):
                self._shards.post(stores, _close, {shard: (*own, key) for shard, own in shares.items()})
                for store in stores:
                    store.before_write()
                    store.step += steps
                for store in stores:
                    store.after_write()

    def _dealt(
        self, ids: np.ndarray, starts: np.ndarray, counts: np.ndarray | None
    ) -> tuple[list[Any], Route, dict[int, tuple[Any, ...]]]:
        stores: list[Any] = [table.writable for table in self._tables]
        route = Route(ids, starts.tolist(), [store.buckets for store in stores], self._shards.count)
        shares = route.shares(
            route.sorted(ids), None if counts is None else route.sorted(counts), everyone=True
        )
        key = tuple(store.number for store in stores)
        return stores, route, {shard: (key, route.starts[shard], *own) for shard, own in shares.items()}

    def _joined(self, route: Route, answers: list[Lent]) -> Lent:
        values = empty_rows(len(route.places), self._width)
        fill_rows([each.values for each in answers], route.places, values)
        waits = np.concatenate([each.waits for each in answers])
        return Lent(values, waits[route.places] if len(waits) else waits)


# The rest runs on a shard.


class Edit:
    """A group of a shard's tables, and the records that it has lent out."""

    lent: Lent
    starts: np.ndarray

    def __init__(self, tables: list[Table]) -> None:
        self.tables, self.group, self.editing = tables, Group(tables), contextlib.ExitStack()


def _edit(shard: Shard, tables: list[Table], key: Key) -> Edit:
    if key not in shard.kept:
        shard.kept[key] = Edit(tables)
    return shard.kept[key]


def _read(
    shard: Shard, tables: list[Table], key: Key, starts: np.ndarray, ids: np.ndarray, counts: Any
) -> Lent:
    return _edit(shard, tables, key).group.read(ids, starts, None if counts is None else lambda: counts)


def _open(
    shard: Shard, tables: list[Table], key: Key, starts: np.ndarray, ids: np.ndarray, counts: Any, *how: Any
) -> Lent:
    edit = _edit(shard, tables, key)
    edit.editing = contextlib.ExitStack()  # An edit that was never closed is dropped, and writes nothing.
    edit.lent = edit.editing.enter_context(edit.group.editing(ids, starts, lambda: counts, *how))
    edit.starts = starts
    return edit.lent


def _close(shard: Shard, tables: list[Table], values: np.ndarray | None, key: Key) -> None:
    if values is not None:
        shard.kept[key].lent.values[:] = values
    shard.kept[key].editing.close()
