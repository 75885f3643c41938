"""How the index grows. Searching it is the work of ``kernels.index``."""

import secrets
from typing import NamedTuple

import numpy as np

from longtail.kernels import index as kernels
from longtail.kernels.index import SLOTS
from longtail.kernels.memory import CACHE_LINE
from longtail.table.allocation import HUGE_PAGE, make_resident, zeroed_pages

_FIRST_LINES = 64
_SEGMENT_LINES = HUGE_PAGE // CACHE_LINE
# Segments split one by one while the load rises between these, so no call rehashes the whole index.
_SPLIT_FROM, _SPLIT_UNTIL = 0.55, 0.75


def _new_segment(lines: int) -> np.ndarray:
    return zeroed_pages(lines * CACHE_LINE).view(np.int64).reshape(lines, 2 * SLOTS)


class Index(NamedTuple):
    """One segment that doubles until it fills a huge page, and from then on more of that size.

    Growing returns a new index and leaves this one whole, so an interruption loses nothing.
    """

    segments: list[np.ndarray]
    addresses: list[int]
    directory: np.ndarray
    view: kernels.Index
    capacity: float

    @staticmethod
    def empty() -> "Index":
        # A secret salt keeps segments evenly filled whatever the ids are, even if an attacker picks them.
        segment = _new_segment(_FIRST_LINES)
        return _assemble([segment], [segment.ctypes.data], secrets.randbits(63))

    def grown(self) -> "Index":
        """The next larger index."""
        count, lines, salt = len(self.segments), len(self.segments[0]), self.view[0]
        oldest = count - _whole_round(count)
        news = (
            [_new_segment(2 * lines)] if lines < _SEGMENT_LINES else [_new_segment(lines) for _ in range(2)]
        )
        segments, addresses = self.segments + news[1:], self.addresses + [s.ctypes.data for s in news[1:]]
        segments[oldest], addresses[oldest] = news[0], news[0].ctypes.data
        if len(news) == 2:
            make_resident(addresses[oldest], addresses[-1])
        index = _assemble(segments, addresses, salt)
        kernels.rehash(index.view, self.segments[oldest])
        return index

    def list_ids(self, count: int) -> np.ndarray:
        ids, start = np.empty(count + 1, np.int64), 0
        for segment in self.segments:
            start += kernels.list_ids(segment, ids[start:])
        return ids[:count]

    @property
    def nbytes(self) -> int:
        return len(self.segments) * self.segments[0].nbytes


def _whole_round(count: int) -> int:
    """How many segments there were when the current round of splits began."""
    return 1 << (count.bit_length() - 1)


def _assemble(segments: list[np.ndarray], addresses: list[int], salt: int) -> Index:
    count, lines = len(segments), len(segments[0])
    whole = _whole_round(count)
    # Segment i splits into i and i + whole. Until then, both entries of the directory point to it.
    directory = np.array(addresses + addresses[count - whole : whole], np.int64)
    view = (salt, directory.ctypes.data, len(directory) - 1, (lines - 1) * CACHE_LINE)
    load = _SPLIT_FROM + (_SPLIT_UNTIL - _SPLIT_FROM) * (count - whole + 0.5) / whole
    return Index(segments, addresses, directory, view, load * whole * lines * SLOTS)
