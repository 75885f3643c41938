"""The hash index: pairs of an id and its word, probed one after another. Words and marks are the CPU's.

A word of 0 ends a search, so no id is reserved. Searches never run beside inserts.
"""

from typing import Any

from longtail.kernels.cuda.jit import Ints, Kernel, Test
from longtail.kernels.cuda.primitives import add_to, each, is_given, swap_if
from longtail.kernels.hashing import mix
from longtail.kernels.index import ANY, EPOCH_SHIFT
from longtail.kernels.jit import inline
from longtail.kernels.upkeep import BY_EPOCH, is_within, rank_of, ranking

GONE = 1 << EPOCH_SHIFT  # The word of a removed id. It is not 0, so searches go on past it.


@inline
def insert(pairs: Any, mask: int, salt: int, key: int, word: int) -> Any:
    """For an id that is not there, and that no other thread has. Return its slot."""
    slot = mix(key ^ salt) & mask
    while True:
        old = pairs[2 * slot + 1]
        if old & ANY == 0 and swap_if(pairs, 2 * slot + 1, old, word) == old:
            pairs[2 * slot] = key
            return slot
        slot = slot + 1 & mask


@Kernel
def find(count: int, pairs: Ints, mask: int, salt: int, ids: Ints, words: Ints, slots: Ints) -> None:
    """An id that is not there gets the word 0 and the slot -1."""
    for i in each(count):
        key = ids[i]
        slot = mix(key ^ salt) & mask
        other, word = pairs[2 * slot], pairs[2 * slot + 1]
        while word != 0 and (other != key or word == GONE):
            slot = slot + 1 & mask
            other, word = pairs[2 * slot], pairs[2 * slot + 1]
        words[i] = word
        if is_given(slots):
            slots[i] = slot if word else -1


@Kernel
def rehash(count: int, old: Ints, old_marks: Ints, pairs: Ints, mask: int, salt: int, marks: Ints) -> None:
    for i in each(count):
        if old[2 * i + 1] & ANY:
            slot = insert(pairs, mask, salt, old[2 * i], old[2 * i + 1])
            if is_given(marks):
                marks[slot] = old_marks[i]


@Kernel
def choose(count: int, pairs: Ints, marks: Ints, test: Test, chosen: Ints, found: Ints) -> None:
    """List each id that passes a test beside its rank, in no order, and count them in ``found``."""
    how, limit, last = ranking(test)
    for i in each(count):
        key, word = pairs[2 * i], pairs[2 * i + 1]
        if word & test[0]:
            rank = rank_of(word if test[1] == BY_EPOCH else marks[i], how)
            if is_within(rank, key, limit, last):
                at = add_to(found, 0, 1)
                chosen[2 * at], chosen[2 * at + 1] = key, rank
