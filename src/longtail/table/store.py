"""A table's records in main memory. Callers check the arguments and hold the table's locks."""

from typing import Any

import numpy as np

from longtail.kernels import index as index_kernels
from longtail.kernels import pooling, reading, writing
from longtail.kernels.fresh import Fresh
from longtail.kernels.grouping import CHUNK
from longtail.kernels.threads import run_tasks
from longtail.kernels.vectors import FLOAT
from longtail.table.allocation import Records, scratch
from longtail.table.index import Index

_IDS_PER_READ = 4096  # A task of this size outlasts the waking of a thread.
_IDS_PER_PART = 8192
_MOST_PARTS = 256
_NO_POSITIONS, _NO_SCALES = np.empty(0, np.uint32), np.empty(0, np.float32)


class Store:
    """Records of ``width`` floats, the first ``dim`` of them weights, found through an index."""

    def __init__(self, dim: int, width: int) -> None:
        self.dim, self.width = dim, width
        self._index = Index.empty()
        self._records = Records(width * FLOAT)
        self._counts = np.zeros(
            2, np.int64
        )  # Kernels keep these, so they change with the records or not at all.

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
        return self._index.nbytes + len(self) * self.width * FLOAT

    def ids(self) -> np.ndarray:
        ids = self._index.list_ids(len(self))
        ids.sort()
        return ids

    def contains(self, ids: np.ndarray) -> np.ndarray:
        (records,) = scratch.arrays((np.int64, len(ids)))
        run_tasks(reading.find, self._reads(len(ids)), self._index.view, ids, records)
        return records != 0

    def read(self, fresh: Fresh, ids: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Fill ``out``, and return each id's address, or 0 if it has none."""
        records = np.empty(len(ids), np.int64)
        run_tasks(reading.gather, self._reads(len(ids)), self._index.view, fresh, self.dim, ids, records, out)
        return records

    def read_bags(self, kernel: Any, fresh: Fresh, bags: pooling.Bags, *arrays: np.ndarray) -> None:
        tasks = self._reads(len(bags[0]) + len(bags[1]))
        records, spare = scratch.arrays((np.int64, len(bags[0])), (np.float32, tasks * self.dim))
        run_tasks(kernel, tasks, self._index.view, fresh, bags, records, spare.reshape(tasks, -1), *arrays)

    def update(
        self,
        fresh: Fresh,
        rule: Any,
        ids: np.ndarray,
        grads: np.ndarray,
        sources: np.ndarray = _NO_POSITIONS,
        scales: np.ndarray = _NO_SCALES,
    ) -> bool:
        """Take one step, or return False with nothing changed if a gradient is not safe to apply."""
        plan = self._plan(ids, (grads, sources, scales), len(ids))
        *_, new, refused = map(sum, zip(*plan[0].tolist(), strict=True))
        if not refused:
            self._write(writing.apply_gradients, fresh, plan, new, rule)
        return not refused

    def assign(self, fresh: Fresh, rule: Any, ids: np.ndarray, values: np.ndarray) -> None:
        plan = self._plan(ids, (values, _NO_POSITIONS, _NO_SCALES), 0)
        new = sum(plan[0][:, writing.NEW].tolist())
        self._write(writing.assign_values, fresh, plan, new, rule, self.dim, values)

    def write_back(self, fresh: Fresh, ids: np.ndarray, records: np.ndarray, values: np.ndarray) -> None:
        """``assign`` whole records, with no second search, to distinct ids that ``read`` has just found."""
        new = len(ids) - np.count_nonzero(records)
        positions = np.arange(len(ids), dtype=np.uint32)
        plan = (np.array([[0, len(ids), new, 0]], np.int64), ids.copy(), records, positions, values[:0])
        self._write(writing.assign_values, fresh, plan, new, None, self.dim, values)

    def remove(self, ids: np.ndarray) -> int:
        (freed,) = scratch.arrays((np.int64, len(ids)))
        count = index_kernels.remove(self._index.view, ids, self._counts[writing.SIZE :], freed)
        self._records.give_back(freed[:count])
        return count

    def reserve(self, count: int) -> None:
        """Make the index large enough for ``count`` ids in all."""
        while count > self._index.capacity:
            self._index = self._index.grown()

    def _reads(self, count: int) -> int:
        return 1 + count * (1 + self.dim // 64) // _IDS_PER_READ

    def _plan(self, ids: np.ndarray, gradients: writing.Gradients, summed: int) -> writing.Plan:
        n = len(ids)
        chunks = -(-n // CHUNK)
        parts = min(1 << (n * (1 + self.dim // 64) // _IDS_PER_PART).bit_length(), _MOST_PARTS)
        dealt_ids, dealt_positions, keys, records, last, work, sums = scratch.arrays(
            (np.int64, n),
            (np.uint32, n),
            (np.int64, n),
            (np.int64, n),
            (np.uint32, n - summed),
            (np.uint32, n * writing.SCRATCH_PER_ID),
            (np.float32, summed * self.dim),
        )
        plan = (np.empty((parts, 4), np.int64), keys, records, last, sums.reshape(summed, self.dim))
        dealt = (
            dealt_ids,
            dealt_positions,
            np.empty((chunks, parts + 32), np.uint32),
        )  # No shared cache lines.
        view = self._index.view
        run_tasks(writing.plan_writes, chunks + parts, view, ids, gradients, dealt, work, plan, width=parts)
        return plan

    def _write(self, kernel: Any, fresh: Fresh, plan: writing.Plan, new: int, *args: Any) -> None:
        self.reserve(len(self) + new)
        spare = self._records.take(new)
        run_tasks(kernel, len(plan[0]), self._index.view, self._counts, fresh, spare, plan, *args)
