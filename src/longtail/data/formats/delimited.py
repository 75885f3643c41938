"""CSV, TSV and their kin."""

import csv
import functools
import io
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as pcsv

from longtail.data.formats import decimals, headers
from longtail.data.inputs import Input
from longtail.data.keys import BadValue
from longtail.data.names import Names
from longtail.data.source import BOTH, NUMBER, TIME, Chunk, Expected, Job, Source
from longtail.data.text import LONGEST_ROW, Lines, head_of, is_cut, jobs_for
from longtail.errors import DataError
from longtail.kernels.lines import count_of

_BLOCK_BYTES = 384 << 10  # For 40 columns. Arrow walks a block once for each, so its rows must stay in cache.

csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_ROW))


class Delimited(Source):
    def __init__(self, source: Input, expected: Expected) -> None:
        self._input, self.name, self._expected, dialect = source, source.name, expected, expected.dialect
        head = head_of(source)
        lines = list(itertools.islice(io.StringIO(head.decode(errors="surrogateescape"), newline=""), 1000))
        above, self._delimiter = headers.find_table(lines, expected)
        if dialect.skip_lines is None and "".join(lines[:above]).strip(f" \t\r\n{self._delimiter}"):
            source.notes[f"line {above + 1} is the header, and what stands above it was skipped"] = None
        self._quotes, self._has_spaced_quotes = dialect.quotes, False
        self._has_spaced_quotes = dialect.quotes and self._finds_spaced_quotes(lines[above : above + 100])
        reader = self._reader(lines[above:])
        first = next((row for row in reader if "".join(row).strip()), None)
        if first is None:
            raise DataError(f"{self.name}: the file is empty.")
        taken = above + reader.line_num
        if taken == len(lines) and is_cut(head):
            raise DataError(
                f"{self.name}: the first row is longer than the limit of 1 MB, or a quote in it never closes."
            )
        first = [cell.strip().encode(errors="surrogateescape").decode(errors="replace") for cell in first]
        later = [row for row in itertools.islice(reader, 200) if "".join(row).strip()]
        self.has_header = headers.is_header(first, later, expected)
        self.names = Names(headers.names_of(self.name, first, later, self.has_header, expected), self.name)
        taken = taken if self.has_header else above
        self.first_line, self._start = taken + 1, len("".join(lines[:taken]).encode(errors="surrogateescape"))
        rows = [row for row in [*later, *[first] * (not self.has_header)] if len(row) == len(self.names.all)]
        columns = zip(self.names.all, zip(*rows, strict=True), strict=False)
        self.decimal = dialect.decimal or self._mark_of(
            {name: cells for name, cells in columns if self._may_be_numbers(name)}
        )

    def chunks(self, columns: dict[str, int]) -> Iterator[Job]:
        quoting = ord(self._delimiter), len(self.names.all), self._quotes
        return jobs_for(self._input, functools.partial(self._chunk, columns), self._start, quoting)

    def _mark_of(self, columns: dict[str, tuple[str, ...]]) -> str | None:
        mark, unclear = decimals.mark_of(columns, always=self._expected.decimal == ",")
        if unclear and mark == ",":
            self._input.notes[f"it has decimal commas, so the point in {unclear} marks thousands"] = None
        elif unclear and not mark and self._expected.decimal == ",":
            raise DataError(
                f"{self.name}: the point in {unclear} may mark thousands, as the model's own file had "
                "decimal commas. Pass --decimal , or --decimal ."
            )
        return mark

    def _may_be_numbers(self, name: str) -> bool:
        return self._expected.kind_of(name) in ("", NUMBER, BOTH, TIME)

    def _chunk(self, columns: dict[str, int], lines: Lines) -> Chunk:
        positions = {position: str(position) for position in columns.values()}
        table, faults = self._parse(lines, list(positions.values()))
        if len(positions) < len(columns):
            table = table.select([positions[position] for position in columns.values()])
        table = table.rename_columns(list(columns))
        may_hold_commas = lines.has_quotes if self._delimiter == "," else count_of(lines.text, ord(","))
        if may_hold_commas or self.decimal == ",":
            table = decimals.with_points(table, list(filter(self._may_be_numbers, columns)), self.decimal)
        row_lines = None if lines.number == len(table) else functools.partial(self._row_lines, lines.text)
        return Chunk(table, lines.share, lines.number, row_lines, faults)

    def _parse(self, lines: Lines, wanted: list[str]) -> tuple[pa.Table, list[BadValue]]:
        count = len(self.names.all)
        text = self._respelled(lines.text) if self._has_spaced_quotes and lines.has_quotes else lines.text
        reading = pcsv.ReadOptions(
            use_threads=False,
            block_size=max(_BLOCK_BYTES, _BLOCK_BYTES * count // 40),
            column_names=list(map(str, range(count))),
        )
        parsing = pcsv.ParseOptions(
            delimiter=self._delimiter,
            quote_char='"' if lines.has_quotes else False,
            newlines_in_values=lines.has_quotes,
            ignore_empty_lines=count > 1,  # In a single column, an empty line is a missing value.
        )
        # Every value is read as bytes: what it means must not depend on the chunk that it falls in.
        types = dict.fromkeys(wanted, pa.binary())
        converting = pcsv.ConvertOptions(column_types=types, include_columns=wanted, null_values=[])
        try:
            return pcsv.read_csv(pa.BufferReader(text), reading, parsing, converting), []
        except pa.ArrowInvalid:  # A bad row, a line of blanks, or a row longer than a block.
            reading.block_size, odd = len(text) + 1, []

        def set_aside(row: Any) -> str:
            odd.append(row)
            return "skip"

        parsing.invalid_row_handler = set_aside
        return self._with_bad_rows(pcsv.read_csv(pa.BufferReader(text), reading, parsing, converting), odd)

    def _with_bad_rows(self, table: pa.Table, odd: list[Any]) -> tuple[pa.Table, list[BadValue]]:
        """Put an empty row in the place of each that has too few or too many fields."""
        bad = [(i, row) for i, row in enumerate(odd) if row.text.strip(" \t")]
        if not bad:
            return table, []
        rows = np.array([row.number - 1 - (i - earlier) for earlier, (i, row) in enumerate(bad)])
        is_bad = np.zeros(len(table) + len(rows), bool)
        is_bad[rows] = True
        model, found = "the header" if self.has_header else "the first row", bad[0][1].actual_columns
        cause = f"expected {len(self.names.all)} fields, as in {model}, but found {found}"
        return table.take(pa.array(np.cumsum(~is_bad) - 1, mask=is_bad)), [BadValue(None, rows, cause)]

    def _reader(self, lines: Any, **more: Any) -> Any:
        quoting = csv.QUOTE_MINIMAL if self._quotes else csv.QUOTE_NONE
        more = {"quoting": quoting, "skipinitialspace": self._has_spaced_quotes} | more
        return csv.reader(lines, delimiter=self._delimiter, **more)

    def _finds_spaced_quotes(self, lines: list[str]) -> bool:
        """As in ``1, "a, b"``, where Arrow would take the quotes for letters."""
        cells = [cell for row in self._reader(lines) for cell in row[1:]]
        return any(cell[:2] == ' "' for cell in cells) or all(cell[:1] == " " for cell in cells or [""])

    def _rows(self, text: np.ndarray) -> Any:
        return self._reader(io.StringIO(text.tobytes().decode("latin-1"), newline=""))

    def _respelled(self, text: np.ndarray) -> bytes:
        csv.writer(out := io.StringIO(), delimiter=self._delimiter).writerows(self._rows(text))
        return out.getvalue().encode("latin-1")

    def _row_lines(self, text: np.ndarray) -> list[int]:
        """The slow way, for messages."""
        reader, starts, line = self._rows(text), [], 0
        for fields in reader:
            if len(self.names.all) in (1, len(fields)) or self._delimiter.join(fields).strip(" \t"):
                starts.append(line)
            line = reader.line_num
        return starts
