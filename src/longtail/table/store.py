"""A table's records, and all that it knows of its ids. Callers check arguments and hold the table's locks."""

from typing import Any

import numpy as np

from longtail.kernels import ledger, pooling, raw_ftrl, reading, upkeep, writing
from longtail.kernels.grouping import CHUNK
from longtail.kernels.index import ADDRESS, NO_INDEX, WAITS
from longtail.kernels.records import Form
from longtail.kernels.threads import run_tasks
from longtail.policies import BloomFilter, LfuCap, LruCap, Policies
from longtail.table.allocation import scratch
from longtail.table.bloom import Bloom, check_filters_fit
from longtail.table.budget import Budget
from longtail.table.changes import Changes
from longtail.table.eviction import hold_cap
from longtail.table.layout import Layout
from longtail.table.tiers import Tiers, all_with

_IDS_PER_READ = 4096  # A task of this size outlasts the waking of a thread.
_IDS_PER_PART = 8192
_MOST_PARTS = 256
_NO_POSITIONS, _NO_SCALES = np.empty(0, np.uint32), np.empty(0, np.float32)
_NO_ROOMS = np.empty((_MOST_PARTS, 0), np.float32)


def read_tasks(count: int, dim: int) -> int:
    return 1 + count * (1 + dim // 64) // _IDS_PER_READ


class Store:
    def __init__(self, layout: Layout, policies: Policies, budget: Budget | None) -> None:
        self.layout, self.dim, self.policies = layout, layout.dim, policies
        self._ledger = np.zeros(ledger.LEDGER_LENGTH, np.int64)
        self._ledger_at = self._ledger.ctypes.data
        self._ledger[ledger.THRESHOLD] = policies.admission.n if policies.admission else 0
        self.tiers = Tiers(self._ledger, layout.stored_size, policies.counting, budget)
        self.changes = Changes(self._ledger)
        # The version of a checkpoint and the name of a table in it, if it has not changed from that.
        self.equal_to: tuple[str, str] | None = None
        self._cap = policies.of_kind(LfuCap, LruCap)
        check_filters_fit([policies.admission], budget)
        self.bloom = Bloom(policy, self._ledger) if (policy := policies.of_kind(BloomFilter)) else None
        self.faded_at = 0  # The step up to which an expiry has halved the filter's counts.
        self.tiers.set_aside(self.bloom.nbytes if self.bloom else 0)

    def __len__(self) -> int:
        return self._ledger.item(ledger.ROWS)

    @property
    def waiting(self) -> int:
        return self._ledger.item(ledger.WAITING)

    @property
    def step(self) -> int:
        return self._ledger.item(ledger.STEP)

    @step.setter
    def step(self, step: int) -> None:
        self._ledger[ledger.STEP] = step

    @property
    def nbytes(self) -> int:
        hot = self.tiers.all[0]
        return hot.index.nbytes + hot.records.nbytes + (self.bloom.nbytes if self.bloom else 0)

    def ids(self, *, waiting: bool = False) -> np.ndarray:
        """In ascending order."""
        ids, start = self.tiers.temporary_ids(self.waiting if waiting else len(self)), 0
        for piece, _ in self.tiers.choose(all_with(WAITS if waiting else ADDRESS)) if len(ids) else ():
            ids[start : start + len(piece)] = piece
            start += len(piece)
        ids.sort()
        return ids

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
        """As ``ledger`` lays them out, or -1 for an id that neither has a row nor waits for one."""
        marks = np.empty(len(ids), np.int64)
        self._swap_marks(ids, marks, False)
        return marks

    def update(
        self,
        rule: Any,
        ids: np.ndarray,
        grads: np.ndarray,
        shares: tuple[np.ndarray, ...],
        repeats: np.ndarray | None,
    ) -> bool:
        """Take one step, or return False with nothing changed if a gradient is not safe to apply."""
        sources, scales = shares or (_NO_POSITIONS, _NO_SCALES)
        gradients = grads, sources, scales, _NO_POSITIONS if repeats is None else repeats
        plan, totals, _ = self._plan(ledger.UPDATE, ids, gradients, summing=True)
        if not totals[ledger.REFUSED]:
            self._write(writing.apply_gradients, ledger.UPDATE, plan, totals, self.layout.fresh(), rule)
            self.after_write()
        return not totals[ledger.REFUSED]

    def update_raw(
        self, rule: Any, ids: np.ndarray, grads: np.ndarray, scale: float, *, summing: bool
    ) -> bool:
        """``update`` by a rule that is not the optimizer's: see ``raw_ftrl``. Only sums are checked."""
        plan, totals, work = self._plan(ledger.UPDATE, ids, _alone(grads), summing=summing)
        if not totals[ledger.REFUSED]:
            form = self.layout.fresh_under(rule) if totals[ledger.NEW_ROWS] else self.layout.fresh()
            self._write(raw_ftrl.apply, ledger.UPDATE, plan, totals, form, rule, grads, work, scale)
            self.after_write()
        return not totals[ledger.REFUSED]

    def assign(self, rule: Any, ids: np.ndarray, values: np.ndarray, marks: np.ndarray | None = None) -> None:
        """Values of no width make the ids wait. No policy runs, so that a table can be restored in pieces."""
        kind = ledger.ASSIGN if values.shape[1] else ledger.WAIT
        plan, totals, _ = self._plan(kind, ids, _alone(values), summing=False)
        self._write(writing.assign_values, kind, plan, totals, self.layout.fresh(), rule, values)
        if marks is not None:
            self._swap_marks(ids, marks, True)

    def remove(self, ids: np.ndarray) -> int:
        if not len(ids):
            return 0
        self.before_write()
        self.changes.note_removal(ids)
        return self.tiers.remove(ids)

    def note_version(self, folder: str, version: str, name: str) -> None:
        self.changes.note_version(folder, version)
        self.equal_to = version, name

    def before_write(self) -> None:
        self.equal_to = None
        self.tiers.before_write()

    def after_write(self) -> None:
        if self._cap:
            hold_cap(self, self._cap)
        if self.bloom:
            self.bloom.fade_if_full()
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
