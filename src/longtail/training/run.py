"""One run of ``longtail train``: what it starts from, and what it publishes."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from longtail import checkpoint
from longtail._devices import gpu_named
from longtail.checkpoint import folder as folders
from longtail.data.files import Files
from longtail.data.listing import fingerprint
from longtail.data.names import Names
from longtail.data.source import Dialect
from longtail.errors import ClusterError, LongtailError
from longtail.table.budget import Budget
from longtail.training import structure
from longtail.training.fitting import Job, change_settings, fit
from longtail.training.progress import FolderKeeper, Interrupted, Progress, unfinished_input
from longtail.training.reporter import Reporter
from longtail.training.settings import Settings
from longtail.training.team import ALONE, Team
from longtail.training.trained import UNFINISHED, Trained


class Request(NamedTuple):
    paths: Sequence[Path]
    out: Path
    settings: Settings
    valid: Sequence[Path] = ()
    resume: bool = False
    overwrite: bool = False
    save_every: float = 60.0
    dialect: Dialect = Dialect()
    publish_every: float | None = None
    budget: Budget | None = None
    embeddings: Sequence[Sequence[str]] = ()  # Pairs of a column and a saved table.
    device: str | None = None


@contextlib.contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Keep other writers out of a folder, and leave no empty one behind."""
    if out.exists() and not out.is_dir():
        raise LongtailError(f"{out} is a file, and --out must name a folder.")
    with contextlib.ExitStack() as stack:
        if not out.exists():
            stack.callback(folders.tidy, out)
        stack.enter_context(folders.writing(out, wait=False))
        yield


def train(request: Request, reporter: Reporter, team: Team = ALONE) -> dict[str, Any]:
    """Train, publish the model in ``request.out``, and return its metrics."""
    out, started = request.out, time.monotonic()
    if math.isnan(request.save_every + (request.publish_every or 0)):
        raise LongtailError("--save-every and --publish-every take a number of seconds, got nan.")
    gpu_named(request.device)  # Fail before a large model is loaded.
    with claimed(out), contextlib.ExitStack() as stack:
        trained, progress, files = _starting_point(request, reporter, team)
        keeper = FolderKeeper(out, request.paths, request.save_every, request.publish_every)
        stack.callback(keeper.release_signals)
        job = Job(
            files,
            request.settings,
            request.valid,
            request.dialect,
            request.budget,
            request.embeddings,
            device=request.device,
            team=team,
        )
        try:
            trained = fit(job, trained, progress, keeper, reporter)
            checkpoint.save(trained.to_state(), out, incremental=request.publish_every is not None)
        except ClusterError as error:
            if keeper.is_signalled:  # The others got the signal too, and must not be started again.
                raise Interrupted(
                    "Stopped, without saving the progress since the last checkpoint."
                ) from error
            raise
        folders.delete(out / UNFINISHED)
    classes = trained.model.schema.classes
    positive = {"positive": ", ".join(classes.positive)} if classes else {}
    return trained.last_run | positive | {"seconds": round(time.monotonic() - started, 2)}


def _starting_point(
    request: Request, reporter: Reporter, team: Team
) -> tuple[Trained | None, Progress | None, Files]:
    """The model to go on from, if any; how far it has come through this input, if at all; and the input."""
    out, given = request.out, request.settings
    if not request.resume:
        if not request.overwrite and (folders.is_published(out) or folders.is_published(out / UNFINISHED)):
            held = "a model" if folders.is_published(out) else "an unfinished run"
            raise LongtailError(
                f"{out} already holds {held}. Pass --resume to go on from it, or --overwrite to replace it."
            )
        given.check_model()
        given.policies()
        return None, None, Files(request.paths, structure.expected(given, request.dialect))
    unfinished, progress = unfinished_input(out), None
    is_same_input = unfinished is not None and unfinished == fingerprint(request.paths)
    if request.overwrite and not is_same_input:  # An interrupted --overwrite may be run again with --resume.
        raise LongtailError(
            "--resume goes on from the saved model and --overwrite discards it. Pass only one."
        )
    if unfinished is None and not folders.is_published(out):
        raise LongtailError(f"{out} holds no model to resume. Leave out --resume to start one.")
    if is_same_input:
        progress = Progress.load(out, given.model, request.budget, team.shards)
        trained = progress.trained
        reporter.note(f"Resuming the unfinished run after {progress.row} rows of epoch {progress.epoch + 1}.")
    elif folders.is_published(out):
        if checkpoint.is_export(folders.read_manifest(out)):
            raise LongtailError(
                f"{out} holds an export, which cannot learn. Resume the model that it came from."
            )
        trained = Trained.load(out, given.model, request.budget, team.shards)
        if unfinished:
            reporter.note(
                "The unfinished run was on other input. Starting at the first row, from the published model."
            )
    else:
        trained = Progress.load(out, given.model, request.budget, team.shards).trained
        reporter.note(
            "The unfinished run was on other input. Starting at the first row, from what it had learned."
        )
    if request.embeddings and not is_same_input:
        raise LongtailError("--embeddings starts a new model, and would undo what the saved one has learned.")
    change_settings(trained, given)
    if progress and progress.plan:
        progress.plan.follow(given)
    files = Files(request.paths, trained.model.schema.expected(request.dialect, trained.model.schema.targets))
    known = Names(trained.model.schema.names, out)
    if new := [name for name in files.first.names.all if name and known.find(name) is None]:
        reporter.note(f"The saved model has no use for new columns: {', '.join(new)}.")
    return trained, progress, files
