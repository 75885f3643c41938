"""A chunk of rows with its place in the input, and without those that are skipped as bad."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from longtail._arrow import to_arrow
from longtail.data.keys import BadValue
from longtail.data.source import Chunk, Source
from longtail.errors import DataError

Result = TypeVar("Result")


@dataclass
class Piece:
    source: Source
    chunk: Chunk
    skips_bad_rows: bool
    first_row: int = 1
    first_line: int = 0
    share: float = 0.0  # How much of the whole input has been read.
    converted: Any = None
    good: np.ndarray | None = None  # The chunk's rows that remain, once some are skipped.
    skipped: list[BadValue] = field(default_factory=list)

    @property
    def table(self) -> pa.Table:
        """The good rows."""
        return self.chunk.table if self.good is None else self.chunk.table.take(to_arrow(self.good))

    def in_chunk(self, rows: np.ndarray) -> np.ndarray:
        """From places among the good rows."""
        return rows if self.good is None else self.good[rows]

    def place(self, row: int) -> str:
        line = self.first_line + (self.chunk.row_lines()[row] if self.chunk.row_lines else row)
        row += self.first_row
        return f"{self.source.name}, row {row}" + f" (line {line})" * (
            self.source.first_line > 0 and line != row
        )

    def describe(self, fault: BadValue) -> str:
        column = "" if fault.column is None else f", column {fault.column!r}"
        return f"{self.place(int(fault.rows[0]))}{column}: {fault}"

    def refusal(self, fault: BadValue) -> DataError:
        advice = " To leave out such rows, pass --skip-bad-rows." * (
            fault.may_be_skipped and not self.skips_bad_rows
        )
        return DataError(f"{self.describe(fault)}.{advice}")

    def skip(self, fault: BadValue) -> None:
        """Or raise it."""
        if not (self.skips_bad_rows and fault.may_be_skipped):
            raise fault
        good = np.arange(len(self.chunk.table)) if self.good is None else self.good
        is_bad = np.isin(good, fault.rows)
        if is_bad.any():
            self.good = good[~is_bad]
            self.skipped.append(fault.moved(fault.column, good[is_bad]))

    def sifted(self, read: Callable[[pa.Table], Result]) -> Result:
        """What ``read`` makes of the rows that it does not refuse. A fault has the rows of the chunk."""
        while True:
            try:
                return read(self.table)
            except BadValue as fault:
                self.skip(fault.moved(fault.column, self.in_chunk(fault.rows)))
