"""A shard's side of a block's steps. It needs no JAX."""

from typing import Any, NamedTuple

import numpy as np

from longtail.distributed.group import Edit, Key
from longtail.distributed.routing import row_addresses
from longtail.distributed.shard import Shard
from longtail.kernels import sharding
from longtail.kernels.threads import run_tasks
from longtail.models.base import diverged, rule_settings
from longtail.table.allocation import empty_rows
from longtail.table.arrays import HOST

_STEPS = ()  # Their key among what a shard keeps.


class Visit(NamedTuple):
    """What a worker brings. The lists have an entry for each group of tables."""

    grads: list[np.ndarray] | None  # Of the rows that it got last time.
    dense: np.ndarray | None  # This shard's slice of the dense part's gradient.
    wanted: list[np.ndarray] | None  # The places of the records that its next batch uses, if there is one.


class Answer(NamedTuple):
    rows: list[np.ndarray]
    dense: np.ndarray | None  # Summed over the workers.


class _Stepped:
    """The lent records of one group."""

    def __init__(self, edit: Edit, step: int, steps: int, is_linear: bool, forgotten: np.ndarray) -> None:
        optimizers = [table.optimizer for table in edit.tables]
        self._rule, self._settings = optimizers[0].rule(1), rule_settings(optimizers, step, steps)
        (self._records, self._waits), self._dim = edit.lent, edit.tables[0].dim
        self._addresses = row_addresses(self._records)
        self._table_of = np.repeat(np.arange(len(optimizers)), np.diff(edit.starts))
        # As in one process, a weight whose gradient is 0 takes no step, unless it is a dense term's.
        self._always_from = edit.starts[-2] if is_linear else 0
        self._forgotten, self._earlier = forgotten, self._records[forgotten]

    def rows(self, places: np.ndarray) -> np.ndarray:
        run_tasks(sharding.copy_listed, 1, self._addresses, places, out := empty_rows(len(places), self._dim))
        return out

    def step(self, number: int, places: np.ndarray, grads: np.ndarray) -> None:
        places, sums, _ = HOST.merged(places, grads, (), None, False)
        if not sharding.are_safe(sums):
            raise diverged()
        moves = (sums[:, 0] != 0) | (places >= self._always_from)
        if len(self._waits):
            moves &= ~self._waits[places]
        if not moves.all():
            places, sums = places[moves], sums[moves]
        rules = self._settings[min(number, len(self._settings) - 1)]
        sharding.step_listed(self._records, places, self._table_of[places], sums, self._rule, rules)

    def finish(self) -> None:
        if not np.isfinite(self._records).all():
            raise diverged()
        self._records[self._forgotten] = self._earlier


class _Steps:
    def __init__(self, groups: list[_Stepped]) -> None:
        self.groups, self.done = groups, 0
        self.given: list[Any] = []  # For each worker, what it wanted last time.


def begin(shard: Shard, _: Any, step: int, steps: int, groups: list[tuple[Key, bool, np.ndarray]]) -> None:
    """Each group is its key, whether it is the linear part, and the records to put back at the end."""
    shard.kept[_STEPS] = _Steps([_Stepped(shard.kept[own[0]], step, steps, *own[1:]) for own in groups])


def exchange(shard: Shard, visits: list[Any]) -> list[Answer]:
    """Take a step on all workers' gradients, summed in their order, and then read the next rows."""
    steps, dense = shard.kept[_STEPS], None
    if visits[0].grads is not None:
        for i, group in enumerate(steps.groups):
            places = np.concatenate([each[i] for each in steps.given], dtype=np.int64)
            group.step(steps.done, places, np.concatenate([each.grads[i] for each in visits]))
        steps.done, dense = steps.done + 1, total(shard, [each.dense for each in visits])[0]
    steps.given = [each.wanted for each in visits]
    for group in steps.groups if visits[0].wanted is None else ():
        group.finish()
    return [Answer(list(map(_Stepped.rows, steps.groups, wanted or ())), dense) for wanted in steps.given]


def total(shard: Shard, terms: list[np.ndarray]) -> list[np.ndarray]:
    """Their sum, for each."""
    return [sum(terms[1:], terms[0])] * len(terms)
