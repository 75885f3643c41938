"""Carrying out the eviction policies. Callers hold the table's locks."""

from typing import TYPE_CHECKING

from longtail.kernels import upkeep
from longtail.kernels.index import ADDRESS, ANY, WAITS
from longtail.kernels.ledger import COUNT_BITS, MOST_COUNT
from longtail.policies import Expiry, LfuCap, LruCap, SmallWeight
from longtail.table.bloom import Bloom
from longtail.table.tier import lowest
from longtail.table.tiers import all_with

if TYPE_CHECKING:
    from longtail.table.writable import Writable

_SLACK = 20  # A cap clears a twentieth at a time, as finding the least used ids reads them all.


def evict(store: "Writable") -> int:
    """Return how many rows went."""
    before = len(store)
    if store.policies.of_kind(Expiry, SmallWeight):
        store.change_in_place(_drop_stale_ids)
    if store.bloom and (expiry := store.policies.of_kind(Expiry)):
        _fade(store, store.bloom, max(expiry.steps, 1))
    if cap := store.policies.of_kind(LfuCap, LruCap):
        hold_cap(store, cap)
    return before - len(store)


def hold_cap(store: "Writable", cap: LfuCap | LruCap) -> None:
    """Waiting ids have the same cap as rows, but apart from them."""
    order = upkeep.BY_COUNT if isinstance(cap, LfuCap) else upkeep.BY_STEP
    for bits, count in ((ADDRESS, len(store)), (WAITS, store.waiting)):
        if count > cap.keys:
            store.remove(lowest(store.choose, bits, order, count - cap.keys + cap.keys // _SLACK, count)[0])


def _drop_stale_ids(store: "Writable") -> None:
    expiry = store.policies.of_kind(Expiry)
    if expiry and (newest := store.step - expiry.steps - 1) >= 0:
        for ids, _ in store.choose((ANY, upkeep.BY_STEP, newest << COUNT_BITS | MOST_COUNT, upkeep.LAST)):
            store.remove(ids)
    if small := store.policies.of_kind(SmallWeight):
        _drop_small_rows(store, small.threshold)


def _fade(store: "Writable", bloom: Bloom, period: int) -> None:
    if periods := (store.step - store.faded_at) // period:
        store.before_write()
        bloom.halve(periods)
        store.faded_at += periods * period


def _drop_small_rows(store: "Writable", threshold: float) -> None:
    for ids, _ in store.choose(all_with(ADDRESS)):
        for piece in store.layout.pieces(len(ids)):
            with store.arrays() as arrays:
                store.read(ids[piece], rows := arrays.empty_rows(len(ids[piece]), store.dim))
                is_small = arrays.host(arrays.row_squares(rows) < 2 * threshold)
            store.remove(ids[piece][is_small])
