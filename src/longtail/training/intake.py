"""Opening the training input: its first rows say whether it is small, and what its columns mean."""

import collections
import itertools
from collections.abc import Iterator
from typing import TypeVar

import numpy as np
import pyarrow as pa

from longtail._arrow import to_arrow
from longtail.data.batches import Batch, encode_features, joined, regroup
from longtail.data.files import Files
from longtail.data.keys import BadValue, as_text, column_keys
from longtail.data.lists import read_lists
from longtail.data.pieces import Piece
from longtail.data.schema import LIST, SPARSE, Schema
from longtail.data.sparse import read_sparse
from longtail.errors import DataError
from longtail.kernels.text import MISSING
from longtail.training import structure
from longtail.training.reading import encoded
from longtail.training.reporter import Reporter
from longtail.training.scoring import no_rows
from longtail.training.settings import Settings

# Input within all three limits is small: it is held in memory, shuffled and tuned on.
SMALL_VALUES, SMALL_ROWS, SMALL_BYTES = 12_000_000, 2_000_000, 256 << 20
# A stream's schema is inferred from its first rows, or fewer if they are very wide.
SAMPLE_ROWS, SAMPLE_VALUES = 20_000, 8_000_000

Item = TypeVar("Item")


def is_small(rows: int, schema: Schema) -> bool:
    return rows <= min(SMALL_ROWS, SMALL_VALUES // len(schema.columns))


class _Encoder:
    schema: Schema | None = None  # Until it is complete.

    def __call__(self, table: pa.Table) -> Batch | None:
        return encode_features(self.schema, table) if self.schema else None


class Intake:
    """Reads the input once, although the schema is known only after its first rows."""

    first_rows: list[Batch]  # Those that a new schema was inferred from.

    def __init__(self, files: Files, schema: Schema, may_shuffle: bool) -> None:
        self._files, self._schema, self._encode = files, schema, _Encoder()
        self.is_small = may_shuffle and files.size <= SMALL_BYTES
        self.sample: list[pa.Table] = []
        self.sample_rows = min(SAMPLE_ROWS, SAMPLE_VALUES // len(schema.columns))
        files.check_columns(schema, labelled=True)
        self._pieces = files.pieces(schema.inputs(labelled=True), self._encode, schema.targets)

    def start(self, reporter: Reporter, settings: Settings | None) -> Iterator[Batch]:
        """All the input. With ``settings``, the schema is an outline, and is completed first."""
        head, schema = self._read_head(), self._schema
        if not head:
            raise no_rows(self._files)
        if not self.sample:
            skipped = next(((piece, fault) for piece in head for fault in piece.skipped), None)
            piece, fault = skipped or (head[0], BadValue(schema.label, 0, "the label is missing"))
            raise piece.refusal(fault)
        if settings:
            try:
                structure.complete(schema, self.sample, self.sample_rows, settings)
            except BadValue as error:
                raise DataError(f"{self._files.name}, column {error.column!r}: {error}.") from None
        self._encode.schema, self.sample = schema, []
        unconverted = len(head)
        pieces = encoded(
            schema, self._files, itertools.chain(_drain(head), self._pieces), reporter, labelled=True
        )
        first: collections.deque[Batch] = collections.deque()
        rows = 0
        for piece, batch in pieces:
            self.sample += [piece.table] * (len(first) < unconverted and len(batch) > 0)
            first.append(batch)
            if (rows := rows + len(batch)) >= self.sample_rows:
                break
        if settings:
            self.first_rows = next(regroup(first, self.sample_rows))
            structure.measure_targets(
                schema, *(joined(self.first_rows, name) for name in ("labels", "weights"))
            )
        return itertools.chain(_drain(first), (batch for _, batch in pieces))

    def close(self) -> None:
        self._pieces.close()

    def _with_good_lists(self, table: pa.Table) -> pa.Table:
        """They are measured before the schema is whole."""
        for column in self._schema.of_kind(LIST, SPARSE) if len(table) else ():
            values = table[column.name]
            read_lists(column, values) if column.kind == LIST else read_sparse(column.name, values)
        return table

    def _read_head(self) -> collections.deque[Piece]:
        head: collections.deque[Piece] = collections.deque()
        rows = size = 0
        for piece in self._pieces:
            head.append(piece)
            try:
                table = _labelled(piece.sifted(self._with_good_lists), self._schema.label)
            except BadValue as fault:
                raise piece.refusal(fault) from None
            self.sample += [table] * (len(table) > 0)
            rows, size = rows + len(table), size + piece.chunk.table.get_total_buffer_size()
            self.is_small = self.is_small and is_small(rows, self._schema) and size <= SMALL_BYTES
            if not self.is_small and (rows >= self.sample_rows or size > SMALL_BYTES):
                break
        self.sample_rows = rows if self.is_small else self.sample_rows
        while sum(map(len, self.sample[:-1])) >= self.sample_rows and self.sample:
            self.sample.pop()
        return head


def _labelled(table: pa.Table, label: str) -> pa.Table:
    """Rows without a label are blank, and then skipped, or else refused later."""
    has_label = column_keys(as_text(table[label]))[1][0] != MISSING
    return table if has_label.all() else table.take(to_arrow(np.flatnonzero(has_label)))


def _drain(items: collections.deque[Item]) -> Iterator[Item]:
    """Each item, which is then let go of."""
    while items:
        yield items.popleft()
