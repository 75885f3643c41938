"""Whole records of many tables at once, for a model that takes its steps outside them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from longtail.kernels import frozen, groups, ledger
from longtail.kernels.threads import run_tasks
from longtail.table.allocation import empty_rows
from longtail.table.locks import holding
from longtail.table.parts import parts_of
from longtail.table.store import Store
from longtail.table.table import Table

_IDS_PER_THREAD = 4096
_LOOKUP = -1
NONE_WAIT = np.empty(0, np.bool_)

Counts = Callable[[], np.ndarray]  # How often each id occurs. It is called only if a table needs that.


class Lent(NamedTuple):
    values: np.ndarray  # A float32 record for each id.
    waits: np.ndarray  # Which ids are not admitted, and must stay zeros. Empty if none can be.


def group_of(tables: Sequence[Table]) -> "Group":
    return parts.group(tables) if (parts := parts_of(tables)) else Group(tables)


class Group:
    """Tables whose records are equally wide. Table ``t`` gets ``ids[starts[t]:starts[t + 1]]``.

    All are on the CPU. A group of no tables has no records. If one is read-only, all are.
    """

    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables, self._locks = tables, [table.locks for table in tables]
        (self._width,) = {table.store.layout.width for table in tables} or {1}
        self._pinned: tuple[np.ndarray, Any] | None = None
        # Kept, as fresh pages are slow.
        self._lent, self._entries = empty_rows(0, self._width), np.empty((ledger.ENTRY_LENGTH, 0), np.int64)

    def _counted(self, counts: Counts) -> np.ndarray | None:
        is_needed = any(table.store.policies.counting or table.budget for table in self._tables)
        return counts() if is_needed else None

    def pin(self) -> None:
        """Promise that no table changes before the next call of this. Small reads are then much faster.

        Tables under a budget may be moved by others, so they are never pinned.
        """
        self._pinned = None if any(table.budget for table in self._tables) else self._opened()

    def read(self, ids: np.ndarray, starts: np.ndarray, counter: Counts | None = None) -> Lent:
        """As lookups would give them or, given how often each id is to occur, as ``editing`` would."""
        count, counts = starts[len(self._tables)], self._counted(counter) if counter else None
        values = empty_rows(count, self._width)
        with contextlib.nullcontext() if self._pinned else holding(self._locks, changes=False):
            if not (self._tables and self._tables[0].is_read_only):
                rows = ledger.RECORD + 1 if counts is None else ledger.ENTRY_LENGTH
                kind = _LOOKUP if counts is None else ledger.UPDATE
                return self._read(ids, starts, counts, kind, np.empty((rows, count), np.int64), values)[0]
            self._run(frozen.gather_tables, count, ids, starts, np.zeros(count, np.int64), values)
        return Lent(values, NONE_WAIT)

    @contextlib.contextmanager
    def editing(
        self, ids: np.ndarray, starts: np.ndarray, counter: Counts, steps: int, again: bool
    ) -> Iterator[Lent]:
        """Lend out records for ``steps`` optimizer steps, and keep them unless an error is raised.

        A table's ids must be distinct. To its policies this is one update, and with ``again`` one whose
        occurrences were counted before.
        """
        with holding(self._locks, rows=False):
            stores: list[Any] = [table.writable for table in self._tables]
            count = starts[len(self._tables)]
            with holding(self._locks, changes=False):
                for store in stores:
                    store.before_write()
            if count > len(self._lent):
                self._lent = empty_rows(count + count // 8, self._width)
                self._entries = np.empty((ledger.ENTRY_LENGTH, len(self._lent)), np.int64)
            kind, counts = ledger.REPEAT if again else ledger.UPDATE, self._counted(counter)
            lent, parts = self._read(ids, starts, counts, kind, self._entries, self._lent[:count])
            yield lent
            with holding(self._locks, changes=False):
                rooms = [
                    store.tiers.make_room(part) for store, part in zip(stores, parts.tolist(), strict=True)
                ]
                tiers = np.array([tier for tier, _ in rooms], np.int64)
                spare = np.concatenate([tiers[:0], *(records for _, records in rooms)])
                self._run(
                    groups.write_tables, count, parts, self._entries, lent.values, kind, steps, tiers, spare
                )
                for store in stores:
                    store.after_write()

    def _read(
        self,
        ids: np.ndarray,
        starts: np.ndarray,
        counts: np.ndarray | None,
        kind: int,
        entries: np.ndarray,
        values: np.ndarray,
    ) -> tuple[Lent, np.ndarray]:
        count, tables = len(values), len(self._tables)
        parts = np.zeros((tables, ledger.PART_LENGTH), np.int64)
        parts[:, ledger.FIRST], parts[:, ledger.DISTINCT] = (
            starts[:tables],
            starts[1 : tables + 1] - starts[:tables],
        )
        entries[ledger.KEY, :count] = ids[:count]
        if counts is not None:
            entries[ledger.COUNT, :count] = counts[:count]
        for table, start, end in () if self._pinned else zip(self._tables, starts, starts[1:], strict=False):
            if table.budget and isinstance(table.store, Store):
                table.store.tiers.expect(ids[start:end])
        self._run(groups.read_tables, count, parts, entries, values, kind)
        waits = NONE_WAIT if counts is None else entries[ledger.RECORD, :count] == ledger.NO_ROW
        return Lent(values, waits), parts

    def _run(self, kernel: groups.Kernel, ids: int, *args: object) -> None:
        if opened := self._pinned or self._opened():
            count = len(self._tables)
            run_tasks(kernel, count, *opened, *args, width=min(count, 1 + ids // _IDS_PER_THREAD))

    def _opened(self) -> tuple[np.ndarray, Any] | None:
        """Each table's handle, and examples of what they hold that are as general as any."""
        stores: list[Any] = [table.store for table in self._tables]
        if not stores:
            return None
        handles = np.array([store.handle() for store in stores], np.int64)
        form = max((store.layout for store in stores), key=lambda layout: layout.dtype != "float32").fresh()
        if self._tables[0].is_read_only:
            return handles, form
        return handles, (
            max((store.tiers.view for store in stores), key=lambda view: view[1] is not None),
            form,
        )
