"""Failures that a user can fix. The command line prints these as one line, without a traceback."""

import contextlib
from collections.abc import Iterator


class LongtailError(ValueError):
    """A setting, a file or a saved model cannot be used as given."""


class DataError(LongtailError):
    """An input file or one of its values cannot be read."""


class CheckpointError(LongtailError):
    """A checkpoint is missing, damaged, too new, or not of the kind asked for."""


class ClusterError(LongtailError):
    """Ray could not be used, or a shard or a worker was lost."""


class OutOfGpuMemory(LongtailError, MemoryError):
    """A call needed more of a GPU's memory than was free, and changed nothing."""


class MissingExtra(LongtailError, ImportError):
    """A library that is optional is not installed."""


@contextlib.contextmanager
def needing_extra(extra: str, user: str) -> Iterator[None]:
    """Around imports of the libraries that ``extra`` installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{user} needs {error.name}, which is not installed. Run: pip install 'longtail[{extra}]'"
        ) from None
