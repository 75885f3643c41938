"""The coordinator's side of a block's steps."""

import contextlib
import dataclasses
import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np
import ray

from longtail.data.pipeline import parallel_map
from longtail.distributed import cluster, wire
from longtail.distributed.group import Opened, ShardedGroup
from longtail.distributed.shards import Shards
from longtail.distributed.steps import keeper
from longtail.distributed.steps.learner import PLACE_BITS, Assignment
from longtail.errors import LongtailError
from longtail.models.base import diverged
from longtail.models.deep import Deep
from longtail.models.features import Block


def seats(size: int, workers: int) -> tuple[np.ndarray, np.ndarray]:
    """[worker, seat]: the rows of a batch that each takes, and whether they count there.

    All have equally many, so one with nothing to do runs on rows that do not count. Each has rows from both
    ends, so that turning its own around pairs the same ones as turning the batch around, which DIEN does.
    """
    front = np.arange(workers * -(-size // (2 * workers))).reshape(workers, -1)
    rows = np.hstack([front, size - 1 - front[:, ::-1]]).clip(0, size - 1)
    return rows, np.hstack([front < (size + 1) // 2, front[:, ::-1] < size // 2])


class Leader:
    """Stands in for ``Deep.learn``, and gives its result up to the order of sums."""

    def __init__(self, model: Deep, shards: Shards, workers: list[Any]) -> None:
        self._shards, self._workers, self._state = shards, workers, None
        folders = [str(Path(each).absolute()) for each in sys.path]
        cluster.results([worker.search.remote(folders) for worker in workers], "worker")
        described = shards.actors, model.schema, model.design, model.function
        try:
            calls = [worker.enlist.remote(*described) for worker in workers]
        except (TypeError, pickle.PicklingError) as error:
            raise LongtailError(
                "The model function uses a global that cannot be pickled, so workers cannot get it: "
                f"{cluster.first_line(error.__cause__ or error)} Name it as module:function instead."
            ) from None
        cluster.results(calls, "worker")

    def __call__(self, model: Deep, block: Block, bounds: np.ndarray, rare: int, again: bool) -> np.ndarray:
        keys, steps = model.wiring.keys_of(block), len(bounds) - 1
        ids = (block.keys, block.starts), (keys.keys, keys.starts)
        with contextlib.ExitStack() as stack:
            linear, embedded = (
                stack.enter_context(group.opening(*own, counter, steps, again, copied=False))
                if isinstance(group, ShardedGroup)
                else None
                for group, own, counter in zip(model.groups, ids, model.counters(block, keys), strict=True)
            )
            self._begin(model.step, steps, linear, embedded, model.rare_keys(block, keys, rare))
            places = np.zeros(len(block.keys), np.int64)
            if linear:
                places += linear.route.places.astype(np.int64) << PLACE_BITS
            if embedded and len(keys.keys):
                places += embedded.route.places.take(keys.record_of, mode="clip")
            labels, weights, _ = model.targets(block)
            placed = dataclasses.replace(block, keys=places, labels=labels, weights=weights)
            shard_bounds = linear and linear.route.bounds, embedded and embedded.route.bounds
            scores, state = self._take_steps(model, placed, bounds, shard_bounds)
            if not all(np.isfinite(each).all() for each in (scores, *state.params.values())):
                raise diverged()
        model.state = self._state = state
        return scores

    def _begin(
        self, step: int, steps: int, linear: Opened | None, embedded: Opened | None, rare: Any
    ) -> None:
        groups: list[list[Any]] = [[] for _ in range(self._shards.count)]
        for opened, chosen in ((linear, rare[:0]), (embedded, rare)):
            for shard, own in enumerate(groups if opened else ()):
                assert opened
                places, (start, end) = opened.route.places[chosen], opened.route.bounds[shard : shard + 2]
                own.append((opened.key, opened is linear, places[(start <= places) & (places < end)] - start))
        self._shards.ask([], keeper.begin, {shard: (step, steps, own) for shard, own in enumerate(groups)})

    def _take_steps(
        self, model: Deep, block: Block, bounds: np.ndarray, shard_bounds: Any
    ) -> tuple[Any, Any]:
        own, counts = seats(int(np.diff(bounds).max()), len(self._workers))
        rows = bounds[:-1, None] + own[:, None]  # [worker, step, seat]
        is_padding = rows >= len(block)
        counts, rows = counts[:, None] & ~is_padding, np.minimum(rows, len(block) - 1)
        common = shard_bounds, model.positions(block), model.dense_settings
        state = None if model.state is self._state else model.state

        def assign(worker: int) -> Any:
            part = block.take(rows[worker].ravel()).compacted()
            part.weights = part.weights * counts[worker].ravel()
            return self._workers[worker].learn.remote(
                wire.packed(Assignment(part, is_padding[worker], *common, state))
            )

        calls = waiting = list(parallel_map(assign, range(len(self._workers))))
        while waiting:  # Those that are well would wait for ever for one that has failed.
            done, waiting = ray.wait(waiting, fetch_local=False)
            cluster.results(done, "worker")
        found, states = zip(*map(wire.unpacked, cluster.results(calls, "worker")), strict=True)
        scores = np.empty(len(block), np.float32)
        scores[rows[counts]] = np.stack(found)[counts]
        return scores, states[0]
