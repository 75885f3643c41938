"""Lists of different lengths, laid end to end."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass
class Ragged:
    """List ``i`` is ``values[offsets[i]:offsets[i + 1]]``. The offsets run from 0 to the end."""

    values: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray | None = None  # A float32 for each value.

    @staticmethod
    def from_lengths(values: np.ndarray, lengths: np.ndarray, weights: np.ndarray | None = None) -> "Ragged":
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return Ragged(values, offsets, weights)

    @staticmethod
    def joined(parts: Sequence["Ragged"], dtype: type) -> "Ragged":
        weights = [part.weights for part in parts if part.weights is not None]
        return Ragged.from_lengths(
            np.concatenate([np.empty(0, dtype), *(part.values for part in parts)]),
            np.concatenate([np.empty(0, np.int64), *(part.lengths for part in parts)]),
            np.concatenate([np.empty(0, np.float32), *weights]) if len(weights) == len(parts) else None,
        )

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def __getitem__(self, lists: slice | np.ndarray) -> "Ragged":
        return self._spans(self.offsets[:-1][lists], self.offsets[1:][lists])

    def last(self, count: int) -> "Ragged":
        """The last ``count`` values of each list."""
        return self._spans(np.maximum(self.offsets[:-1], self.offsets[1:] - count), self.offsets[1:])

    def keeping(self, kept: np.ndarray) -> "Ragged":
        return self._picked(kept, np.append(0, kept.cumsum())[self.offsets])

    def _spans(self, starts: np.ndarray, ends: np.ndarray) -> "Ragged":
        offsets = Ragged.from_lengths(self.values, ends - starts).offsets
        if len(starts) and (starts[1:] == ends[:-1]).all():
            return self._picked(slice(starts[0], ends[-1]), offsets)
        shifts = np.repeat(starts - offsets[:-1], ends - starts)
        return self._picked(np.arange(len(shifts)) + shifts, offsets)

    def _picked(self, places: slice | np.ndarray, offsets: np.ndarray) -> "Ragged":
        return Ragged(self.values[places], offsets, None if self.weights is None else self.weights[places])
