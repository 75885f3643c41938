"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator

from longtail.cli.terminal import say, schema_lines
from longtail.data.schema import Schema
from longtail.kernels.jit import on_first_compile
from longtail.kernels.threads import set_num_threads
from longtail.training.reporter import Reporter
from longtail.training.summary import describe_schema

_SECONDS_BETWEEN_LINES = 10


class _Lines(Reporter):
    def __init__(self) -> None:
        self._due = time.monotonic() + 1

    def note(self, message: str) -> None:
        say(message)

    def schema(self, schema: Schema) -> None:
        say(*schema_lines(describe_schema(schema)))

    def progress(self, stage: str, share: float, rows: int, loss: float | None = None) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _SECONDS_BETWEEN_LINES
            say(f"{stage} {share:.0%}, {_status(rows, loss)}")


class _Bar(_Lines):
    def __init__(self, stack: contextlib.ExitStack) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            "{task.fields[status]}",
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._stage, self._task = "", self._bar.add_task("Reading", total=None, status="")
        stack.enter_context(self._bar)

    def progress(self, stage: str, share: float, rows: int, loss: float | None = None) -> None:
        if stage != self._stage:
            self._stage = stage
            self._bar.reset(self._task, total=1, description=stage, status="")
        self._bar.update(self._task, completed=share, status=_status(rows, loss))


def _status(rows: int, loss: float | None) -> str:
    return f"{rows:,} rows" + (f", loss {loss:.4f}" if loss is not None and math.isfinite(loss) else "")


@contextlib.contextmanager
def reporting(threads: int | None = None, *, bar: bool = True) -> Iterator[Reporter]:
    """Set up the process for a command's work."""
    if threads is not None:
        set_num_threads(threads)
    on_first_compile(lambda: say("Compiling kernels for this machine. Later runs start at once."))
    with contextlib.ExitStack() as stack:
        yield _Bar(stack) if bar and sys.stderr.isatty() else _Lines()
