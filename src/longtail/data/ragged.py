"""Lists of different lengths, laid end to end."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass
class Ragged:
    """List ``i`` is ``values[offsets[i]:offsets[i + 1]]``. The offsets run from 0 to the end."""

    values: np.ndarray
    offsets: np.ndarray

    @staticmethod
    def from_lengths(values: np.ndarray, lengths: np.ndarray) -> "Ragged":
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return Ragged(values, offsets)

    @staticmethod
    def joined(parts: Sequence["Ragged"], dtype: type) -> "Ragged":
        return Ragged.from_lengths(
            np.concatenate([np.empty(0, dtype), *(part.values for part in parts)]),
            np.concatenate([np.empty(0, np.int64), *(part.lengths for part in parts)]),
        )

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def __getitem__(self, lists: slice | np.ndarray) -> "Ragged":
        return self._spans(self.offsets[:-1][lists], self.offsets[1:][lists])

    def last(self, count: int) -> "Ragged":
        """The last ``count`` values of each list."""
        return self._spans(np.maximum(self.offsets[:-1], self.offsets[1:] - count), self.offsets[1:])

    def keeping(self, kept: np.ndarray) -> "Ragged":
        return Ragged(self.values[kept], np.append(0, kept.cumsum())[self.offsets])

    def _spans(self, starts: np.ndarray, ends: np.ndarray) -> "Ragged":
        result = Ragged.from_lengths(self.values, ends - starts)
        if len(starts) and (starts[1:] == ends[:-1]).all():
            result.values = self.values[starts[0] : ends[-1]]
        else:
            shifts = np.repeat(starts - result.offsets[:-1], ends - starts)
            result.values = self.values[np.arange(len(shifts)) + shifts]
        return result
