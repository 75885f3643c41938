import numpy as np
import pytest
from helpers import OPTIMIZERS, contents, train_steps

import longtail as lt


def see(table, ids):
    table.update(ids, np.ones((len(ids), table.dim)))


@pytest.mark.parametrize("admission", [lt.CountFilter(3), lt.BloomFilter(3, ids=1000)])
def test_the_update_that_reaches_the_count_creates_the_row_and_applies(admission):
    table, free = lt.Table(2, lt.Ftrl(), admission=admission), lt.Table(2, lt.Ftrl())
    see(table, [7, 7, 8])
    for _ in range(3):  # Lookups do not count.
        assert not table.lookup([7, 8, 9]).any() and not table.lookup_pooled([7, 8], [0, 2]).any()
    assert len(table) == 0
    see(table, [7, 8])
    see(free, [7])
    assert table.ids().tolist() == [7]
    assert np.array_equal(table.lookup(7), free.lookup(7))


def test_a_refused_step_counts_nothing():
    table = lt.Table(1, admission=lt.CountFilter(2))
    with pytest.raises(ValueError, match="finite"):
        table.update([1, 2], [[1], [np.nan]])
    assert (table.waiting, table.counts([1, 2]).tolist()) == (0, [0, 0])


def test_bags_and_the_raw_op_count_each_occurrence():
    table = lt.Table(2, lt.GroupFtrl(), admission=lt.CountFilter(3))
    table.update_pooled([1, 2, 1], [0, 2, 3], np.ones((2, 2)))
    lt.ops.kv_sparse_apply_ftrl(table, np.ones((3, 2)), [1, 2, 3], lr=0.1, l1=0, l2=0, lr_power=-0.5)
    assert (table.counts([1, 2, 3]).tolist(), table.ids().tolist()) == ([3, 2, 1], [1])


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_keeps_its_ids_young_and_a_returning_id_is_new(name):
    table = lt.Table(3, OPTIMIZERS[name](), eviction=lt.Expiry(steps=2))
    other = lt.Table(3, OPTIMIZERS[name]())
    see(table, [1, 2])
    see(other, [1])
    for evicted in (0, 0, 1):
        see(table, [1])
        see(other, [1])
        assert table.evict() == evicted
    for each in (table, other):
        see(each, [2])
    assert contents(table)[:3] == contents(other)[:3]
    assert table.counts([1, 2]).tolist() == [4, 1]


def test_nothing_goes_unless_asked():
    table = train_steps(lt.Table(2, counting=True), 0, steps=20)
    before = contents(table)
    assert table.evict() == 0 and contents(table) == before
    with pytest.raises(lt.LongtailError, match="counting=True"):
        lt.Table(2).counts([1])


@pytest.mark.parametrize("cap", [lt.LfuCap(60_000), lt.LruCap(60_000)])
@pytest.mark.parametrize("memory", [None, "2MB"])
def test_a_large_cap_takes_exactly_the_least_used(cap, memory, tmp_path):
    table = lt.Table(1, eviction=cap, memory=memory, spill_dir=memory and tmp_path)
    free, rng = lt.Table(1, counting=True), np.random.default_rng(0)
    for ids in [*(rng.integers(0, 59_000, 30_000) for _ in range(4)), rng.integers(0, 10**9, 20_000)]:
        see(table, ids)
        see(free, ids)
    ids = free.ids()
    keys = free.counts(ids), -free.ages(ids)
    order = np.lexsort((ids, *(keys[::-1] if isinstance(cap, lt.LfuCap) else keys)))
    assert np.array_equal(table.ids(), np.sort(ids[order[-57_000:]]))


@pytest.mark.parametrize("admission", [lt.CountFilter(3), lt.BloomFilter(3, ids=40_000)])
def test_results_do_not_depend_on_threads_or_on_a_save(admission, tmp_path):
    def run(threads, saves):
        lt.set_num_threads(threads)
        table = lt.Table(2, admission=admission, eviction=[lt.Expiry(3), lt.LfuCap(9000)], dtype="bfloat16")
        for seed in range(8):
            train_steps(table, seed, steps=1, size=50_000, vocabulary=200_000).evict()
            if saves:
                table.save(tmp_path, incremental=True)
                table = lt.Table.load(tmp_path)
        assert len(table) > 2000
        return contents(table)

    assert run(1, False) == run(4, True)


def test_large_batches_are_counted_and_expire():
    table, rng = lt.Table(1, admission=lt.CountFilter(2), eviction=lt.Expiry(1)), np.random.default_rng(0)
    counts, updated = np.zeros((2, 900_000), int)
    for step in range(1, 6):
        see(table, ids := rng.integers(0, len(counts), 300_000))
        counts += np.bincount(ids, minlength=len(counts))
        updated[ids] = step
        is_old = step - updated > 1
        assert table.evict() == np.count_nonzero(is_old & (counts >= 2))
        counts[is_old] = 0
        assert np.array_equal(table.counts(np.arange(len(counts))), counts)
        assert np.array_equal(table.ids(), np.flatnonzero(counts >= 2))


def test_counts_survive_steps_that_split_several_segments():
    table, old = lt.Table(1, counting=True), np.arange(20_000)
    for step in range(1, 13):
        see(table, np.append(old, np.arange(250_000) + step * 10**6))
        assert (table.counts(old) == step).all()


@pytest.mark.parametrize("rate", [0.1, 0.01, 0.001])
def test_a_bloom_filter_errs_at_its_rate_and_never_admits_late(rate):
    table = lt.Table(1, admission=lt.BloomFilter(2, ids=200_000, error_rate=rate))
    see(table, np.arange(197_000))
    see(table, -1 - np.arange(400_000))
    assert 0.7 * rate < len(table) / 400_000 < 1.2 * rate
    table = lt.Table(1, admission=lt.BloomFilter(3, ids=200_000, error_rate=rate))
    for _ in range(3):
        see(table, np.arange(190_000))
    assert len(table) == 190_000


def test_a_bloom_filter_never_fills_up():
    table = lt.Table(1, admission=lt.BloomFilter(2, ids=10_000))
    for start in range(0, 500_000, 2000):
        see(table, np.arange(start, start + 2000))
    assert len(table) < 0.01 * 500_000 and table.waiting == 0


def test_memory_is_reused_while_ids_turn_over():
    table = lt.Table(4, admission=lt.CountFilter(2), eviction=lt.LruCap(5000))
    slabs, sizes = table.store.tiers.all[0].records._slabs, []
    for start in range(0, 400_000, 2000):
        see(table, np.arange(start, start + 2000).repeat([1, 2] * 1000))
        sizes.append((len(slabs), table.store.tiers.all[0].index.nbytes))
    assert sizes[20] == sizes[-1] and 4750 <= len(table) <= 5000 and table.waiting <= 5000


def test_policies_can_be_replaced(tmp_path):
    table = train_steps(lt.Table(2), 0)
    table.save(tmp_path)
    before = contents(table)[:3]
    table.admission, table.eviction = lt.CountFilter(3), lt.Expiry(1)
    assert contents(table)[:3] == before and table.evict() == 0
    see(table, [1000, 1000])
    table.admission = lt.CountFilter(4)
    see(table, [1000])
    assert (table.counts(1000), table.evict(), len(table)) == (3, len(before[0]), 0)
    table.save(tmp_path, incremental=True)
    assert contents(lt.Table.load(tmp_path)) == contents(table)
    table.admission = None
    assert table.waiting == 0
    with pytest.raises(AttributeError, match=r"table\.eviction"):
        table.eviction[0].steps = 5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lt.CountFilter(0), "at least 1"),
        (lambda: lt.CountFilter(2.5), "whole number"),
        (lambda: lt.BloomFilter(256), "at most 255"),
        (lambda: lt.Expiry(-1), "at least 0"),
        (lambda: lt.SmallWeight(float("nan")), "finite"),
        (lambda: lt.Table(1, admission=3), "CountFilter"),
        (lambda: lt.Table(1, admission=lt.Expiry(1)), "CountFilter"),
        (lambda: lt.Table(1, eviction=[lt.CountFilter(1)]), "Expiry"),
        (lambda: lt.Table(1, eviction=[lt.LfuCap(1), lt.LruCap(1)]), "one cap"),
        (lambda: lt.Table(1, dtype="int8"), "bfloat16"),
        (lambda: lt.Table(1, memory="1GB"), "spill_dir"),
        (lambda: lt.Table(1, memory="much", spill_dir="."), "2GB"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
