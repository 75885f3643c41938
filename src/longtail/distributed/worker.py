"""A worker: the actor that parses chunks of the input, and takes its share of a deep model's steps."""

import itertools
import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from longtail.distributed import cluster, wire

if TYPE_CHECKING:
    from longtail.distributed.steps.learner import Learner

_MOST_CALLS = 128  # In flight to all workers. More would only hold more rows.


class Worker(cluster.Process):
    _learner: "Learner"

    def __init__(self, number: int, among: int) -> None:
        os.environ.setdefault("JAX_PLATFORMS", "cpu")
        self._number, self._among = number, among

    def call(self, sent: wire.Packed) -> wire.Packed:
        function, args = wire.unpacked(sent)
        return wire.packed(function(*args))

    def search(self, folders: list[str]) -> None:
        """For what a user's model function imports."""
        sys.path.extend(folder for folder in folders if folder not in sys.path)

    def enlist(self, shards: list[Any], *model: Any) -> None:
        from longtail.distributed.steps.learner import Learner

        self._learner = Learner(self._number, self._among, shards, *model)

    def learn(self, sent: wire.Packed) -> wire.Packed:
        return wire.packed(self._learner.learn(wire.unpacked(sent)))


class Workers:
    """Their owner's side. As the ``Helpers`` of a reader, they take its chunks in turn."""

    width = 1

    def __init__(self, count: int) -> None:
        # A worker's steps go on while it parses. Nothing is retried, as it cannot take a step twice.
        self.actors = cluster.spawn(Worker, count, max_concurrency=_MOST_CALLS + 1)
        self._turns, self._lines = itertools.cycle(self.actors), threading.Semaphore(_MOST_CALLS)
        self._is_closed = False

    def await_start(self, threads: int | None) -> None:
        self.width = min(sum(cluster.await_start(self.actors, "worker", threads)) + 1, _MOST_CALLS)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        with self._lines:
            if self._is_closed:
                raise cluster.Lost("The workers were stopped.")
            sent = next(self._turns).call.remote(wire.packed((function, args)))
            return wire.unpacked(cluster.results([sent], "worker")[0])

    def close(self) -> None:
        """Wait for other threads' calls to fail, as one that came after Ray's end would start a new Ray."""
        self._is_closed = True
        cluster.stop(self.actors)
        for _ in range(_MOST_CALLS):
            self._lines.acquire()
        self._lines.release(_MOST_CALLS)
