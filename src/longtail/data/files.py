"""A list of files and folders as one stream of rows, each of which can say where it came from."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from longtail.data.delimited import Delimited
from longtail.data.keys import BadValue
from longtail.data.listing import files_in
from longtail.data.pipeline import in_background, parallel_map
from longtail.data.schema import LIST, Schema
from longtail.data.source import BadRow, Chunk, Expected, Source
from longtail.errors import DataError

MOST_COLUMNS = 20_000

Convert = Callable[[pa.Table], Any]


@dataclass
class Piece:
    """A chunk, and its place in the input."""

    source: Source
    chunk: Chunk
    first_row: int
    first_line: int
    share: float  # How much of the whole input has been read.
    converted: Any = None

    def place(self, row: int) -> str:
        return _place(self.source, self.first_row + row, self.first_line + (self.chunk.line_of or int)(row))

    @contextlib.contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except BadValue as error:
            raise DataError(f"{self.place(error.row)}, column {error.column!r}: {error}.") from None


def _place(source: Source, row: int, line: int) -> str:
    return f"{source.path}, row {row}" + (f" (line {line})" if source.first_line and line != row else "")


class Files:
    """Files are read in the order given, and those of a folder in the order of their names."""

    def __init__(self, paths: Sequence[Path], expected: Expected) -> None:
        self.paths = [file for path in paths for file in files_in(path)]
        self.name = str(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        self._sizes = [path.stat().st_size for path in self.paths]
        self.size = sum(self._sizes)
        self.first = _open(self.paths[0], expected)
        if not expected.columns:
            expected = Expected(
                None, tuple(self.first.names.all), self.first.has_header, (), expected.dialect
            )
        self._expected = expected

    def check_columns(self, schema: Schema, *, labelled: bool) -> None:
        """Refuse now what reading would refuse only on reaching a later file."""
        lists = {column.name for column in schema.of_kind(LIST)}
        for path in self.paths:
            source = self._source(path)
            for name, position in self._positions(source, schema.inputs(labelled=labelled)).items():
                if source.names.all[position] in source.lists and name not in lists:
                    raise DataError(
                        f"{path}, column {name!r}: it holds lists, where single values are needed."
                    )

    def pieces(
        self, columns: Sequence[str], convert: Convert | None = None, keep: Sequence[str] = ()
    ) -> Generator[Piece, None, None]:
        """Read the named columns.

        ``convert`` runs on each chunk, on the thread that parsed it. Unless it gives None, the chunk then
        drops all columns but ``keep``: memory is freed fastest by the thread that took it.
        """
        current, row, line, passed = -1, 0, 0, 0
        work = functools.partial(_run, convert, keep)
        for file, source, chunk, converted in parallel_map(work, in_background(self._jobs(columns)), spare=4):
            if file != current:
                passed += sum(self._sizes[max(current, 0) : file])
                current, row, line = file, 1, source.first_line
            if isinstance(chunk, BadRow):
                raise DataError(f"{_place(source, row + chunk.row, line + chunk.line)}: {chunk}.")
            piece = Piece(
                source, chunk, row, line, (passed + chunk.share * self._sizes[file]) / self.size, converted
            )
            if isinstance(converted, BadValue):
                with piece.naming_errors():
                    raise converted
            row, line = row + len(chunk.table), line + chunk.lines
            if len(chunk.table):
                yield piece

    def _source(self, path: Path) -> Source:
        return self.first if path == self.first.path else _open(path, self._expected)

    def _positions(self, source: Source, columns: Sequence[str]) -> dict[str, int]:
        if not source.has_header and len(source.names.all) > len(self._expected.columns):
            counts = f"expected {len(self._expected.columns)} fields but found {len(source.names.all)}"
            raise DataError(f"{source.path}, row 1: {counts}, and there is no header to match columns by.")
        return {name: source.names.position(name, "that the model needs") for name in columns}

    def _jobs(self, columns: Sequence[str]) -> Iterator[tuple[int, Source, Callable[[], Chunk]]]:
        for file, path in enumerate(self.paths):
            source = self._source(path)
            with _reading(path):
                for job in source.chunks(self._positions(source, columns)):
                    yield file, source, job


def _run(
    convert: Convert | None, keep: Sequence[str], work: tuple[int, Source, Callable[[], Chunk]]
) -> tuple[int, Source, Any, Any]:
    """Errors about a row are returned, for only the reader of all earlier chunks knows its number."""
    file, source, job = work
    try:
        with _reading(source.path):
            chunk = job()
    except BadRow as error:
        return file, source, error, None
    try:
        converted = convert(chunk.table) if convert and len(chunk.table) else None
    except BadValue as error:
        return file, source, chunk, error
    if converted is not None:
        chunk.table = chunk.table.select(keep)
    return file, source, chunk, converted


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path} cannot be read: {str(error).strip().splitlines()[0]}") from None


def _open(path: Path, expected: Expected) -> Source:
    if not path.stat().st_size:
        raise DataError(f"{path}: the file is empty.")
    with _reading(path):
        if path.suffix.lower() in (".parquet", ".pq", ".parq"):
            from longtail.data.parquet import Parquet  # Slow to load.

            source: Source = Parquet(path)
        else:
            source = Delimited(path, expected)
    if len(source.names.all) > MOST_COLUMNS:
        raise DataError(f"{path} has {len(source.names.all):,} columns, and the limit is {MOST_COLUMNS:,}.")
    return source
