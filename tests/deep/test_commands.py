import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import planted
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import clicks, model_contents, write_csv
from public_data import SETS, write_movie_histories, write_parquet, write_split

from longtail.training.settings import MODELS

DEEP = MODELS[1:]
SMALL = "--history history:item --history-length 6 --dim 4 --hidden 8"
OWN = Path(__file__).parents[2] / "examples/own_model.py"


def auc(cli, files, options):
    cli(f"train {files[0]} --overwrite {options}")
    return cli(f"evaluate model {files[1]} --json").json["auc"]


@pytest.mark.parametrize("model", DEEP)
def test_a_model_resumes_exactly_and_predicts_each_row_by_itself(cli, interrupted, small_chunks, model):
    rows = planted.mixed(3072)
    pq.write_table(rows, "rows.parquet")
    line = f"train rows.parquet --model {model} {SMALL} --cross user,site --dense-lr 0.01"
    cli(f"{line} --out whole")
    interrupted(line, 2)
    cli("train rows.parquet --resume")
    assert model_contents("model") == model_contents("whole")

    predicted = np.array(cli("predict model rows.parquet").numbers)
    for chosen in ([7], np.random.default_rng(0).permutation(3072)[:700]):
        pq.write_table(rows.take(chosen).drop_columns("label"), "some.parquet")
        assert cli("predict model some.parquet").numbers == predicted[chosen].tolist()
    measured, labels = cli("evaluate model rows.parquet --json").json, rows["label"].to_numpy()
    assert measured["log_loss"] == pytest.approx(-np.log(np.where(labels, predicted, 1 - predicted)).mean())
    assert measured["auc"] > 0.75 and model_contents("model") == model_contents("whole")

    summary = cli("inspect model --json").json
    assert summary["settings"]["dim"] == 4 and summary["schema"]["histories"] == {"history": "item"}
    assert any("site-" in each["value"] for each in summary["strongest"])
    assert "history of item" in cli("inspect model").out


def test_a_small_input_resumes_exactly_and_so_do_two_files(cli, interrupted, request):
    rows, options = planted.mixed(3072), f"--model deepfm {SMALL} --optimizer adam"
    write_parquet(Path(), rows[:2048], rows[2048:])
    cli(f"train train.parquet {options} --epochs 3 --out whole")
    interrupted(f"train train.parquet {options} --epochs 3", 1)
    cli("train train.parquet --resume")
    assert model_contents("model") == model_contents("whole")

    request.getfixturevalue("small_chunks")
    cli(f"train train.parquet test.parquet {options} --epochs 1 --out whole --overwrite")
    cli(f"train train.parquet {options} --epochs 1 --overwrite")
    cli("train test.parquet --resume")
    assert model_contents("model") == model_contents("whole")


def test_the_number_of_threads_changes_no_bit(tmp_path):
    pq.write_table(planted.mixed(8192), tmp_path / "rows.parquet")
    for threads in ("1", "8"):
        line = f"-m longtail train rows.parquet --model deepfm --epochs 1 --batch-size 2048 --out {threads}"
        subprocess.run([sys.executable, *line.split(), "--threads", threads], cwd=tmp_path, check=True)
    assert model_contents(tmp_path / "1") == model_contents(tmp_path / "8")


@pytest.mark.parametrize("model", ["fm", "deepfm", "dcnv2", "dlrm"])
def test_regression_on_numbers_alone(cli, model):
    x, y = np.random.default_rng(0).normal(size=(2, 6000))
    rows = pa.table({"label": 50 + 10 * x * y, "x": x, "y": y})
    write_parquet(Path(), rows[:5000], rows[5000:])
    cli(f"train train.parquet --task regression --model {model} --hidden 32,16 --epochs 12")
    assert cli("evaluate model test.parquet --json").json["r2"] > 0.6


def test_pairs_are_learned(cli):
    files = write_parquet(Path(), planted.pairs(15_000, 0, 30), planted.pairs(5000, 1, 30))
    linear = auc(cli, files, "")
    for model in ("fm", "deepfm", "dcnv2"):
        assert auc(cli, files, f"--model {model}") > linear + 0.1, model


def test_sequences_are_learned(cli):
    files = write_parquet(Path(), *(planted.sequences(rows, rows, 200, 20) for rows in (30_000, 5000)))
    options = "--history history:item --history-length 20 --hidden 32 --epochs 4"
    pooled = max(auc(cli, files, f"{options} --model {model}") for model in ("wdl", "deepfm"))
    for model in ("din", "dien"):
        assert auc(cli, files, f"{options} --model {model}") > pooled + 0.05, model


@pytest.mark.parametrize(("name", "model"), [("Criteo", "deepfm"), ("Avazu", "dlrm"), ("MovieLens", "fm")])
def test_default_flags_match_the_linear_model_on_public_data(cli, public_data, name, model):
    files, label = write_split(name, public_data, Path()), f"--label {SETS[name].label}"
    assert auc(cli, files, f"{label} --model {model}") > auc(cli, files, label) - 0.005


def test_real_histories_and_genres_train(cli, public_data):
    assert auc(cli, write_movie_histories(public_data, Path()), "--history history:item --model fm") > 0.62


def test_a_model_of_ones_own_is_run_only_when_named(cli, refused):
    write_csv("rows.csv", clicks(2000))
    cli("train rows.csv --epochs 1 --hidden 8 --model", f"{OWN}:gated")
    assert cli("inspect model --json").json["settings"]["dense_parameters"] > 0
    for line in ("predict model rows.csv", "evaluate model rows.csv", "train rows.csv --resume"):
        assert "name that function again" in refused(line)
    Path("moved.py").write_text(OWN.read_text())
    cli("train rows.csv --resume --model moved.py:gated")
    assert cli("evaluate model rows.csv --json --model moved.py:gated").json["auc"] > 0.75
    Path("moved.py").write_text(OWN.read_text().replace("inputs.linear + ", ""))
    assert "other inputs or parameters" in refused("predict model rows.csv --model moved.py:gated")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--model din", "needs --history"),
        ("--model deeper", "--model must be one of"),
        ("--dim 8", "setting of deep models"),
        ("--model fm --dim 0", "--dim must be from 1"),
        ("--model wdl --hidden 8,0", "--hidden must be"),
        ("--model wdl --dense-lr nan", "--dense-lr must be"),
        ("--model dlrm --optimizer sgd --l1 1", "setting of FTRL"),
        ("--model fm --optimizer sgd --lr 1e6 --epochs 1", "diverged"),
        ("--model wdl --hidden 16000,16000", "limit of 100,000,000"),
        ("--model absent.py:f", "no file absent.py"),
        ("--model own.py:absent", "defines no function"),
        ("--model own.py:wide", "one score for each row"),
        ("--model own.py:twice", "a name of its own"),
    ],
)
def test_bad_settings_are_named(refused, options, cause):
    write_csv("rows.csv", clicks(2000))
    Path("own.py").write_text(
        "wide = lambda inputs, net: inputs.numbers\n"
        "twice = lambda inputs, net: net.score('a', net.dense('a', inputs.numbers, 3))\n"
    )
    assert cause in refused(f"train rows.csv {options}")
    assert not Path("model").exists()


def test_resuming_keeps_the_structure_and_takes_new_rates(cli, refused):
    pq.write_table(planted.mixed(1000), "rows.parquet")
    cli(f"train rows.parquet --model wdl {SMALL} --epochs 1")
    for option in ("--model fm", "--dim 8", "--hidden 8,8", "--history tags:item", "--history-length 7"):
        assert "would change the structure" in refused(f"train rows.parquet --resume {option}")
    cli(f"train rows.parquet --resume --model wdl {SMALL} --dense-lr 0.02 --lr 0.3 --l1 0.5")
    settings = cli("inspect model --json").json["settings"]
    assert [settings[name] for name in ("dense_lr", "lr", "l1", "linear_l1")] == [0.02, 0.3, 0.5, 0.5]
    assert settings["linear_lr"] != 0.3


def test_a_model_of_ones_own_sees_one_length_of_history(cli):
    pq.write_table(planted.mixed(500), "rows.parquet")
    Path("own.py").write_text(
        "def flat(inputs, net):\n"
        "    net.add_loss((net.param('only', ()) - 1) ** 2)\n"
        "    shift = 0 if net.training else net.param('shift', ())\n"
        "    return net.score('score', [inputs.histories[0].rows]) + shift\n"
    )
    cli("train rows.parquet --history history:item --epochs 1 --model own.py:flat")
    assert cli("inspect model --json").json["settings"]["dense_parameters"] == 50 * 16 + 3
    assert len(set(cli("predict model rows.parquet --model own.py:flat").numbers)) > 400


@pytest.mark.parametrize("model", MODELS)
def test_models_of_format_1_still_predict_the_same(cli, model):
    saved = Path(__file__).parents[1] / "format_1/deep"
    expected = json.loads((saved / "expected.json").read_text())[model]
    assert cli("predict", saved / model, saved / "rows.csv").numbers[:8] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_predicts_the_same_once_exported(cli, model):
    saved = Path(__file__).parents[1] / "format_1/deep"
    cli("export --out served", saved / model)
    assert (
        cli("predict served", saved / "rows.csv").out == cli("predict", saved / model, saved / "rows.csv").out
    )
