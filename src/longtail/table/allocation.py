"""Memory for a table's records, its index and the working space of a call."""

import contextlib
import mmap
import threading
from collections.abc import Sequence

import numpy as np

from longtail.kernels.memory import CACHE_LINE, aligned_empty
from longtail.kernels.reading import touch
from longtail.kernels.threads import get_num_threads, run_tasks

HUGE_PAGE = 2 << 20
_LARGEST_KEPT_SCRATCH = 128 << 20


def zeroed_pages(size: int) -> np.ndarray:
    """Bytes straight from the system: resident only once touched, and returned as soon as dropped."""
    if size < HUGE_PAGE:
        return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), np.uint8)
    mapping = mmap.mmap(-1, size + HUGE_PAGE, access=mmap.ACCESS_COPY)
    pages = np.frombuffer(mapping, np.uint8)
    start = -pages.ctypes.data % HUGE_PAGE
    with contextlib.suppress(AttributeError, OSError):  # Huge pages spare random reads most TLB misses.
        mapping.madvise(mmap.MADV_HUGEPAGE, start, size)
    return pages[start : start + size]


def empty_rows(count: int, width: int) -> np.ndarray:
    """Uninitialized float32 rows, which start on a cache line if there are enough for that to matter."""
    if count * width < 65_536:
        return np.empty((count, width), np.float32)
    return aligned_empty((count, width), np.dtype(np.float32))


class Pages:
    """Where a tier gets its bytes: here, from main memory."""

    largest_slab = 256 << 20

    def zeroed(self, size: int) -> np.ndarray:
        return zeroed_pages(size)

    def temporary(self, size: int) -> np.ndarray:
        return np.empty(size, np.uint8)

    def make_resident(self, pages: Sequence[int]) -> None:
        """Fault in huge pages on all threads. Threads that meet in one page would wait for each other."""
        run_tasks(touch, len(pages), np.array(pages, np.int64))


class Records:
    """Hands out the addresses of equal records. They never move, so growing copies nothing."""

    def __init__(self, size: int, pages: Pages) -> None:
        self._size, self._pages = size, pages
        self._slabs: list[np.ndarray] = []
        self._unused = range(0)  # The newest slab's records that were never handed out.
        self._untouched = range(0)  # And its huge pages that are not yet resident.
        self._freed: list[np.ndarray] = []
        self.nbytes = 0  # Of the records in use.

    def take(self, count: int) -> np.ndarray:
        pieces = [np.empty(0, np.int64)]
        try:
            while count:
                pieces.append(self._reuse(count) if self._freed else self._carve(count))
                count, self.nbytes = count - len(pieces[-1]), self.nbytes + len(pieces[-1]) * self._size
        except OSError:
            self.give_back(np.concatenate(pieces))
            raise
        return np.concatenate(pieces)

    def give_back(self, addresses: np.ndarray) -> None:
        if len(addresses):
            self._freed.append(addresses.copy())
            self.nbytes -= len(addresses) * self._size

    def _reuse(self, most: int) -> np.ndarray:
        freed = self._freed.pop()
        if len(freed) > most:
            self._freed.append(freed[most:])
        return freed[:most]

    def _carve(self, most: int) -> np.ndarray:
        if not self._unused:
            doubled = 2 * len(self._slabs[-1]) if self._slabs else mmap.PAGESIZE
            slab = self._pages.zeroed(max(min(doubled, self._pages.largest_slab), most * self._size))
            self._slabs.append(slab)
            self._unused = range(slab.ctypes.data, slab.ctypes.data + len(slab) - self._size + 1, self._size)
            self._untouched = range(slab.ctypes.data, slab.ctypes.data + len(slab) - HUGE_PAGE + 1, HUGE_PAGE)
        taken, self._unused = self._unused[:most], self._unused[most:]
        if self._untouched and (needed := taken.stop - self._untouched.start) > 0:
            count = get_num_threads() * -(-needed // (HUGE_PAGE * get_num_threads()))
            self._pages.make_resident(self._untouched[:count])
            self._untouched = self._untouched[count:]
        return np.arange(len(taken), dtype=np.int64) * self._size + taken.start


class _Scratch(threading.local):
    """Each thread's working space. Reusing it spares a page fault for every 4 KB of every step."""

    kept = np.empty(0, np.uint8)

    def arrays(self, *requests: tuple[type, int]) -> list[np.ndarray]:
        """An uninitialized array for each (dtype, length), valid until this thread asks again."""
        sizes = [length * _ITEM_SIZES[dtype] for dtype, length in requests]
        needed = sum(sizes) + CACHE_LINE * len(sizes)
        space = self.kept
        if needed > len(space):
            space = zeroed_pages(needed + needed // 4)
            if needed <= _LARGEST_KEPT_SCRATCH:
                self.kept = space
        arrays, start = [], 0
        for (dtype, length), size in zip(requests, sizes, strict=True):
            arrays.append(np.ndarray(length, dtype, space, start))
            start += size + -size % CACHE_LINE
        return arrays


_ITEM_SIZES: dict[type, int] = {np.int64: 8, np.uint32: 4, np.float32: 4}
scratch = _Scratch()
