import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import clicks, files_in, model_contents, part, write_csv

from longtail.checkpoint import folder as folders

ROWS = clicks(5000)
UNFINISHED = Path("model/longtail-unfinished")


@pytest.mark.parametrize(
    "optimizer", ["ftrl --l1 0.2 --l2-shrinkage 0.01 --lr-power -0.4", "adam --batch-size 64"]
)
def test_two_runs_equal_one_over_both_files(cli, small_chunks, optimizer):
    write_csv("a.csv", part(ROWS, 0, 2048))
    write_csv("b.csv", part(ROWS, 2048))
    options = f"--epochs 1 --cross user,site --ignore price --optimizer {optimizer}"
    cli(f"train a.csv b.csv --out both {options}")
    cli(f"train a.csv {options}")
    cli("train b.csv --resume")
    assert model_contents("model") == model_contents("both")


@pytest.mark.parametrize(
    ("options", "streamed", "blocks", "number"),
    [
        ("", True, 2, signal.SIGINT),
        ("", True, 5, signal.SIGTERM),
        ("--epochs 3", True, 7, signal.SIGINT),
        ("", False, 1, signal.SIGINT),
    ],
)
def test_an_interrupted_run_goes_on_where_it_stopped(
    cli, refused, interrupted, request, options, streamed, blocks, number
):
    if streamed:
        request.getfixturevalue("small_chunks")
    write_csv("rows.csv", ROWS)
    expected = cli(f"train rows.csv --out whole --json {options}").json
    interrupted(f"train rows.csv {options}", blocks, number)
    assert "only an unfinished run" in refused("predict model rows.csv")
    assert "holds an unfinished run" in refused("train rows.csv")
    Path("rows.csv").rename("moved.csv")
    assert cli("train moved.csv --resume --json").json | {"seconds": 0} == expected | {"seconds": 0}
    assert model_contents("model") == model_contents("whole")
    assert not UNFINISHED.exists()


def test_the_published_model_changes_only_on_success(cli, interrupted, small_chunks):
    write_csv("a.csv", ROWS)
    write_csv("b.csv", clicks(5000, seed=1))
    write_csv("c.csv", clicks(5000, seed=2))
    cli("train a.csv")
    before = model_contents("model")
    interrupted("train b.csv --resume", blocks=2)
    assert model_contents("model") == before
    assert "from the published model" in cli("train c.csv --resume").err
    cli("train a.csv --out expected")
    cli("train c.csv --out expected --resume")
    assert model_contents("model") == model_contents("expected")


def test_other_input_starts_at_its_first_row(cli, interrupted, small_chunks):
    write_csv("rows.csv", ROWS)
    interrupted("train rows.csv", blocks=2)
    write_csv("rows.csv", ROWS | {"label": ROWS["label"][::-1]})  # The same name and size.
    assert cli("train rows.csv --resume --json").json["rows"] == 5000
    assert cli("inspect model --json").json["rows_seen"] == 2048 + 5000


def test_an_interrupted_overwrite_goes_on_with_the_same_command(cli, interrupted, small_chunks):
    write_csv("rows.csv", ROWS)
    cli("train rows.csv")
    interrupted("train rows.csv --overwrite --ignore site", blocks=2)
    assert "Resuming" in cli("train rows.csv --overwrite --ignore site --resume").err
    assert cli("inspect model --json").json["rows_seen"] == 5000


def test_progress_that_a_published_model_has_overtaken_is_not_resumed(
    cli, interrupted, small_chunks, monkeypatch
):
    write_csv("rows.csv", ROWS)
    interrupted("train rows.csv", blocks=2)
    monkeypatch.setattr(folders, "delete", lambda folder: None)  # As after a crash just before it.
    cli("train rows.csv --resume")
    assert "Resuming" not in cli("train rows.csv --resume").err


def test_a_killed_process_resumes_from_its_last_periodic_save(cli):
    write_csv("rows.csv", ROWS)
    cli("train rows.csv --out whole --epochs 600")
    command = [sys.executable, "-m", "longtail", "train", "rows.csv", "--epochs", "600", "--save-every", "0"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not folders.is_published(UNFINISHED) and process.poll() is None:
            time.sleep(0.002)
        os.kill(process.pid, signal.SIGKILL)
    assert "Resuming" in cli("train rows.csv --resume").err
    assert model_contents("model") == model_contents("whole")


def test_a_changed_rate_applies_and_is_kept(cli):
    write_csv("rows.csv", ROWS)
    cli("train rows.csv --optimizer adagrad --label label")
    before = cli("predict model rows.csv").numbers
    cli("train rows.csv --resume --lr 0 --optimizer Adagrad --label LABEL")
    cli("train rows.csv --resume")
    assert cli("predict model rows.csv").numbers == before
    assert cli("inspect model --json").json["settings"]["lr"] == 0


@pytest.mark.parametrize(
    "change",
    [
        *("--label user", "--task regression", "--optimizer adam", "--ignore site", "--cross user,site"),
        *("--weight price", "--categorical user", "--numeric user", "--positive 0"),
    ],
)
def test_a_changed_structure_is_refused(cli, refused, change):
    write_csv("rows.csv", part(ROWS, 0, 200))
    cli("train rows.csv")
    before = files_in("model")
    assert change.split()[0] in refused(f"train rows.csv --resume {change}")
    assert files_in("model") == before


def test_a_model_is_replaced_only_when_asked_and_alone(cli, refused):
    Path("model/notes").mkdir(parents=True)
    write_csv("model/rows.csv", ROWS)
    Path("model/notes/todo.txt").write_text("mine")
    theirs = files_in("model")
    assert "no model to resume" in refused("train model/rows.csv --resume")
    cli("train model/rows.csv")
    assert "--resume" in refused("train model/rows.csv")
    cli("train model/rows.csv --overwrite --ignore price")
    assert theirs.items() < files_in("model").items()
    assert len(files_in("model")) == len(theirs) + 2


def test_two_runs_cannot_share_a_folder(cli):
    write_csv("rows.csv", ROWS)
    with folders.writing(Path("model")):
        done = subprocess.run(
            [sys.executable, "-m", "longtail", "train", "rows.csv"], capture_output=True, text=True
        )
    assert done.returncode == 1 and "another process" in done.stderr
