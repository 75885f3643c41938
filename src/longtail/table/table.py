"""``Table``: the calls that users make, with their checks and locks."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from longtail.errors import LongtailError
from longtail.kernels.ledger import COUNT_BITS, MOST_COUNT
from longtail.kernels.writing import MAX_GRADIENT_NORM
from longtail.table.arguments import as_whole
from longtail.table.arrays import HOST, Arrays
from longtail.table.budget import Budget, Folder, budget_of
from longtail.table.described import Described
from longtail.table.eviction import evict

Path = str | os.PathLike[str]


class Table(Described):
    """A row of ``dim`` weights for every 64-bit id, with no capacity to guess and no collisions.

    An unseen id reads its initial row, which depends on ``seed`` and the id alone, and takes no memory
    until it is first updated or assigned. A call succeeds whole or changes nothing, and threads may
    share a table.

    ``admission`` and ``eviction`` decide which ids have rows; ``counting`` keeps counts and ages even
    without them. Weights are stored as ``dtype``. Rows beyond ``memory`` are kept under ``spill_dir``.

    With ``device="cuda"`` the table is on a GPU, and also takes PyTorch's, CuPy's and JAX's arrays there.
    A result is then of the same kind as the ids.

    >>> import longtail as lt
    >>> table = lt.Table(dim=2, optimizer=lt.Sgd(lr=0.5), initializer=lt.Zeros())
    >>> table.update([7, -1, 7], [[1, 0], [0, 4], [1, 0]])
    >>> table.lookup([7, -1, 99]).tolist(), len(table)
    ([[-1.0, 0.0], [0.0, -2.0], [0.0, 0.0]], 2)
    """

    def lookup(self, ids: ArrayLike) -> np.ndarray:
        """A copy of each id's row, in shape ``ids.shape + (dim,)``. Never changes the table."""
        with self.store.arrays(ids) as arrays:
            return arrays.result(self._read(arrays, arrays.ids(ids), self.dim))

    def slots(self, ids: ArrayLike) -> dict[str, np.ndarray]:
        """A copy of each id's optimizer state, by the slot's name."""
        with self.store.arrays(ids) as arrays:
            layout = self.writable.layout
            slots = layout.split(self._read(arrays, arrays.ids(ids), layout.width))
            return {name: arrays.result(arrays.copy(slot)) for name, slot in slots.items()}

    def counts(self, ids: ArrayLike) -> np.ndarray:
        """How often each id has occurred in updates, or 0 if it has no row and no exact count."""
        with self.store.arrays(ids) as arrays:
            return arrays.result(self._marks(arrays, arrays.ids(ids)).clip(0) & MOST_COUNT)

    def ages(self, ids: ArrayLike) -> np.ndarray:
        """The steps since each id was last updated or assigned, or -1 if it has no row and no exact count."""
        with self.store.arrays(ids) as arrays:
            keys = arrays.ids(ids)
            with self.locks.rows:
                marks, step = self._marks(arrays, keys), self.step
            return arrays.result(arrays.library.where(marks < 0, -1, step - (marks >> COUNT_BITS)))

    def contains(self, ids: ArrayLike) -> np.ndarray:
        """Whether each id has a stored row."""
        with self.store.arrays(ids) as arrays:
            keys = arrays.ids(ids)
            with self.locks.rows:
                return arrays.result(self._store(arrays).contains(keys.ravel()).reshape(keys.shape))

    def __contains__(self, key: int) -> bool:
        return bool(self.contains(key))

    def ids(self) -> np.ndarray:
        """The stored ids as int64, in ascending order."""
        with self.locks.changes:
            return self.store.ids()

    def __iter__(self) -> Iterator[int]:
        return map(int, self.ids())

    def items(self, batch_size: int = 65_536) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Batches of ``(ids, rows)`` in ascending order of id. Ids removed meanwhile are left out."""
        ids, batch_size = self.ids(), as_whole("batch_size", batch_size, 1, 2**63)
        for start in range(0, len(ids), batch_size):
            with self.locks.rows:
                batch = ids[start : start + batch_size]
                batch = batch[self.contains(batch)]
                rows = self.lookup(batch)
            yield batch, rows

    def update(self, ids: ArrayLike, grads: ArrayLike) -> None:
        """Take one optimizer step. The gradients of a repeated id are summed first."""
        with self.store.arrays(ids, grads) as arrays:
            keys = arrays.ids(ids)
            gradient = arrays.floats("grads", grads, (*keys.shape, self.dim))
            self.take_step(arrays, keys.ravel(), gradient.reshape(-1, self.dim))

    def assign(self, ids: ArrayLike, rows: ArrayLike, slots: Mapping[str, ArrayLike] | None = None) -> None:
        """Set rows, and with ``slots`` all their optimizer state. Of a repeated id, the last row stays.

        Without ``slots`` the state is kept, except that FTRL's linear term is set to reproduce the row.
        """
        given = slots.values() if isinstance(slots, Mapping) else ()
        with self.store.arrays(ids, rows, *given) as arrays:
            keys, layout = arrays.ids(ids), self.writable.layout
            values = arrays.finite("rows", rows, (*keys.shape, self.dim))
            layout.check_fit("rows", values)
            if slots is not None:
                values = layout.join(arrays, values, slots)
            with self.locks.changes, self.locks.rows:
                store = self._store(arrays)
                rule = store.layout.aligning_rule() if slots is None else None
                store.assign(rule, keys.ravel(), values.reshape(-1, values.shape[-1]))
                store.after_write()

    def remove(self, ids: ArrayLike) -> int:
        """Forget ids, so that they are like new ones, and return how many were stored."""
        with self.store.arrays(ids) as arrays:
            keys = arrays.host(arrays.ids(ids)).ravel()
        with self.locks.changes, self.locks.rows:
            return self.writable.remove(keys)

    def evict(self) -> int:
        """Run the ``eviction`` policies, and return how many rows went.

        >>> import longtail as lt
        >>> table = lt.Table(dim=1, eviction=lt.Expiry(steps=1))
        >>> for key in (7, 8, 9):
        ...     table.update([key], [[1.0]])
        >>> table.evict(), table.ids().tolist()
        (1, [8, 9])
        """
        with self.locks.changes, self.locks.rows:
            return evict(self.writable)

    def lookup_pooled(
        self, ids: ArrayLike, offsets: ArrayLike, *, weights: ArrayLike | None = None, combiner: str = "sum"
    ) -> np.ndarray:
        """One row for each bag ``ids[offsets[b]:offsets[b + 1]]``.

        With rows ``e`` and weights ``a``, ``"sum"`` is ``Σa·e``, ``"mean"`` divides that by ``Σa`` and
        ``"sqrtn"`` by ``√Σa²``. An empty bag or a zero divisor gives zeros.

        >>> import longtail as lt
        >>> table = lt.Table(dim=1)
        >>> table.assign([5, 6], [[1], [3]])
        >>> table.lookup_pooled([5, 6, 6], offsets=[0, 2, 2, 3], combiner="mean").tolist()
        [[2.0], [0.0], [3.0]]
        """
        with self.store.arrays(ids, offsets, weights) as arrays:
            bags = arrays.bags(ids, offsets, weights, combiner)
            if arrays.are_singles(bags):
                return arrays.result(self._read(arrays, bags[0], self.dim))
            with self.locks.rows:
                return arrays.result(self._store(arrays).pooled(bags))

    def update_pooled(
        self,
        ids: ArrayLike,
        offsets: ArrayLike,
        grads: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        combiner: str = "sum",
    ) -> None:
        """Take one optimizer step, given the gradient of what ``lookup_pooled`` returned."""
        with self.store.arrays(ids, offsets, weights, grads) as arrays:
            bags = arrays.bags(ids, offsets, weights, combiner)
            gradient = arrays.finite("grads", grads, (len(bags[1]) - 1, self.dim))
            self.take_step(arrays, bags[0], gradient, *arrays.shares(bags))

    def pooled_weight_grads(
        self,
        ids: ArrayLike,
        offsets: ArrayLike,
        grads: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        combiner: str = "sum",
    ) -> np.ndarray:
        """The gradient of ``weights``, given that of ``lookup_pooled``'s result. Call it before the step."""
        with self.store.arrays(ids, offsets, weights, grads) as arrays:
            bags = arrays.bags(ids, offsets, weights, combiner)
            gradient = arrays.floats("grads", grads, (len(bags[1]) - 1, self.dim))
            with self.locks.rows:
                return arrays.result(self._store(arrays).weight_grads(bags, gradient))

    def save(self, path: Path, *, incremental: bool = False) -> None:
        """Write a checkpoint to the folder ``path``. A crash leaves the old checkpoint or the new one.

        With ``incremental``, only what has changed is added to the one there, which this table must have
        saved or loaded.
        """
        from longtail.checkpoint import tables  # PyArrow loads only when it is needed.

        tables.save(self, path, incremental)

    @staticmethod
    def load(
        path: Path,
        *,
        column: str | None = None,
        memory: int | str | Budget | None = None,
        spill_dir: Folder = None,
        device: Any = None,
    ) -> "Table":
        """Read what ``save`` or ``export`` wrote. Damage raises ``CheckpointError``, which names the file.

        From a model's folder, read the embeddings of ``column``, or its weights if it has none.
        """
        from longtail.checkpoint import tables

        return tables.load(path, column, budget_of(memory, spill_dir), device)

    def refresh(self, path: Path, *, column: str | None = None) -> bool:
        """Become what ``load`` would give, by reading only the new deltas if those are enough.

        Return whether there was anything new. Changes that were made to this table are lost.
        """
        from longtail.checkpoint import tables

        return tables.refresh(self, path, column)

    def export(self, path: Path, *, int8: bool = False) -> None:
        """Write the weights alone to the folder ``path``, for ``load`` to map as a read-only table."""
        from longtail.checkpoint import tables

        tables.export(self, path, int8)

    def to_parquet(self, path: Path) -> None:
        """Write the columns ``id`` and ``vector`` to a Parquet file."""
        from longtail.checkpoint.vectors import write_vectors

        write_vectors([({}, self)], path)

    # What follows serves models and adapters. A record is the weights, then each slot.

    def read_records(self, ids: np.ndarray) -> np.ndarray:
        self.read_into(ids, out := HOST.empty_rows(len(ids), self.store.layout.width))
        return out

    def read_into(self, ids: Any, out: Any) -> None:
        """Fill a contiguous float32 matrix with each id's weights, or its record if it is that wide."""
        with self.locks.rows:
            self.store.read(ids, out)

    def take_step(self, arrays: Arrays, ids: Any, grads: Any, *shares: Any, repeats: Any = None) -> None:
        """``update`` on checked arrays. See ``Shares`` and ``Merged`` for the last two."""
        with self.locks.changes, self.locks.rows:
            rule = self._optimizer.rule(self.writable.step + 1)
            if not self._store(arrays).update(rule, ids, grads, shares, repeats):
                raise unsafe_gradients(grads)

    def _store(self, arrays: Arrays) -> Any:
        """Arguments are converted before a lock is taken, as that may wait for whatever computes them."""
        if arrays.gpu is not self.store.gpu:
            raise LongtailError("Another thread moved the table during this call, which changed nothing.")
        return self.store

    def _marks(self, arrays: Arrays, ids: Any) -> Any:
        with self.locks.rows:
            if not self.writable.policies.counting:
                raise LongtailError("This table keeps no counts or ages. Create it with counting=True.")
            return self._store(arrays).marks(ids.ravel()).reshape(ids.shape)

    def _read(self, arrays: Arrays, ids: Any, width: int) -> Any:
        keys = ids.ravel()
        out = arrays.empty_rows(len(keys), width)
        with self.locks.rows:
            self._store(arrays).read(keys, out)
        return out.reshape(*ids.shape, width)


def unsafe_gradients(grads: Any) -> ValueError:
    return ValueError(
        f"grads must be finite, and each id's sum below {MAX_GRADIENT_NORM:g} in norm, got "
        f"{float(abs(grads).max()):g}. The table is unchanged. Lower the learning rate or clip the gradients."
    )
