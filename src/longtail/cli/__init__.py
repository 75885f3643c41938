"""The ``longtail`` command."""

import contextlib
import gc
import os
import sys

from longtail.cli.commands import app
from longtail.cli.terminal import say
from longtail.errors import LongtailError


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Unused here, and its threads spin at start-up.
    gc.set_threshold(200_000)  # Collecting among the imports would take a tenth of a second.
    _allow_many_files()
    try:
        app(prog_name="longtail")
    except (LongtailError, OSError, MemoryError) as error:
        say(f"Error: {_cause(error)}")
        sys.exit(1)
    finally:
        gc.freeze()  # And as long again at exit.


def _allow_many_files() -> None:
    """Each table that spills holds one open, and a model may have thousands."""
    with contextlib.suppress(ImportError, ValueError):
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return (
        "out of memory."
        if isinstance(error, MemoryError) and not isinstance(error, LongtailError)
        else str(error)
    )
