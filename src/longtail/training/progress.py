"""Where a run stands, and saving that: apart from the published model, or with it."""

import dataclasses
import functools
import math
import signal
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from longtail import checkpoint
from longtail.checkpoint import folder as folders
from longtail.data.listing import fingerprint
from longtail.table.budget import Budget
from longtail.table.parts import Parts
from longtail.training.metrics import Tally
from longtail.training.ordering import LabelOrder
from longtail.training.trained import UNFINISHED, Trained
from longtail.training.tuning import Plan

_KIND = "unfinished run"
_WORK_PER_SAVE = 10  # However large the model, saving takes at most about a tenth of the time.


class Interrupted(KeyboardInterrupt):
    """The run stopped on a signal, after saving its progress."""


@dataclass
class Progress:
    trained: Trained
    base: str | None  # The version of the published model when the run began.
    tally: Tally  # Of the first epoch, each row scored before it was learned.
    order: LabelOrder
    plan: Plan | None = None  # None for a stream.
    epoch: int = 0
    row: int = 0  # Rows done in this epoch.

    def save(self, out: Path, input_fingerprint: str) -> None:
        checkpoint.save(self._to_state(_KIND, input_fingerprint), out / UNFINISHED, incremental=True)

    def publish(self, out: Path, input_fingerprint: str) -> None:
        """The model says how far it has come, so that no crash can make it learn some rows twice."""
        checkpoint.save(self._to_state("model", input_fingerprint), out, incremental=True)
        self.base = folders.version_of(out)
        folders.delete(out / UNFINISHED)

    def _to_state(self, kind: str, input_fingerprint: str) -> checkpoint.State:
        state = self.trained.to_state(kind)
        state.details["progress"] = {
            "input": input_fingerprint,
            **{name: getattr(self, name) for name in ("base", "epoch", "row")},
            "order": dataclasses.asdict(self.order),
            "plan": self.plan and dataclasses.asdict(self.plan),
        }
        state.vectors |= {"sums": self.tally.sums, "by_score": self.tally.by_score}
        return state

    @staticmethod
    def load(out: Path, function: str | None, budget: Budget | None, shards: Parts | None) -> "Progress":
        where = (out / UNFINISHED, _KIND) if _progress_apart(out) is not None else (out, "model")
        state = checkpoint.load(*where, budget, device=shards)
        trained, saved = Trained.from_state(state, function), state.details["progress"]
        del saved["input"]
        saved["base"] = folders.version_of(out)
        tally = Tally(trained.model, state.vectors["sums"].copy(), state.vectors["by_score"].copy())
        parts = {"order": LabelOrder(**saved["order"]), "plan": saved["plan"] and Plan(**saved["plan"])}
        return Progress(trained, tally=tally, **(saved | parts))


def _progress_apart(out: Path) -> dict[str, Any] | None:
    """That of the unfinished run in the subfolder, unless there is none or a model has overtaken it."""
    if not folders.is_published(out / UNFINISHED):
        return None
    saved = folders.read_manifest(out / UNFINISHED)["details"]["progress"]
    return saved if saved["base"] == folders.version_of(out) else None


def unfinished_input(out: Path) -> str | None:
    """The fingerprint of the unfinished run's input, if there is such a run."""
    saved = _progress_apart(out)
    if saved is None and folders.is_published(out):
        saved = folders.read_manifest(out)["details"].get("progress")
    return saved["input"] if saved else None


class Keeper:
    """Saves nothing, and lets signals through."""

    base: str | None = None  # The version of the published model.

    def between_blocks(self, progress: Progress) -> None:
        pass

    def catch_signals(self) -> None:
        pass


class FolderKeeper(Keeper):
    """Saves progress between blocks: now and then, and once Ctrl-C or a request to terminate has come."""

    def __init__(self, out: Path, paths: Sequence[Path], seconds: float, publish_every: float | None) -> None:
        self._out, self._seconds, self.base = out, seconds, folders.version_of(out)
        self._handlers: dict[int, Any] = {}
        self._publish_every = math.inf if publish_every is None else publish_every
        self._published = time.monotonic()
        self._fingerprint = functools.cache(lambda: fingerprint(paths))  # A short run never needs it.
        self._due, self.is_signalled = time.monotonic() + seconds, False

    def between_blocks(self, progress: Progress) -> None:
        start, stopping = time.monotonic(), self.is_signalled
        if not stopping and start >= self._published + self._publish_every:
            progress.publish(self._out, self._fingerprint())
            self._published = time.monotonic()
            self._due = max(self._due, self._published + self._seconds)
        elif stopping or start >= self._due:
            progress.save(self._out, self._fingerprint())
            end = time.monotonic()
            self._due = end + max(self._seconds, _WORK_PER_SAVE * (end - start))
        if stopping:
            raise Interrupted(
                f"Stopped after {progress.row} rows of epoch {progress.epoch + 1}, with progress saved. "
                "Run the same command with --resume to go on."
            )

    def catch_signals(self) -> None:
        """Put off the first signal until the tables agree with each other. A second one acts at once."""

        def note(number: int, frame: FrameType | None) -> None:
            self.is_signalled = True
            self.release_signals()

        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
            for number in self._handlers:
                signal.signal(number, note)

    def release_signals(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
