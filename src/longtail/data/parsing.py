"""From a job to a piece, on one of this process's threads or in another process."""

import contextlib
import lzma
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from longtail.data.keys import BadValue
from longtail.data.pieces import Piece
from longtail.data.source import Chunk, Job, Source
from longtail.errors import DataError

Convert = Callable[[pa.Table], Any]
# A fault is returned, for only the reader of all earlier chunks knows its row's number.
Parsed = tuple[Piece, BadValue | None]

_NO_ROWS = pa.Table.from_arrays([], [])


class Helpers(Protocol):
    """Other processes."""

    width: int  # How many calls keep them all busy.

    def call(self, function: Callable[..., Any], *args: Any) -> Any: ...


class Parser(NamedTuple):
    skips_bad_rows: bool
    convert: Convert | None
    keep: Sequence[str]

    def parse(self, source: Source, job: Job, helpers: Helpers | None) -> Parsed:
        if helpers is None:
            piece, fault = self._converted(self._read(source.name, job))
        elif source.is_text:
            piece, fault, has_lines = helpers.call(Parser._for_another_process, self, source.name, job)
            piece.chunk.row_lines = (lambda: job().row_lines()) if has_lines else None  # type: ignore[misc]
        else:  # Its reader has done most of the work by now.
            piece, fault = helpers.call(Parser._converted, self, self._read(source.name, job))
        piece.source = source
        return piece, fault

    def _for_another_process(self, name: str, job: Job) -> tuple[Piece, BadValue | None, bool]:
        """Without what finds a row's line: that holds all the text, and only a message needs it."""
        piece, fault = self._converted(self._read(name, job))
        has_lines, piece.chunk.row_lines = piece.chunk.row_lines is not None, None
        return piece, fault, has_lines

    def _read(self, name: str, job: Job) -> Parsed:
        piece = Piece(Source(), Chunk(_NO_ROWS, 0), self.skips_bad_rows)
        try:
            with naming_errors(name, with_rows=False):
                piece.chunk = job()
            for fault in sorted(piece.chunk.faults, key=lambda fault: fault.rows[0]):
                piece.skip(fault)
        except BadValue as fault:
            return piece, fault
        return piece, None

    def _converted(self, parsed: Parsed) -> Parsed:
        piece, earlier = parsed
        if earlier or not (self.convert and len(piece.chunk.table)):
            return parsed
        try:
            piece.converted = piece.sifted(self.convert)
        except BadValue as fault:
            return piece, fault
        if piece.converted is not None:
            piece.chunk.table = piece.chunk.table.select(self.keep)
        return parsed


@contextlib.contextmanager
def naming_errors(name: str, *, with_rows: bool = True) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, EOFError, lzma.LZMAError) as error:
        raise DataError(f"{name} cannot be read: {str(error).strip().splitlines()[0]}") from None
    except BadValue as fault:
        if not with_rows:
            raise
        raise DataError(f"{name}: {fault}.") from None
