"""A table that is only read: weights without optimizer state, in arrays that may be mapped from a file."""

from typing import TYPE_CHECKING

import numpy as np

from longtail.errors import LongtailError
from longtail.kernels import frozen as kernels
from longtail.kernels.hashing import GOLDEN
from longtail.kernels.threads import run_tasks
from longtail.policies import Policies
from longtail.table.allocation import empty_rows
from longtail.table.contents import Columns
from longtail.table.layout import LARGEST, Layout, numpy_dtype
from longtail.table.store import OnHost, read_tasks

if TYPE_CHECKING:
    from longtail.table.table import Table

# "rows" has the columns id and weights. "zeroed" lists the ids that read as zeros, if unseen ones do not.
Sections = dict[str, Columns]
_NO_IDS = np.empty(0, np.int64)
_MOST_ROWS = 2**32 - 1


class FrozenStore(OnHost):
    gpu = parts = None
    waiting = faded_at = 0
    equal_to: tuple[str, str] | None = None  # The version of its export, and its name there.

    def __init__(self, layout: Layout, policies: Policies, step: int, sections: Sections) -> None:
        self.layout, self.dim, self.policies, self.step = layout, layout.dim, policies, step
        self.sections, self._ids = sections, sections.get("rows", {"id": _NO_IDS})["id"]
        self._zeros = np.zeros(layout.dim + 1, np.float32)
        self._kept: list[np.ndarray] = []
        rows = sections["rows"]["weights"] if len(self._ids) else self._zeros
        self._listings = (
            self._listing(self._ids, rows.ctypes.data, rows.strides[0]),
            self._listing(sections.get("zeroed", {"id": _NO_IDS})["id"], self._zeros.ctypes.data, 0),
        )

    def _listing(self, ids: np.ndarray, rows: int, size: int) -> kernels.Listing:
        count, starts = len(ids), np.zeros(len(ids) // 2 + 2, np.uint32)
        self._kept.append(ids if count >= kernels.LEAST_IDS else np.resize(ids, kernels.LEAST_IDS))
        kernels.find_starts(self._kept[-1].ctypes.data, count, starts)
        self._kept.append(starts)
        return self._kept[-2].ctypes.data, count, starts.ctypes.data, len(starts) - 1, rows, size

    def handle(self) -> tuple[int, ...]:
        """All that a kernel needs to know of this store."""
        return *self._listings[0], *self._listings[1], *(each or 0 for each in self.layout.unseen())

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for columns in self.sections.values() for array in columns.values())

    def note_version(self, folder: str, version: str, name: str) -> None:
        self.equal_to = version, name

    def ids(self) -> np.ndarray:
        return np.sort(self._ids)

    def contains(self, ids: np.ndarray) -> np.ndarray:
        records = self._gather(ids, empty_rows(len(ids), 0))
        return (records != 0) & (records != self._zeros.ctypes.data)

    def read(self, ids: np.ndarray, out: np.ndarray) -> None:
        self._gather(ids, out)

    def _gather(self, ids: np.ndarray, out: np.ndarray) -> np.ndarray:
        records, tasks = np.zeros(len(ids), np.int64), read_tasks(len(ids), self.dim)
        run_tasks(kernels.gather, tasks, self._listings, self.layout.unseen(), ids, records, out)
        return records


def frozen_dtype(table: "Table", int8: bool) -> str:
    """A row of one weight would be no more than its scale, which 16 bits hold as well as a byte would."""
    if not int8 or table.dim > 2:
        return "int8" if int8 else table.dtype
    return "bfloat16" if table.dtype == "float32" else table.dtype


def freeze(table: "Table", dtype: str) -> Sections:
    """The sections of a ``FrozenStore`` that reads as the table does. The caller keeps it from changing."""
    store = table.writable
    if len(store) > _MOST_ROWS:
        raise LongtailError(f"An export holds at most {_MOST_ROWS:,} rows a table, got {len(store):,}.")
    ids, kept, zeroed = store.ids(), 0, 0
    codes = ids.view(np.uint64)
    codes *= GOLDEN
    codes.sort()
    codes *= np.uint64(pow(int(GOLDEN), -1, 2**64))
    example = _encoded(np.ones((1, table.dim), np.float32), dtype)
    weights = store.temporary(len(ids) * example.nbytes)
    weights = weights.view(example.dtype).reshape(len(ids), example.shape[1])
    zeros = store.temporary(8 * len(ids) * store.layout.has_initial_weights).view(np.int64)
    for piece in store.layout.pieces(len(ids)):
        own, rows = ids[piece].copy(), table.lookup(ids[piece])
        is_kept = rows.any(axis=1)
        end = kept + int(np.count_nonzero(is_kept))
        ids[kept:end], weights[kept:end], kept = own[is_kept], _encoded(rows[is_kept], dtype), end
        if len(zeros):
            dropped = own[~is_kept]
            zeros[zeroed : zeroed + len(dropped)], zeroed = dropped, zeroed + len(dropped)
    sections = {"rows": {"id": ids[:kept], "weights": weights[:kept]}, "zeroed": {"id": zeros[:zeroed]}}
    return {name: columns for name, columns in sections.items() if len(columns["id"])}


def _encoded(rows: np.ndarray, dtype: str) -> np.ndarray:
    if dtype != "int8":
        inside = rows.clip(-LARGEST[dtype], LARGEST[dtype]) if dtype in LARGEST else rows
        return inside.astype(numpy_dtype(dtype), copy=False)
    scales = np.maximum(np.abs(rows).max(axis=1, keepdims=True) / 127, np.finfo(np.float32).tiny)
    return np.concatenate([np.rint(rows / scales).astype(np.int8), scales.view(np.int8)], axis=1)
