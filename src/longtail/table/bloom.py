"""The counters of a ``BloomFilter``: how many there are, and how they fade."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from longtail.errors import LongtailError
from longtail.kernels.bloom import COUNTERS_PER_ID
from longtail.kernels.ledger import BLOOM_FILLED, EPOCH
from longtail.kernels.memory import CACHE_LINE
from longtail.policies import Admission, BloomFilter
from longtail.table.arrays import Arrays
from longtail.table.budget import Budget

_LINES_AT_ONCE = 16_384
_CHOICES = CACHE_LINE // COUNTERS_PER_ID  # For each of an id's counters.


def _error_rate(load: float) -> float:
    """The chance that others hold all of an id's counters, with a Poisson number of ids in its line."""
    chances = (math.exp(ids * math.log(load) - load - math.lgamma(ids + 1)) for ids in range(100))
    return sum(
        chance * (1 - (1 - 1 / _CHOICES) ** ids) ** COUNTERS_PER_ID for ids, chance in enumerate(chances)
    )


@functools.cache
def _load(error_rate: float) -> float:
    """Ids to a line, in coarse steps, so that every machine finds the same. Saved filters depend on it."""
    return next(step / 8 for step in range(200, 0, -1) if _error_rate(step / 8) <= error_rate)


def _lines(policy: BloomFilter) -> int:
    return math.ceil(policy.ids / _load(policy.error_rate))


def check_filters_fit(admissions: Iterable[Admission | None], budget: Budget | None) -> None:
    """Filters never spill."""
    size = sum(_lines(each) * (CACHE_LINE + 2) for each in admissions if isinstance(each, BloomFilter))
    if budget and size > budget.total:
        raise LongtailError(
            f"Bloom filters would take {size:,} bytes, and the memory is {budget.total:,}. "
            "Give them fewer ids, or give more memory."
        )


class Bloom:
    """Its lines are a store's kind of array. Every method that uses them runs in ``turn()``."""

    def __init__(
        self, policy: BloomFilter, ledger: np.ndarray, arrays: Arrays, turn: Callable[[], Any]
    ) -> None:
        load, count = _load(policy.error_rate), _lines(policy)
        self.lines = arrays.zeros((count, CACHE_LINE), np.uint8)
        self.epochs = arrays.zeros((count,), np.int16)  # Of each line's last change.
        self._most_filled = math.ceil(count * CACHE_LINE * -math.expm1(-load / _CHOICES))
        self._ledger, self._arrays, self._turn = ledger, arrays, turn

    @property
    def nbytes(self) -> int:
        return self.lines.nbytes + self.epochs.nbytes

    @property
    def filled(self) -> int:
        """How many counters are not 0."""
        return self._ledger.item(BLOOM_FILLED)

    def spans(self) -> list[slice]:
        return [slice(start, start + _LINES_AT_ONCE) for start in range(0, len(self.lines), _LINES_AT_ONCE)]

    def read(self, span: slice) -> tuple[np.ndarray, np.ndarray]:
        """Some lines and their epochs."""
        with self._turn():
            return self._arrays.host(self.lines[span]), self._arrays.host(self.epochs[span])

    def write(self, numbers: np.ndarray, lines: np.ndarray) -> None:
        if numbers.max() >= len(self.lines):
            raise ValueError(f"the Bloom filter has {len(self.lines):,} lines, got line {numbers.max():,}.")
        self._write(numbers, lines)

    def _write(self, numbers: np.ndarray, lines: np.ndarray) -> None:
        with self._turn():
            at, new = self._arrays.own(numbers), self._arrays.own(lines)
            more = self._filled(new) - self._filled(self.lines[at])
            self.lines[at], self.epochs[at] = new, self._ledger.item(EPOCH)
            self._ledger[BLOOM_FILLED] += more

    def halve(self, times: int) -> None:
        with self._turn():
            for span in self.spans():
                lines = self.lines[span]
                if filled := self._filled(lines):
                    self.epochs[span] = self._ledger.item(EPOCH)
                    lines >>= min(times, 8)
                    self._ledger[BLOOM_FILLED] += self._filled(lines) - filled

    def _filled(self, lines: Any) -> int:
        return int(self._arrays.library.count_nonzero(lines))

    def fade_if_full(self) -> None:
        """A full filter would admit everything."""
        for _ in range(8):
            if self.filled <= self._most_filled:
                break
            self.halve(1)
