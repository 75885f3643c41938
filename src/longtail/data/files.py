"""Files, folders, pipes and tables as one stream of rows, each of which can say where it came from."""

import functools
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from longtail.data.formats import format_of, open_source
from longtail.data.formats.columnar import Frame
from longtail.data.formats.partitions import partitioned
from longtail.data.inputs import Input
from longtail.data.keys import BadValue
from longtail.data.listing import files_in
from longtail.data.names import folded
from longtail.data.parsing import Convert, Helpers, Parser, naming_errors
from longtail.data.pieces import Piece
from longtail.data.pipeline import in_background, parallel_map
from longtail.data.records import Fields, Records
from longtail.data.schema import Schema
from longtail.data.source import HELD, KEPT, SPARSE, Expected, Job, Source
from longtail.errors import DataError

MOST_COLUMNS = 20_000
_SURVEYED_BYTES = 64 << 20  # Of formats whose rows name their own fields, for a new model's columns.


class Named(NamedTuple):
    """Rows in memory."""

    name: str
    table: pa.Table


Given = Sequence[Path | Named]


class _Entry(NamedTuple):
    input: Input
    format: str
    folders: Sequence[str]  # Those whose names may hold columns.


class Files:
    """Files are read in the order given, and those of a folder in the order of their names."""

    helpers: Helpers | None = None  # They parse and convert the chunks, in place of threads.

    def __init__(self, given: Given, expected: Expected) -> None:
        self._entries = [entry for each in given for entry in _entries(each, expected)]
        self.inputs = [entry.input for entry in self._entries if isinstance(entry, _Entry)]
        first = self._entries[0]
        self.name = (
            first.name
            if isinstance(first, Named)
            else first.input.name
            if first.input.is_pipe
            else str(given[0])
        )
        self.name += f" and {len(given) - 1} more" * (len(given) > 1)
        self.skipped = 0  # Bad rows, in the last whole pass.
        self._expected, self._fields = expected, Fields()
        self._survey()
        self.first = self._open(first)
        if not expected.columns:
            known = {"columns": tuple(self.first.names.all), "had_header": self.first.has_header}
            self._expected = expected._replace(label=None, **known)  # type: ignore[arg-type]

    @property
    def size(self) -> int:
        """In bytes, without pipes and tables."""
        return sum(each.size for each in self.inputs)

    @property
    def notes(self) -> list[str]:
        """What was assumed of the files, each for the first of which it was."""
        firsts = {note: each.name for each in reversed(self.inputs) for note in each.notes}
        return [f"{name}: {note}." for note, name in firsts.items()]

    def keep_pipes(self) -> None:
        """Let them be read more than once."""
        for each in self.inputs:
            each.on_disk()

    def check_columns(self, schema: Schema, *, labelled: bool, kept: Sequence[str] = ()) -> None:
        """Refuse now what reading would refuse only on reaching a later file."""
        kinds = {column.name: column.kind for column in schema.columns}
        for source in self._sources():
            self._positions(source, kept)
            for name, position in self._positions(source, schema.inputs(labelled=labelled)).items():
                stored = source.nested.get(source.names.all[position])
                if stored and kinds.get(name) not in (stored, SPARSE):
                    needed = HELD.get(kinds.get(name, ""), "single values")
                    raise DataError(
                        f"{source.name}, column {name!r}: it holds {HELD[stored]}, where {needed} are needed."
                    )

    def pieces(
        self, columns: Sequence[str], convert: Convert | None = None, keep: Sequence[str] = ()
    ) -> Generator[Piece, None, None]:
        """Read the named columns.

        ``convert`` runs on each chunk, on the thread that parsed it. Unless it gives None, the chunk then
        drops all columns but ``keep``: memory is freed fastest by the thread that took it.
        """
        sizes = [entry.input.size if isinstance(entry, _Entry) else 1 for entry in self._entries]
        current, row, line, passed, total = -1, 0, 0, 0, sum(sizes) or 1
        work = functools.partial(self._parse, Parser(self._expected.dialect.skip_bad_rows, convert, keep))
        jobs, waiting = in_background(self._jobs(columns)), self.helpers.width if self.helpers else 0
        for file, piece, fault in parallel_map(work, jobs, spare=4, waiting=waiting):
            if file != current:
                passed += sum(sizes[max(current, 0) : file])
                current, row, line = file, 1, piece.source.first_line
            piece.first_row, piece.first_line = row, line
            piece.share = (passed + piece.chunk.share * sizes[file]) / total
            if fault:
                raise piece.refusal(fault)
            row, line = row + len(piece.chunk.table), line + piece.chunk.lines
            if len(piece.chunk.table):
                yield piece

    def _open(self, entry: _Entry | Named) -> Source:
        if isinstance(entry, Named):
            source: Source = Frame(*entry, self._expected)
        else:
            with naming_errors(entry.input.name):
                source = open_source(entry.input, entry.format, self._expected, self._fields)
            source = partitioned(source, entry.folders)
        _check_width(source.name, len(source.names.all))
        return source

    def _survey(self) -> None:
        """Read on until there are rows enough, and all the fields that must be there have come."""
        surveyed, needed = 0, set(self._expected.kinds)
        entries = (each for each in self._entries if isinstance(each, _Entry))
        for entry in (each for each in entries if each.format in ("jsonl", "tfrecord")):
            source = open_source(entry.input, entry.format, self._expected, self._fields)
            assert isinstance(source, Records)
            needed -= {folded(folder.split("=")[0]) for folder in entry.folders if "=" in folder}
            with naming_errors(source.name):
                for size in source.survey():
                    _check_width(source.name, len(self._fields.types))
                    surveyed, needed = surveyed + size, needed.difference(map(folded, self._fields.types))
                    is_enough = surveyed >= _SURVEYED_BYTES * (self._expected.is_new or bool(needed))
                    if is_enough and (not needed or entry.input.is_pipe):
                        self._fields.is_settled = True
                        return
        self._fields.is_settled = True

    def _sources(self) -> Iterator[Source]:
        yield self.first
        yield from map(self._open, self._entries[1:])

    def _positions(self, source: Source, columns: Sequence[str]) -> dict[str, int]:
        is_named = source.has_header or self._expected.dialect.columns
        if not is_named and len(source.names.all) > len(self._expected.columns):
            counts = f"expected {len(self._expected.columns)} fields but found {len(source.names.all)}"
            raise DataError(
                f"{source.name}, row 1: {counts}, and there is no header to match columns by. "
                "Name the fields with --columns."
            )
        return {
            name: source.names.position(
                name.removeprefix(KEPT), "to keep" if name[0] == KEPT else "that the model needs"
            )
            for name in columns
        }

    def _jobs(self, columns: Sequence[str]) -> Iterator[tuple[int, Source, Job]]:
        for file, source in enumerate(self._sources()):
            with naming_errors(source.name):
                for job in source.chunks(self._positions(source, columns)):
                    yield file, source, job

    def _parse(self, parser: Parser, work: tuple[int, Source, Job]) -> tuple[int, Piece, BadValue | None]:
        file, source, job = work
        return file, *parser.parse(source, job, self.helpers)


def _entries(given: Path | Named, expected: Expected) -> Iterator[_Entry | Named]:
    if isinstance(given, Named):
        yield given
        return
    for path in files_in(given):
        # A model that learned from a whole partitioned folder can be given any part of it.
        folders = (path.relative_to(given) if expected.is_new else path.absolute()).parts[:-1]
        with naming_errors(str(path)):
            source = Input(path)
            source.encoding = expected.dialect.encoding
            yield _Entry(source, format_of(source, expected.dialect.format), folders)


def _check_width(name: str, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise DataError(f"{name} has {columns:,} columns, and the limit is {MOST_COLUMNS:,}.")
