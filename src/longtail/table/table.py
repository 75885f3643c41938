"""``Table``: the public face of a store, its optimizer and its initializer."""

import copy
import math
import operator
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from longtail._settings import from_json
from longtail.initializers import INITIALIZERS, Initializer, TruncatedNormal
from longtail.kernels import pooling
from longtail.kernels.writing import MAX_GRADIENT_NORM
from longtail.optimizers import OPTIMIZERS, Adagrad, Ftrl, Optimizer
from longtail.table.allocation import empty_rows
from longtail.table.arguments import as_bags, as_finite, as_floats, as_ids
from longtail.table.layout import Layout
from longtail.table.locks import Locks
from longtail.table.store import Store

MOST_DIM = 65_536


class Table:
    """A row of ``dim`` float32 weights for every 64-bit id, with no capacity to guess and no collisions.

    An unseen id reads its initial row, which depends on ``seed`` and the id alone, and takes no memory
    until it is first updated or assigned. A call succeeds whole or changes nothing, and threads may
    share a table.

    >>> import longtail as lt
    >>> table = lt.Table(dim=2, optimizer=lt.Sgd(lr=0.5), initializer=lt.Zeros())
    >>> table.update([7, -1, 7], [[1, 0], [0, 4], [1, 0]])
    >>> table.lookup([7, -1, 99]).tolist(), len(table)
    ([[-1.0, 0.0], [0.0, -2.0], [0.0, 0.0]], 2)
    """

    def __init__(
        self,
        dim: int,
        optimizer: Optimizer | None = None,
        *,
        initializer: Initializer | None = None,
        seed: int = 0,
    ) -> None:
        dim, seed = _whole("dim", dim, 1, MOST_DIM), _whole("seed", seed, -(2**63), 2**64 - 1)
        self._optimizer = Adagrad() if optimizer is None else optimizer
        self._initializer = TruncatedNormal() if initializer is None else copy.copy(initializer)
        if type(self._optimizer) not in OPTIMIZERS:
            raise TypeError(f"optimizer must be one such as longtail.Ftrl(lr=0.05), got {optimizer!r}.")
        if type(self._initializer) not in INITIALIZERS:
            raise TypeError(f"initializer must be one such as longtail.Normal(std=0.1), got {initializer!r}.")
        self._seed = seed
        self.store = Store(Layout(dim, self._optimizer, self._initializer, seed))
        self.locks = Locks()

    @property
    def dim(self) -> int:
        return self.store.dim

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer that was passed in. Its settings may change between steps."""
        return self._optimizer

    @property
    def initializer(self) -> Initializer:
        return copy.copy(self._initializer)

    @property
    def seed(self) -> int:
        return self._seed

    @property
    def step(self) -> int:
        """How many optimizer steps the table has taken."""
        return self.store.step

    @property
    def nbytes(self) -> int:
        """Memory taken by the rows, their optimizer state and the index."""
        return self.store.nbytes

    def __len__(self) -> int:
        with self.locks.rows:
            return len(self.store)

    def __repr__(self) -> str:
        return f"Table(dim={self.dim}, optimizer={self.optimizer}, {len(self):,} ids, step {self.step:,})"

    def lookup(self, ids: ArrayLike) -> np.ndarray:
        """A copy of each id's row, in shape ``ids.shape + (dim,)``. Never changes the table."""
        return self._read(as_ids(ids), self.dim)

    def slots(self, ids: ArrayLike) -> dict[str, np.ndarray]:
        """A copy of each id's optimizer state, by the slot's name."""
        return self.store.layout.split(self.read_records(as_ids(ids)))

    def contains(self, ids: ArrayLike) -> np.ndarray:
        """Whether each id has a stored row."""
        keys = as_ids(ids)
        with self.locks.rows:
            return self.store.contains(keys.ravel()).reshape(keys.shape)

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
        ids, batch_size = self.ids(), _whole("batch_size", batch_size, 1, 2**63)
        for start in range(0, len(ids), batch_size):
            with self.locks.rows:
                batch = ids[start : start + batch_size]
                batch = batch[self.contains(batch)]
                rows = self.lookup(batch)
            yield batch, rows

    def update(self, ids: ArrayLike, grads: ArrayLike) -> None:
        """Take one optimizer step. The gradients of a repeated id are summed first."""
        keys = as_ids(ids)
        gradient = as_floats("grads", grads, (*keys.shape, self.dim))
        self.take_step(keys.ravel(), gradient.reshape(-1, self.dim))

    def assign(self, ids: ArrayLike, rows: ArrayLike, slots: Mapping[str, ArrayLike] | None = None) -> None:
        """Set rows, and with ``slots`` all their optimizer state. Of a repeated id, the last row stays.

        Without ``slots`` the state is kept, except that FTRL's linear term is set to reproduce the row.
        """
        keys = as_ids(ids)
        values = as_finite("rows", rows, (*keys.shape, self.dim))
        if slots is not None:
            values = self.store.layout.join(values, slots)
        with self.locks.changes, self.locks.rows:
            rule = self._optimizer.rule(1) if slots is None and isinstance(self._optimizer, Ftrl) else None
            self.store.assign(rule, keys.ravel(), values.reshape(-1, values.shape[-1]))

    def remove(self, ids: ArrayLike) -> int:
        """Forget ids, so that they are like new ones, and return how many were stored."""
        keys = as_ids(ids).ravel()
        with self.locks.changes, self.locks.rows:
            return self.store.remove(keys)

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
        bags = as_bags(ids, offsets, weights, combiner)
        if _are_singles(bags):
            return self._read(bags[0], self.dim)
        out = empty_rows(len(bags[1]) - 1, self.dim)
        with self.locks.rows:
            self.store.read_bags(pooling.pool, bags, math.inf, out)
        return out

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
        bags = as_bags(ids, offsets, weights, combiner)
        gradient = as_finite("grads", grads, (len(bags[1]) - 1, self.dim))
        self.take_step(bags[0], gradient, *shares_of(bags))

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
        bags = as_bags(ids, offsets, weights, combiner)
        gradient = as_floats("grads", grads, (len(bags[1]) - 1, self.dim))
        out = np.empty(len(bags[0]), np.float32)
        with self.locks.rows:
            self.store.read_bags(pooling.gradients, bags, math.inf, gradient, empty_rows(0, self.dim), out)
        return out

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint to the folder ``path``. A crash leaves the old checkpoint or the new one."""
        from longtail.checkpoint import save_table  # PyArrow loads only when it is needed.

        save_table(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Table":
        """Read what ``save`` wrote. Damage raises ``CheckpointError``, which names the file."""
        from longtail.checkpoint import load_table

        return load_table(path)

    # What follows serves checkpoints, models and adapters. A record is the weights, then each slot.

    def describe(self) -> dict[str, Any]:
        """Everything but the records, as JSON."""
        return {
            "dim": self.dim,
            "optimizer": self._optimizer.to_json(),
            "initializer": self._initializer.to_json(),
            "seed": self._seed,
            "step": self.step,
            "size": len(self),
        }

    @staticmethod
    def from_description(saved: dict[str, Any], optimizer: Optimizer | None = None) -> "Table":
        """An empty table with room for the records of the one described."""
        optimizer = optimizer or from_json(OPTIMIZERS, saved["optimizer"])
        initializer = from_json(INITIALIZERS, saved["initializer"])
        table = Table(saved["dim"], optimizer, initializer=initializer, seed=saved["seed"])
        table.store.step = saved["step"]
        table.store.reserve(saved["size"])
        return table

    def read_records(self, ids: np.ndarray) -> np.ndarray:
        return self._read(ids, self.store.layout.width)

    def read_into(self, ids: np.ndarray, out: np.ndarray) -> None:
        """Fill a contiguous float32 matrix with each id's weights, or its record if it is that wide."""
        with self.locks.rows:
            self.store.read(ids, out)

    def write_records(self, ids: np.ndarray, records: np.ndarray) -> None:
        records = as_floats("records", records, (len(ids), self.store.layout.width))
        with self.locks.changes, self.locks.rows:
            self.store.assign(None, ids, records)

    def take_step(self, ids: np.ndarray, grads: np.ndarray, *shares: np.ndarray) -> None:
        """``update`` on checked arrays. ``shares`` are those of ``shares_of``, if ``grads`` are of bags."""
        with self.locks.changes, self.locks.rows:
            if not self.store.update(self._optimizer.rule(self.step + 1), ids, grads, *shares):
                raise unsafe_gradients(grads)

    def take_over(self, other: "Table") -> None:
        """Become ``other``, which has this table's own optimizer and is not used again."""
        with self.locks.changes, self.locks.rows:
            self.store, self._initializer, self._seed = other.store, other._initializer, other._seed

    def __reduce__(self) -> tuple[Any, ...]:
        with self.locks.changes:
            ids = self.ids()
            return _rebuild, (self.describe(), ids, self.read_records(ids))

    def _read(self, ids: np.ndarray, width: int) -> np.ndarray:
        out = empty_rows(ids.size, width)
        self.read_into(ids.ravel(), out)
        return out.reshape(*ids.shape, width)


def _are_singles(bags: pooling.Bags) -> bool:
    """Whether each bag is one id with no weight, as is usual where bags hold every feature of a model."""
    ids, offsets, weights, _ = bags
    return len(offsets) == len(ids) + 1 and not len(weights) and bool((offsets[1:] > offsets[:-1]).all())


def shares_of(bags: pooling.Bags) -> tuple[np.ndarray, ...]:
    """Each id's bag, and its share of that bag's gradient; or nothing, if each bag is one id."""
    if _are_singles(bags):
        return ()
    sources, scales = np.empty(len(bags[0]), np.uint32), np.empty(len(bags[0]), np.float32)
    pooling.spread_bags(bags, sources, scales)
    return sources, scales


def unsafe_gradients(grads: np.ndarray) -> ValueError:
    return ValueError(
        f"grads must be finite, and each id's sum below {MAX_GRADIENT_NORM:g} in norm, got "
        f"{np.abs(grads).max():g}. The table is unchanged. Lower the learning rate or clip the gradients."
    )


def _whole(name: str, value: int, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be a whole number, got {value!r}.")
    if not low <= value <= high:
        raise ValueError(f"{name} must be from {low:,} to {high:,}, got {value:,}.")
    return operator.index(value)


def _rebuild(description: dict[str, Any], ids: np.ndarray, records: np.ndarray) -> Table:
    table = Table.from_description(description)
    table.write_records(ids, records)
    return table
