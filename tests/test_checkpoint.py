import errno
import itertools
import json
import multiprocessing
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import OPTIMIZERS, contents, files_in, train_steps

import longtail as lt
from longtail.checkpoint import folder as folders

FILE_CALLS = {
    "open",
    "write",
    "flush",
    "fsync",
    "close",
    "__exit__",
    "replace",
    "rename",
    "unlink",
    "mkdir",
    "flock",
}


def trained(seed, name="ftrl"):
    return train_steps(lt.Table(5, OPTIMIZERS[name](), initializer=lt.Uniform(-1, 1), seed=2**64 - 1), seed)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_saving_and_loading_does_not_disturb_training(tmp_path, name):
    table = trained(0, name)
    table.optimizer.lr = 0.03
    table.save(tmp_path / "new" / "folder")
    loaded = lt.Table.load(str(tmp_path / "new" / "folder"))
    assert contents(train_steps(loaded, 1, vocabulary=80)) == contents(train_steps(table, 1, vocabulary=80))


@pytest.mark.parametrize("size", [1, 300_000])
def test_any_arrow_reader_can_open_a_table(tmp_path, size):
    table = lt.Table(2, lt.RowwiseAdagrad())
    table.update(np.arange(size) * -3, np.ones((size, 2)))
    table.save(tmp_path)
    saved = pa.ipc.open_file(next(tmp_path.glob("*.arrow"))).read_all()
    assert saved.column_names == ["id", "weights", "accumulator"]
    assert np.array_equal(
        saved["weights"].combine_chunks().values, table.lookup(saved["id"].to_numpy()).ravel()
    )
    assert contents(lt.Table.load(tmp_path)) == contents(table)


def test_the_files_hold_only_logical_state(tmp_path):
    plain, churned = lt.Table(2), lt.Table(2)
    churned.assign(np.arange(200_000), np.ones((200_000, 2)))
    churned.remove(np.arange(200_000))
    plain.assign([1, 2], [[1, 1], [2, 2]])
    churned.assign([2, 1], [[2, 2], [1, 1]])
    plain.save(tmp_path)
    before = files_in(tmp_path)
    churned.save(tmp_path)
    assert files_in(tmp_path) == before


def save_until_killed(table, folder, operation, incremental=False):
    operations = itertools.count()

    def watch(frame, event, function):
        is_file_call = event in ("c_call", "c_return") and function.__name__ in FILE_CALLS
        if is_file_call and next(operations) == operation:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)
    table.save(folder, incremental=incremental)
    sys.setprofile(None)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_save_killed_at_any_file_operation_leaves_the_old_or_the_new(tmp_path):
    old, new, outcomes = trained(0), trained(1), []
    for operation in itertools.count():
        old.save(tmp_path)
        assert len(files_in(tmp_path)) == 2  # What the last crash left behind is gone.
        child = multiprocessing.get_context("fork").Process(
            target=save_until_killed, args=[new, tmp_path, operation]
        )
        child.start()
        child.join()
        outcomes.append([contents(old), contents(new)].index(contents(lt.Table.load(tmp_path))))
        if child.exitcode != -signal.SIGKILL:
            break
    assert child.exitcode == 0
    assert outcomes == sorted(outcomes)
    assert outcomes.count(0) > 20 and outcomes.count(1) > 5


def test_nothing_is_published_or_deleted_before_it_is_safe_from_a_power_cut(tmp_path, monkeypatch):
    trained(0).save(tmp_path)
    events = []

    def record(name, describe):
        real = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda *args, **more: (events.append(describe(*args)), real(*args, **more))[1]
        )

    record("fsync", lambda descriptor: "sync folder" if os.path.isdir(descriptor) else "sync file")
    record("replace", lambda source, target: f"name {Path(target).suffix}")
    record("unlink", lambda path: f"delete {Path(path).suffix}")
    trained(1).save(tmp_path)
    assert [event for event in events if event not in ("delete .tmp", "delete .lock")] == [
        *("sync file", "name .arrow", "sync folder"),
        *("sync file", "name .json", "sync folder"),
        "delete .arrow",
    ]


@pytest.mark.parametrize("syncs", [0, 1, 2])
def test_a_full_disk_leaves_the_old_checkpoint_and_no_litter(tmp_path, monkeypatch, syncs):
    trained(0).save(tmp_path)
    before, calls = files_in(tmp_path), itertools.count()

    def fsync(descriptor):
        if next(calls) == syncs:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        trained(1).save(tmp_path)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("pattern", ["*.arrow", "*.json"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"5", b"6")),
        lambda path: path.write_bytes(b"[]"),
    ],
)
def test_damage_is_refused_by_name(tmp_path, pattern, damage):
    trained(0).save(tmp_path)
    path = next(tmp_path.glob(pattern))
    damage(path)
    with pytest.raises(lt.CheckpointError, match=path.name):
        lt.Table.load(tmp_path)


def test_a_newer_format_is_refused(tmp_path):
    trained(0).save(tmp_path)
    path = tmp_path / folders.MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(lt.CheckpointError, match="version 99"):
        lt.Table.load(tmp_path)


def test_other_files_in_the_folder_are_left_alone(tmp_path):
    theirs = [tmp_path / name for name in ("manifest.json", "data.arrow", "longtail-notes.arrow", "x.tmp")]
    for path in theirs:
        path.write_text("mine")
    trained(0).save(tmp_path)
    trained(1).save(tmp_path)
    assert [path.read_text() for path in theirs] == ["mine"] * 4


def test_a_reader_follows_a_save_that_overtakes_it(tmp_path, monkeypatch):
    trained(0).save(tmp_path)
    stale, real = [folders.read_manifest(tmp_path)], folders.read_manifest
    trained(1).save(tmp_path)
    monkeypatch.setattr(folders, "read_manifest", lambda folder: stale.pop() if stale else real(folder))
    assert contents(lt.Table.load(tmp_path)) == contents(trained(1))


@pytest.mark.parametrize("model", ["lr", "fm"])
def test_models_of_format_3_still_predict_the_same(cli, model):
    """They have a sparse column with units of its own, and times in two spellings."""
    saved = Path(__file__).parent / "format_3"
    expected = json.loads((saved / "expected.json").read_text())[model]
    assert cli("predict", saved / model, saved / "rows.jsonl").numbers[:8] == pytest.approx(
        expected, rel=1e-4
    )


def test_checkpoints_of_format_1_still_open(cli, refused, tmp_path):
    saved = shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "saved")
    expected = json.loads((saved / "expected.json").read_text())
    table = lt.Table.load(saved / "table")
    assert train_steps(table, seed=1).lookup(np.arange(-3, 3)).tolist() == [
        pytest.approx(row) for row in expected["rows"]
    ]
    assert cli("predict saved/model saved/rows.csv").numbers[:20] == pytest.approx(expected["predictions"])
    assert "Resuming" in cli("train saved/rows.csv --out saved/model --resume").err
    with pytest.raises(lt.CheckpointError, match="holds a saved model"):
        table.save(saved / "model")
    assert "holds a saved table" in refused("predict saved/table saved/rows.csv")
