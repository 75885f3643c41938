"""Training with workers and shards, and going on when one of them is lost."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from longtail._devices import gpu_named
from longtail.checkpoint import folder as folders
from longtail.data.inputs import is_pipe
from longtail.data.listing import fingerprint
from longtail.distributed import cluster
from longtail.distributed.cluster import Lost
from longtail.distributed.shards import Shards
from longtail.distributed.worker import Workers
from longtail.errors import ClusterError, LongtailError
from longtail.models.base import Model
from longtail.models.linear import Linear
from longtail.table.arguments import as_whole
from longtail.training import run
from longtail.training.fitting import Job, fit
from longtail.training.progress import Keeper, unfinished_input
from longtail.training.reporter import Reporter
from longtail.training.team import Team
from longtail.training.trained import UNFINISHED, Trained

Result = TypeVar("Result")

_MOST_ATTEMPTS = 3  # In a row, with no newer checkpoint.


class Scale(NamedTuple):
    workers: int | None = None
    shards: int | None = None
    address: str | None = None
    threads: int | None = None  # Of each process.

    def checked(self, device: Any) -> "Scale":
        if self.workers is None:
            raise LongtailError("--shards and --ray-address need --workers.")
        if str(device).lower().startswith("cuda") or gpu_named(device):
            raise LongtailError("Workers train on CPUs. Leave out --device or --workers.")
        try:
            workers = as_whole("--workers", self.workers, 1, cluster.MOST_PROCESSES)
            shards = workers if self.shards is None else self.shards
            return self._replace(
                workers=workers, shards=as_whole("--shards", shards, 1, cluster.MOST_PROCESSES)
            )
        except (TypeError, ValueError) as error:
            raise LongtailError(str(error)) from None


class RayTeam(Team):
    """Its processes start when they are first needed, so that a mistake in the command is found at once."""

    def __init__(self, scale: Scale, connect: Callable[[], object], out: Path | None) -> None:
        self._scale, self._connect, self._out = scale, connect, out
        self._stack = contextlib.ExitStack()

    @functools.cached_property
    def _started(self) -> tuple[Shards, Workers]:
        scale = self._scale
        assert scale.workers and scale.shards
        self._connect()
        workers = self._stack.enter_context(contextlib.closing(Workers(scale.workers)))
        shards = self._stack.enter_context(Shards(scale.shards, threads=scale.threads))
        if self._out:  # Now, and not at the first save.
            shards.run(_check_folder, {}, self._out.absolute())
        workers.await_start(scale.threads)
        return shards, workers

    @property
    def shards(self) -> Shards:
        return self._started[0]

    @property
    def helpers(self) -> Workers:
        return self._started[1]

    def enlist(self, model: Model) -> None:
        """A step of ``lr`` takes less time than a round trip, so this process takes those itself."""
        if not isinstance(model, Linear):
            from longtail.distributed.steps.leader import Leader
            from longtail.models.deep import Deep

            assert isinstance(model, Deep)
            model.leader = Leader(model, self.shards, self.helpers.actors)

    def close(self) -> None:
        self._stack.close()


def _check_folder(part: Any, tables: Any, folder: Path) -> None:
    folders.check_shared(folder)


def train(request: run.Request, scale: Scale, reporter: Reporter) -> dict[str, Any]:
    """``run.train`` on Ray. After a loss it goes on from the last checkpoint, or else starts again."""
    scale, out, started = scale.checked(request.device), request.out, time.monotonic()

    def saved() -> object:
        return folders.version_of(out), folders.version_of(out / UNFINISHED)

    def is_under_way() -> bool:
        return (unfinished := unfinished_input(out)) is not None and unfinished == fingerprint(request.paths)

    def attempt(team: Team) -> dict[str, Any]:
        if next(attempts) == 0 or (saved() == at_first and not was_under_way):
            return run.train(request, reporter, team)
        if not is_under_way():
            raise ClusterError(
                f"The input has changed, so the run cannot go on. Its checkpoint in {out} is whole."
            )
        return run.train(request._replace(resume=True), reporter, team)

    def advice() -> str:
        if saved() == at_first:
            return f"It had saved nothing yet, and {out} is as it was."
        return f"Its last checkpoint in {out} is whole: run the same command with --resume to go on."

    with run.claimed(out):
        at_first, has_pipes = saved(), any(map(is_pipe, request.paths))
        was_under_way, attempts = request.resume and is_under_way(), itertools.count()
        result = _surviving(attempt, scale, reporter, has_pipes, out, saved, advice)
    return result | {"seconds": round(time.monotonic() - started, 2)}


def fit_and_gather(job: Job, scale: Scale, reporter: Reporter) -> Trained:
    """A new model, trained on Ray and then brought into this process."""

    def attempt(team: Team) -> Trained:
        trained = fit(job._replace(team=team), None, None, Keeper(), reporter)
        for table in trained.model.tables.values():
            table.move("cpu")
        return Trained.from_state(trained.to_state(), trained.settings.model)

    has_pipes = any(each.is_pipe for each in job.files.inputs)
    return _surviving(attempt, scale.checked(job.device), reporter, has_pipes)


def _surviving(
    attempt: Callable[[Team], Result],
    scale: Scale,
    reporter: Reporter,
    has_pipes: bool,
    out: Path | None = None,
    saved: Callable[[], object] = tuple,
    advice: Callable[[], str] = str,
) -> Result:
    """Each attempt has new processes. ``saved`` tells one checkpoint from another."""
    failures, latest = 0, saved()
    with contextlib.ExitStack() as stack:
        connect = functools.cache(lambda: stack.enter_context(cluster.connected(scale.address)))
        while True:
            try:
                with contextlib.closing(RayTeam(scale, connect, out)) as team:
                    return attempt(team)
            except Lost as loss:
                failures, latest = 1 + failures * (saved() == latest), saved()
                if has_pipes or failures == _MOST_ATTEMPTS:
                    why = (
                        "a pipe cannot be read again"
                        if has_pipes
                        else f"it has failed {failures} times in a row"
                    )
                    raise ClusterError(f"{loss.cause} The run stops, as {why}. {advice()}".strip()) from loss
                reporter.note(f"{loss.cause} Going on with new processes.")
