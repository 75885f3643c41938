"""Where a table's ids live: in memory and, past a budget, on disk.

Kernels read and write a record wherever it is, so a tier changes no result. New ids go to memory while it
has room. An id on disk moves there when it is updated twice in a short time, and pushes out the idlest.
"""

import contextlib
import weakref

import numpy as np

from longtail.kernels import index as index_kernels
from longtail.kernels import paging, upkeep
from longtail.kernels.index import ANY, EPOCHS, MARKED, NO_INDEX
from longtail.kernels.ledger import (
    COUNT_BITS,
    HELD,
    NEW_IDS,
    NEW_ROWS,
    STEP,
    WISH_COUNT,
    WISH_FROM,
    WISH_ROOM,
    WISHES,
    cold_rows,
)
from longtail.kernels.threads import run_tasks
from longtail.table.allocation import Pages
from longtail.table.budget import Budget
from longtail.table.index import MOST_BYTES_PER_MARKED_ID
from longtail.table.spill import Spill
from longtail.table.tier import Tier, lowest

HOT, COLD = 0, 1
_NO_ADDRESSES = np.empty(0, np.int64)
_MOVED_AT_ONCE = 16  # A sixteenth of memory is cleared at a time, as finding the idlest ids reads them all.
_WISHES_WORTH_A_MOVE = 512
_IDS_PER_TASK = 4096


def all_with(bits: int) -> upkeep.Test:
    return bits, upkeep.BY_EPOCH, 0, EPOCHS


class Tiers:
    def __init__(self, ledger: np.ndarray, record_size: int, is_marked: bool, budget: Budget | None) -> None:
        self._ledger, self._record_size, self.budget = ledger, record_size, budget
        self.all = [Tier(Pages(), record_size, is_marked or budget is not None)]
        self.bytes_per_id = record_size + MOST_BYTES_PER_MARKED_ID
        self.expected = 0  # Ids on their way from a checkpoint.
        self._granted = [0, 0]  # For ids, and for what else the table keeps in memory.
        self._wishes, self._horizon = _NO_ADDRESSES, 0  # That is the step of the last id sent to disk.
        if budget:
            weakref.finalize(self, lambda granted: budget.give_back(sum(granted)), self._granted)

    @property
    def view(self) -> index_kernels.Tiers:
        hot = self.all[HOT].index.view
        return hot, self.all[COLD].index.view if len(self.all) > 1 else hot[MARKED] and NO_INDEX

    def index_sizes(self) -> list[float]:
        """These change whenever an index grows. A view need not: a directory may get an old address."""
        return [tier.index.capacity for tier in self.all]

    def held(self, tier: int) -> int:
        return self._ledger.item(HELD + tier)

    def set_aside(self, size: int) -> None:
        if self.budget:
            self._granted[1] += self.budget.take(size, even_in_debt=True)

    def claim(self, size: int) -> int:
        """Ask the budget for ``size`` bytes in all, and return how many ids fit into what it has given."""
        assert self.budget
        if size > self._granted[0]:
            self._granted[0] += self.budget.take(size - self._granted[0])
        return self._granted[0] // self.bytes_per_id

    def _room(self, wanted: int) -> int:
        """For more ids in memory."""
        if not self.budget:
            return wanted
        return self.claim((self.held(HOT) + wanted) * self.bytes_per_id) - self.held(HOT)

    def make_room(self, totals: list[int]) -> tuple[int, np.ndarray]:
        """For a write whose parts add up to ``totals``: the tier for its new ids, and its new records.

        Records in memory come first, and those on disk count back from the end.
        """
        rows, ids = totals[NEW_ROWS], totals[NEW_IDS]
        if not (rows or ids):
            return HOT, _NO_ADDRESSES
        tier = HOT if ids <= self._room(ids) else COLD
        fitting = min(self.expected, self.claim(0)) if self.budget else self.expected
        self._tier(tier).reserve(max(self.held(tier) + ids, self.expected - fitting if tier else fitting))
        if not (on_disk := cold_rows(totals, tier)):
            return tier, self._take(HOT, rows)
        return tier, np.concatenate([self._take(COLD, on_disk), self._take(HOT, rows - on_disk)])[::-1].copy()

    def secure(self, count: int) -> None:
        """Take now all the disk space that writing ``count`` ids could need."""
        self.before_write()
        if count and (len(self.all) > 1 or count > self._room(count)):
            cold = self._tier(COLD)
            cold.reserve(max(self.held(COLD) + count, self.expected - self.claim(0)))
            cold.records.give_back(cold.records.take(count))

    def fill_memory(self) -> None:
        """With any ids from disk, if the budget has become free."""
        self.before_write()
        for ids, _ in self.all[COLD].choose(all_with(ANY)) if len(self.all) > 1 else ():
            if (room := self._room(len(ids))) <= 0 < len(ids):
                break
            self._move(COLD, ids[:room])

    def remove(self, ids: np.ndarray) -> int:
        """Return how many of the ids had a row."""
        rows, before = 0, self.held(HOT)
        for number, tier in enumerate(self.all):
            if before - self.held(HOT) < len(ids):  # Spare the disk.
                rows += tier.remove(self._ledger.ctypes.data, number, ids)
        return rows

    def expect(self, ids: np.ndarray) -> None:
        """Before a call on these ids."""
        pages = self.all[-1].pages
        if isinstance(pages, Spill) and len(ids) > 1 and pages.is_uncached():
            room, tasks = np.empty((3, len(ids)), np.int64), 1 + len(ids) // _IDS_PER_TASK
            run_tasks(paging.ask_for_pages, tasks, self.view, ids, room, self._record_size)

    def before_write(self) -> None:
        if len(self.all) == 1:
            return
        old, step = self.all[COLD], self._ledger.item(STEP)
        assert isinstance(old.pages, Spill)
        if old.pages.is_shared:
            new = self._new_cold_tier()
            new.reserve(self.held(COLD))
            for ids, _ in old.choose(all_with(ANY)):
                records, views = new.records.take(len(ids)), (old.index.view, new.index.view)
                new.records.give_back(
                    records[upkeep.move(views, 0, 0, ids, records, self._record_size // 4) :]
                )
            self.all[COLD] = new
        # Asking less than memory's own span of time keeps out the ids that would leave again unused.
        self._ledger[WISH_FROM] = step - (step - self._horizon) // 4

    def after_write(self) -> None:
        """Move the ids that were wished for to memory. Without disk space, they stay where they are."""
        if len(self.all) == 1:
            return
        wished = min(self._ledger.item(WISH_COUNT), len(self._wishes))
        if wished < min(len(self._wishes), _WISHES_WORTH_A_MOVE):
            return
        ids, self._ledger[WISH_COUNT] = self._wishes[:wished], 0
        with contextlib.suppress(OSError):
            lacking, held = wished - self._room(wished), self.held(HOT)
            if lacking > 0 and held:
                count = min(max(lacking, held // _MOVED_AT_ONCE), held)
                idle, ranks = lowest(self.all[HOT].choose, ANY, upkeep.BY_STEP, count, held)
                self._move(HOT, idle)
                self._horizon = int(ranks.max()) >> COUNT_BITS
            self._move(COLD, ids[: self._room(wished)])
        self._renew_wishes()

    def _renew_wishes(self) -> None:
        room = self.claim(0) // (2 * _MOVED_AT_ONCE) + 1
        if not room <= len(self._wishes) <= 2 * room:
            self._ledger[WISH_ROOM], wishes = 0, np.empty(room, np.int64)
            self._wishes, self._ledger[WISHES], self._ledger[WISH_ROOM] = wishes, wishes.ctypes.data, room

    def _move(self, source: int, ids: np.ndarray) -> None:
        target = 1 - source
        self.all[target].reserve(self.held(target) + len(ids))
        records, ledger = self._take(target, len(ids)), self._ledger.ctypes.data
        rows = upkeep.move(self.view, ledger, source, ids, records, self._record_size // 4)
        self.all[source].records.give_back(records[:rows])
        self.all[target].records.give_back(records[rows:])

    def _take(self, tier: int, count: int) -> np.ndarray:
        return self.all[tier].records.take(count)

    def _tier(self, number: int) -> Tier:
        if number == len(self.all):
            self.all.append(self._new_cold_tier())
            self._horizon = self._ledger.item(STEP)
            self._renew_wishes()
        return self.all[number]

    def _new_cold_tier(self) -> Tier:
        assert self.budget
        return Tier(Spill(self.budget.folder), self._record_size, True)
