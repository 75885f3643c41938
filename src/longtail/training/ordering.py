"""Noticing a stream that is sorted by label. One pass over it would learn little but the last label."""

from dataclasses import dataclass

import numpy as np

from longtail.errors import DataError

_FAR_TOO_FEW = 500  # Rows grouped by user or session change label less often than chance, but not this much.


@dataclass
class LabelOrder:
    binary: bool
    known_rate: float | None = None  # Of positives, where a model is resumed.
    rows: int = 0
    positives: float = 0.0
    rises: int = 0
    falls: int = 0
    squares: float = 0.0  # Of the labels, and of the steps between them.
    step_squares: float = 0.0
    last: float = 0.0
    run: int = 0  # How many rows at the end share the last label.

    def add(self, labels: np.ndarray) -> None:
        steps = np.diff(labels, prepend=self.last if self.rows else labels[0])
        changes = np.flatnonzero(steps)
        rises = int(np.count_nonzero(steps > 0))
        self.rises, self.falls = self.rises + rises, self.falls + len(changes) - rises
        self.run = len(labels) - int(changes[-1]) if len(changes) else self.run + len(labels)
        self.rows, self.last = self.rows + len(labels), float(labels[-1])
        self.positives += float(labels.sum(dtype=np.float64))
        self.squares += float(np.square(labels).sum(dtype=np.float64))
        self.step_squares += float(np.square(steps).sum(dtype=np.float64))

    def check(self, name: str, *, finished: bool) -> None:
        if self._is_sorted(finished):
            raise DataError(
                f"{name}: the rows are sorted by label, or end in a long run of one, "
                "so a streaming pass would give a useless model. Shuffle them first, for example with shuf. "
                "A small file is shuffled for you, except under --epochs 1."
            )

    def _is_sorted(self, finished: bool) -> bool:
        changes = self.rises + self.falls
        if not self.binary:
            turns, scatter = min(self.rises, self.falls), self.squares - self.positives**2 / self.rows
            # Few turns alone may be a label that is mostly 0, and small steps alone a smooth series.
            nearly = turns * 100 < self.rows and self.step_squares * 10 < scatter
            return finished and self.rows >= 50 and changes > 0 and (turns == 0 or nearly)
        by_chance = 2 * self.positives * (1 - self.positives / self.rows)
        if 0 < changes * _FAR_TOO_FEW < by_chance:
            return True
        return finished and ((changes == 1 and by_chance >= 10) or self._absent() >= _FAR_TOO_FEW / 2)

    def _absent(self) -> float:
        """How many rows of the other class the last run would hold, going by what came before it."""
        others = self.rows - self.positives if self.last else self.positives
        if others >= 20:
            return self.run * others / (self.rows - self.run)
        return 0 if self.known_rate is None else self.run * abs(self.last - self.known_rate)
