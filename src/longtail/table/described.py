"""What a table is made with, and making one again from its description and contents."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Self

from longtail._devices import gpu_named
from longtail._settings import from_json
from longtail.errors import LongtailError
from longtail.initializers import INITIALIZERS, Initializer, TruncatedNormal
from longtail.optimizers import OPTIMIZERS, Adagrad, Optimizer, Sgd
from longtail.policies import Admission, BloomFilter, Eviction, Expiry, Policies
from longtail.table import contents
from longtail.table.arguments import as_dtype, as_whole
from longtail.table.budget import Budget, Folder, budget_of
from longtail.table.frozen import FrozenStore, Sections
from longtail.table.layout import Layout
from longtail.table.locks import Locks
from longtail.table.parts import Parts
from longtail.table.store import Store
from longtail.table.writable import Writable

MOST_DIM = 65_536
EXPORTS_STAY = "An export is read on the CPU. For a GPU or shards, load the checkpoint that it was made from."


def _new_store(
    layout: Layout, policies: Policies, budget: Budget | None, device: Any, recipe: dict[str, Any]
) -> Writable:
    if isinstance(device, Parts):
        return device.new_store(layout, policies, budget, recipe)
    if (gpu := gpu_named(device)) is None:
        return Store(layout, policies, budget)
    if budget:
        raise LongtailError("A table on a GPU cannot spill to disk. Leave out memory, or keep it on the CPU.")
    from longtail.table.cuda.store import GpuStore

    return GpuStore(layout, policies, gpu)


class Described:
    def __init__(
        self,
        dim: int,
        optimizer: Optimizer | None = None,
        *,
        initializer: Initializer | None = None,
        seed: int = 0,
        admission: Admission | None = None,
        eviction: Eviction | Sequence[Eviction] | None = None,
        counting: bool = False,
        dtype: Any = "float32",
        memory: int | str | Budget | None = None,
        spill_dir: Folder = None,
        device: Any = None,
    ) -> None:
        dim, seed = as_whole("dim", dim, 1, MOST_DIM), as_whole("seed", seed, -(2**63), 2**64 - 1)
        self._optimizer = Adagrad() if optimizer is None else optimizer
        self._initializer = TruncatedNormal() if initializer is None else copy.copy(initializer)
        if type(self._optimizer) not in OPTIMIZERS:
            raise TypeError(f"optimizer must be one such as longtail.Ftrl(lr=0.05), got {optimizer!r}.")
        if type(self._initializer) not in INITIALIZERS:
            raise TypeError(f"initializer must be one such as longtail.Normal(std=0.1), got {initializer!r}.")
        self._seed, policies = seed, Policies.checked(admission, eviction, counting)
        layout = Layout(dim, self._optimizer, self._initializer, seed, as_dtype(dtype), bool(admission))
        self.budget = budget_of(memory, spill_dir)
        recipe = {"initializer": self._initializer, "seed": seed}
        self.store: Writable | FrozenStore = _new_store(layout, policies, self.budget, device, recipe)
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
    def dtype(self) -> str:
        """How weights are stored. They are always read as float32."""
        return self.store.layout.dtype

    @property
    def admission(self) -> Admission | None:
        """Setting this or ``eviction`` copies the table. Ids that had no counts start at 0."""
        return self.store.policies.admission

    @admission.setter
    def admission(self, admission: Admission | None) -> None:
        self.set_policies(admission, self.eviction)

    @property
    def eviction(self) -> tuple[Eviction, ...]:
        return self.store.policies.eviction

    @eviction.setter
    def eviction(self, eviction: Eviction | Sequence[Eviction] | None) -> None:
        self.set_policies(self.admission, eviction)

    @property
    def memory(self) -> int | None:
        """The budget in bytes, if there is one."""
        return self.budget.total if self.budget else None

    @property
    def device(self) -> str:
        """Where the rows are: ``"cpu"``, or a GPU such as ``"cuda:0"``."""
        return self.store.gpu.name if self.store.gpu else "cpu"

    @property
    def place(self) -> Any:
        """The ``device`` of a new table that is to be beside this one."""
        return self.store.parts or self.device

    def to(self, device: Any) -> Self:
        """Move this very table, with all its state. If that fails, it stays where it was."""
        with self.locks.changes:
            if gpu_named(device) is not self.store.gpu:
                self.move(device)
        return self

    def move(self, place: Any) -> None:
        self.take_over(self._copied(self._optimizer, self.budget, place))

    @property
    def is_read_only(self) -> bool:
        """Whether this is an export."""
        return isinstance(self.store, FrozenStore)

    @property
    def waiting(self) -> int:
        """How many ids have an exact count, but no row yet."""
        return self.store.waiting

    @property
    def step(self) -> int:
        """How many optimizer steps the table has taken."""
        return self.store.step

    @property
    def nbytes(self) -> int:
        """Memory taken by the rows, their optimizer state, the index and a filter. Disk is left out."""
        return self.store.nbytes

    def __len__(self) -> int:
        with self.locks.rows:
            return len(self.store)

    def __repr__(self) -> str:
        state = f"{len(self):,} ids, step {self.step:,}" + (f", on {self.device}" if self.store.gpu else "")
        return f"{type(self).__name__}(dim={self.dim}, optimizer={self.optimizer}, {state})"

    @property
    def writable(self) -> Writable:
        if isinstance(self.store, FrozenStore):
            raise LongtailError(
                "This table is an export: it is read-only, and has no optimizer state or counts. "
                "Load the checkpoint that it was made from."
            )
        return self.store

    def describe(self) -> dict[str, Any]:
        """Everything but the ``contents``, as JSON."""
        return {
            "dim": self.dim,
            "optimizer": self._optimizer.to_json(),
            "initializer": self._initializer.to_json(),
            "seed": self._seed,
            "dtype": self.dtype,
            **self.store.policies.to_json(),
            "step": self.step,
            "size": len(self),
            "waiting": self.waiting,
            "faded_at": self.store.faded_at,
        }

    @classmethod
    def from_description(
        cls,
        saved: dict[str, Any],
        optimizer: Optimizer | None = None,
        budget: Budget | None = None,
        device: Any = None,
    ) -> Self:
        """An empty table, for the contents of the one described."""
        saved = contents.FORMAT_1 | saved
        table = cls(
            saved["dim"],
            optimizer or from_json(OPTIMIZERS, saved["optimizer"]),
            initializer=from_json(INITIALIZERS, saved["initializer"]),
            seed=saved["seed"],
            dtype=saved["dtype"],
            memory=budget,
            device=device,
            **Policies.from_json(saved)._asdict(),
        )
        table.writable.step, table.writable.faded_at = saved["step"], saved["faded_at"]
        table.writable.expect(saved["size"] + saved["waiting"])
        return table

    @classmethod
    def frozen(cls, saved: dict[str, Any], sections: Sections) -> Self:
        """A read-only table, on these very arrays."""
        table = cls.from_description(saved | {"dtype": "float32", "admission": None})
        policies = Policies.from_json(saved)
        layout = Layout(
            table.dim, Sgd(), table._initializer, table.seed, saved["dtype"], bool(policies.admission)
        )
        table.store = FrozenStore(layout, policies, saved["step"], sections)
        return table

    def filled(self, sections: Iterable[tuple[str, contents.Columns]]) -> Self:
        for section, columns in sections:
            contents.restore(self, section, columns)
        return self

    def successor(
        self, saved: dict[str, Any], sections: Iterable[tuple[str, contents.Columns]], policies: Policies
    ) -> Self:
        """Saved contents under other ``policies``, and this table's optimizer, dtype, budget and device."""
        old = Policies.from_json(saved)
        policies = policies._replace(counting=policies.counting or old.counting)
        filters = {
            each and (each.ids, each.error_rate) for p in (old, policies) for each in [p.of_kind(BloomFilter)]
        }
        changed = {"dtype": self.dtype, **policies.to_json()}
        if old.of_kind(Expiry) != policies.of_kind(Expiry):
            changed["faded_at"] = saved["step"]
        table = self.from_description(saved | changed, self._optimizer, self.budget, self.place)
        useless = {"bloom": len(filters) > 1, "waiting": bool(old.admission and not policies.admission)}
        table.filled(each for each in sections if not useless.get(each[0]))
        table.writable.after_write()
        return table

    def set_policies(self, admission: Any, eviction: Any) -> None:
        with self.locks.changes:
            policies = Policies.checked(admission, eviction, self.writable.policies.counting)
            if policies != self.store.policies:
                self.take_over(self.successor(self.describe(), contents.everything(self), policies))

    def take_over(self, other: "Described") -> None:
        """Become ``other``, which has the same dim and kind of optimizer, and is not used again."""
        with self.locks.changes, self.locks.rows:
            if isinstance(self.store, Writable) and isinstance(other.store, Writable):
                other.store.changes.inherit(self.store.changes)
            vars(self._optimizer).update(vars(other._optimizer))  # Callers may hold on to ours.
            if isinstance(other.store, Writable):
                other.store.layout.optimizer = self._optimizer
            self.store, self._initializer, self._seed = other.store, other._initializer, other._seed
            if isinstance(self.store, Store):  # Until now the old store held the budget.
                self.store.tiers.fill_memory()

    def _copied(self, optimizer: Optimizer | None, budget: Budget | None, device: Any) -> Self:
        if self.is_read_only:
            raise LongtailError(EXPORTS_STAY)
        return self.from_description(self.describe(), optimizer, budget, device).filled(
            contents.everything(self)
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """On the same device, while a pickle opens on the CPU."""
        with self.locks.changes:
            if isinstance(self.store, FrozenStore):
                return self.frozen(self.describe(), copy.deepcopy(self.store.sections, memo))
            return self._copied(None, None, self.place)

    def __reduce__(self) -> tuple[Any, ...]:
        with self.locks.changes:
            if isinstance(self.store, FrozenStore):
                return self.frozen, (self.describe(), self.store.sections)
            return self._rebuilt, (self.describe(), list(contents.everything(self)))

    @classmethod
    def _rebuilt(cls, saved: dict[str, Any], sections: Iterable[tuple[str, contents.Columns]]) -> Self:
        return cls.from_description(saved).filled(sections)
