"""Processes are killed for real, and the model must be that of an undisturbed run."""

import os
import signal
import threading
from pathlib import Path

import planted
import pyarrow.parquet as pq
import pytest
from helpers import clicks, model_contents, write_csv

from longtail.distributed import training
from longtail.distributed.steps import keeper
from longtail.training.progress import FolderKeeper, Progress

from .conftest import die_while_saving, kill, on

DEEP = "train rows.parquet --model deepfm --dim 4 --hidden 8 --batch-size 256 --workers 2 --save-every 0"


@pytest.fixture
def accidents(monkeypatch, small_chunks):
    """Each is called with the team once so many blocks are done, before the save that follows."""
    planned, teams, blocks = {}, [], []
    enlist, between_blocks = training.RayTeam.enlist, FolderKeeper.between_blocks

    def noting(team, model):
        teams.append(team)
        enlist(team, model)

    def disturbed(keeper, progress):
        blocks.append(progress.row)
        planned.pop(len(blocks), lambda team: None)(teams[-1]) if teams and planned else blocks.clear()
        between_blocks(keeper, progress)

    monkeypatch.setattr("longtail.training.progress._WORK_PER_SAVE", 0)
    monkeypatch.setattr(training.RayTeam, "enlist", noting)
    monkeypatch.setattr(FolderKeeper, "between_blocks", disturbed)
    yield planned
    assert not planned


def at_a_later_step(victim):
    """From within a shard, which has taken two steps of the next block by then."""

    def plan(team):
        pid = on(victim(team), os.getpid)

        def arm():
            step = keeper._Stepped.step

            def killing(stepped, number, *arguments):
                if number == 2:
                    keeper._Stepped.step = step
                    os.kill(pid, signal.SIGKILL)
                step(stepped, number, *arguments)

            keeper._Stepped.step = killing

        on(team.shards.actors[0], arm)

    return plan


def worker_in_the_next_save(team):
    pid = on(team.helpers.actors[0], os.getpid)

    def arm():
        sync = os.fsync

        def killing(descriptor):
            os.fsync = sync
            os.kill(pid, signal.SIGKILL)

        os.fsync = killing

    on(team.shards.actors[0], arm)


def test_a_deep_model_outlives_workers_and_shards_in_steps_and_in_saves(cli, accidents):
    pq.write_table(planted.mixed(7000), "rows.parquet")
    cli(f"{DEEP} --out whole")
    accidents[1] = at_a_later_step(lambda team: team.helpers.actors[1])
    accidents[2] = at_a_later_step(lambda team: team.shards.actors[1])
    accidents[4] = lambda team: die_while_saving(team.shards.actors[1])
    accidents[6] = worker_in_the_next_save
    notes = cli(DEEP).err
    assert notes.count("Going on with new processes") == notes.count("Resuming the unfinished run") == 4
    assert model_contents("model") == model_contents("whole")
    assert all(path.suffix in (".arrow", ".json", ".lock") for path in Path("model").iterdir())


@pytest.mark.parametrize("options", ["--resume --publish-every 0", "--overwrite", "--resume --save-every 99"])
def test_no_row_is_learned_twice_on_top_of_a_model(cli, accidents, options):
    write_csv("a.csv", clicks(2000))
    write_csv("b.csv", clicks(5000, seed=1))
    for out in ("model", "plain"):
        cli(f"train a.csv --out {out}")
    cli(f"train b.csv --out plain --save-every 0 {options}")
    accidents[3] = lambda team: kill(team.shards.actors[0])
    assert "A shard has died" in cli(f"train b.csv --workers 1 --shards 2 --save-every 0 {options}").err
    assert model_contents("model") == model_contents("plain")


def test_a_lost_node_and_a_death_in_the_last_save(cli, accidents, nodes):
    write_csv("rows.csv", clicks(5000))
    cli("train rows.csv --out plain")
    third = nodes.add_node(num_cpus=1)

    def lose_node(team):
        assert third.node_id in {
            on(each, lambda: training.cluster.Process().node()) for each in team.shards.actors
        }
        nodes.remove_node(third, allow_graceful=True)

    accidents[2] = lose_node
    assert "has died" in cli("train rows.csv --workers 1 --shards 3 --save-every 0").err
    assert model_contents("model") == model_contents("plain")
    accidents[5] = lambda team: die_while_saving(team.shards.actors[0])
    assert "has died" in cli("train rows.csv --workers 1 --out again").err
    assert model_contents("again") == model_contents("plain")


def test_a_run_that_cannot_recover_stops_with_its_checkpoint_whole(cli, refused, accidents):
    write_csv("rows.csv", clicks(5000))
    cli("train rows.csv --out plain")
    accidents |= dict.fromkeys((3, 4, 5), lambda team: die_while_saving(team.shards.actors[0]))
    assert "3 times in a row. Its last checkpoint in model is whole" in refused(
        "train rows.csv --workers 1 --save-every 0"
    )
    assert Progress.load(Path("model"), None, None, None).row == 2048
    cli("train rows.csv --resume")
    assert model_contents("model") == model_contents("plain")


def test_input_that_cannot_be_read_again_stops_the_run(refused, accidents):
    text = write_csv("rows.csv", clicks(5000)).read_text()

    def change_input(team):
        write_csv("new.csv", clicks(5000, seed=1)).replace("rows.csv")
        kill(team.shards.actors[0])

    accidents[2] = change_input
    assert "input has changed" in refused("train rows.csv --workers 1 --save-every 0")
    Path("rows.csv").write_text(text)
    accidents[3] = change_input  # This time before the resumed run has saved anything.
    assert "input has changed" in refused("train rows.csv --workers 1 --resume")
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=(text,), daemon=True).start()
    accidents[5] = lambda team: kill(team.shards.actors[0])
    assert "a pipe cannot be read again" in refused("train pipe --workers 1 --save-every 0 --out piped")


def test_a_signal_that_also_ends_a_shard_starts_nothing_again(cli, accidents):
    write_csv("rows.csv", clicks(5000))
    accidents[2] = lambda team: (signal.raise_signal(signal.SIGTERM), kill(team.shards.actors[0]))
    assert "without saving" in cli("train rows.csv --workers 1 --save-every 0", code=130).err
    assert Progress.load(Path("model"), None, None, None).row == 1024
