"""What each column of a data set means. It is inferred once, and stored with the model."""

from dataclasses import dataclass, field
from typing import Any

from longtail.data.labels import Classes
from longtail.data.source import Dialect, Expected

ID, NUMBER, BOTH, LIST = "id", "number", "number+id", "list"


@dataclass
class Scale:
    """How a number is standardized: ``(clip(x, low, high) - mean) / std``, after a signed log if ``log``."""

    log: bool = False
    low: float = 0.0
    high: float = 0.0
    mean: float = 0.0
    std: float = 1.0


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

    def inputs(self, *, labelled: bool) -> list[str]:
        """The columns to read."""
        return [*(self.targets if labelled else []), *(column.name for column in self.columns)]

    def expected(self, dialect: Dialect) -> Expected:
        classes = (*self.classes.positive, *self.classes.negative) if self.classes else ()
        return Expected(self.label, tuple(self.names), self.has_header, classes, dialect)

    def to_json(self) -> dict[str, Any]:
        columns = [vars(each) | {"scales": list(map(vars, each.scales))} for each in self.columns]
        return vars(self) | {"columns": columns, "classes": self.classes and vars(self.classes)}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Schema":
        columns = [
            Column(**{**column, "scales": [Scale(**scale) for scale in column["scales"]]})
            for column in saved["columns"]
        ]
        return Schema(
            **{**saved, "columns": columns, "classes": saved["classes"] and Classes(**saved["classes"])}
        )
