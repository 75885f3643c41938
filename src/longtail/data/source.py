"""What every file format provides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import pyarrow as pa

from longtail.data.names import Names


class Dialect(NamedTuple):
    """What the user says of delimited text."""

    delimiter: str | None = None
    quotes: bool = True


class Expected(NamedTuple):
    """What is known of a file's columns before it is opened, to tell a header from a first row."""

    label: str | None = None
    columns: tuple[str, ...] = ()  # Those of the file that the model was trained on, or of the first file.
    had_header: bool = True
    classes: tuple[str, ...] = ()  # The label's values.
    dialect: Dialect = Dialect()


@dataclass
class Chunk:
    """Some rows of a file. Where they stand in it is known only once earlier chunks are read."""

    table: pa.Table
    share: float  # How much of the file has been read, this chunk included.
    lines: int = 0  # Lines of text, which differ from rows where some are blank or hold a line break.
    line_of: Callable[[int], int] | None = None  # A row's line within the chunk.


class BadRow(ValueError):
    """A row that cannot be split into fields, by its place in its chunk."""

    def __init__(self, row: int, line: int, cause: str) -> None:
        super().__init__(cause)
        self.row, self.line = row, line


class Source(Protocol):
    path: Path
    names: Names
    lists: frozenset[str]  # The columns that the format itself stores as lists.
    has_header: bool
    first_line: int  # The line of the first row, counted from 1, or 0 in a format without lines.

    def chunks(self, columns: dict[str, int]) -> Iterator[Callable[[], Chunk]]:
        """Jobs, which any thread may run, that give the columns at these positions under these names."""
