"""What a table's record holds: the weights, then each of the optimizer's slots."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from longtail.initializers import Initializer
from longtail.kernels.fresh import Fresh
from longtail.kernels.rules import FtrlRule, ftrl_curvature
from longtail.optimizers import Ftrl, Optimizer, Slot
from longtail.table.arguments import as_finite

_FLOATS_PER_PIECE = 1 << 19


class Layout:
    def __init__(self, dim: int, optimizer: Optimizer, initializer: Initializer, seed: int) -> None:
        self.dim, self.width, self._optimizer = dim, dim, optimizer
        self.parts = {"weights": slice(0, dim)}
        for slot in optimizer.slots():
            start, self.width = self.width, self.width + (1 if slot.per_row else dim)
            self.parts[slot.name] = slice(start, self.width)
        self._quantiles = initializer.quantiles().astype(np.float32)
        self._template = np.full(self.width, self._quantiles[0])
        self._settings: dict[str, Any] = {}
        self._fresh = (
            (seed + 2**63) % 2**64 - 2**63,
            self._quantiles.ctypes.data if len(self._quantiles) > 1 else 0,
            self._template.ctypes.data,
            dim,
            self.width,
            self.parts["linear"].start if isinstance(optimizer, Ftrl) else 0,
        )

    def fresh(self) -> Fresh:
        """What kernels need to write an initial record, which follows the optimizer's settings."""
        optimizer = self._optimizer
        if vars(optimizer) != self._settings:
            settings, initial = dict(vars(optimizer)), {slot.name: slot.initial for slot in optimizer.slots()}
            if isinstance(optimizer, Ftrl):  # With no l1 offset, so that a rare id can still be pruned.
                initial["linear"] = -ftrl_curvature(optimizer.rule(1), initial["accumulator"])
            for name, value in initial.items():
                self._template[self.parts[name]] = value
            self._settings = settings
        return self._fresh

    def fresh_under(self, rule: FtrlRule) -> Fresh:
        """``fresh`` for one step by other settings of FTRL, which must rebuild the same initial weights."""
        fresh, self._settings = self.fresh(), {}
        self._template[self.parts["linear"]] = -ftrl_curvature(rule, self._template[self.dim])
        return fresh

    def pieces(self, count: int) -> list[slice]:
        """Slices of ``count`` records, a few megabytes each, so that no second copy of them all is needed."""
        rows = max(_FLOATS_PER_PIECE // self.width, 1)
        return [slice(start, start + rows) for start in range(0, count, rows)]

    def split(self, records: np.ndarray) -> dict[str, np.ndarray]:
        """A copy of each slot."""
        return {slot.name: self._slot_of(records, slot).copy() for slot in self._optimizer.slots()}

    def join(self, rows: np.ndarray, slots: Mapping[str, ArrayLike]) -> np.ndarray:
        """Whole records, from rows and a caller's slots."""
        names = [slot.name for slot in self._optimizer.slots()]
        if not isinstance(slots, Mapping) or set(slots) != set(names):
            got = list(slots) if isinstance(slots, Mapping) else type(slots).__name__
            raise ValueError(f"slots must be a dict with exactly the keys {names}, got {got}.")
        records = np.empty((*rows.shape[:-1], self.width), np.float32)
        records[..., : self.dim] = rows
        for slot in self._optimizer.slots():
            column = self._slot_of(records, slot)
            column[...] = as_finite(f"slot {slot.name!r}", slots[slot.name], column.shape, signed=slot.signed)
        return records

    def _slot_of(self, records: np.ndarray, slot: Slot) -> np.ndarray:
        part = self.parts[slot.name]
        return records[..., part.start if slot.per_row else part]
