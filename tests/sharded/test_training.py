import json
from pathlib import Path

import numpy as np
import planted
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import clicks, model_contents, write_csv
from public_data import write_split

import longtail as lt
from longtail import checkpoint
from longtail.distributed.steps.leader import seats
from longtail.training.settings import MODELS

SMALL = "--history history:item --history-length 6 --dim 4 --hidden 8"
OWN = Path(__file__).parents[2] / "examples/own_model.py"


def assert_alike(*folders):
    """Up to the order of sums."""
    ours, plain = (checkpoint.load(Path(folder), "model") for folder in folders)
    for name, table in plain.tables.items():
        ids, own = table.ids(), ours.tables[name]
        assert own.describe() == table.describe() and np.array_equal(own.ids(), ids)
        np.testing.assert_allclose(own.read_records(ids), table.read_records(ids), rtol=2e-3, atol=2e-5)
    for name, vector in plain.vectors.items():
        np.testing.assert_allclose(ours.vectors[name], vector, rtol=2e-3, atol=2e-5, err_msg=name)
    for name in ("rows", "log_loss", "auc"):
        assert ours.details["last_run"][name] == pytest.approx(plain.details["last_run"][name], rel=1e-4)


@pytest.mark.parametrize("model", [*MODELS[1:], f"{OWN}:gated"])
def test_workers_take_the_steps_of_one_process(cli, small_chunks, model):
    pq.write_table(planted.mixed(2100), "rows.parquet")
    line = f"train rows.parquet --model {model} {SMALL} --cross user,site --batch-size 101"
    cli(f"{line} --out plain")
    cli(f"{line} --workers 2 --shards 1" if model in MODELS[1:6:2] else f"{line} --workers 2")
    assert_alike("model", "plain")


def test_small_input_with_policies_and_a_worker_with_no_rows(cli):
    rows = planted.mixed(203).append_column("pairs", pa.array([f"a:{i % 3} b{i % 5}:2" for i in range(203)]))
    pq.write_table(rows, "rows.parquet")
    line = f"train rows.parquet --model deepfm {SMALL} --sparse pairs --epochs 2 --batch-size 4 --min-count 3"
    assert not seats(4, 3)[1][2].any()
    cli(f"{line} --max-keys 20 --optimizer adam --out plain")
    cli(f"{line} --max-keys 20 --optimizer adam --workers 3 --shards 2")
    assert_alike("model", "plain")


@pytest.mark.parametrize("size", [1, 2, 3, 7, 8, 101, 2048])
@pytest.mark.parametrize("workers", [1, 2, 3, 64])
def test_every_row_has_one_seat_opposite_its_mirror(size, workers):
    rows, counts = seats(size, workers)
    assert sorted(rows[counts]) == list(range(size))
    assert (rows + rows[:, ::-1] == size - 1)[counts].all()


def as_lines(path, rows, line):
    Path(path).write_text(
        "".join(line(dict(zip(rows, each, strict=True))) + "\n" for each in zip(*rows.values(), strict=True))
    )


def test_lr_is_the_same_to_the_bit_from_every_kind_of_file(cli, small_chunks):
    rows = clicks(3000)
    write_csv("rows.csv", rows)
    as_lines("rows.jsonl", rows, json.dumps)
    as_lines("rows.vw", rows, lambda row: f"{row['label']} |u {row['user']} |s {row['site']}\n")
    pq.write_table(pa.table(rows), "rows.parquet")
    policies = "--min-count 2 --bloom 300 --expiry 20 --max-keys 40 --epochs 2"
    for data, options in [("rows.csv rows.jsonl rows.parquet", policies), ("rows.vw", "")]:
        expected = cli(f"train {data} {options} --out plain --overwrite --json").json
        found = cli(f"train {data} {options} --workers 2 --shards 3 --overwrite --json").json
        assert found | {"seconds": 0} == expected | {"seconds": 0}
        assert model_contents("model") == model_contents("plain")


def test_a_bad_row_is_named_or_skipped_as_in_one_process(cli, refused, small_chunks):
    lines = write_csv("rows.csv", clicks(3000)).read_text().splitlines()
    lines[2500:2500] = ["", "", "1,2"]
    Path("rows.csv").write_text("\n".join(lines))
    assert "row 2500 (line 2503)" in refused("train rows.csv") == refused("train rows.csv --workers 2")
    assert not Path("model").exists()
    assert "line 2503" in cli("train rows.csv --skip-bad-rows --workers 1").err
    cli("train rows.csv --skip-bad-rows --out plain")
    assert model_contents("model") == model_contents("plain")


def test_a_run_goes_on_with_other_numbers_of_processes(cli, interrupted, small_chunks):
    write_csv("rows.csv", clicks(5000))
    cli("train rows.csv --out plain")
    interrupted("train rows.csv --workers 1 --shards 2", 1)
    interrupted("train rows.csv --resume", 1)
    cli("train rows.csv --resume --workers 2 --shards 3")
    assert model_contents("model") == model_contents("plain")


def test_diverging_stops_all_workers(refused, small_chunks):
    write_csv("rows.csv", clicks(2000))
    options = "--model fm --task regression --label user --optimizer sgd --lr 1000 --workers 2"
    assert "diverged" in refused(f"train rows.csv {options}")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--workers 0", "--workers must be from 1"),
        ("--workers 2 --shards 0", "--shards must be from 1"),
        ("--shards 2", "need --workers"),
        ("--workers 2 --device cuda", "Workers train on CPUs"),
        ("--workers 2 --ray-address 127.0.0.1:1", "already uses the Ray at"),
    ],
)
def test_bad_options(refused, options, cause):
    write_csv("rows.csv", clicks(100))
    assert cause in refused(f"train rows.csv {options}")


def test_a_function_that_cannot_travel_is_named(cli, refused, monkeypatch):
    write_csv("rows.csv", clicks(100))
    Path("locked.py").write_text(
        "import threading\nLOCK = threading.Lock()\n"
        "def net(inputs, net):\n    with LOCK:\n        return net.score('score', [inputs.fields])\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    assert "cannot be pickled" in refused("train rows.csv --epochs 1 --model locked.py:net --workers 1")
    assert cli("train rows.csv --epochs 1 --model locked:net --workers 1 --json").json["rows"] == 100


def test_an_estimator_brings_its_model_home():
    rows = pa.table(clicks(600))
    plain, spread = (lt.Classifier(**more).fit(rows) for more in ({}, {"workers": 1, "shards": 2}))
    assert all(table.place == "cpu" for table in spread.trained_.model.tables.values())
    assert np.array_equal(*(each.partial_fit(rows).predict_proba(rows) for each in (plain, spread)))


@pytest.mark.parametrize("model", ["lr", "deepfm"])
def test_two_workers_learn_criteo_as_one_process_does(cli, public_data, tmp_path, model):
    train, test = write_split("Criteo", public_data, tmp_path)
    aucs = []
    for options in ("", "--workers 2"):
        cli(f"train {train} --model {model} --overwrite {options}")
        aucs.append(cli(f"evaluate model {test} --json").json["auc"])
    assert aucs[0] > 0.74 and abs(aucs[0] - aucs[1]) < 0.003
