"""Carrying out the eviction policies. Callers hold the table's locks."""

from typing import TYPE_CHECKING

import numpy as np

from longtail.kernels import upkeep
from longtail.kernels.index import ADDRESS, WAITS
from longtail.kernels.ledger import COUNT_BITS, MOST_COUNT
from longtail.policies import Expiry, LfuCap, LruCap, SmallWeight
from longtail.table.allocation import empty_rows
from longtail.table.tier import lowest
from longtail.table.tiers import ANY, all_with

if TYPE_CHECKING:
    from longtail.table.store import Store

_SLACK = 20  # A cap clears a twentieth at a time, as finding the least used ids reads them all.


def evict(store: "Store") -> int:
    """Return how many rows went."""
    before = len(store)
    if expiry := store.policies.of_kind(Expiry):
        _expire(store, expiry.steps)
    if small := store.policies.of_kind(SmallWeight):
        _drop_small_rows(store, small.threshold)
    if cap := store.policies.of_kind(LfuCap, LruCap):
        hold_cap(store, cap)
    return before - len(store)


def hold_cap(store: "Store", cap: LfuCap | LruCap) -> None:
    """Waiting ids have the same cap as rows, but apart from them."""
    order = upkeep.BY_COUNT if isinstance(cap, LfuCap) else upkeep.BY_STEP
    for bits, count in ((ADDRESS, len(store)), (WAITS, store.waiting)):
        if count > cap.keys:
            store.remove(
                lowest(store.tiers.all, bits, order, count - cap.keys + cap.keys // _SLACK, count)[0]
            )


def _expire(store: "Store", steps: int) -> None:
    if (newest := store.step - steps - 1) >= 0:
        for ids, _ in store.tiers.choose(
            (ANY, upkeep.BY_STEP, newest << COUNT_BITS | MOST_COUNT, upkeep.LAST)
        ):
            store.remove(ids)
    if store.bloom and (periods := (store.step - store.faded_at) // max(steps, 1)):
        store.before_write()
        store.bloom.halve(periods)
        store.faded_at += periods * max(steps, 1)


def _drop_small_rows(store: "Store", threshold: float) -> None:
    for ids, _ in store.tiers.choose(all_with(ADDRESS)):
        for piece in store.layout.pieces(len(ids)):
            rows = empty_rows(len(ids[piece]), store.dim)
            store.read(ids[piece], rows)
            store.remove(ids[piece][np.einsum("ij,ij->i", rows, rows, dtype=np.float64) < 2 * threshold])
