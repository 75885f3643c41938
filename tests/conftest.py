import json
import os
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

import longtail as lt
from longtail.cli import main
from longtail.training.progress import FolderKeeper as Keeper

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Programs, which load TensorFlow.
collect_ignore = ["ops/tensorflow_cases.py", "upkeep/deeprec_files.py", "formats/tfrecord_checks.py"]


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def numbers(self):
        return [float(line) for line in self.out.splitlines()]


@pytest.fixture(autouse=True)
def two_threads():
    lt.set_num_threads(2)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs a command line in this process, in a scratch folder."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, code=0):
        monkeypatch.setattr(sys, "argv", ["longtail", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as exited:
            main()
        outcome = Outcome(exited.value.code, *capfd.readouterr())
        assert outcome.code == code, outcome.err
        return outcome

    return run


@pytest.fixture
def refused(cli):
    """Runs a command line that must fail, and returns its one line of error."""

    def run(line, *more):
        *earlier, last = cli(line, *more, code=1).err.splitlines()
        assert last.startswith("Error: ")
        assert not any("Error" in text or "Traceback" in text for text in earlier)
        return last

    return run


@pytest.fixture
def interrupted(cli, monkeypatch):
    """Runs a command line that gets a signal after some blocks."""

    def run(line, blocks, number=signal.SIGINT):
        real, seen = Keeper.between_blocks, []

        def between_blocks(keeper, progress):
            seen.append(progress)
            if len(seen) == blocks:
                signal.raise_signal(number)
            real(keeper, progress)

        with monkeypatch.context() as patch:
            patch.setattr(Keeper, "between_blocks", between_blocks)
            assert "--resume" in cli(line, code=130).err

    return run


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes a few thousand rows behave like a large file: many chunks, many blocks, a short sample."""
    monkeypatch.setattr("longtail.data.text._CHUNK_BYTES", 4096)
    monkeypatch.setattr("longtail.training.reading._VALUES_PER_BLOCK", 1)
    monkeypatch.setattr("longtail.training.intake.SAMPLE_ROWS", 500)
    monkeypatch.setattr("longtail.training.intake.SMALL_ROWS", 1500)


@pytest.fixture
def public_data():
    if not os.environ.get("LONGTAIL_DATA"):
        pytest.skip("LONGTAIL_DATA names no folder of public data")
    return Path(os.environ["LONGTAIL_DATA"])
