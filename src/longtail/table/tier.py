"""An index and its records, in memory or on disk."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from longtail.kernels import upkeep
from longtail.kernels.index import SLOTS
from longtail.kernels.threads import get_num_threads, run_tasks
from longtail.kernels.upkeep import LAST
from longtail.table.allocation import Pages, Records, scratch
from longtail.table.index import Index

_LINES_PER_TASK = 8192
_SAMPLE = 32_768
_REMOVED_PER_TASK = 4096

Chosen = tuple[np.ndarray, np.ndarray]  # Ids and their ranks.
Chooser = Callable[[upkeep.Test, float], Iterator[Chosen]]


class Tier:
    def __init__(self, pages: Pages, record_size: int, is_marked: bool) -> None:
        self.pages, self.index, self.records = (
            pages,
            Index.empty(pages, is_marked),
            Records(record_size, pages),
        )

    def reserve(self, count: int) -> None:
        """Make the index large enough for ``count`` ids in all."""
        while count > self.index.capacity:
            self.index = self.index.grown(self.pages)

    def remove(self, ledger: int, number: int, ids: np.ndarray) -> int:
        """``number`` is this tier's. Return how many of the ids had a row here."""
        (freed,) = scratch.arrays((np.int64, len(ids)))
        most = min(len(self.index.segments), get_num_threads(), 1 + len(ids) // _REMOVED_PER_TASK)
        run_tasks(upkeep.remove, 1 << most.bit_length() - 1, self.index.view, ledger, number, ids, freed)
        self.records.give_back(freed := freed[freed != 0])
        return len(freed)

    def choose(self, test: upkeep.Test, share: float = 1) -> Iterator[Chosen]:
        """The ids that pass a test, among a random ``share`` of all.

        They come by whole segments, so that the caller may remove them on the way.
        """
        index = self.index
        each = max(index.lines // _LINES_PER_TASK, 1)
        starts = np.add.outer(index.addresses, np.arange(each) * (len(index.segments[0]) // each)).ravel()
        lines = math.ceil(share * index.lines / each)
        tasks = each * max(-(-2 * get_num_threads() // each), 8 * _LINES_PER_TASK // (each * lines))
        for first in range(0, len(starts), tasks):
            own, room = starts[first : first + tasks], SLOTS * lines + 1
            out, found = scratch.arrays((np.int64, len(own) * 2 * room), (np.int64, len(own)))
            out = out.reshape(len(own), 2, room)
            run_tasks(upkeep.choose, len(own), index.view, own, lines, test, out, found)
            rows = slice(1 if test[1] == upkeep.BY_EPOCH else 2)
            chosen = np.concatenate([out[i, rows, :count] for i, count in enumerate(found.tolist())], axis=1)
            yield chosen[0], chosen[-1]


def all_chosen(choose: Chooser, test: upkeep.Test, share: float = 1) -> Chosen:
    ids, ranks = zip(*choose(test, share), strict=True)
    return np.concatenate(ids), np.concatenate(ranks)


def _nth(chosen: Chosen, n: int) -> tuple[int, int]:
    """The rank and the id that come ``n``-th, from 0, by rank and then id."""
    ids, ranks = chosen
    rank = np.partition(ranks, n)[n]
    n -= int(np.count_nonzero(ranks < rank))
    return int(rank), int(np.partition(ids[ranks == rank], n)[n])


def lowest(choose: Chooser, bits: int, order: int, count: int, among: int) -> Chosen:
    """Exactly the ``count`` ids of lowest rank, of the ``among`` whose words have one of ``bits``.

    A sample says how far up they reach, so that few others are ever listed.
    """
    chosen = sample = all_chosen(choose, (bits, order, LAST, LAST), min(_SAMPLE / among, 1))
    expected = len(sample[0]) * count / among
    margin = 4 * math.sqrt(expected) + 4
    while len(chosen[0]) < (among if chosen is sample else count):
        reach, margin = int(expected + margin), 4 * margin
        chosen = all_chosen(
            choose, (bits, order, *(_nth(sample, reach) if reach < len(sample[0]) else (LAST,) * 2))
        )
    (ids, ranks), (rank, last) = chosen, _nth(chosen, count - 1)
    kept = ranks - (ids <= last) < rank
    return ids[kept], ranks[kept]
