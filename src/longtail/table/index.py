"""How the index grows. Searching it is the work of ``kernels.index``."""

import secrets
from typing import NamedTuple

import numpy as np

from longtail.kernels import index as kernels
from longtail.kernels.index import SLOTS
from longtail.kernels.memory import CACHE_LINE
from longtail.table.allocation import HUGE_PAGE, Pages

_FIRST_LINES = 64
# Segments split one by one while the load rises between these, so no call rehashes the whole index.
_SPLIT_FROM, _SPLIT_UNTIL = 0.55, 0.75
MOST_BYTES_PER_MARKED_ID = 74  # Just after a lone segment has doubled.


class Index(NamedTuple):
    """One segment that doubles until it fills whole huge pages, and from then on more of that size.

    Growing returns a new index and leaves this one whole, so an interruption loses nothing.
    """

    segments: list[np.ndarray]
    addresses: list[int]
    directory: np.ndarray
    view: kernels.Index
    capacity: float

    @staticmethod
    def empty(pages: Pages, is_marked: bool) -> "Index":
        # A secret salt keeps segments evenly filled whatever the ids are, even if an attacker picks them.
        segment = pages.zeroed(_FIRST_LINES * _bytes_per_line(is_marked))
        return _assemble([segment], [segment.ctypes.data], secrets.randbits(63), is_marked)

    def grown(self, pages: Pages) -> "Index":
        """The next larger index."""
        count, size = len(self.segments), len(self.segments[0])
        oldest = count - _whole_round(count)
        news = [pages.zeroed(2 * size)] if size % HUGE_PAGE else [pages.zeroed(size) for _ in range(2)]
        segments, addresses = self.segments + news[1:], self.addresses + [s.ctypes.data for s in news[1:]]
        segments[oldest], addresses[oldest] = news[0], news[0].ctypes.data
        if len(news) == 2:
            firsts = addresses[oldest], addresses[-1]
            pages.make_resident([first + at for first in firsts for at in range(0, size, HUGE_PAGE)])
        index = _assemble(segments, addresses, self.view[0], bool(self.view[kernels.MARKED]))
        kernels.rehash(index.view, self.addresses[oldest], self.lines)
        return index

    @property
    def lines(self) -> int:
        """In each segment."""
        return self.view[3] // CACHE_LINE + 1

    @property
    def nbytes(self) -> int:
        return len(self.segments) * len(self.segments[0])


def _bytes_per_line(is_marked: bool) -> int:
    return CACHE_LINE + 8 * SLOTS * is_marked


def _whole_round(count: int) -> int:
    """How many segments there were when the current round of splits began."""
    return 1 << (count.bit_length() - 1)


def _assemble(segments: list[np.ndarray], addresses: list[int], salt: int, is_marked: bool) -> Index:
    count, lines = len(segments), len(segments[0]) // _bytes_per_line(is_marked)
    whole = _whole_round(count)
    # Segment i splits into i and i + whole. Until then, both entries of the directory point to it.
    directory = np.array(addresses + addresses[count - whole : whole], np.int64)
    view = (
        salt,
        directory.ctypes.data,
        len(directory) - 1,
        (lines - 1) * CACHE_LINE,
        1 if is_marked else None,
    )
    load = _SPLIT_FROM + (_SPLIT_UNTIL - _SPLIT_FROM) * (count - whole + 0.5) / whole
    return Index(segments, addresses, directory, view, load * whole * lines * SLOTS)
