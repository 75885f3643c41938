"""What a user may ask of ``train``. None means "not given": chosen for a new model, kept on resuming."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from longtail.data.dates import ORDERS
from longtail.errors import LongtailError
from longtail.kernels.bloom import MOST_COUNTED
from longtail.kernels.ledger import MOST_COUNT, MOST_STEP
from longtail.kernels.records import DTYPES, INT8
from longtail.optimizers import OPTIMIZERS, Ftrl, Optimizer
from longtail.policies import (
    Admission,
    BloomFilter,
    CountFilter,
    Eviction,
    Expiry,
    LfuCap,
    LruCap,
    SmallWeight,
)

MODELS = ("lr", "fm", "wdl", "deepfm", "dcnv2", "dlrm", "din", "dien")
TASKS = ("binary", "regression")
DIM, HIDDEN, HISTORY_LENGTH, DENSE_LR, DENSE_L2 = 16, (256, 128, 64), 50, 0.001, 0.0
_OPTIMIZERS = {kind.__name__.lower(): kind for kind in OPTIMIZERS}
_PENALTIES = ("l1", "l2", "l2_shrinkage", "lr_power")
_DEEP_ONLY = ("dim", "hidden", "dense_lr", "dense_l2", "dtype")
_POLICIES = ("min_count", "bloom", "expiry", "small_weight", "max_keys", "cap_by")
_CAPS = {"lfu": LfuCap, "lru": LruCap}
CHANGEABLE = ("lr", *_PENALTIES, "dense_lr", "dense_l2", "epochs", "batch_size", "seed", *_POLICIES)
_RANGES = {
    "epochs": (1, 10**6),
    "batch_size": (1, 2**20),
    "seed": (0, 2**63 - 1),
    "dim": (1, 1024),
    "history_length": (1, 10_000),
    "dense_lr": (0, 1000),
    "dense_l2": (0, 1000),
    "min_count": (0, MOST_COUNT),
    "bloom": (0, 2 * 10**9),
    "expiry": (0, MOST_STEP),
    "small_weight": (0, 10**9),
    "max_keys": (0, 10**15),
}
_MOST_LAYERS, _WIDEST_LAYER = 32, 16_384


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
    time: list[str] | None = None
    sparse: list[str] | None = None
    cross: list[list[str]] | None = None
    optimizer: str | None = None
    dim: int | None = None
    hidden: list[int] | None = None
    dtype: str | None = None  # Of embeddings.
    history: list[list[str]] | None = None  # Pairs of a list column and the column of its candidate item.
    history_length: int | None = None
    lists: list[list[str]] | None = None  # Pairs of a column and what joins its elements, which may change.
    dates: str | None = None  # Whether the day or the month comes first, which may change too.
    # More spellings of a class may be added, and the rest may change.
    positive: list[str] | None = None
    negative: list[str] | None = None
    lr: float | None = None
    l1: float | None = None
    l2: float | None = None
    l2_shrinkage: float | None = None
    lr_power: float | None = None
    dense_lr: float | None = None
    dense_l2: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    seed: int | None = None
    # Which keys have rows. 0 turns each off.
    min_count: int | None = None
    bloom: int | None = None
    expiry: int | None = None
    small_weight: float | None = None
    max_keys: int | None = None
    cap_by: str | None = None

    def __post_init__(self) -> None:
        if self.optimizer:
            self.optimizer = self.optimizer.lower().replace("-", "").replace("_", "")
        if self.task == "classification":
            self.task = "binary"
        if self.model is not None and not all(self.model.rpartition(":")):
            self.model = self.model.lower()
            if self.model not in MODELS:
                raise LongtailError(
                    f"--model must be one of {', '.join(MODELS)}, or file.py:function, got {self.model!r}."
                )
        self.dtype, self.cap_by = self.dtype and self.dtype.lower(), self.cap_by and self.cap_by.lower()
        named = {"task": TASKS, "optimizer": _OPTIMIZERS, "dtype": DTYPES[:INT8], "cap_by": _CAPS}
        named["dates"] = ORDERS
        for name, choices in named.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise LongtailError(f"{flag(name)} must be one of {', '.join(choices)}, got {value!r}.")
        for name, (low, high) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise LongtailError(f"{flag(name)} must be from {low} to {high}, got {value}.")
        if self.hidden is not None and not (
            1 <= len(self.hidden) <= _MOST_LAYERS
            and all(1 <= units <= _WIDEST_LAYER for units in self.hidden)
        ):
            raise LongtailError(
                f"--hidden must be 1 to {_MOST_LAYERS} widths from 1 to {_WIDEST_LAYER}, got {self.hidden}."
            )
        for columns in self.cross or ():
            if len(set(columns)) < 2:
                raise LongtailError(
                    f"--cross needs two or more columns, as in a,b, got {','.join(columns)!r}."
                )

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}

    @property
    def is_deep(self) -> bool:
        return self.model_name != "lr"

    @property
    def model_name(self) -> str:
        """A function of the user's is the same wherever its file now is."""
        return "lr" if self.model is None else self.model[max(self.model.rfind(":"), 0) :]

    @property
    def optimizer_name(self) -> str:
        """That of ``lr``'s weights, or of a deep model's embeddings."""
        return self.optimizer or "ftrl"

    def check_model(self) -> None:
        """Refuse settings that the model has no use for, or cannot do without."""
        for name in (name for name in _DEEP_ONLY if getattr(self, name) is not None and not self.is_deep):
            raise LongtailError(f"{flag(name)} is a setting of deep models, and --model is lr.")
        if self.model in ("din", "dien") and not self.history:
            raise LongtailError(f"--model {self.model} needs --history, as in --history past_items:item.")
        if self.history_length and not self.history:
            raise LongtailError("--history-length needs --history.")

    def policies(self) -> tuple[Admission | None, list[Eviction]]:
        count, admission = self.min_count or 0, None
        if self.bloom and not 2 <= count <= MOST_COUNTED:
            raise LongtailError(
                f"--bloom needs a --min-count from 2 to {MOST_COUNTED}. --bloom 0 turns it off."
            )
        if self.cap_by and self.max_keys is None:
            raise LongtailError("--cap-by needs --max-keys.")
        if count > 1:
            admission = BloomFilter(count, self.bloom) if self.bloom else CountFilter(count)
        kinds: dict[Any, Any] = {
            Expiry: self.expiry,
            SmallWeight: self.small_weight,
            _CAPS[self.cap_by or "lfu"]: self.max_keys,
        }
        return admission, [kind(value) for kind, value in kinds.items() if value]

    def new_optimizer(self, is_embedded: bool) -> Optimizer:
        """A deep model's linear part always has FTRL."""
        return Ftrl() if self.is_deep and not is_embedded else _OPTIMIZERS[self.optimizer_name]()

    def sets_rate_of(self, is_embedded: bool) -> bool:
        return self.lr is not None and is_embedded == self.is_deep

    def apply_rates(self, optimizer: Optimizer, is_embedded: bool) -> None:
        for name in ["lr"] * self.sets_rate_of(is_embedded) + [*_PENALTIES] * isinstance(optimizer, Ftrl):
            if (value := getattr(self, name)) is not None:
                setattr(optimizer, name, value)

    def check_penalties(self, optimizers: Sequence[Optimizer]) -> None:
        for name in (name for name in _PENALTIES if getattr(self, name) is not None):
            if optimizers and not any(isinstance(optimizer, Ftrl) for optimizer in optimizers):
                raise LongtailError(
                    f"{flag(name)} is a setting of FTRL, which {type(optimizers[0]).__name__} lacks."
                )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
