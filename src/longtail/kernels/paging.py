"""Asking the system for the pages on disk that some ids will need. It then reads many at once."""

import mmap
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from longtail.kernels.index import ADDRESS, NO_INDEX, Tiers, find_words, home_line
from longtail.kernels.jit import inline, kernel
from longtail.kernels.memory import address_of, call
from longtail.kernels.threads import Crew, first_task, next_task, share

_PAGE, _WILL_NEED = mmap.PAGESIZE, getattr(mmap, "MADV_WILLNEED", 0)


@intrinsic
def _advise(typing: Any, address: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        call(builder, "madvise", ir.IntType(32), *args, ir.IntType(32)(_WILL_NEED))

    return types.void(types.int64, types.int64), emit


@inline
def _will_need(address: int, size: int) -> None:
    _advise(address - address % _PAGE, address % _PAGE + size)


@kernel
def ask_for_pages(crew: Crew, tiers: Tiers, ids: np.ndarray, room: np.ndarray, record_size: int) -> None:
    """First those of the index, and once they have come those of the records."""
    task = first_task(crew)
    while task >= 0:
        start, end = share(crew, task, len(ids))
        missed, words, slots, count = room[0, start:end], room[1, start:end], room[2, start:end], 0
        find_words(
            (tiers[0], NO_INDEX), address_of(ids[start:]), end - start, address_of(words), address_of(slots)
        )
        for i in range(end - start):
            if not slots[i]:
                missed[count], count = ids[start + i], count + 1
                _will_need(home_line(tiers[1], ids[start + i]), 1)
        find_words((tiers[1], NO_INDEX), address_of(missed), count, address_of(words), 0)
        for word in words[:count]:
            if word & ADDRESS:
                _will_need(word & ADDRESS, record_size)
        task = next_task(crew)
