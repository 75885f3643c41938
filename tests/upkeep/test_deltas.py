import errno
import itertools
import multiprocessing
import os
import shutil
import signal
import threading

import numpy as np
import pytest
from helpers import contents, files_in
from test_checkpoint import save_until_killed

import longtail as lt
from longtail.checkpoint import folder as folders

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def filled(size=10_000, **settings):
    table = lt.Table(8, **settings)
    table.assign(np.arange(size), np.ones((size, 8)))
    return table


def change(table, seed, count=100):
    rng = np.random.default_rng(seed)
    table.update(rng.integers(0, 10_000, count), rng.normal(size=(count, 8)))
    return table


def links(folder):
    return folders.read_manifest(folder)["chain"]


def counted(link):
    return {section: count for section, (_, count) in link["sections"].get("table", {}).items()}


def chain_in(folder, seeds=(1, 2, 3)):
    """The table, and the file of each delta."""
    table = filled()
    table.save(folder)
    for seed in seeds:
        change(table, seed).save(folder, incremental=True)
    return table, [folder / name for name in folders.files_of(links(folder)[1:])]


def test_a_delta_holds_only_what_changed_and_the_chain_equals_a_full_save(tmp_path):
    table = filled(admission=lt.CountFilter(2))
    table.save(tmp_path / "chain")
    table.update([1, 2, -5], np.ones((3, 8)))
    table.save(tmp_path / "backup")
    table.remove([3, 4, 5, -99])
    table.assign([5], np.ones((1, 8)))
    table.lookup(np.arange(100))
    table.save(tmp_path / "chain", incremental=True)
    assert counted(links(tmp_path / "chain")[1]) == {"removed": 3, "rows": 3, "waiting": 1}
    table.save(tmp_path / "full")
    lt.Table.load(tmp_path / "chain").save(tmp_path / "again")
    assert folders.version_of(tmp_path / "again") == folders.version_of(tmp_path / "full")


def test_a_delta_of_a_bloom_filter_holds_only_the_changed_lines(tmp_path):
    table = filled(admission=lt.BloomFilter(5, ids=100_000))
    table.update(-np.arange(50_000), np.ones((50_000, 8)))
    table.save(tmp_path)
    table.update([-7], np.ones((1, 8)))
    table.save(tmp_path, incremental=True)
    assert counted(links(tmp_path)[1]) == {"bloom": 1}
    assert contents(lt.Table.load(tmp_path)) == contents(table)


def test_without_changes_nothing_is_published(tmp_path):
    table, _ = chain_in(tmp_path)
    before, follower = files_in(tmp_path), lt.Table.load(tmp_path)
    table.save(tmp_path, incremental=True)
    assert files_in(tmp_path) == before and not follower.refresh(tmp_path)


@pytest.mark.parametrize(("count", "longest"), [(10, 33), (3000, 3)])
def test_chains_are_compacted(tmp_path, count, longest):
    table, lengths = filled(), []
    for seed in range(40):
        change(table, seed, count).save(tmp_path, incremental=True)
        lengths.append(len(links(tmp_path)))
        assert len(files_in(tmp_path)) == lengths[-1] + 1
    assert max(lengths) == longest and lengths.count(1) > 1
    assert contents(lt.Table.load(tmp_path)) == contents(table)


@pytest.mark.parametrize("damage", ["missing", "repeated", "foreign", "cut off"])
def test_a_bad_delta_is_refused_by_name(tmp_path, damage):
    table, _ = chain_in(tmp_path / "own", [1])
    follower = lt.Table.load(tmp_path / "own")
    before = contents(follower)
    for seed in (2, 3):
        change(table, seed).save(tmp_path / "own", incremental=True)
    _, second, third = (tmp_path / "own" / name for name in folders.files_of(links(tmp_path / "own")[1:]))
    harm, cause = {
        "missing": (third.unlink, "is missing"),
        "repeated": (lambda: shutil.copy(second, third), f"repeats {second.name}"),
        "foreign": (
            lambda: shutil.copy(chain_in(tmp_path / "other", [9])[1][0], third),
            "another checkpoint",
        ),
        "cut off": (lambda: third.write_bytes(third.read_bytes()[:-50]), "cut off"),
    }[damage]
    harm()
    for read in (lt.Table.load, follower.refresh):
        with pytest.raises(lt.CheckpointError, match=rf"{third.name} \(delta 3 of 3\).*{cause}"):
            read(tmp_path / "own")
    assert contents(follower) == before


def test_a_chain_that_has_lost_a_file_is_written_afresh(tmp_path):
    table, deltas = chain_in(tmp_path)
    deltas[0].unlink()
    change(table, 5).save(tmp_path, incremental=True)
    assert contents(lt.Table.load(tmp_path)) == contents(table)


def test_of_two_writers_the_second_is_refused(tmp_path):
    first, _ = chain_in(tmp_path)
    second = lt.Table.load(tmp_path)
    change(first, 7).save(tmp_path, incremental=True)
    for stranger in (change(second, 8), filled(5)):
        with pytest.raises(lt.CheckpointError, match="foreign"):
            stranger.save(tmp_path, incremental=True)
    assert contents(lt.Table.load(tmp_path)) == contents(first)


def count_up(folder, times):
    """Every row holds the same number, which each delta raises."""
    table, ids = lt.Table.load(folder), np.arange(0, 10_000, 50)
    while times:
        table.assign(ids, table.lookup(ids) + 1)
        try:
            table.save(folder, incremental=True)
            times -= 1
        except lt.CheckpointError:
            table.refresh(folder)


def test_a_process_follows_racing_writers_and_its_readers_never_see_half_a_delta(tmp_path):
    filled().save(tmp_path)
    follower, seen, is_done = lt.Table.load(tmp_path), set(), threading.Event()
    fork = multiprocessing.get_context("fork")
    writers = [fork.Process(target=count_up, args=[tmp_path, 30]) for _ in range(2)]
    for writer in writers:
        writer.start()

    def read():
        while not is_done.wait(0.001):
            seen.add(tuple(np.unique(follower.lookup(np.arange(0, 10_000, 50)))))

    reader = threading.Thread(target=read)
    reader.start()
    while any(writer.is_alive() for writer in writers):
        follower.refresh(tmp_path)
    is_done.set()
    reader.join()
    follower.refresh(tmp_path)
    assert [writer.exitcode for writer in writers] == [0, 0]
    assert (follower.lookup([0, 9950]) == 61).all()  # No delta was lost.
    assert len(seen) > 3 and all(len(values) == 1 for values in seen)


def test_a_follower_reads_only_the_new_deltas_unless_it_was_changed(tmp_path, monkeypatch):
    table, _ = chain_in(tmp_path)
    follower, read, real = lt.Table.load(tmp_path), [], folders._verify
    monkeypatch.setattr(folders, "_verify", lambda path, *rest: (read.append(path.name), real(path, *rest)))
    table.optimizer.lr = 0.5
    change(table, 4).save(tmp_path, incremental=True)
    assert follower.refresh(tmp_path) and read == folders.files_of(links(tmp_path)[-1:])
    assert contents(follower) == contents(table)
    assert change(follower, 5).refresh(tmp_path) and contents(follower) == contents(table)


def test_a_failed_delta_loses_no_change(tmp_path, monkeypatch):
    table, _ = chain_in(tmp_path)
    for syncs in range(4):
        calls = itertools.count()

        def fsync(descriptor, calls=calls, syncs=syncs):
            if next(calls) == syncs:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(os, "fsync", fsync)
            change(table, 10 + syncs).save(tmp_path, incremental=True)
        lt.Table.load(tmp_path)
    table.save(tmp_path, incremental=True)
    assert len(links(tmp_path)) == 5 and contents(lt.Table.load(tmp_path)) == contents(table)


def test_a_delta_killed_at_any_file_operation_leaves_the_old_or_the_new(tmp_path):
    outcomes = []
    for operation in itertools.count(0, 2):
        table = filled(300)
        table.save(tmp_path)
        old = contents(table)
        change(table, 1).remove([5])
        child = multiprocessing.get_context("fork").Process(
            target=save_until_killed, args=[table, tmp_path, operation, True]
        )
        child.start()
        child.join()
        outcomes.append([old, contents(table)].index(contents(lt.Table.load(tmp_path))))
        if child.exitcode != -signal.SIGKILL:
            break
    assert outcomes == sorted(outcomes) and set(outcomes) == {0, 1} and len(links(tmp_path)) == 2


def test_removals_are_not_listed_for_ever(tmp_path):
    table = filled(eviction=lt.LruCap(10_000))
    table.save(tmp_path)
    for start in range(0, 200_000, 5000):
        table.update(np.arange(start, start + 5000), np.ones((5000, 8)))
    assert not table.store.changes._removed
    table.save(tmp_path, incremental=True)
    assert contents(lt.Table.load(tmp_path)) == contents(table)


def test_epochs_go_round(tmp_path):
    table = filled()
    table.store.changes._epoch = 2**14 - 3
    table.save(tmp_path / "rare")
    for seed in range(6):
        change(table, seed).save(tmp_path / "often", incremental=True)
    table.save(tmp_path / "rare", incremental=True)
    for name in ("rare", "often"):
        assert contents(lt.Table.load(tmp_path / name)) == contents(table)
