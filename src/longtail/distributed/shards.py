"""``Shards``: some shards, and their owner's side of the conversation with them."""

import collections
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import ray

from longtail.distributed import cluster, wire
from longtail.distributed.cluster import Lost
from longtail.distributed.group import ShardedGroup
from longtail.distributed.shard import Command, Message, Shard
from longtail.distributed.store import ShardedStore
from longtail.errors import ClusterError
from longtail.policies import Policies
from longtail.table import Table
from longtail.table.arguments import as_whole
from longtail.table.bloom import check_filters_fit
from longtail.table.budget import Budget
from longtail.table.layout import Layout
from longtail.table.parts import Parts

_MOST_WAITING_BYTES, _BYTES_PER_WRITE = 16 << 20, 16 << 10
_ADVICE = "The tables on these shards are gone: load their last checkpoint."
_RETRIES = 5  # Of a message whose connection broke. Ray sends none again to a shard that has died.


class Shards(Parts):
    """``count`` processes on Ray, each of which holds a share of the ids of any number of tables.

    They use the Ray that the program has started or joined, and else start a private one on this machine.
    They end with ``close``, with a ``with`` block, or when nothing refers to them any more.
    """

    def __init__(self, count: int, *, threads: int | None = None) -> None:
        self.count = as_whole("shards", count, 1, cluster.MOST_PROCESSES)
        threads = None if threads is None else as_whole("threads", threads, 1, 1024)
        self._hold = object()
        cluster.connect(self._hold)
        concurrency = 4 * cluster.MOST_PROCESSES
        self.actors = cluster.spawn(Shard, count, max_task_retries=_RETRIES, max_concurrency=concurrency)
        self.bytes_sent = self.bytes_received = self.round_trips = 0
        self._lock, self._numbers, self._process = threading.RLock(), itertools.count(), os.getpid()
        # Writes wait here for the next read, and stay until their shard has answered.
        self._writes: list[tuple[int, Mapping[int, Command]]] = []
        self._waiting_bytes = 0
        self._dropped: collections.deque[int] = collections.deque()
        self._budgets: weakref.WeakKeyDictionary[Budget, int] = weakref.WeakKeyDictionary()
        self._totals: dict[int, np.ndarray] | None = None
        self._ended: str | None = None
        self._session = cluster.session()
        try:
            cluster.await_start(self.actors, "shard", threads)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Stop the processes. What was not saved is gone."""
        self._ended = self._ended or "The shards were closed."
        if (os.getpid(), cluster.session()) == (self._process, self._session):
            cluster.stop(self.actors)
            cluster.release(self._hold)
        self.actors = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: Any) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Shards({self.count})"

    # What follows serves tables, checkpoints and training.

    def new_store(
        self, layout: Layout, policies: Policies, budget: Budget | None, recipe: dict[str, Any]
    ) -> ShardedStore:
        check_filters_fit([policies.admission], budget)
        store = ShardedStore(self, next(self._numbers), layout, policies)
        if budget and budget not in self._budgets:  # Asked, as a shard may be unable to make the folder.
            self.ask([], _add_budget, self.to_all(store.number, budget.total, budget.folder))
            self._budgets[budget] = store.number
        given = {"dim": layout.dim, "optimizer": layout.optimizer, "dtype": layout.dtype, **recipe}
        self.post(
            [],
            _create,
            self.to_all(store.number, given | policies._asdict(), budget and self._budgets[budget]),
        )
        weakref.finalize(store, self._dropped.append, store.number)
        return store

    def group(self, tables: Sequence[Table]) -> ShardedGroup:
        return ShardedGroup(self, tables)

    def run(self, function: Callable[..., Any], tables: dict[str, Table], *args: Any) -> list[Any]:
        stores: list[Any] = [table.writable for table in tables.values()]
        try:
            return self.ask(stores, _run, self.to_all(function, list(tables), args))
        finally:
            self._totals = None

    def to_all(self, *args: Any) -> dict[int, tuple[Any, ...]]:
        return dict.fromkeys(range(self.count), args)

    def post(
        self,
        stores: Sequence[ShardedStore],
        function: Callable[..., Any],
        args: Mapping[int, tuple[Any, ...]],
    ) -> None:
        """Have some shards make a change, exactly once and before any later command. ``args`` are kept.

        It travels with the next ``ask``, which saves a round trip. Nothing in it may be refused.
        """
        arrays = (each for own in args.values() for each in own if isinstance(each, np.ndarray))
        size = _BYTES_PER_WRITE + sum(each.nbytes for each in arrays)
        with self._lock:
            self._check()
            if self._waiting_bytes > _MOST_WAITING_BYTES:  # First, so that an interrupt leaves no half.
                self.ask([], _run, {})
            self._totals, self._waiting_bytes = None, self._waiting_bytes + size
            self._writes.append((next(self._numbers), _commands(stores, function, args)))

    def ask(
        self,
        stores: Sequence[ShardedStore],
        function: Callable[..., Any],
        args: Mapping[int, tuple[Any, ...]],
    ) -> list[Any]:
        """What ``function(shard, its tables, *its args)`` gives on each shard in ``args``, ``borrowed``."""
        with self._lock:
            self._check()
            if dropped := [self._dropped.popleft() for _ in range(len(self._dropped))]:
                self._writes.append((next(self._numbers), _commands([], _drop, self.to_all(dropped))))
            number, reads, sent = next(self._numbers), _commands(stores, function, args), {}
            for shard in range(self.count):
                writes = [(own, commands[shard]) for own, commands in self._writes if shard in commands]
                if writes or shard in reads:
                    message = wire.packed(Message(number, writes, reads.get(shard)))
                    sent[shard] = self.actors[shard].receive.remote(message)
                    self.bytes_sent += wire.size(message)
            answers = dict(zip(sent, self._answers(list(sent.values())), strict=True))
            self._writes, self._waiting_bytes = [], 0
            self.bytes_received += sum(wire.size(answers[shard]) for shard in reads)
            self.round_trips += bool(sent)
        return [wire.borrowed(answers[shard]) for shard in reads]

    def totals(self, store: ShardedStore) -> np.ndarray:
        """Its rows, waiting ids, filled counters and bytes. One question serves all tables."""
        with self._lock:
            self._check()
            if self._totals is None:
                answers = self.ask([], _totals, self.to_all())
                self._totals = {each: np.sum([own[each] for own in answers], axis=0) for each in answers[0]}
            return self._totals[store.number]

    def _answers(self, calls: list[Any]) -> list[wire.Packed]:
        try:
            return cluster.results(calls, "shard")
        except Exception as error:
            ray.wait(calls, num_returns=len(calls))  # The others may still be writing into a folder.
            if isinstance(error, Lost):
                self._ended = error.cause
                raise Lost(error.cause, _ADVICE) from error.__cause__
            raise

    def _check(self) -> None:
        if os.getpid() != self._process:
            raise ClusterError("Shards belong to the process that made them, and this is a forked one.")
        if self._ended or cluster.session() != self._session:
            raise Lost(self._ended or "Ray was shut down.", _ADVICE)


def _commands(
    stores: Sequence[ShardedStore], function: Callable[..., Any], args: Mapping[int, tuple[Any, ...]]
) -> dict[int, Command]:
    headers = [store.header() for store in stores]
    return {shard: Command(function, headers, own) for shard, own in args.items()}


# These run on a shard.


def _add_budget(shard: Shard, _: Any, number: int, *arguments: Any) -> None:
    shard.budgets[number] = Budget(*arguments)


def _create(shard: Shard, _: Any, number: int, given: dict[str, Any], budget: int | None) -> None:
    table = Table(memory=None if budget is None else shard.budgets[budget], **given)
    shard.tables[number], table.writable.is_part = table, True


def _drop(shard: Shard, _: Any, numbers: list[int]) -> None:
    shard.kept = {key: each for key, each in shard.kept.items() if set(numbers).isdisjoint(key)}
    for number in numbers:
        del shard.tables[number]


def _totals(shard: Shard, _: Any) -> dict[int, tuple[int, ...]]:
    stores = {number: table.writable for number, table in shard.tables.items()}
    return {
        number: (len(store), store.waiting, store.bloom.filled if store.bloom else 0, store.nbytes)
        for number, store in stores.items()
    }


def _run(shard: Shard, tables: list[Table], function: Any, names: list[str], args: tuple[Any, ...]) -> Any:
    return function(shard.part, dict(zip(names, tables, strict=True)), *args)
