"""Gradients that wait for a table's next step. They belong to ids, so the table may change meanwhile."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from longtail.kernels.writing import MAX_GRADIENT_NORM, sum_of_squares
from longtail.table.arrays import HOST, Arrays, Merged, Shares
from longtail.table.locks import holding
from longtail.table.table import Table, unsafe_gradients

_MERGE_FROM = 1 << 24  # Floats. Past this, memory follows the number of ids and not that of the calls.


class _Entry(NamedTuple):
    ids: Any
    first: int  # Where its gradients start in the buffer.
    shares: Shares
    repeats: Any  # How many occurrences each id stands for, if not one.


class Pending:
    """They are kept on the table's device, and follow it if it moves."""

    def __init__(self, table: Table) -> None:
        self.table, self._arrays = table, HOST
        self._buffer = HOST.empty_rows(0, table.dim)  # Kept between steps, as fresh pages are slow.
        self.clear()

    def clear(self) -> None:
        self._empty()

    def _empty(self) -> None:
        self._entries: list[_Entry] = []
        self._used, self._merged_rows = 0, -1

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, ids: Any, grads: Any, *shares: Any, repeats: Any = None) -> None:
        """Take the arguments of ``Table.take_step``. The float32 ``grads`` are copied, and the rest kept."""
        if self._used > max(_MERGE_FROM // self.table.dim, 2 * self._merged_rows):
            self.merged()
        with self._followed() as arrays:
            first, end = self._used, self._used + len(grads)
            self._reserve(end)
            arrays.copy_rows(self._buffer[first:end], arrays.own(grads))
            self._entries.append(_moved(arrays, _Entry(ids, first, shares, repeats)))
            self._used = end

    def replace(self, gradients: Iterable[Merged]) -> None:
        self._empty()
        for ids, grads, repeats in gradients:
            self.add(ids, grads, repeats=repeats)

    def merged(self) -> Merged:
        """The sums may be changed in place."""
        with self._followed() as arrays:
            if self._used != self._merged_rows or len(self._entries) != 1:
                counting = self.table.store.policies.counting
                merged = arrays.merged(self._ids(), self._buffer, self._shares(), self._repeats(), counting)
                self._reserve(len(merged.ids))  # First, or running out of memory would lose them all.
                self.replace([merged])
                self._merged_rows = len(merged.ids)
        return Merged(self._entries[0].ids, self._buffer[: self._used], self._entries[0].repeats)

    def _check(self) -> None:
        """Refuse now what a step on the CPU would refuse."""
        count = sum(len(entry.ids) for entry in self._entries)
        scales = [float(np.abs(entry.shares[1]).max(initial=1)) for entry in self._entries if entry.shares]
        bound = sum_of_squares(self._buffer[: self._used]) * count**2 * np.max(scales, initial=1) ** 2
        if not bound <= MAX_GRADIENT_NORM**2 / 2:
            sums = self.merged().sums
            if not (HOST.row_squares(sums) <= MAX_GRADIENT_NORM**2 * 0.99).all():
                raise unsafe_gradients(sums)

    def prepared(self, is_first: bool) -> Callable[[], None]:
        """The step, once all that could refuse it is done. The first of several may still refuse itself."""
        table = self.table
        with self._followed() as arrays:
            if not (is_first or arrays.gpu):
                self._check()
            shares = self._shares() if any(entry.shares for entry in self._entries) else ()
            ids, grads, repeats = self._ids(), self._buffer[: self._used], self._repeats()
            if not arrays.gpu:
                return lambda: table.take_step(arrays, ids, grads, *shares, repeats=repeats)
            if step := table.writable.prepared(
                table.optimizer.rule(table.step + 1), ids, grads, shares, repeats
            ):
                return step
            raise unsafe_gradients(grads)

    def _reserve(self, rows: int) -> None:
        if rows > len(self._buffer):
            kept, self._buffer = self._buffer, self._arrays.empty_rows(rows + rows // 2, self.table.dim)
            self._buffer[: self._used] = kept[: self._used]

    def _followed(self) -> Arrays:
        if self.table.store.gpu is not self._arrays.gpu:
            with self.table.store.arrays() as arrays:
                entries = [_moved(arrays, entry) for entry in self._entries]
                self._buffer, self._entries = arrays.own(self._buffer[: self._used]), entries
                self._arrays = arrays
        return self._arrays

    def _ids(self) -> Any:
        return self._arrays.joined([entry.ids for entry in self._entries])

    def _repeats(self) -> Any:
        if all(entry.repeats is None for entry in self._entries):
            return None
        arrays = self._arrays
        return arrays.joined(
            [
                arrays.positions(np.ones(len(e.ids), np.uint32)) if e.repeats is None else e.repeats
                for e in self._entries
            ]
        )

    def _shares(self) -> Shares:
        sources, scales = [], []
        for ids, first, shares, _ in self._entries:
            own = shares or self._arrays.single_shares(len(ids))
            sources.append(own[0] + first if first else own[0])
            scales.append(own[1])
        return self._arrays.joined(sources), self._arrays.joined(scales)


def _moved(arrays: Arrays, entry: _Entry) -> _Entry:
    shares = entry.shares and (arrays.positions(entry.shares[0]), arrays.own(entry.shares[1]))
    return _Entry(arrays.own(entry.ids), entry.first, shares, arrays.positions(entry.repeats))


def apply_together(pendings: Iterable[Pending]) -> None:
    """Take one step on each table that has gradients, or on none if any are refused."""
    waiting = [pending for pending in pendings if pending]
    with holding([pending.table.locks for pending in waiting]):
        steps = [pending.prepared(pending is waiting[0]) for pending in waiting]
        for pending, step in zip(waiting, steps, strict=True):
            step()
            pending.clear()
