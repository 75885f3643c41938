"""A table's records in main memory. Callers check the arguments and hold the table's locks."""

from typing import Any

import numpy as np

from longtail.kernels import index as index_kernels
from longtail.kernels import pooling, raw_ftrl, reading, writing
from longtail.kernels.fresh import Fresh
from longtail.kernels.grouping import CHUNK
from longtail.kernels.threads import run_tasks
from longtail.kernels.vectors import FLOAT
from longtail.table.allocation import Records, scratch
from longtail.table.index import Index
from longtail.table.layout import Layout

_IDS_PER_READ = 4096  # A task of this size outlasts the waking of a thread.
_IDS_PER_PART = 8192
_MOST_PARTS = 256
_NO_POSITIONS, _NO_SCALES, _NO_ADDRESSES = (np.empty(0, kind) for kind in (np.uint32, np.float32, np.int64))


def _tally(plan: writing.Plan) -> tuple[int, int]:
    """How many ids are new, and how many parts refused a gradient."""
    totals = list(map(sum, zip(*plan[0].tolist(), strict=True)))
    return totals[writing.NEW], totals[writing.REFUSED]


class Store:
    """Records, and the index that finds them."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.dim = layout, layout.dim
        self._index = Index.empty()
        self._records = Records(layout.width * FLOAT)
        # Kernels keep the size and the step, so those change with the records or not at all.
        self._counts = np.zeros(2, np.int64)
        self._counts_at = self._counts.ctypes.data

    def __len__(self) -> int:
        return self._counts.item(writing.SIZE)

    @property
    def step(self) -> int:
        return self._counts.item(writing.STEP)

    @step.setter
    def step(self, step: int) -> None:
        self._counts[writing.STEP] = step

    @property
    def nbytes(self) -> int:
        return self._index.nbytes + len(self) * self.layout.width * FLOAT

    def ids(self) -> np.ndarray:
        ids = self._index.list_ids(len(self))
        ids.sort()
        return ids

    def contains(self, ids: np.ndarray) -> np.ndarray:
        (records,) = scratch.arrays((np.int64, len(ids)))
        run_tasks(reading.find, self._reads(len(ids)), self._index.view, ids, records)
        return records != 0

    def read(self, ids: np.ndarray, out: np.ndarray) -> None:
        records, fresh = np.empty(len(ids), np.int64), self.layout.fresh()
        run_tasks(reading.gather, self._reads(len(ids)), self._index.view, fresh, ids, records, out)

    def read_bags(self, kernel: Any, bags: pooling.Bags, max_norm: float, *arrays: np.ndarray) -> None:
        tasks = self._reads(len(bags[0]) + len(bags[1]))
        records, spare = scratch.arrays((np.int64, len(bags[0])), (np.float32, tasks * self.dim))
        source = (self._index.view, self.layout.fresh(), records, spare.reshape(tasks, -1))
        run_tasks(kernel, tasks, source, bags, max_norm, *arrays)

    def update(
        self,
        rule: Any,
        ids: np.ndarray,
        grads: np.ndarray,
        sources: np.ndarray = _NO_POSITIONS,
        scales: np.ndarray = _NO_SCALES,
    ) -> bool:
        """Take one step, or return False with nothing changed if a gradient is not safe to apply."""
        plan, _ = self._plan(ids, (grads, sources, scales), summing=True)
        new, refused = _tally(plan)
        if not refused:
            self._write(writing.apply_gradients, plan, new, self.layout.fresh(), rule)
        return not refused

    def update_raw(
        self, rule: Any, ids: np.ndarray, grads: np.ndarray, scale: float, *, summing: bool
    ) -> bool:
        """``update`` by a rule that is not the optimizer's: see ``raw_ftrl``. Only sums are checked."""
        plan, work = self._plan(ids, (grads, _NO_POSITIONS, _NO_SCALES), summing=summing)
        new, refused = _tally(plan)
        if not refused:
            fresh = self.layout.fresh_under(rule) if new else self.layout.fresh()
            self._write(raw_ftrl.apply, plan, new, fresh, rule, grads, work, scale)
        return not refused

    def assign(self, rule: Any, ids: np.ndarray, values: np.ndarray) -> None:
        plan, _ = self._plan(ids, (values, _NO_POSITIONS, _NO_SCALES), summing=False)
        new, _ = _tally(plan)
        self._write(writing.assign_values, plan, new, self.layout.fresh(), rule, values)

    def remove(self, ids: np.ndarray) -> int:
        (freed,) = scratch.arrays((np.int64, len(ids)))
        count = index_kernels.remove(self._index.view, ids, self._counts[writing.SIZE :], freed)
        self._records.give_back(freed[:count])
        return count

    def reserve(self, count: int) -> None:
        """Make the index large enough for ``count`` ids in all."""
        while count > self._index.capacity:
            self._index = self._index.grown()

    def make_room(self, new: int) -> np.ndarray:
        """Grow the index for ``new`` more ids, and return the addresses that their records will have."""
        if not new:
            return _NO_ADDRESSES
        self.reserve(len(self) + new)
        return self._records.take(new)

    def handle(self) -> tuple[int, ...]:
        """All that a kernel needs to know of this store, until it next grows."""
        return *self._index.view, *self.layout.fresh(), self._counts_at

    def _reads(self, count: int) -> int:
        return 1 + count * (1 + self.dim // 64) // _IDS_PER_READ

    def _plan(
        self, ids: np.ndarray, gradients: writing.Gradients, *, summing: bool
    ) -> tuple[writing.Plan, np.ndarray]:
        n = len(ids)
        chunks = -(-n // CHUNK)
        parts = min(1 << (n * (1 + self.dim // 64) // _IDS_PER_PART).bit_length(), _MOST_PARTS)
        summed = n + parts if summing else 0
        dealt_ids, dealt_positions, keys, records, sources, work, sums = scratch.arrays(
            (np.int64, n),
            (np.uint32, n),
            (np.int64, n),
            (np.int64, n),
            (np.int64, n),
            (np.uint32, n * writing.SCRATCH_PER_ID),
            (np.float32, summed * self.dim),
        )
        plan = (np.empty((parts, 4), np.int64), keys, records, sources, sums.reshape(summed, self.dim))
        starts = np.empty((chunks, parts + 32), np.uint32)  # Padded, so that chunks share no cache line.
        dealt = (dealt_ids, dealt_positions, starts)
        view = self._index.view
        run_tasks(writing.plan_writes, chunks + parts, view, ids, gradients, dealt, work, plan, width=parts)
        return plan, work

    def _write(self, kernel: Any, plan: writing.Plan, new: int, fresh: Fresh, *args: Any) -> None:
        spare = self.make_room(new)
        run_tasks(kernel, len(plan[0]), self._index.view, self._counts_at, fresh, spare, plan, *args)
