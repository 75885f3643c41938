"""The learning curve that a model keeps: its loss on rows before it learned them, in fixed memory."""

import bisect
import itertools
from dataclasses import dataclass, field

import numpy as np

from longtail.models.features import Block
from longtail.training.metrics import Tally

_ENDS = [int(256 * 1.25**i) for i in range(160)]  # Of the spans of rows that each give a point.


@dataclass
class Curve:
    spans: list[list[float]] = field(
        default_factory=list
    )  # Rows seen by its end; its weight; its summed loss.
    held_out: list[list[float]] = field(default_factory=list)  # Rows seen, and the loss there in tuning.

    def add(self, tally: Tally, rows_seen: int, block: Block, scores: np.ndarray) -> None:
        """Add the rows to ``tally`` too."""
        first, last = bisect.bisect_right(_ENDS, rows_seen), bisect.bisect_left(_ENDS, rows_seen + len(block))
        for start, end in itertools.pairwise([rows_seen, *_ENDS[first:last], rows_seen + len(block)]):
            weight, loss = tally.add(block, scores, slice(start - rows_seen, end - rows_seen))
            if start in _ENDS or not self.spans:
                self.spans.append([0, 0.0, 0.0])
            self.spans[-1] = [end, self.spans[-1][1] + weight, self.spans[-1][2] + loss]

    def points(self) -> list[tuple[float, float]]:
        return [(rows, loss / weight) for rows, weight, loss in self.spans if weight]
