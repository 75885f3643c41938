"""A worker's side of a block's steps."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import io_callback
from jax.flatten_util import ravel_pytree

from longtail.data.schema import Schema
from longtail.distributed import cluster, wire
from longtail.distributed.steps import keeper
from longtail.distributed.steps.keeper import Answer, Visit
from longtail.kernels.rules import KeepRule
from longtail.models.base import diverged
from longtail.models.deep import Design, dense_of
from longtail.models.dense import Function, State, empty_arrays
from longtail.models.features import Block
from longtail.models.sparse import Records, Sparse
from longtail.models.wiring import Wiring
from longtail.optimizers import Sgd
from longtail.table.group import NONE_WAIT, Lent

PLACE_BITS = 32


class Assignment(NamedTuple):
    """A worker's rows of a block, equally many for each step."""

    # Labels and weights are the model's targets. A key is the place of its linear record among those of all
    # shards, and below `PLACE_BITS` that of its embedding.
    block: Block
    is_padding: np.ndarray  # [step, row]: past the block's end, where one process would have no history.
    bounds: tuple[np.ndarray | None, np.ndarray | None]  # Where each shard's places start, in either group.
    positions: int
    settings: np.ndarray
    state: State | None  # Unless the worker has it from the last block.


class _Keep(Sgd):
    rule_type = KeepRule


class _Borrowed:
    """One group's records for one batch: the weights, and after them room for the gradient."""

    def __init__(self, places: np.ndarray, bounds: np.ndarray, dim: int) -> None:
        self._order, self._dim = np.argsort(places), dim
        self._cuts = np.searchsorted(places := places[self._order], bounds)
        self.wanted = [
            (own - start).astype(np.uint32) for own, start in zip(self._split(places), bounds, strict=False)
        ]
        self.lent = Lent(np.zeros((len(places), 2 * dim), np.float32), NONE_WAIT)

    def fill(self, rows: Sequence[np.ndarray]) -> None:
        self.lent.values[self._order, : self._dim] = np.concatenate(rows)

    def grads(self) -> list[np.ndarray]:
        return self._split(self.lent.values[self._order, self._dim :])

    def _split(self, values: np.ndarray) -> list[np.ndarray]:
        return [values[start:end] for start, end in itertools.pairwise(self._cuts.tolist())]


class _Batch(NamedTuple):
    block: Block
    records: Records
    borrowed: list[_Borrowed]


class Learner:
    _state: State

    def __init__(
        self, number: int, among: int, shards: list[Any], schema: Schema, design: Design, function: Function
    ) -> None:
        self._seat, self._shards, self._meetings = (number, among), shards, [0] * len(shards)
        self._wiring, self._dim = Wiring(schema, design.parts), design.dim
        self._failure: Exception | None = None
        dense, total = dense_of(function, self._wiring, design, schema), _summing(self._total)

        def gradients(*args: Any) -> tuple[Any, ...]:
            of_params, *others = dense.gradients(*args, total=total)
            return ravel_pytree(of_params)[0], *others

        def stepped(state: State, flat: jax.Array, *others: Any) -> State:
            return dense.stepped(state, ravel_pytree(state.params)[1](flat), *others)

        self._gradients, self._stepped = jax.jit(gradients), jax.jit(stepped)

    def learn(self, given: Assignment) -> tuple[np.ndarray, State | None]:
        """Each row's score from before its step, and from the first worker the dense part after them all."""
        self._state = given.state.on_device() if given.state else self._state
        scores = np.empty(given.is_padding.shape, np.float32)
        arrays = empty_arrays(self._wiring, self._dim, given.is_padding.shape[1], given.positions)
        batch: Any = self._batch(given, 0)
        self._exchange(None, None, batch)
        for step in range(len(scores)):
            flat, averages, scores[step] = self._gradients_of(
                batch, arrays, given.is_padding[step], given.settings
            )
            batch, done = self._batch(given, step + 1) if step + 1 < len(scores) else None, batch
            self._state = self._stepped(
                self._state, self._exchange(done, flat, batch), averages, given.settings
            )
        return scores, None if self._seat[0] else self._state.on_host()

    def _batch(self, given: Assignment, step: int) -> _Batch:
        rows = given.is_padding.shape[1]
        block = given.block.take(np.arange(step * rows, step * rows + rows)).compacted()
        keys = self._wiring.keys_of(dataclasses.replace(block, keys=block.keys % (1 << PLACE_BITS)))
        groups = zip((block.keys >> PLACE_BITS, keys.keys), given.bounds, (1, self._dim), strict=True)
        borrowed = [
            None if bounds is None else _Borrowed(places, bounds, dim) for places, bounds, dim in groups
        ]
        linear, embeddings = (
            each.lent if each else Lent(np.empty((0, 1), np.float32), NONE_WAIT) for each in borrowed
        )
        return _Batch(block, Records(keys, linear, embeddings), [each for each in borrowed if each])

    def _gradients_of(self, batch: _Batch, arrays: Any, is_padding: np.ndarray, settings: np.ndarray) -> Any:
        """Those of the sparse half are left in the batch's records."""
        block, records, _ = batch
        sparse = Sparse(self._wiring, block, records, arrays)
        tables = (len(block.starts) - 1) * self._wiring.has_linear + len(self._wiring.embedded)
        sparse.prepare_steps([_Keep()] * tables, 0, np.array([0, len(block)]))
        sparse.batch(0, len(block)).lengths[:, is_padding] = 1
        try:
            found = self._gradients(self._state, arrays, np.stack([block.labels, block.weights]), settings)
            flat, of_sparse, scores, averages = jax.block_until_ready(found)
        except Exception as error:
            raise self._failure or error from None
        if not sparse.step(0, 0, len(block), of_sparse):
            raise diverged()
        return np.asarray(flat), averages, np.asarray(scores)

    def _exchange(self, done: _Batch | None, flat: np.ndarray | None, coming: _Batch | None) -> Any:
        """One round trip to each shard, which also sums a slice of the dense gradient. Return that sum."""
        count = len(self._shards)
        grads: Any = done and [each.grads() for each in done.borrowed]
        slices = [None] * count if flat is None else np.array_split(flat, count)
        visits = [
            Visit(
                grads and [each[shard] for each in grads],
                slices[shard],
                coming and [each.wanted[shard] for each in coming.borrowed],
            )
            for shard in range(count)
        ]
        answers: list[Answer] = self._meet(keeper.exchange, visits)
        for i, each in enumerate(coming.borrowed if coming else ()):
            each.fill([answer.rows[i] for answer in answers])
        return None if flat is None else np.concatenate([answer.dense for answer in answers])

    def _total(self, term: Any) -> np.ndarray:
        try:
            return self._meet(keeper.total, [np.array(term)])[0].copy()
        except Exception as error:  # XLA passes on only its text.
            self._failure = error
            raise

    def _meet(self, conclude: Callable[..., Any], brought: list[Any]) -> list[Any]:
        """At as many shards as there are things ``brought``."""
        calls = []
        for shard, own in enumerate(brought):
            self._meetings[shard] += 1
            sent = wire.packed((self._meetings[shard], *self._seat, conclude, own))
            calls.append(self._shards[shard].meet.remote(sent))
        return list(map(wire.borrowed, cluster.results(calls, "shard")))


def _summing(on_host: Callable[[Any], np.ndarray]) -> Callable[[Any], Any]:
    """A sum over all workers for use under ``grad``. Every worker's loss depends on each one's term."""

    def summed(terms: Any) -> Any:
        flat, unravel = ravel_pytree(terms)
        return unravel(io_callback(on_host, jax.ShapeDtypeStruct(flat.shape, flat.dtype), flat, ordered=True))

    total = jax.custom_vjp(summed)
    total.defvjp(lambda terms: (summed(terms), None), lambda _, grads: (summed(grads),))
    return total
