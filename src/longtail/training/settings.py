"""What a user may ask of ``train``. None means "not given": chosen for a new model, kept on resuming."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from longtail.errors import LongtailError
from longtail.optimizers import OPTIMIZERS, Ftrl, Optimizer

MODELS = ("lr",)
TASKS = ("binary", "regression")
_OPTIMIZERS = {kind.__name__.lower(): kind for kind in OPTIMIZERS}
_PENALTIES = ("l1", "l2", "l2_shrinkage", "lr_power")
CHANGEABLE = ("lr", *_PENALTIES, "epochs", "batch_size", "seed")


@dataclass
class Settings:
    # The structure, which cannot change on resuming.
    model: str | None = None
    task: str | None = None
    label: str | None = None
    weight: str | None = None
    ignore: list[str] | None = None
    categorical: list[str] | None = None
    numeric: list[str] | None = None
    cross: list[list[str]] | None = None
    optimizer: str | None = None
    # More spellings of a class may be added, and the rest may change.
    positive: list[str] | None = None
    negative: list[str] | None = None
    lr: float | None = None
    l1: float | None = None
    l2: float | None = None
    l2_shrinkage: float | None = None
    lr_power: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.optimizer:
            self.optimizer = self.optimizer.lower().replace("-", "").replace("_", "")
        if self.task == "classification":
            self.task = "binary"
        for name, choices in (("model", MODELS), ("task", TASKS), ("optimizer", _OPTIMIZERS)):
            if (value := getattr(self, name)) not in (None, *choices):
                raise LongtailError(f"{flag(name)} must be one of {', '.join(choices)}, got {value!r}.")
        for name, low, high in (("epochs", 1, 10**6), ("batch_size", 1, 2**20), ("seed", 0, 2**63 - 1)):
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise LongtailError(f"{flag(name)} must be from {low} to {high}, got {value}.")
        for columns in self.cross or ():
            if len(set(columns)) < 2:
                raise LongtailError(
                    f"--cross needs two or more columns, as in a,b, got {','.join(columns)!r}."
                )

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}

    @property
    def optimizer_type(self) -> type[Optimizer]:
        return _OPTIMIZERS[self.optimizer or "ftrl"]

    def apply_rates(self, optimizer: Optimizer) -> None:
        for name in ("lr", *_PENALTIES):
            if (value := getattr(self, name)) is not None:
                if name in _PENALTIES and not isinstance(optimizer, Ftrl):
                    raise LongtailError(
                        f"{flag(name)} is a setting of FTRL, which {type(optimizer).__name__} lacks."
                    )
                setattr(optimizer, name, value)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
