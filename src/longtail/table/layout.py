"""What a table's record holds: the weights, then each of the optimizer's slots."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from longtail.initializers import Initializer
from longtail.kernels.records import DTYPES, Form
from longtail.kernels.rules import FtrlRule, ftrl_curvature
from longtail.kernels.vectors import FLOAT
from longtail.optimizers import Ftrl, Optimizer, Slot
from longtail.table.arrays import Arrays

_FLOATS_PER_PIECE = 1 << 19
LARGEST = {"float16": 65504.0, "bfloat16": 2.0**127 * (2 - 2**-7)}


def numpy_dtype(name: str) -> np.dtype:
    if name == "bfloat16":
        import ml_dtypes  # It can take half a second.

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


class Layout:
    def __init__(
        self, dim: int, optimizer: Optimizer, initializer: Initializer, seed: int, dtype: str, admits: bool
    ) -> None:
        """With ``admits``, an id that has no row reads as zeros, and not as its initial row."""
        self.dim, self.width, self.dtype, self.optimizer = dim, dim, dtype, optimizer
        self.parts = {"weights": slice(0, dim)}
        for slot in optimizer.slots():
            start, self.width = self.width, self.width + (1 if slot.per_row else dim)
            self.parts[slot.name] = slice(start, self.width)
        self.stored_size = FLOAT * (self.width - (0 if dtype == "float32" else dim // 2))
        self.quantiles = initializer.quantiles().astype(np.float32)
        self.check_fit("The initializer's values", self.quantiles)
        self.has_initial_weights = not admits and bool(self.quantiles.any())
        self.templates = np.zeros((2, self.width), np.float32)  # The second is for ids that wait.
        self.templates[0, :dim] = self.quantiles[0]
        self._settings: dict[str, Any] = {}
        seed, linear = (seed + 2**63) % 2**64 - 2**63, self.parts.get("linear", slice(0, 0)).start
        shape = dim, self.width, linear, DTYPES.index(dtype) or None, self.stored_size // FLOAT
        quantiles = self.quantiles.ctypes.data if len(self.quantiles) > 1 else 0
        self._fresh: Form = (seed, quantiles, self.templates[0].ctypes.data, *shape)
        self._unseen: Form = (seed, 0, self.templates[1].ctypes.data, *shape) if admits else self._fresh

    def fresh(self) -> Form:
        """What kernels need to write an initial record, which follows the optimizer's settings."""
        optimizer = self.optimizer
        if vars(optimizer) != self._settings:
            settings, initial = dict(vars(optimizer)), {slot.name: slot.initial for slot in optimizer.slots()}
            if isinstance(optimizer, Ftrl):  # With no l1 offset, so that a rare id can still be pruned.
                initial["linear"] = -ftrl_curvature(optimizer.rule(1), initial["accumulator"])
            for name, value in initial.items():
                self.templates[:, self.parts[name]] = value
            self._settings = settings
        return self._fresh

    def unseen(self) -> Form:
        """The form whose initial record is what an id with no row reads as."""
        self.fresh()
        return self._unseen

    def fresh_under(self, rule: FtrlRule) -> Form:
        """``fresh`` for one step by other settings of FTRL, which must rebuild the same initial weights."""
        fresh, self._settings = self.fresh(), {}
        self.templates[0, self.parts["linear"]] = -ftrl_curvature(rule, self.templates[0, self.dim])
        return fresh

    def aligning_rule(self) -> FtrlRule | None:
        """What sets the slots of a row that is assigned without them, if the optimizer needs that."""
        return self.optimizer.rule(1) if isinstance(self.optimizer, Ftrl) else None

    def check_fit(self, name: str, weights: Any) -> None:
        if self.dtype in LARGEST and 0 not in weights.shape:
            size, limit = float(abs(weights).max()), LARGEST[self.dtype]
            if size > limit:
                raise ValueError(f"{name} must fit {self.dtype}, up to {limit:g}, got {size:g}.")

    def pieces(self, count: int) -> list[slice]:
        """Slices of ``count`` records, a few megabytes each, so that no second copy of them all is needed."""
        rows = max(_FLOATS_PER_PIECE // max(self.width, 8), 1)
        return [slice(start, start + rows) for start in range(0, count, rows)]

    def split(self, records: Any) -> dict[str, Any]:
        """A view of each slot."""
        return {slot.name: self._slot_of(records, slot) for slot in self.optimizer.slots()}

    def join(self, arrays: Arrays, rows: Any, slots: Mapping[str, ArrayLike]) -> Any:
        """Whole records, from rows and a caller's slots."""
        names = [slot.name for slot in self.optimizer.slots()]
        if not isinstance(slots, Mapping) or set(slots) != set(names):
            got = list(slots) if isinstance(slots, Mapping) else type(slots).__name__
            raise ValueError(f"slots must be a dict with exactly the keys {names}, got {got}.")
        records = arrays.empty_rows(math.prod(rows.shape[:-1]), self.width)
        records = records.reshape(*rows.shape[:-1], self.width)
        records[..., : self.dim] = rows
        for slot in self.optimizer.slots():
            column = self._slot_of(records, slot)
            column[...] = arrays.finite(
                f"slot {slot.name!r}", slots[slot.name], column.shape, signed=slot.signed
            )
        return records

    def _slot_of(self, records: Any, slot: Slot) -> Any:
        part = self.parts[slot.name]
        return records[..., part.start if slot.per_row else part]
