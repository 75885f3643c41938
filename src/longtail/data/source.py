"""What every file format provides."""

import codecs
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from longtail.data.keys import BadValue
from longtail.data.names import Names, folded
from longtail.errors import LongtailError

ID, NUMBER, BOTH, LIST, SPARSE = "id", "number", "number+id", "list", "sparse"
TIME = "time"  # In a model it is a NUMBER of days, and an ID for each of its parts.
FORMATS = ("csv", "parquet", "arrow", "jsonl", "libsvm", "libffm", "vw", "tfrecord")
HELD = {LIST: "lists of ids", SPARSE: "names with values"}
KEPT = "\0"  # Before a column's name, asks for its values as they are written.
WITH_COMMAS = "\1"  # Before the name of an extra column, with what another held before its commas were read.
CATCH_ALL = "features"  # The sparse column for what has no namespace or field, or a rare one.


class Dialect(NamedTuple):
    """What the user says of the files."""

    format: str | None = None
    delimiter: str | None = None
    quotes: bool = True
    encoding: str | None = None
    decimal: str | None = None
    skip_lines: int | None = None
    columns: Sequence[str] | None = None
    skip_bad_rows: bool = False

    def checked(self) -> "Dialect":
        """With its words in their usual spelling."""
        form, delimiter = (
            self.format and self.format.lower(),
            "\t" if self.delimiter in ("tab", "\\t") else self.delimiter,
        )
        if form not in (None, *FORMATS):
            raise LongtailError(f"--format must be one of {', '.join(FORMATS)}, got {self.format!r}.")
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
            raise LongtailError(
                f"--delimiter must be one ASCII character, or the word tab; got {delimiter!r}."
            )
        if self.decimal not in (None, ".", ","):
            raise LongtailError(f"--decimal must be . or , but got {self.decimal!r}.")
        if not 0 <= (self.skip_lines or 0) <= 500:
            raise LongtailError(f"--skip-lines must be from 0 to 500, got {self.skip_lines}.")
        try:
            "".encode(self.encoding or "ascii")  # Not every codec is for text.
        except LookupError:
            raise LongtailError(
                f"--encoding {self.encoding} is unknown. Try utf-8, utf-16 or cp1252."
            ) from None
        encoding = self.encoding and codecs.lookup(self.encoding).name.removesuffix("-sig")
        return self._replace(format=form, delimiter=delimiter, encoding=encoding or None)


class Expected(NamedTuple):
    """What is known of a file's columns before it is opened."""

    label: str | None = None
    columns: tuple[str, ...] = ()  # Those of the file that the model was trained on, or of the first file.
    had_header: bool = True
    classes: tuple[str, ...] = ()  # The label's values.
    dialect: Dialect = Dialect()
    kinds: Mapping[str, str] = {}  # By folded name: the columns that must be there, and any kind they have.
    is_new: bool = True  # Whether the columns are to make a new model.
    decimal: str | None = None  # The mark in the file that the model was trained on.

    def kind_of(self, name: str) -> str:
        return KEPT if name.startswith(KEPT) else self.kinds.get(folded(name), "")


@dataclass
class Chunk:
    """Some rows of a file. Where they stand in it is known only once earlier chunks are read."""

    table: pa.Table
    share: float  # How much of the file has been read, this chunk included.
    lines: int = 0  # Lines of text, which differ from rows where some are blank or hold a line break.
    row_lines: Callable[[], Sequence[int]] | None = None  # Each row's line within the chunk.
    faults: list[BadValue] = field(default_factory=list)  # Such rows are in the table, and mean nothing.


Job = Callable[[], Chunk]


class Source:
    name: str
    names: Names
    nested: Mapping[str, str] = {}  # The kind of each column that the format stores as lists or as maps.
    has_header = True
    first_line = 0  # The line of the first row, counted from 1, or 0 in a format without lines.
    decimal: str | None = None  # The mark that its first rows show.
    weight: str | None = None  # A column that the format itself means as the row's weight,
    tag: str | None = None  # and one that it means as no feature.

    @property
    def is_text(self) -> bool:
        """If so, its jobs can be pickled."""
        return self.first_line > 0

    def chunks(self, columns: dict[str, int]) -> Iterator[Job]:
        """Jobs, which any thread may run, that give the columns at these positions under these names."""
        raise NotImplementedError
