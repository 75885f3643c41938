import errno
import gc
import itertools
import multiprocessing
import os
import signal
import threading

import numpy as np
import pytest
from helpers import OPTIMIZERS, contents, train_steps

import longtail as lt
from longtail.kernels import paging
from longtail.table import spill
from longtail.table.budget import Budget

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
FORK = multiprocessing.get_context("fork")


def worked(table, seed=0):
    return train_steps(table, seed, steps=4, size=20_000, vocabulary=40_000)


def subfolders(folder):
    return [path for path in folder.iterdir() if path.is_dir()]


def on_disk(table, ids):
    stored = [piece for piece, _ in table.store.tiers.all[1].choose((2**49 - 1, 0, 0, 2**14))]
    return np.isin(ids, np.concatenate(stored))


@pytest.mark.parametrize("name", ["sgd", "rowwise", "adam", "group-ftrl"])
def test_results_are_those_of_a_table_in_memory(tmp_path, name):
    table = worked(lt.Table(5, OPTIMIZERS[name](), memory="500KB", spill_dir=tmp_path))
    plain = worked(lt.Table(5, OPTIMIZERS[name]()))
    assert contents(table) == contents(plain)
    assert table.nbytes <= 500_000 < plain.nbytes / 2
    bags = np.arange(-500, 500), np.arange(0, 1001, 10)
    assert np.array_equal(table.lookup_pooled(*bags), plain.lookup_pooled(*bags))


def test_indexes_of_many_segments_on_disk(tmp_path):
    table = lt.Table(1, lt.Sgd(1), initializer=lt.Zeros(), memory="1MB", spill_dir=tmp_path)
    for ids in np.arange(1_000_000).reshape(10, -1):
        table.update(ids, -ids[:, None])
    assert table.remove(np.arange(0, 1_000_000, 2)) == 500_000
    assert np.array_equal(table.lookup(np.arange(1_000_000))[:, 0], np.arange(1_000_000) * ([0, 1] * 500_000))


def test_ids_in_use_move_to_memory(tmp_path):
    table, rng = worked(lt.Table(4, memory="300KB", spill_dir=tmp_path)), np.random.default_rng(0)
    hot = table.ids()[on_disk(table, table.ids())][:1500]
    for _ in range(60):
        table.update(np.append(rng.choice(hot, 700), rng.integers(0, 10**9, 100)), np.ones((800, 4)))
    assert on_disk(table, hot).mean() < 0.1 and table.nbytes <= 300_000


def test_each_table_has_a_subfolder_for_as_long_as_it_lives(tmp_path):
    tables = [worked(lt.Table(2, memory=0, spill_dir=tmp_path), seed) for seed in range(2)]
    assert len(subfolders(tmp_path)) == 2
    assert [contents(each) for each in tables] == [contents(worked(lt.Table(2), seed)) for seed in range(2)]
    tables.pop()
    gc.collect()
    assert len(subfolders(tmp_path)) == 1


def crash(folder):
    table = worked(lt.Table(2, memory=0, spill_dir=folder))
    os.kill(os.getpid(), signal.SIGKILL * bool(len(table)))


def test_what_a_crash_left_is_deleted(tmp_path):
    (tmp_path / "mine").mkdir()
    child = FORK.Process(target=crash, args=[tmp_path])
    child.start()
    child.join()
    (left,) = set(subfolders(tmp_path)) - {tmp_path / "mine"}
    table = worked(lt.Table(2, memory=0, spill_dir=tmp_path))
    assert len(table) and len(subfolders(tmp_path)) == 2 and not left.exists()


def test_a_forked_child_has_a_copy_of_its_own(tmp_path):
    table = worked(lt.Table(2, admission=lt.CountFilter(2), memory="100KB", spill_dir=tmp_path))
    expected = [contents(worked(worked(lt.Table(2, admission=lt.CountFilter(2))), seed)) for seed in (1, 2)]
    parent_has_written = FORK.Event()

    def in_child(waits):
        assert not waits or parent_has_written.wait(60)
        assert contents(worked(table, 1)) == expected[0]

    early, late = (FORK.Process(target=in_child, args=[waits]) for waits in (False, True))
    early.start()
    early.join()
    late.start()
    worked(table, 2)
    parent_has_written.set()
    late.join()
    assert (early.exitcode, late.exitcode) == (0, 0) and contents(table) == expected[1]


def test_a_full_disk_refuses_the_step_and_loses_nothing(tmp_path, monkeypatch):
    table, plain = worked(lt.Table(8, memory="200KB", spill_dir=tmp_path / "spill")), worked(lt.Table(8))
    table.save(tmp_path / "saved")
    with monkeypatch.context() as patch:
        without_disk_space(patch)
        with pytest.raises(OSError, match=r"No space.*unchanged.*spill"):
            table.update(np.arange(500_000), np.ones((500_000, 8)))
    assert contents(table) == contents(plain) == contents(lt.Table.load(tmp_path / "saved"))
    assert contents(worked(table, 1)) == contents(worked(plain, 1))


def test_the_budget_is_not_saved_and_is_shared_fairly(tmp_path):
    worked(lt.Table(2, memory="1 mib", spill_dir=tmp_path)).save(tmp_path / "saved")
    assert lt.Table.load(tmp_path / "saved").memory is None
    loaded = lt.Table.load(tmp_path / "saved", memory="0.1MB", spill_dir=tmp_path)
    assert loaded.nbytes <= loaded.memory == 100_000
    assert Budget(100, tmp_path).fair_shares([500, 10, 60]) == [45, 10, 45]


def without_disk_space(monkeypatch):
    def claim(file, start, size):
        if size:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spill, "_claim", claim)


def test_a_table_can_be_saved_elsewhere_when_its_disk_is_full(tmp_path, monkeypatch):
    table = lt.Table(1, memory=0, spill_dir=tmp_path / "spill")
    table.assign(np.arange(200_000), np.ones((200_000, 1)))
    without_disk_space(monkeypatch)
    table.save(tmp_path / "saved")
    assert len(lt.Table.load(tmp_path / "saved")) == 200_000


def test_a_follower_on_a_full_disk_stays_as_it_was(tmp_path, monkeypatch):
    table = worked(lt.Table(8))
    table.save(tmp_path / "saved")
    follower = lt.Table.load(tmp_path / "saved", memory=0, spill_dir=tmp_path)
    before = contents(follower)
    table.remove(table.ids()[:10])
    table.assign(np.arange(10**6, 10**6 + 300_000), np.ones((300_000, 8)))
    table.save(tmp_path / "saved", incremental=True)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        without_disk_space(patch)
        follower.refresh(tmp_path / "saved")
    assert contents(follower) == before
    assert follower.refresh(tmp_path / "saved") and len(follower) == len(table)


def test_a_table_that_is_replaced_keeps_its_memory_and_its_optimizer(tmp_path):
    optimizer = lt.Adagrad(0.3)
    table = worked(lt.Table(2, optimizer, memory="2MB", spill_dir=tmp_path))
    worked(lt.Table(2, lt.Adagrad(0.1)), 1).save(tmp_path / "saved")
    for replace in (
        lambda: setattr(table, "eviction", lt.Expiry(9)),
        lambda: table.refresh(tmp_path / "saved"),
    ):
        replace()
        assert table.store.tiers.held(0) == 2_000_000 // table.store.tiers.bytes_per_id
    assert table.optimizer is optimizer and optimizer.lr == 0.1
    assert contents(worked(table, 2)) == contents(worked(lt.Table.load(tmp_path / "saved"), 2))
    with pytest.raises(lt.CheckpointError, match="dim 2 and Adagrad"):
        lt.Table(3).refresh(tmp_path / "saved")


def test_forks_beside_a_thread_that_writes(tmp_path):
    table, plain = lt.Table(2, memory=0, spill_dir=tmp_path), lt.Table(2)
    writer = threading.Thread(target=train_steps, args=[table, 0, 1000], daemon=True)
    writer.start()
    while writer.is_alive():
        child = FORK.Process(target=train_steps, args=[table, 1, 1])
        child.start()
        child.join()
        assert child.exitcode == 0
    other = worked(lt.Table(2, memory=0, spill_dir=tmp_path))  # It must not delete the first one's files.
    assert len(other) and contents(worked(table)) == contents(worked(train_steps(plain, 0, 1000)))


def test_pages_are_asked_for_while_calls_wait_for_the_disk(tmp_path, monkeypatch):
    faults, asked, real = itertools.count(0, 100), [], paging.ask_for_pages
    monkeypatch.setattr(paging, "ask_for_pages", lambda *arguments: asked.append(real(*arguments)))
    with monkeypatch.context() as patch:
        patch.setattr(spill, "_faults", lambda: next(faults))
        table = worked(lt.Table(3, admission=lt.CountFilter(2), memory="100KB", spill_dir=tmp_path))
        assert asked and contents(table) == contents(worked(lt.Table(3, admission=lt.CountFilter(2))))
    monkeypatch.setattr(spill, "_faults", lambda: 0)
    for _ in range(100):
        asked.clear()
        table.lookup([1, 2])
    assert not asked
