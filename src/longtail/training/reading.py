"""Files to blocks, for a schema that is known."""

import collections
import functools
from collections.abc import Iterable, Iterator

from longtail.data.batches import Batch, add_targets, encode_features, regroup
from longtail.data.files import Files
from longtail.data.keys import BadValue
from longtail.data.pieces import Piece
from longtail.data.pipeline import parallel_map
from longtail.data.schema import Schema
from longtail.errors import DataError
from longtail.kernels.threads import get_num_threads
from longtail.models.features import Block, make_block
from longtail.training.reporter import Reporter

_VALUES_PER_BLOCK = 1 << 21
_MOST_NOTES = 10  # Of each sort.


class _Count:
    """Rows by column, with the first of each."""

    def __init__(self) -> None:
        self.rows: collections.Counter[str | None] = collections.Counter()
        self.firsts: dict[str | None, str] = {}


def encoded(
    schema: Schema, files: Files, pieces: Iterable[Piece], reporter: Reporter, *, labelled: bool
) -> Iterator[tuple[Piece, Batch]]:
    """Each piece's good rows. At the end, says what was assumed, read as an id, or skipped."""
    texts, skipped, rows = _Count(), _Count(), 0
    for piece in pieces:
        try:
            batch = piece.converted
            batch = piece.sifted(functools.partial(encode_features, schema)) if batch is None else batch
            batch.share, rows = piece.share, rows + len(piece.chunk.table)
            for name, (own, first) in batch.texts.items():
                texts.rows[name] += len(own)
                if name not in texts.firsts:
                    texts.firsts[name] = f"{first!r} in {piece.place(int(piece.in_chunk(own)[0]))}"
            batch = add_targets(schema, piece, batch) if labelled else batch
        except BadValue as fault:
            raise piece.refusal(fault) from None
        for each in piece.skipped:
            skipped.rows[each.column] += len(each.rows)
            if each.column not in skipped.firsts:
                skipped.firsts[each.column] = piece.describe(each)
        yield piece, batch
    files.skipped = skipped.rows.total()
    if 2 * files.skipped > rows and (labelled or files.skipped == rows > 1):
        first = skipped.firsts[skipped.rows.most_common(1)[0][0]]
        raise DataError(
            f"{files.skipped:,} of {rows:,} rows are bad, too many to skip. The first is {first}."
        )
    for note in files.notes[:_MOST_NOTES]:
        reporter.note(note)
    for column, count in texts.rows.most_common(_MOST_NOTES):
        reporter.note(
            f"Column {column!r}: text was read as an id, not a number, in {count} of the rows, "
            f"such as {texts.firsts[column]}."
        )
    if files.skipped:
        reporter.note(f"Skipped {files.skipped:,} of {rows:,} rows as bad:")
    for column, count in skipped.rows.most_common(_MOST_NOTES):
        reporter.note(f"  {count:,} like {skipped.firsts[column]}.")


def to_blocks(
    schema: Schema, batches: Iterable[Batch], batch_size: int = 1, skip: int = 0
) -> Iterator[Block]:
    """Blocks of whole batches. Their size depends on the schema alone, and so does the model."""
    fitting = _VALUES_PER_BLOCK // (schema.values_per_row + len(schema.crosses))
    rows = min(max(1 << fitting.bit_length(), 1024), 65_536)
    groups = regroup(batches, max(rows // batch_size, 1) * batch_size, skip)
    return parallel_map(functools.partial(make_block, schema), groups, most=-(-get_num_threads() // 4))


def read_batches(schema: Schema, files: Files, reporter: Reporter) -> Iterator[Batch]:
    """Labelled rows."""
    pieces = files.pieces(
        schema.inputs(labelled=True), functools.partial(encode_features, schema), schema.targets
    )
    return (batch for _, batch in encoded(schema, files, pieces, reporter, labelled=True))
