"""Gradients that wait for a table's next step. They belong to ids, so the table may change meanwhile."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from longtail.kernels.grouping import sum_repeats
from longtail.kernels.ledger import MOST_COUNT
from longtail.kernels.reading import copy_floats
from longtail.kernels.threads import run_tasks
from longtail.kernels.writing import MAX_GRADIENT_NORM, sum_of_squares
from longtail.table.allocation import empty_rows
from longtail.table.distinct import distinct
from longtail.table.locks import holding
from longtail.table.table import Table, unsafe_gradients

_FLOATS_PER_TASK = 1 << 17
_MERGE_FROM = 1 << 24  # Floats. Past this, memory follows the number of ids and not that of the calls.


class _Entry(NamedTuple):
    ids: np.ndarray
    first: int  # Where its gradients start in the buffer.
    shares: tuple[np.ndarray, ...]  # Those of ``shares_of``, or none if each id has a gradient of its own.
    repeats: np.ndarray | None  # How many occurrences each id stands for, if not one.


class Merged(NamedTuple):
    ids: np.ndarray  # Distinct.
    sums: np.ndarray
    repeats: np.ndarray | None


def repeats_for(
    table: Table, numbers: np.ndarray, count: int, repeats: np.ndarray | None = None
) -> np.ndarray | None:
    """How often each of ``count`` distinct ids occurs, given their ``numbers``, if the table counts."""
    if not table.store.policies.counting:
        return None
    return np.minimum(np.bincount(numbers, repeats, count), MOST_COUNT).astype(np.uint32)


class Pending:
    def __init__(self, table: Table) -> None:
        self.table = table
        self._buffer = empty_rows(0, table.dim)  # Kept between steps, as fresh pages are slow.
        self.clear()

    def clear(self) -> None:
        self._empty()

    def _empty(self) -> None:
        self._entries: list[_Entry] = []
        self._used, self._merged_rows = 0, -1

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(
        self, ids: np.ndarray, grads: np.ndarray, *shares: np.ndarray, repeats: np.ndarray | None = None
    ) -> None:
        """Take the arguments of ``Table.take_step``. The float32 ``grads`` are copied, and the rest kept."""
        if self._used > max(_MERGE_FROM // self.table.dim, 2 * self._merged_rows):
            self.merged()
        first, end = self._used, self._used + len(grads)
        if end > len(self._buffer):
            kept, self._buffer = self._buffer, empty_rows(end + end // 2, self.table.dim)
            self._buffer[:first] = kept[:first]
        run_tasks(
            copy_floats, 1 + grads.size // _FLOATS_PER_TASK, self._buffer[first:].ravel(), grads.ravel()
        )
        self._used = end
        self._entries.append(_Entry(ids, first, shares, repeats))

    def replace(self, gradients: Iterable[Merged]) -> None:
        self._empty()
        for ids, grads, repeats in gradients:
            self.add(ids, grads, repeats=repeats)

    def merged(self) -> Merged:
        """The sums may be changed in place."""
        if self._used != self._merged_rows or len(self._entries) != 1:
            ids, numbers = distinct(self._ids())
            sums = np.zeros((len(ids), self.table.dim), np.float32)
            sum_repeats(self._buffer, *self._shares(), numbers, sums)
            self.replace([Merged(ids, sums, repeats_for(self.table, numbers, len(ids), self._repeats()))])
            self._merged_rows = len(ids)
        return Merged(self._entries[0].ids, self._buffer[: self._used], self._entries[0].repeats)

    def check(self) -> None:
        """Refuse now what the step would refuse."""
        count = sum(len(entry.ids) for entry in self._entries)
        scales = [float(np.abs(entry.shares[1]).max(initial=1)) for entry in self._entries if entry.shares]
        bound = sum_of_squares(self._buffer[: self._used]) * count**2 * np.max(scales, initial=1) ** 2
        if not bound <= MAX_GRADIENT_NORM**2 / 2:
            sums = self.merged().sums
            if not (np.square(sums, dtype=np.float64).sum(axis=1) <= MAX_GRADIENT_NORM**2 * 0.99).all():
                raise unsafe_gradients(sums)

    def apply(self) -> None:
        shares = self._shares() if any(entry.shares for entry in self._entries) else ()
        self.table.take_step(self._ids(), self._buffer[: self._used], *shares, repeats=self._repeats())
        self.clear()

    def _ids(self) -> np.ndarray:
        return _joined([entry.ids for entry in self._entries], np.int64)

    def _repeats(self) -> np.ndarray | None:
        if all(entry.repeats is None for entry in self._entries):
            return None
        own = [np.ones(len(e.ids), np.uint32) if e.repeats is None else e.repeats for e in self._entries]
        return _joined(own, np.uint32)

    def _shares(self) -> tuple[np.ndarray, np.ndarray]:
        sources, scales = [], []
        for ids, first, shares, _ in self._entries:
            own = shares or (np.arange(len(ids), dtype=np.uint32), np.ones(len(ids), np.float32))
            sources.append(own[0] + np.uint32(first) if first else own[0])
            scales.append(own[1])
        return _joined(sources, np.uint32), _joined(scales, np.float32)


def _joined(vectors: list[np.ndarray], dtype: type) -> np.ndarray:
    return vectors[0] if len(vectors) == 1 else np.concatenate([np.empty(0, dtype), *vectors])


def apply_together(pendings: Iterable[Pending]) -> None:
    """Take one step on each table that has gradients, or on none if any are refused."""
    waiting = [pending for pending in pendings if pending]
    with holding([pending.table.locks for pending in waiting]):
        for pending in waiting[1:]:  # The first step checks itself.
            pending.check()
        for pending in waiting:
            pending.apply()
