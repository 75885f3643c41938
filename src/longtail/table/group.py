"""Whole records of many tables at once, for a model that takes its steps outside them."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from longtail.kernels import groups
from longtail.kernels.threads import run_tasks
from longtail.table.allocation import empty_rows
from longtail.table.locks import holding
from longtail.table.table import Table

_IDS_PER_THREAD = 4096


class Group:
    """Tables whose records are equally wide. Table ``t`` gets ``ids[starts[t]:starts[t + 1]]``.

    A group of no tables has no records.
    """

    def __init__(self, tables: Sequence[Table]) -> None:
        self._stores, self._locks = [table.store for table in tables], [table.locks for table in tables]
        (self._width,) = {store.layout.width for store in self._stores} or {1}
        self._lent = empty_rows(0, self._width)  # Kept, as fresh pages are slow.

    def read(self, ids: np.ndarray, starts: np.ndarray) -> np.ndarray:
        with holding(self._locks, changes=False):
            return self._read(ids, starts, empty_rows(starts[len(self._stores)], self._width))[0]

    @contextlib.contextmanager
    def editing(self, ids: np.ndarray, starts: np.ndarray, steps: int) -> Iterator[np.ndarray]:
        """Lend out records for ``steps`` optimizer steps, and keep them unless an error is raised.

        A table's ids must be distinct.
        """
        with holding(self._locks, rows=False):
            count = starts[len(self._stores)]
            if count > len(self._lent):
                self._lent = empty_rows(count + count // 8, self._width)
            values, addresses, new = self._read(ids, starts, self._lent[:count])
            yield values
            with holding(self._locks, changes=False):
                spare = [
                    store.make_room(count) for store, count in zip(self._stores, new.tolist(), strict=True)
                ]
                arrays = (ids.copy(), addresses, values, new, np.concatenate([addresses[:0], *spare]))
                self._run(groups.write_tables, starts, *arrays, steps)

    def _read(self, ids: np.ndarray, starts: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
        addresses = np.empty(len(values), np.int64)
        new = np.empty(len(self._stores), np.int64)
        self._run(groups.read_tables, starts, ids, addresses, values, new)
        return values, addresses, new

    def _run(self, kernel: groups.Kernel, starts: np.ndarray, ids: np.ndarray, *args: object) -> None:
        handles = np.array([store.handle() for store in self._stores], np.int64)
        width = min(len(handles), 1 + len(ids) // _IDS_PER_THREAD)
        if self._stores:
            run_tasks(kernel, len(handles), handles, starts, ids, *args, width=width)
