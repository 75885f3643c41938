"""What a table and a checkpoint need to know of shards, which ``longtail.distributed`` provides."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from longtail.kernels import sharding

if TYPE_CHECKING:
    from longtail.policies import Policies
    from longtail.table.budget import Budget
    from longtail.table.group import Group
    from longtail.table.layout import Layout
    from longtail.table.table import Table
    from longtail.table.writable import Writable


class Part(NamedTuple):
    """One of ``among`` equal ranges of hash buckets."""

    number: int
    among: int

    def overlaps(self, other: "Part") -> bool:
        return all(a.number * b.among < (b.number + 1) * a.among for a, b in ((self, other), (other, self)))

    def owns(self, store: "Writable", columns: dict[str, np.ndarray]) -> np.ndarray:
        """Which rows of a section's piece belong here."""
        if "line" in columns:
            return sharding.owner_of(columns["line"], store.buckets, self.among) == self.number
        owners = np.empty(len(columns["id"]), np.uint32)
        sharding.find_owners(np.array(columns["id"]), store.buckets, self.among, owners)
        return owners == self.number


class Parts:
    """Processes that each hold a ``Part`` of some tables. They stand where a table takes a device."""

    def new_store(
        self, layout: "Layout", policies: "Policies", budget: "Budget | None", recipe: dict[str, Any]
    ) -> "Writable":
        """``recipe`` has the other arguments of a ``Table``."""
        raise NotImplementedError

    def group(self, tables: Sequence["Table"]) -> "Group":
        raise NotImplementedError

    def run(self, function: Callable[..., Any], tables: dict[str, "Table"], *args: Any) -> list[Any]:
        """Call ``function(part, its own tables, *args)`` in all of them at once. It may be called twice."""
        raise NotImplementedError


def parts_of(tables: Iterable["Table"]) -> Parts | None:
    """Those of tables that are all in one place."""
    (parts,) = {table.store.parts for table in tables} or {None}
    return parts
