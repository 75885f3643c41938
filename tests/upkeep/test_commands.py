"""Policies, publishing, the disk tier and exports on the command line."""

import collections
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import contents, model_contents, part, write_csv

import longtail as lt
from longtail import checkpoint
from longtail.checkpoint import folder as folders
from longtail.training.progress import FolderKeeper as Keeper

USERS = "values:['user']"
DEEP = "--model deepfm --dim 4 --hidden 8"


@pytest.fixture
def log(tmp_path, small_chunks):
    """Users come and go, and most are rare."""
    rng, rows = np.random.default_rng(0), 8000
    user = rng.zipf(1.3, rows) % 3000 + 3000 * (np.arange(rows) // 2000)
    site = rng.integers(0, 5, rows)
    label = (rng.random(rows) < 0.15 + 0.1 * site + 0.3 * (user % 2)).astype(int)
    columns = {"label": label.tolist(), "user": user.tolist(), "site": [f"s{each}" for each in site]}
    write_csv(tmp_path / "log.csv", columns)
    write_csv(tmp_path / "small.csv", part(columns, 0, 1200))
    return columns


def tables_of(folder):
    return checkpoint.load(Path(folder), "model").tables


@pytest.mark.parametrize(
    ("file", "rows", "options"),
    [
        ("log.csv", None, ""),
        ("log.csv", None, "--epochs 3"),
        ("log.csv", None, "--epochs 2 --bloom 100000"),
        ("log.csv", None, DEEP),
        ("small.csv", 1200, "--epochs 4"),
        ("small.csv", 1200, f"--epochs 4 {DEEP}"),
    ],
)
def test_min_count_keeps_the_ids_that_the_data_has_that_often(cli, log, file, rows, options):
    cli(f"train {file} --categorical user --min-count 3 {options}")
    counts = collections.Counter(log["user"][:rows])
    for table in (table for name, table in tables_of("model").items() if name.endswith(USERS)):
        assert table.ids().tolist() == sorted(user for user, count in counts.items() if count >= 3)
        assert "bloom" in options or table.counts(list(counts)).tolist() == list(counts.values())


@pytest.mark.parametrize("options", ["", DEEP])
def test_ids_that_wait_have_no_effect(cli, log, options):
    """Swapping which rare id a row has changes nothing, even where it occurs twice."""
    counts = collections.Counter(log["user"][:1200])
    users = [user if counts[user] >= 3 else 10**6 + row for row, user in enumerate(log["user"][:1200])]
    write_csv("renamed.csv", part(log, 0, 1200) | {"user": users})
    fixed = f"--categorical user --min-count 3 --lr 0.1 --l2 1 --epochs 2 {options}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("longtail.training.tuning.choose_rates", lambda *arguments: None)
        for name in ("small", "renamed"):
            cli(f"train {name}.csv --out {name} {fixed}")
    assert cli("predict small small.csv").out == cli("predict renamed small.csv").out


def test_counts_carry_over_to_the_next_run_whose_policies_may_differ(cli, log):
    cli("train small.csv --categorical user --min-count 1000 --epochs 2")
    assert cli("inspect model --json").json["waiting"] > len(set(log["user"][:1200]))
    cli("train small.csv --resume --min-count 4")
    counts = collections.Counter(log["user"][:1200])
    assert tables_of("model")[USERS].ids().tolist() == sorted(k for k, count in counts.items() if count >= 2)
    cli("train small.csv --resume --min-count 0")
    assert len(tables_of("model")[USERS]) == len(counts)


def test_eviction_runs_during_training_and_at_its_end(cli, log, monkeypatch):
    sizes, real = [], Keeper.between_blocks

    def between_blocks(keeper, progress):
        sizes.append(len(progress.trained.model.tables[USERS]))
        real(keeper, progress)

    monkeypatch.setattr(Keeper, "between_blocks", between_blocks)
    cli("train log.csv --categorical user --batch-size 128 --expiry 8")
    assert tables_of("model")[USERS].ids().tolist() == sorted(set(log["user"][6144:]))
    assert max(sizes) < len(set(log["user"])) / 2
    for by in ("lfu", "LRU"):
        cli(f"train log.csv --categorical user --max-keys 100 --cap-by {by} --out {by}")
    assert max(sizes[-8:]) <= 100
    assert 1 in tables_of("lfu")[USERS] and tables_of("LRU")[USERS].ids().min() > 9000
    cli("train log.csv --categorical user --small-weight 0.001 --out small")
    weights = np.concatenate([rows for _, rows in tables_of("small")[USERS].items()])
    assert 0.001 <= (weights**2 / 2).min() < 0.002


def test_eviction_keeps_up_with_long_lists(cli, small_chunks, monkeypatch):
    tags = [" ".join(map(str, range(40 * row, 40 * row + 40))) for row in range(9000)]
    write_csv("tags.csv", {"label": [0, 1] * 4500, "tags": tags})
    gone, real = [], lt.Table.evict
    monkeypatch.setattr(lt.Table, "evict", lambda table: gone.append(real(table)))
    cli("train tags.csv --list tags=space --expiry 1")
    assert 0 < max(gone) <= 40 * 2048


@pytest.mark.parametrize("options", ["--min-count 2 --max-keys 300", f"{DEEP} --dtype bfloat16 --expiry 9"])
def test_neither_disk_nor_publishing_nor_a_stop_changes_the_model(cli, interrupted, log, options):
    line = f"train log.csv --categorical user {options}"
    cli(f"{line} --out plain")
    line += " --memory 10KB --spill-dir spill --publish-every 0"
    interrupted(line, 4)
    assert "after 4096 rows" in cli(f"{line} --resume").err
    assert model_contents("model") == model_contents("plain")
    assert (
        cli("predict model small.csv --memory 0 --spill-dir spill").out == cli("predict plain small.csv").out
    )
    assert ("dtype" in options) == any(table.dtype == "bfloat16" for table in tables_of("model").values())


def test_a_follower_keeps_up_with_the_trainer_and_a_crash_repeats_no_row(cli, log, monkeypatch):
    cli("train log.csv --categorical user --out plain")
    followers, lengths, real = [], [], Keeper.between_blocks

    def between_blocks(keeper, progress):
        real(keeper, progress)
        followers[:] = followers or [lt.Table.load("model", column=name) for name in ("user", "site")]
        for follower, name in zip(followers, ("user", "site"), strict=True):
            store = follower.store
            assert follower.refresh("model", column=name) == bool(lengths)
            assert contents(follower) == contents(progress.trained.model.tables[f"values:{[name]}"])
        lengths.append(len(folders.read_manifest(Path("model"))["chain"]))
        assert (follower.store is store) == (lengths[-1] > 1 or len(lengths) == 1)  # By deltas, if it can.
        if len(lengths) == 5:
            shutil.copytree("model", "crashed")

    with monkeypatch.context() as patch:
        patch.setattr(Keeper, "between_blocks", between_blocks)
        cli("train log.csv --categorical user --publish-every 0")
    assert max(lengths) > 2
    followers[0].refresh("model", column="site")
    assert len(followers[0]) == 5
    assert cli("evaluate crashed small.csv --json").json["auc"] > 0.6
    assert "after 5120 rows" in cli("train log.csv --out crashed --resume").err
    assert model_contents("crashed") == model_contents("plain")
    assert "Resuming" not in cli("train log.csv --out crashed --resume").err


@pytest.mark.parametrize("options", ["--l1 0.5", f"{DEEP} --optimizer group-ftrl --l1 0.05", "--min-count 2"])
def test_an_export_predicts_exactly_as_its_source(cli, refused, log, options):
    cli(f"train log.csv --categorical user {options}")
    sizes = cli("export model --out served --json").json
    assert sizes["bytes"] < 0.6 * sizes["source_bytes"] and ("l1" in options) == (
        sizes["keys"] < sizes["source_keys"]
    )
    expected = cli("predict model log.csv")
    assert cli("predict served log.csv").out == expected.out
    assert cli("inspect served --json").json["keys"] == sizes["keys"]
    assert cli("export model --out small --int8 --json").json["bytes"] < sizes["bytes"]
    assert 0 < np.abs(np.subtract(cli("predict small log.csv").numbers, expected.numbers)).max() < 0.003
    assert "cannot learn" in refused("train log.csv --out served --resume")
    assert "would replace" in refused("export model --out model")
    assert "read-only" in refused("export served --out again")


def test_vectors_leave_as_parquet_and_come_back_as_embeddings(cli, refused, log):
    cli(f"train log.csv --categorical user {DEEP}")
    cli("export model --out vectors.parquet")
    found = pq.read_table("vectors.parquet", filters=[("feature", "=", "user"), ("part", "=", "embedding")])
    table = tables_of("model")[f"embedded {USERS}"]
    assert found["id"].to_pylist() == table.ids().tolist()
    assert found["vector"].to_pylist() == table.lookup(table.ids()).tolist()
    given = lt.Table(4)
    given.assign([1, 10**7], [[1, -1, 2, -2]] * 2)
    given.save("given")
    for file in ("log", "small"):
        cli(f"train {file}.csv --categorical user {DEEP} --embeddings USER=given --out {file}")
        table = tables_of(file)[f"embedded {USERS}"]
        table.update([10**7], np.zeros((1, 4)))  # FTRL rebuilds the row from its slots.
        assert table.lookup(10**7) == pytest.approx([1, -1, 2, -2]) != table.lookup(1)
    assert cli("inspect given --json").json["size"] == 2 and "Adagrad(lr=0.05" in cli("inspect given").out
    cli(f"train small.csv --categorical user {DEEP} --embeddings user=model --lr 0 --out warm")
    late, old = log["user"][-50:], lt.Table.load("model", column="user")
    assert np.array_equal(lt.Table.load("warm", column="user").lookup(late), old.lookup(late))
    assert "--dim 4" in refused("train log.csv --model fm --embeddings user=given --out other")
    assert "no embeddings" in refused("train log.csv --embeddings user=given --out other")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--bloom 100", "--min-count"),
        ("--cap-by lru", "--max-keys"),
        ("--max-keys 5 --cap-by fifo", "lfu, lru"),
        ("--expiry -1", "from 0"),
        ("--min-count 2 --bloom 100000 --memory 2MB --spill-dir spill", "Bloom filters would take"),
        ("--publish-every nan", "seconds"),
        ("--dtype float16", "deep models"),
        ("--memory 1GB", "spill"),
        ("--memory lots --spill-dir spill", "2GB"),
        ("--memory 1GB --spill-dir log.csv", "log.csv"),
    ],
)
def test_bad_options_are_refused(refused, log, options, message):
    assert message in refused(f"train log.csv {options}")
    assert not Path("model").exists()


def test_checkpoints_of_format_2_still_open():
    saved = Path(__file__).parent.parent / "format_2"
    expected, ids = json.loads((saved / "expected.json").read_text()), np.arange(-40, 40)
    for name, rows in expected.items():
        table = lt.Table.load(saved / name)
        if not table.is_read_only:  # Which ids this admits and evicts depends on the counts and ages.
            table.update(ids[::2], np.ones((40, 3)))
            table.evict()
        assert table.lookup(ids) == pytest.approx(np.array(rows), abs=1e-7)
