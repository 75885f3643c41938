"""The newest whole model of a folder, which a trainer may publish to at any time."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from longtail import checkpoint
from longtail.checkpoint import folder as folders
from longtail.data.records import column_of
from longtail.errors import LongtailError
from longtail.models.base import Model
from longtail.serving.gate import Gate
from longtail.serving.requests import example_row
from longtail.table.budget import Budget
from longtail.training.reporter import Reporter
from longtail.training.scoring import scored
from longtail.training.settings import Settings
from longtail.training.structure import add_spellings
from longtail.training.trained import Trained, require_published


class Version(NamedTuple):
    number: int  # When it was published, in milliseconds since 1970.
    model: Model
    state: checkpoint.State


class Follower:
    def __init__(
        self,
        folder: Path,
        function: str | None,
        budget: Budget | None,
        seconds: float,
        reporter: Reporter,
        dates: str | None = None,
    ) -> None:
        self._folder, self._function, self._budget = folder, function, budget
        self._seconds, self._reporter, self._gate = seconds, reporter, Gate()
        self._spellings = Settings(dates=dates)
        self.reloads = self.failures = 0
        self.problem = ""  # Why the folder's newest version is not the one in use.
        require_published(folder)
        self._tried = self._marks()
        self.latest = self._loaded(0)

    @contextlib.contextmanager
    def current(self) -> Iterator[Version]:
        """No delta is applied to it meanwhile."""
        with self._gate.shared():
            yield self.latest

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        def follow() -> None:
            while not stopped.wait(self._seconds):
                self.poll()

        stopped, thread = threading.Event(), threading.Thread(target=follow, name="longtail-follower")
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def poll(self) -> None:
        """Whatever goes wrong, the old model stays. A bad version is tried again once a file has changed."""
        marks = self._marks()
        if (marks if self.problem else marks[:1]) == (self._tried if self.problem else self._tried[:1]):
            return
        self._tried, number = marks, self.latest.number
        try:
            self._advance()
        except Exception as error:
            cause = str(error) if isinstance(error, LongtailError | OSError) else repr(error)
            if cause != self.problem:
                self._reporter.note(f"Keeping version {number}, as the new one cannot be used: {cause}")
            self.problem, self.failures = cause, self.failures + 1
        else:
            self.problem = ""
        if self.latest.number != number:
            self.reloads += 1
            self._reporter.note(f"Serving version {self.latest.number}.")

    def _advance(self) -> None:
        old = self.latest
        with contextlib.ExitStack() as stack:

            def keep_requests_out() -> None:
                stack.enter_context(self._gate.alone())
                stack.callback(lambda: self.latest.model.pin())  # Whichever that is by then.

            state = checkpoint.catch_up(old.state, self._folder, keep_requests_out)
            if state is not None and state is not old.state:
                self.latest = self._version(state, old.number)
        if state is None:
            self.latest = self._loaded(old.number)

    def _loaded(self, after: int) -> Version:
        # A mapped file that someone writes over would end the process.
        state = checkpoint.load(self._folder, "model", self._budget, mapped=self._budget is not None)
        version = self._version(state, after)
        version.model.pin()
        schema, row = version.model.schema, example_row(version.model.schema)
        for count in (1, 300):  # Compiles, and shows that it runs, before a request has to.
            columns = {
                name: column_of(name, [row[name]] * count, kind, []) for name, kind in schema.kinds.items()
            }
            scored(version.model, pa.table(columns))
        return version

    def _version(self, state: checkpoint.State, after: int) -> Version:
        published = (self._tried[0] or (0,))[0] // 10**6
        model = Trained.from_state(state, self._function).model
        add_spellings(model.schema, self._spellings)
        return Version(max(published, after + 1), model, state)

    def _marks(self) -> list[tuple[int, ...] | None]:
        """What changes with the manifest, and then with each other file."""

        def mark(path: Path) -> tuple[int, ...] | None:
            with contextlib.suppress(OSError):
                status = path.stat()
                return status.st_mtime_ns, status.st_ctime_ns, status.st_ino, status.st_size
            return None

        others = sorted(self._folder.glob("longtail-*.arrow")) if self.problem else []
        return list(map(mark, [self._folder / folders.MANIFEST, *others]))
