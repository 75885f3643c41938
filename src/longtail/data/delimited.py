"""CSV, TSV and their kin. Text is cut into chunks of whole rows, so Arrow can parse it on all cores."""

import codecs
import contextlib
import csv
import functools
import io
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as pcsv

from longtail.data.headers import default_names, is_header, sniff_delimiter
from longtail.data.names import Names
from longtail.data.source import BadRow, Chunk, Expected
from longtail.errors import DataError
from longtail.kernels.lines import whole_rows

COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".lz4": "lz4"}
LONGEST_ROW = 16 << 20  # Bytes.
_CHUNK_BYTES = 4 << 20
_BLOCK_BYTES = 384 << 10  # For 40 columns. Arrow walks a block once for each, so its rows must stay in cache.
_HEAD_BYTES = 1 << 20

csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_ROW))


class Delimited:
    lists: frozenset[str] = frozenset()

    def __init__(self, path: Path, expected: Expected) -> None:
        self.path = path
        with self._open() as (_, stream):
            head = stream.read(_HEAD_BYTES)
        if b"\0" in head[:1024]:
            raise DataError(
                f"{path}: not UTF-8 text. Save it as UTF-8, or name it for its format (.parquet, .gz)."
            )
        text = head.decode("utf-8-sig", "surrogateescape")
        self._delimiter = expected.dialect.delimiter or sniff_delimiter(text)
        self._quotes = expected.dialect.quotes
        lines = io.StringIO(text, newline="")
        reader = self._reader(lines)
        first = next((row for row in reader if len(row) > 1 or "".join(row).strip()), None)
        if first is None:
            raise DataError(f"{path}: the file is empty.")
        header_end, header_lines = lines.tell(), reader.line_num
        if header_end == len(text) and len(head) == _HEAD_BYTES:
            raise DataError(
                f"{path}: the first row is longer than {_HEAD_BYTES >> 20} MB, or a quote in it never closes."
            )
        first = [cell.strip().encode(errors="surrogateescape").decode(errors="replace") for cell in first]
        later = list(itertools.islice(reader, 100))
        self.has_header = is_header(first, later, expected)
        self.names = Names(first if self.has_header else default_names(path, [first, *later], expected), path)
        self.first_line = header_lines + 1 if self.has_header else 1
        self._start = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
        self._start += len(text[:header_end].encode(errors="surrogateescape")) * self.has_header

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[pa.NativeFile, pa.NativeFile]]:
        with pa.OSFile(str(self.path)) as raw:
            yield raw, pa.input_stream(raw, COMPRESSIONS.get(self.path.suffix.lower()))

    def chunks(self, columns: dict[str, int]) -> Iterator[Callable[[], Chunk]]:
        kept = {position: name for name, position in columns.items()}
        names = [kept.get(position, f"\0{position}") for position in range(len(self.names.all))]
        # Every value is read as bytes: what it means must not depend on the chunk that it falls in.
        types = dict.fromkeys(columns, pa.binary())
        converting = pcsv.ConvertOptions(column_types=types, include_columns=list(columns), null_values=[])
        with self._open() as (raw, stream):
            stream.read(self._start)
            size, rest = raw.size(), np.empty(0, np.uint8)
            while True:
                text = np.empty(len(rest) + _CHUNK_BYTES, np.uint8)
                text[: len(rest)] = rest
                count = stream.readinto(text[len(rest) :])
                if not count and not len(rest):
                    return
                if not count:
                    text[len(rest)] = ord("\n")  # The last row may lack one.
                text = text[: len(rest) + max(count, 1)]
                end, lines, quoted, swallows = whole_rows(
                    text, ord(self._delimiter), len(names), self._quotes
                )
                rest = text[end:]
                if end:
                    parse = functools.partial(self._parse, text[:end], quoted, names, converting)
                    yield functools.partial(self._chunk, parse, text[:end], lines, raw.tell() / size)
                if swallows or (not end and (not count or len(rest) > LONGEST_ROW)):
                    yield functools.partial(_refuse_endless_row, quoted, swallows)
                    return

    def _chunk(self, parse: Callable[[], pa.Table], text: np.ndarray, lines: int, share: float) -> Chunk:
        table = parse()
        return Chunk(
            table, share, lines, None if lines == len(table) else functools.partial(self._line_of, text)
        )

    def _parse(
        self, text: np.ndarray, quoted: bool, names: list[str], converting: pcsv.ConvertOptions
    ) -> pa.Table:
        reading = pcsv.ReadOptions(
            use_threads=False,
            block_size=max(_BLOCK_BYTES, _BLOCK_BYTES * len(names) // 40),
            column_names=names,
        )
        parsing = pcsv.ParseOptions(
            delimiter=self._delimiter,
            quote_char='"' if quoted else False,
            newlines_in_values=quoted,
            ignore_empty_lines=len(names) > 1,  # In a single column, an empty line is a missing value.
        )
        try:
            return pcsv.read_csv(pa.BufferReader(text), reading, parsing, converting)
        except pa.ArrowInvalid:
            self._find_bad_row(text)
        # So it was a line of blanks, or a row longer than a block.
        reading.block_size = len(text) + 1
        parsing.invalid_row_handler = lambda row: "error" if row.text.strip(" \t") else "skip"
        return pcsv.read_csv(pa.BufferReader(text), reading, parsing, converting)

    def _reader(self, lines: io.StringIO) -> Any:
        return csv.reader(
            lines, delimiter=self._delimiter, quoting=csv.QUOTE_MINIMAL if self._quotes else csv.QUOTE_NONE
        )

    def _rows(self, text: np.ndarray) -> Iterator[tuple[int, list[str]]]:
        """Each row with its line, the slow way, for messages."""
        reader = self._reader(io.StringIO(text.tobytes().decode("latin-1"), newline=""))
        line, count = 0, len(self.names.all)
        for fields in reader:
            is_blank = not self._delimiter.join(fields).strip(" \t")
            if count in (1, len(fields)) or not is_blank:
                yield line, fields or [""]
            line = reader.line_num

    def _line_of(self, text: np.ndarray, row: int) -> int:
        return next(itertools.islice(self._rows(text), row, None))[0]

    def _find_bad_row(self, text: np.ndarray) -> None:
        for row, (line, fields) in enumerate(self._rows(text)):
            if len(fields) != len(self.names.all):
                model = "the header" if self.has_header else "the first row"
                raise BadRow(
                    row,
                    line,
                    f"expected {len(self.names.all)} fields, as in {model}, but found {len(fields)}",
                )


def _refuse_endless_row(quoted: bool, swallows: bool) -> Chunk:
    if not quoted:
        raise BadRow(0, 0, f"the row is longer than {LONGEST_ROW >> 20} MB")
    fate = "closes only after what look like other rows" if swallows else "never closes"
    raise BadRow(0, 0, f"a quote opens here and {fate}. If quotes are letters in this file, pass --no-quotes")
