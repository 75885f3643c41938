"""What each column of a data set means. It is inferred once, and stored with the model."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from longtail.data.labels import Classes
from longtail.data.names import folded
from longtail.data.source import BOTH, CATCH_ALL, ID, LIST, NUMBER, SPARSE, TIME, Dialect, Expected

__all__ = [
    "BOTH",
    "ID",
    "LIST",
    "NUMBER",
    "SPARSE",
    "TIME",
    "TIME_PARTS",
    "Column",
    "Scale",
    "Schema",
    "Time",
]

TIME_PARTS = ("hour", "weekday", "day", "month")


@dataclass
class Scale:
    """How a number is standardized: ``(clip(x, low, high) - mean) / std``, after a signed log if ``log``."""

    log: bool = False
    low: float = 0.0
    high: float = 0.0
    mean: float = 0.0
    std: float = 1.0


@dataclass
class Time:
    """How to read what could be read in two ways."""

    order: str | None = None  # Of 01/02/2024.
    form: str | None = None  # Of 20101010.


@dataclass
class Column:
    name: str
    kind: str  # BOTH is for integers, which may be counts or ids, and for numbers mixed with text.
    edges: list[float] = field(default_factory=list)  # Where each bin of a number starts.
    scales: list[Scale] = field(default_factory=list)
    has_fractions: bool = False  # If the sample had none, later ones are numbers only, with no key each.
    separator: str | None = None  # What joins a list's elements, where it comes as text.
    length: int = 1  # How many values a row of the sample held, on average.
    item: str | None = None  # If a list is a history, the column whose table it shares,
    longest: int = 0  # and how many of its last elements count.
    unit: float = 1.0  # What a sparse column's values are divided by,
    units: list[list[Any]] = field(default_factory=list)  # but for these pairs of a key and its own, by key.
    time: Time | None = None  # If a number is the days since 1970.
    part_of: str | None = None  # The column of times that an id is made from. Its name ends in the part's.

    @functools.cached_property
    def _own_units(self) -> tuple[np.ndarray, np.ndarray]:
        keys, units = zip(*self.units, strict=True)
        return np.array(keys, np.int64), np.array(units)

    def units_of(self, keys: np.ndarray) -> np.ndarray:
        known, units = self._own_units
        places = np.searchsorted(known[:-1], keys)
        return np.where(known[places] == keys, units[places], self.unit)


@dataclass
class Schema:
    names: list[str]  # Every column of the training file, used or not.
    has_header: bool
    label: str
    classes: Classes | None  # None for regression.
    weight: str | None
    columns: list[Column]  # The features.
    crosses: list[list[str]]
    label_mean: float = 0.0
    label_std: float = 1.0
    weight_mean: float = 1.0
    decimal: str | None = None  # The training file's mark, if it showed one.

    def of_kind(self, *kinds: str) -> list[Column]:
        """The columns of the first kind, then those of the next. Batches hold columns in this order."""
        return [column for kind in kinds for column in self.columns if column.kind == kind]

    @property
    def values_per_row(self) -> int:
        return sum(column.length for column in self.columns)

    @property
    def histories(self) -> dict[str, str]:
        """Each history's item column."""
        return {column.name: column.item for column in self.columns if column.item}

    @property
    def targets(self) -> list[str]:
        return [self.label, self.weight] if self.weight else [self.label]

    # The cached properties are for a schema that is complete.
    @functools.cached_property
    def bin_edges(self) -> np.ndarray:
        """A row for each number, as ``find_bins`` takes them."""
        numeric = self.of_kind(BOTH, NUMBER)
        most = max((len(column.edges) for column in numeric), default=0)
        edges = np.full((len(numeric), most + -most % 8), np.nan, np.float32)
        for row, column in zip(edges, numeric, strict=True):
            row[: len(column.edges)] = column.edges
        return edges

    @functools.cached_property
    def scales(self) -> np.ndarray:
        """A row for each standardized term, as ``standardize`` takes them."""
        numeric = enumerate(self.of_kind(BOTH, NUMBER))
        scales = [(i, *vars(scale).values()) for i, column in numeric for scale in column.scales]
        return np.array(scales, np.float64).reshape(-1, 6)

    @functools.cached_property
    def kinds(self) -> dict[str, str]:
        """Those of the features that are read, in the order of the training file."""
        kinds = {column.name: TIME if column.time else column.kind for column in self.columns}
        return {name: kinds[name] for name in self.names if name in kinds}

    def inputs(self, *, labelled: bool) -> list[str]:
        """The columns to read."""
        return [
            *(self.targets if labelled else []),
            *(each.name for each in self.columns if not each.part_of),
        ]

    def may_lack(self, name: str) -> bool:
        """Beside named namespaces, the column for all others is usually empty."""
        return name == CATCH_ALL and len(self.of_kind(SPARSE)) > 1 and self.kinds.get(name) == SPARSE

    def expected(self, dialect: Dialect, more: Sequence[str] = ()) -> Expected:
        """``more`` names columns that must be there beside the features."""
        classes = (*self.classes.positive, *self.classes.negative) if self.classes else ()
        kinds = dict.fromkeys(map(folded, more), "")
        kinds |= {folded(name): kind for name, kind in self.kinds.items() if not self.may_lack(name)}
        return Expected(
            self.label, tuple(self.names), self.has_header, classes, dialect, kinds, False, self.decimal
        )

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Schema":
        def column(own: dict[str, Any]) -> Column:
            time = own.get("time") and Time(**own["time"])
            return Column(**{**own, "scales": [Scale(**scale) for scale in own["scales"]], "time": time})

        classes = saved["classes"] and Classes(**saved["classes"])
        return Schema(**{**saved, "columns": list(map(column, saved["columns"])), "classes": classes})
