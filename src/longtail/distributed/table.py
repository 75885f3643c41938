"""``ShardedTable``: a table whose rows are in other processes."""

from typing import Any, Self

from longtail.distributed.shards import Shards
from longtail.errors import LongtailError
from longtail.optimizers import Optimizer
from longtail.table import Table
from longtail.table.budget import Budget, Folder
from longtail.table.table import Path

_ON_CPUS = "Shards keep their rows in main memory, and feed any device from there."


class ShardedTable(Table):
    """A ``Table`` whose ids are spread by hash over ``shards``: a number, or ``Shards`` to share with others.

    It takes the same settings and gives the same results. ``memory`` is for each shard.
    """

    def __init__(
        self, dim: int, optimizer: Optimizer | None = None, *, shards: int | Shards = 2, **settings: Any
    ) -> None:
        if isinstance(device := settings.pop("device", None), Shards):  # As a copy is made.
            shards = device
        elif device not in (None, "cpu"):
            raise LongtailError(f"A ShardedTable takes no device. {_ON_CPUS}")
        else:
            Table(dim, optimizer, **settings)  # Refuse bad settings before any process starts.
        super().__init__(dim, optimizer, device=_started(shards), **settings)

    @property
    def shards(self) -> Shards:
        return self.place

    def to(self, device: Any) -> Self:
        if not str(device).startswith("cpu"):
            raise LongtailError(f"A ShardedTable cannot move to {device}. {_ON_CPUS}")
        return self

    @classmethod
    def load(  # type: ignore[override]
        cls,
        path: Path,
        *,
        shards: int | Shards = 2,
        column: str | None = None,
        memory: int | str | Budget | None = None,
        spill_dir: Folder = None,
    ) -> Self:
        """Read what any table saved, on any number of shards. Each reads the folder by itself."""
        loaded = Table.load(path, column=column, memory=memory, spill_dir=spill_dir, device=_started(shards))
        table = cls.__new__(cls)
        vars(table).update(vars(loaded))
        return table

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds all the rows, and opens as a plain table."""
        return Table._rebuilt, super().__reduce__()[1]


def _started(shards: int | Shards) -> Shards:
    return shards if isinstance(shards, Shards) else Shards(shards)
