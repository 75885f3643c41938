"""A table's records in memory and on disk. Callers check arguments and hold the table's locks."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from longtail.kernels import ledger, pooling, raw_ftrl, reading, upkeep, writing
from longtail.kernels.grouping import CHUNK
from longtail.kernels.index import NO_INDEX
from longtail.kernels.records import Form
from longtail.kernels.threads import run_tasks
from longtail.policies import Policies
from longtail.table.allocation import empty_rows, scratch
from longtail.table.arrays import HOST, NO_SHARES, Arrays, Shares
from longtail.table.bloom import check_filters_fit
from longtail.table.budget import Budget
from longtail.table.distinct import distinct
from longtail.table.layout import Layout
from longtail.table.tier import Chosen
from longtail.table.tiers import Tiers
from longtail.table.writable import Writable

_IDS_PER_READ = 4096  # A task of this size outlasts the waking of a thread.
_IDS_PER_PART = 8192
_MOST_PARTS = 256
_NO_POSITIONS, _NO_SCALES = NO_SHARES
_NO_ROOMS = np.empty((_MOST_PARTS, 0), np.float32)


def read_tasks(count: int, dim: int) -> int:
    return 1 + count * (1 + dim // 64) // _IDS_PER_READ


class OnHost:
    """What is the same for an export and for a sharded table."""

    dim: int

    def arrays(self, *given: Any) -> Arrays:
        return HOST

    def read(self, ids: np.ndarray, out: np.ndarray) -> None:
        raise NotImplementedError

    def read_bags(self, kernel: Any, bags: pooling.Bags, max_norm: float, *arrays: np.ndarray) -> None:
        """Run one of the kernels in ``pooling``, here on a copy of the rows that it needs."""
        ids, places = distinct(bags[0])
        self.read(ids, rows := empty_rows(len(ids), self.dim))
        tasks = read_tasks(len(bags[0]) + len(bags[1]), self.dim)
        run_tasks(kernel, tasks, rows, (places.astype(np.int64), *bags[1:]), max_norm, *arrays)

    def pooled(self, bags: pooling.Bags) -> np.ndarray:
        self.read_bags(pooling.pool, bags, math.inf, out := empty_rows(len(bags[1]) - 1, self.dim))
        return out

    def weight_grads(self, bags: pooling.Bags, grads: np.ndarray) -> np.ndarray:
        out = np.empty(len(bags[0]), np.float32)
        self.read_bags(pooling.gradients, bags, math.inf, grads, empty_rows(0, self.dim), out)
        return out


class Store(OnHost, Writable):
    def __init__(self, layout: Layout, policies: Policies, budget: Budget | None) -> None:
        check_filters_fit([policies.admission], budget)
        super().__init__(layout, policies, contextlib.nullcontext)
        self._ledger_at = self._ledger.ctypes.data
        self.tiers = Tiers(self._ledger, layout.stored_size, policies.counting, budget)
        if bloom := self.bloom:
            fields = [ledger.BLOOM, ledger.BLOOM_LINES, ledger.BLOOM_EPOCHS]
            self._ledger[fields] = bloom.lines.ctypes.data, len(bloom.lines), bloom.epochs.ctypes.data
            self.tiers.set_aside(bloom.nbytes)

    @property
    def nbytes(self) -> int:
        hot = self.tiers.all[0]
        return hot.index.nbytes + hot.records.nbytes + (self.bloom.nbytes if self.bloom else 0)

    def temporary(self, size: int) -> np.ndarray:
        return self.tiers.all[-1].pages.temporary(size)

    def expect(self, count: int) -> None:
        self.tiers.expected = count

    def secure(self, count: int) -> None:
        self.tiers.secure(count)

    def choose(self, test: upkeep.Test, share: float = 1) -> Iterator[Chosen]:
        for tier in self.tiers.all:
            yield from tier.choose(test, share)

    def contains(self, ids: np.ndarray) -> np.ndarray:
        (records,) = scratch.arrays((np.int64, len(ids)))
        run_tasks(reading.find, read_tasks(len(ids), 1), self.tiers.view, ids, records)
        return records != 0

    def read(self, ids: np.ndarray, out: np.ndarray) -> None:
        self.tiers.expect(ids)
        records, tasks = np.empty(len(ids), np.int64), read_tasks(len(ids), self.dim)
        run_tasks(reading.gather, tasks, self.tiers.view, self.layout.unseen(), ids, records, out)

    def read_bags(self, kernel: Any, bags: pooling.Bags, max_norm: float, *arrays: np.ndarray) -> None:
        self.tiers.expect(bags[0])
        tasks = read_tasks(len(bags[0]) + len(bags[1]), self.dim)
        records, spare = scratch.arrays((np.int64, len(bags[0])), (np.float32, tasks * self.dim))
        source = (self.tiers.view, self.layout.unseen(), records, spare.reshape(tasks, -1))
        run_tasks(kernel, tasks, source, bags, max_norm, *arrays)

    def marks(self, ids: np.ndarray) -> np.ndarray:
        marks = np.empty(len(ids), np.int64)
        self._swap_marks(ids, marks, False)
        return marks

    def update(self, rule: Any, ids: np.ndarray, grads: np.ndarray, shares: Shares, repeats: Any) -> bool:
        sources, scales = shares or NO_SHARES
        gradients = grads, sources, scales, _NO_POSITIONS if repeats is None else repeats
        plan, totals, _ = self._plan(ledger.UPDATE, ids, gradients, summing=True)
        if not totals[ledger.REFUSED]:
            self._write(writing.apply_gradients, ledger.UPDATE, plan, totals, self.layout.fresh(), rule)
            self.after_write()
        return not totals[ledger.REFUSED]

    def update_raw(
        self, rule: Any, ids: np.ndarray, grads: np.ndarray, scale: float, *, summing: bool
    ) -> bool:
        plan, totals, work = self._plan(ledger.UPDATE, ids, _alone(grads), summing=summing)
        if not totals[ledger.REFUSED]:
            form = self.layout.fresh_under(rule) if totals[ledger.NEW_ROWS] else self.layout.fresh()
            self._write(raw_ftrl.apply, ledger.UPDATE, plan, totals, form, rule, grads, work, scale)
            self.after_write()
        return not totals[ledger.REFUSED]

    def assign(self, rule: Any, ids: np.ndarray, values: np.ndarray, marks: np.ndarray | None = None) -> None:
        kind = ledger.ASSIGN if values.shape[1] else ledger.WAIT
        plan, totals, _ = self._plan(kind, ids, _alone(values), summing=False)
        self._write(writing.assign_values, kind, plan, totals, self.layout.fresh(), rule, values)
        if marks is not None:
            self._swap_marks(ids, marks, True)

    def _remove(self, ids: np.ndarray) -> int:
        return self.tiers.remove(ids)

    def before_write(self) -> None:
        super().before_write()
        self.tiers.before_write()

    def after_write(self) -> None:
        super().after_write()
        self.tiers.after_write()

    def handle(self) -> tuple[int, ...]:
        """All that a kernel needs to know of this store, until it next grows."""
        (hot, cold), forms = self.tiers.view, (*self.layout.fresh(), *self.layout.unseen())
        return *(each or 0 for each in (*hot, *(cold or NO_INDEX), *forms)), self._ledger_at

    def _swap_marks(self, ids: np.ndarray, marks: np.ndarray, writes: bool) -> None:
        (room,) = scratch.arrays((np.int64, 2 * len(ids)))
        tasks = read_tasks(len(ids), 1)
        run_tasks(upkeep.swap_marks, tasks, self.tiers.view, ids, room.reshape(2, -1), marks, writes)

    def _plan(
        self, kind: int, ids: np.ndarray, gradients: writing.Gradients, *, summing: bool
    ) -> tuple[writing.Plan, list[int], np.ndarray]:
        self.before_write()
        self.tiers.expect(ids)
        n = len(ids)
        chunks = -(-n // CHUNK)
        parts = min(1 << (n * (1 + self.dim // 64) // _IDS_PER_PART).bit_length(), _MOST_PARTS)
        columns = n + 24  # Padded, or rows could all fall into the same sets of the cache.
        summed = n + parts if summing else 0
        dealt_ids, dealt_positions, entries, work, sums = scratch.arrays(
            (np.int64, n),
            (np.uint32, n),
            (np.int64, columns * ledger.ENTRY_LENGTH),
            (np.uint32, n * writing.SCRATCH_PER_ID),
            (np.float32, summed * self.dim),
        )
        vectors = np.zeros((parts, ledger.PART_LENGTH), np.int64)
        plan = (vectors, entries.reshape(ledger.ENTRY_LENGTH, -1), sums.reshape(summed, self.dim))
        starts = np.empty((chunks, parts + 32), np.uint32)  # Padded, so that chunks share no cache line.
        table, dealt = (self.tiers.view, self._ledger_at, kind), (dealt_ids, dealt_positions, starts)
        run_tasks(writing.plan_writes, chunks + parts, *table, ids, gradients, dealt, work, plan, width=parts)
        return plan, (vectors.sum(axis=0) if parts > 1 else vectors[0]).tolist(), work

    def _write(
        self, kernel: Any, kind: int, plan: writing.Plan, totals: list[int], form: Form, *args: Any
    ) -> None:
        sizes, parts = self.tiers.index_sizes(), len(plan[0])
        tier, spare = self.tiers.make_room(totals)
        view = self.tiers.view
        if sizes != self.tiers.index_sizes():
            run_tasks(writing.renew_slots, parts, view, self._ledger_at, plan)
        is_packed = self.layout.dtype != "float32"
        rooms = np.empty((parts, self.layout.width + 16), np.float32) if is_packed else _NO_ROOMS
        write = kind, self.step + (kind == ledger.UPDATE), tier
        run_tasks(kernel, parts, (view, self._ledger_at, form, write, spare, rooms), plan, *args)


def _alone(values: np.ndarray) -> writing.Gradients:
    return values, _NO_POSITIONS, _NO_SCALES, _NO_POSITIONS
