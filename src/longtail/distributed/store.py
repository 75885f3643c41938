"""A table's store whose records are on shards. Callers check arguments and hold the table's locks."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from longtail.distributed.routing import Route, fill_rows
from longtail.distributed.shard import Header, Shard
from longtail.errors import ClusterError
from longtail.kernels import sharding, upkeep
from longtail.policies import BloomFilter, Policies
from longtail.table import Table
from longtail.table.allocation import empty_rows
from longtail.table.arrays import HOST, Shares, occurrences, summed
from longtail.table.bloom import Bloom
from longtail.table.changes import Changes
from longtail.table.distinct import distinct
from longtail.table.layout import Layout
from longtail.table.store import OnHost
from longtail.table.tier import Chosen, all_chosen
from longtail.table.writable import Writable

if TYPE_CHECKING:
    from longtail.distributed.shards import Shards

_ROWS, _WAITING, _FILLED, _BYTES = range(4)
_MOST_REMEMBERED = 1 << 22  # Ids.


class _Merged(NamedTuple):
    route: Route
    ids: np.ndarray  # Distinct, and by shard.
    places: np.ndarray  # Of each of the call's ids among those.


class ShardedStore(OnHost, Writable):
    parts: "Shards"
    _latest: tuple[np.ndarray, _Merged] | None = None

    def __init__(self, shards: "Shards", number: int, layout: Layout, policies: Policies) -> None:
        super().__init__(layout, policies, contextlib.nullcontext)
        self.parts, self.number = shards, number
        self.changes = _Changes(self._ledger, self)
        if policy := policies.of_kind(BloomFilter):
            self.bloom = _Bloom(policy, self._ledger, self)

    def header(self) -> Header:
        return Header(self.number, self.step, self.faded_at, dict(vars(self.layout.optimizer)))

    def __len__(self) -> int:
        return int(self.parts.totals(self)[_ROWS])

    @property
    def waiting(self) -> int:
        return int(self.parts.totals(self)[_WAITING])

    @property
    def nbytes(self) -> int:
        """Each shard has addresses for a whole filter, and uses its own lines alone."""
        unused = (self.parts.count - 1) * (self.bloom.nbytes if self.bloom else 0)
        return int(self.parts.totals(self)[_BYTES]) - unused

    def tell(self, function: Callable[..., Any], *args: Any) -> None:
        """Have every shard call ``function(its store, *args)``."""
        self.parts.post([self], _on_store, self.parts.to_all(function, *args))

    def poll(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        return self.parts.ask([self], _on_store, self.parts.to_all(function, *args))

    def expect(self, count: int) -> None:
        self.tell(_method, "expect", count // self.parts.count)

    def secure(self, count: int) -> None:
        self.poll(_method, "secure", count // self.parts.count)

    def note_version(self, folder: str, version: str, name: str) -> None:
        super().note_version(folder, version, name)
        with contextlib.suppress(ClusterError):  # The save has succeeded, and the next call will tell.
            self.tell(_method, "note_version", folder, version, name)

    def change_in_place(self, change: Callable[[Writable], None]) -> None:
        before = len(self) + self.waiting
        self.tell(change)
        if len(self) + self.waiting != before:
            self.before_write()

    def choose(self, test: upkeep.Test, share: float = 1) -> Iterator[Chosen]:
        yield from self.poll(_chosen, test, share)

    def contains(self, ids: np.ndarray) -> np.ndarray:
        return self._of_each("contains", ids, np.bool_)

    def marks(self, ids: np.ndarray) -> np.ndarray:
        return self._of_each("marks", ids, np.int64)

    def read(self, ids: np.ndarray, out: np.ndarray) -> None:
        merged, width = self._merged(ids), out.shape[1]
        answers = self.parts.ask([self], _on_store, _after((_read, width), merged.route.shares(merged.ids)))
        fill_rows(answers, merged.places, out)

    def update(self, rule: Any, ids: np.ndarray, grads: np.ndarray, shares: Shares, repeats: Any) -> bool:
        merged = self._merged(ids)
        sums = summed(grads, shares, merged.places, len(merged.ids))
        if not sharding.are_safe(sums):
            return False
        counts = occurrences(merged.places, len(sums), repeats) if self.policies.counting else None
        self._write((_update, rule), merged.route.shares(merged.ids, sums, counts), steps=1)
        self.after_write()
        return True

    def update_raw(
        self, rule: Any, ids: np.ndarray, grads: np.ndarray, scale: float, *, summing: bool
    ) -> bool:
        """Repeats travel one by one, as each may be a step of its own."""
        if summing and not sharding.are_safe(HOST.merged(ids, grads, (), None, False).sums):
            return False
        route = self._route(ids)
        shares = route.shares(route.sorted(ids), route.sorted(grads))
        self._write((_update_raw, rule, scale, summing), shares, steps=1)
        self.after_write()
        return True

    def assign(self, rule: Any, ids: np.ndarray, values: np.ndarray, marks: np.ndarray | None = None) -> None:
        merged = self._merged(ids)
        lasts = np.zeros(len(merged.ids), np.int64)
        np.maximum.at(lasts, merged.places, np.arange(len(ids)))
        shares = merged.route.shares(merged.ids, values[lasts], None if marks is None else marks[lasts])
        self._write((_assign, rule), shares)

    def remove(self, ids: np.ndarray) -> int:
        if not len(ids):
            return 0
        before, merged = len(self), self._merged(ids)
        self._write((_method, "remove"), merged.route.shares(merged.ids))
        return before - len(self)

    def _route(self, ids: np.ndarray) -> Route:
        return Route(ids, (0, len(ids)), (self.buckets,), self.parts.count)

    def _merged(self, ids: np.ndarray) -> _Merged:
        """An update is mostly of the ids that were just looked up."""
        if self._latest and np.array_equal(ids, self._latest[0]):
            return self._latest[1]
        found, numbers = distinct(ids)
        route = self._route(found)
        merged = _Merged(route, route.sorted(found), route.places.take(numbers))
        self._latest = (ids.copy(), merged) if len(ids) <= _MOST_REMEMBERED else None
        return merged

    def _of_each(self, name: str, ids: np.ndarray, dtype: type) -> np.ndarray:
        merged = self._merged(ids)
        answers = self.parts.ask([self], _on_store, _after((_method, name), merged.route.shares(merged.ids)))
        return np.concatenate([np.empty(0, dtype), *answers])[merged.places]

    def _write(self, common: tuple[Any, ...], shares: dict[int, tuple[Any, ...]], steps: int = 0) -> None:
        self.before_write()
        self.parts.post([self], _on_store, _after(common, shares))
        self.step += steps


def _after(common: tuple[Any, ...], shares: dict[int, tuple[Any, ...]]) -> dict[int, tuple[Any, ...]]:
    return {shard: (*common, *own) for shard, own in shares.items()}


class _Changes(Changes):
    """Each shard lists its own, and may have given up on that."""

    def __init__(self, ledger: np.ndarray, store: ShardedStore) -> None:
        super().__init__(ledger)
        self._store = weakref.proxy(store)

    def epoch_of(self, version: str | None) -> int | None:
        epoch = super().epoch_of(version)
        return None if epoch is None or None in self._store.poll(_epoch_of, version) else epoch


class _Bloom(Bloom):
    """Its own lines are never touched, and take no memory."""

    def __init__(self, policy: BloomFilter, ledger: np.ndarray, store: ShardedStore) -> None:
        super().__init__(policy, ledger, HOST, contextlib.nullcontext)
        self._store = weakref.proxy(store)

    @property
    def filled(self) -> int:
        return int(self._store.parts.totals(self._store)[_FILLED])

    def read(self, span: slice) -> tuple[np.ndarray, np.ndarray]:
        owners = self._owners(np.arange(*span.indices(len(self.lines))))
        args = dict.fromkeys(np.unique(owners).tolist(), (_on_bloom, "read", span))
        lines, epochs = zip(*self._store.parts.ask([self._store], _on_store, args), strict=True)
        return np.max(lines, axis=0), np.max(epochs, axis=0)

    def halve(self, times: int) -> None:
        self._store.tell(_on_bloom, "halve", times)

    def _write(self, numbers: np.ndarray, lines: np.ndarray) -> None:
        owners = self._owners(numbers)
        args = {
            shard: (_on_bloom, "write", numbers[owners == shard], lines[owners == shard])
            for shard in np.unique(owners).tolist()
        }
        self._store.parts.post([self._store], _on_store, args)

    def _owners(self, numbers: np.ndarray) -> np.ndarray:
        return sharding.owner_of(numbers, len(self.lines), self._store.parts.count)


# These run on a shard.


def _on_store(shard: Shard, tables: list[Table], function: Callable[..., Any], *args: Any) -> Any:
    return function(tables[0].writable, *args)


def _method(store: Writable, name: str, *args: Any) -> Any:
    return getattr(store, name)(*args)


def _assign(
    store: Writable, rule: Any, ids: np.ndarray, values: np.ndarray, marks: np.ndarray | None
) -> None:
    store.assign(rule, ids, values, marks)
    store.after_write()  # Which, on a shard, only moves rows between memory and disk.


def _on_bloom(store: Writable, name: str, *args: Any) -> Any:
    return getattr(store.bloom, name)(*args)


def _epoch_of(store: Writable, version: str | None) -> int | None:
    return store.changes.epoch_of(version)


def _chosen(store: Writable, test: upkeep.Test, share: float) -> Chosen:
    return all_chosen(store.choose, test, share)


def _read(store: Writable, width: int, ids: np.ndarray) -> np.ndarray:
    store.read(ids, rows := empty_rows(len(ids), width))
    return rows


def _update(store: Writable, rule: Any, ids: np.ndarray, sums: np.ndarray, counts: np.ndarray | None) -> None:
    if not store.update(rule, ids, sums, (), counts):
        raise ValueError("it refused gradients that had been checked")


def _update_raw(store: Writable, rule: Any, scale: float, summing: bool, ids: Any, grads: Any) -> None:
    if not store.update_raw(rule, ids, grads, scale, summing=summing):
        raise ValueError("it refused gradients that had been checked")
