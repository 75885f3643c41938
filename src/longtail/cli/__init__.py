"""The ``longtail`` command."""

import os
import sys

from longtail.cli.commands import app
from longtail.cli.terminal import say
from longtail.errors import LongtailError


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Unused here, and its threads spin at start-up.
    try:
        app(prog_name="longtail")
    except (LongtailError, OSError, MemoryError) as error:
        say(f"Error: {_cause(error)}")
        sys.exit(1)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return "out of memory." if isinstance(error, MemoryError) else str(error)
