"""A worker: the actor that parses chunks of the input, and takes its share of a deep model's steps."""

import itertools
import os
import sys
from collections.abc import Callable, Sequence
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

    def call(self, sent: bytes) -> bytes:
        function, args = wire.unpacked(sent)
        return wire.packed(function(*args))

    def search(self, folders: list[str]) -> None:
        """For what a user's model function imports."""
        sys.path.extend(folder for folder in folders if folder not in sys.path)

    def enlist(self, shards: list[Any], *model: Any) -> None:
        from longtail.distributed.steps.learner import Learner

        self._learner = Learner(self._number, self._among, shards, *model)

    def learn(self, sent: bytes) -> bytes:
        return wire.packed(self._learner.learn(wire.unpacked(sent)))


def spawn_workers(count: int) -> list[Any]:
    """A worker's steps go on while it parses. Nothing is retried, as a worker cannot take a step twice."""
    return cluster.spawn(Worker, count, max_concurrency=_MOST_CALLS + 1)


class Pool:
    """Workers as the ``Helpers`` of a reader. They take its chunks in turn."""

    def __init__(self, workers: Sequence[Any], threads: Sequence[int]) -> None:
        self.width = min(sum(threads) + 1, _MOST_CALLS)
        self._turns = itertools.cycle(workers)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        (answer,) = cluster.results([next(self._turns).call.remote(wire.packed((function, args)))], "worker")
        return wire.unpacked(answer)
