import copy
import gc
import pickle
import threading

import numpy as np
import pytest
import ray
from helpers import OPTIMIZERS, contents, files_in, train_steps

import longtail as lt
from longtail.checkpoint import folder as folders
from longtail.distributed import ShardedTable, Shards, cluster, wire
from longtail.distributed.shard import Shard
from longtail.distributed.steps import keeper

from .conftest import die_while_saving, kill, on

POLICIES = {
    "plain": {},
    "counted": {"admission": lt.CountFilter(2), "eviction": lt.LfuCap(900), "dtype": "bfloat16"},
    "bloom": {"admission": lt.BloomFilter(3, ids=500), "eviction": lt.Expiry(4)},
}


def trained(table, seed=0, steps=6):
    train_steps(table, seed, steps, size=1500, vocabulary=3000).evict()
    return table


def held(shards):
    """The rows of each table on each shard."""
    sizes = [
        each.__ray_call__.remote(lambda own: list(map(len, own.tables.values()))) for each in shards.actors
    ]
    return ray.get(sizes)


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("policies", POLICIES)
def test_shards_change_no_bit(three, name, policies):
    plain = trained(lt.Table(20, OPTIMIZERS[name](), **POLICIES[policies]))
    sharded = trained(ShardedTable(20, OPTIMIZERS[name](), shards=three, **POLICIES[policies]))
    assert len(plain) > 100 and contents(sharded) == contents(plain)


def test_a_step_is_one_round_trip_with_each_id_once(three):
    table = ShardedTable(16, shards=three)
    ids, grads = np.arange(100_000) % 1000, np.ones((100_000, 16), np.float32)
    table.lookup([0])
    trips, sent, received = three.round_trips, three.bytes_sent, three.bytes_received
    for _ in range(10):
        table.update(ids, grads)
        table.lookup(ids)
    assert three.round_trips == trips + 10
    assert three.bytes_sent - sent < 10 * 1000 * 90 and three.bytes_received - received < 10 * 1000 * 70


def test_shards_are_even_on_both_nodes_and_drop_what_is_no_longer_used():
    table = ShardedTable(1, shards=4)
    table.assign(np.arange(40_000) << 20, np.ones((40_000, 1)))
    other = copy.deepcopy(table)
    assert len(other) == 40_000 and type(other) is ShardedTable and other.shards is table.shards
    assert np.allclose(held(table.shards), np.full((4, 2), 10_000), rtol=0.05)
    assert len(set(ray.get([each.node.remote() for each in table.shards.actors]))) == 2
    del other
    gc.collect()
    table.lookup([1])
    assert np.shape(held(table.shards)) == (4, 1)
    assert type(plain := pickle.loads(pickle.dumps(table))) is lt.Table and plain.place == "cpu"


def test_four_shards_load_on_any_number(tmp_path):
    with Shards(4) as four:
        tables = {
            name: trained(ShardedTable(3, lt.Ftrl(), shards=four, **more)) for name, more in POLICIES.items()
        }
        for name, table in tables.items():
            table.save(tmp_path / name)
            table.remove(table.ids()[:20])
            train_steps(table, 1, steps=1).save(tmp_path / name, incremental=True)
            assert list(map(len, folders.saves_in(folders.read_manifest(tmp_path / name)))) == [4, 4]
        saved = {name: contents(table) for name, table in tables.items()}
        later = {name: contents(trained(table, 2)) for name, table in tables.items()}
    for count in (None, 1, 2, 3, 7):
        shards = count and Shards(count)
        for name in POLICIES:
            path = tmp_path / name
            loaded = ShardedTable.load(path, shards=shards) if count else lt.Table.load(path)
            assert contents(loaded) == saved[name]
            assert contents(trained(loaded, 2)) == later[name]


def test_a_refused_setting_loses_no_table(three, tmp_path):
    table = trained(ShardedTable(3, shards=three, memory=1000, spill_dir=tmp_path))
    before = contents(table)
    with pytest.raises(lt.LongtailError, match="Bloom filters would take"):
        table.admission = lt.BloomFilter(2, ids=100_000)
    assert contents(table) == before


def test_one_chain_may_have_links_of_any_number_of_shards(three, tmp_path, cli):
    plain = trained(lt.Table(3))
    plain.save(tmp_path)
    follower = lt.Table.load(tmp_path)
    for seed, count in enumerate([three, None, 2]):
        table = ShardedTable.load(tmp_path, shards=count) if count else lt.Table.load(tmp_path)
        for each in (table, plain):
            train_steps(each, seed).remove(range(seed, 100, 7))
        table.save(tmp_path, incremental=True)
        assert follower.refresh(tmp_path) and contents(follower) == contents(plain)
    assert list(map(len, folders.saves_in(folders.read_manifest(tmp_path)))) == [1, 3, 1, 2]
    assert cli("inspect . --json").json["deltas"] == 3
    assert contents(ShardedTable.load(tmp_path, shards=three)) == contents(plain)


def test_a_shard_that_has_stopped_listing_removals_makes_the_next_save_full(three, tmp_path):
    table = ShardedTable(1, shards=three)
    table.assign(range(3000), np.ones((3000, 1)))
    table.save(tmp_path)
    table.remove(range(10, 400_000))
    table.save(tmp_path, incremental=True)
    assert lt.Table.load(tmp_path).ids().tolist() == list(range(10))


def test_damage_and_exports_are_refused_by_name(three, tmp_path):
    table = trained(ShardedTable(3, shards=three))
    table.save(tmp_path / "saved")
    table.export(tmp_path / "export")
    assert np.array_equal(lt.Table.load(tmp_path / "export").lookup(range(99)), table.lookup(range(99)))
    with pytest.raises(lt.CheckpointError, match="For a GPU or shards"):
        ShardedTable.load(tmp_path / "export", shards=three)
    path = next((tmp_path / "saved").glob("*.arrow"))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(lt.CheckpointError, match=f"{path.name} is damaged"):
        ShardedTable.load(tmp_path / "saved", shards=three)
    assert len(table) > 0


def test_a_folder_that_a_shard_cannot_see_is_named(tmp_path):
    table = trained(ShardedTable(3))
    table.save(tmp_path)
    before = files_in(tmp_path)
    on(table.shards.actors[1], lambda: setattr(folders, "LOCK", "elsewhere"))
    with pytest.raises(lt.CheckpointError, match="all machines share"):
        trained(table).save(tmp_path)
    assert files_in(tmp_path) == before and len(table) > 0


@pytest.mark.parametrize("when", ["before sending", "after sending"])
def test_a_push_that_is_sent_again_is_applied_once(three, monkeypatch, when):
    table, real, calls = ShardedTable(2, shards=three), cluster.results, []

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) == 2 or when == "after sending":  # The first shard has its message, and the others not.
            raise KeyboardInterrupt
        return real(*arguments)

    train_steps(table, 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        real = real if when == "after sending" else wire.packed
        patch.setattr(*((cluster, "results") if when == "after sending" else (wire, "packed")), interrupted)
        table.lookup([1])
    assert contents(train_steps(table, 1)) == contents(train_steps(train_steps(lt.Table(2), 0), 1))


def test_a_worker_that_comes_twice_is_counted_once():
    (shard,) = cluster.spawn(Shard, 1)

    def bring(meeting, worker, term):
        return shard.meet.remote(wire.packed((meeting, worker, 2, keeper.total, term)))

    calls = [bring(1, 0, 5), bring(1, 0, 5)]
    assert not ray.wait(calls, timeout=3)[0]
    calls.append(bring(1, 1, 7))
    assert list(map(wire.unpacked, ray.get(calls))) == [12] * 3
    assert wire.unpacked(ray.get(bring(1, 1, 7))) == 12


def test_a_dead_shard_is_a_clear_error_and_the_checkpoint_is_whole(tmp_path):
    for accident in (kill, die_while_saving):
        table = trained(ShardedTable(3))
        table.save(tmp_path)
        saved, files = contents(table), files_in(tmp_path)
        trained(table, 1)
        accident(table.shards.actors[0])
        for call in (
            lambda table=table: table.save(tmp_path),
            lambda table=table: table.update([1], [[1] * 3]),
        ):
            with pytest.raises(lt.ClusterError, match=r"A shard has died.*load their last checkpoint"):
                call()
        assert files_in(tmp_path) == files and contents(lt.Table.load(tmp_path)) == saved


def test_a_write_that_fails_on_one_shard_never_shows_as_half_a_step():
    def run_out(*arguments):
        raise MemoryError

    table = trained(ShardedTable(3))
    on(table.shards.actors[1], lambda: setattr(lt.table.store.Store, "update", run_out))
    train_steps(table, 1)
    for ids in (range(100), [0]):
        with pytest.raises(lt.ClusterError, match="could not write: MemoryError"):
            table.lookup(ids)


def test_threads_share_shards_and_misuse_is_named(three):
    tables = [ShardedTable(2, shards=three) for _ in range(4)]
    threads = [threading.Thread(target=trained, args=(table,)) for table in tables]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert list(map(contents, tables)) == [contents(trained(lt.Table(2)))] * 4
    assert tables[0].to("cpu").shards is three and repr(tables[0]).startswith("ShardedTable(dim=2")
    for call in (lambda: tables[0].to("cuda"), lambda: ShardedTable(2, device="cuda")):
        with pytest.raises(lt.LongtailError, match="main memory"):
            call()
    with pytest.raises(ValueError, match="shards must be from 1"):
        ShardedTable(2, shards=0)
