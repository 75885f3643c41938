"""Files to blocks, for a schema that is known."""

import collections
import functools
from collections.abc import Iterable, Iterator

from longtail.data.batches import Batch, add_targets, encode_features, regroup
from longtail.data.files import Files, Piece
from longtail.data.pipeline import parallel_map
from longtail.data.schema import Schema
from longtail.kernels.threads import get_num_threads
from longtail.models.features import Block, make_block
from longtail.training.reporter import Reporter

_VALUES_PER_BLOCK = 1 << 21


def to_batches(
    schema: Schema, pieces: Iterable[Piece], reporter: Reporter, *, labelled: bool
) -> Iterator[Batch]:
    """Also says, at the end, where a column of numbers and ids held text."""
    counts: collections.Counter[str] = collections.Counter()
    examples: dict[str, str] = {}
    for piece in pieces:
        with piece.naming_errors():
            batch = encode_features(schema, piece.chunk.table) if piece.converted is None else piece.converted
        batch.share = piece.share
        for name, (rows, first) in batch.texts.items():
            counts[name] += len(rows)
            if name not in examples:
                examples[name] = f"{first!r} in {piece.place(int(rows[0]))}"
        yield add_targets(schema, piece, batch) if labelled else batch
    for name, count in counts.items():
        reporter.note(
            f"Column {name!r}: text was read as an id, not a number, in {count} of the rows, "
            f"such as {examples[name]}."
        )


def to_blocks(
    schema: Schema, batches: Iterable[Batch], batch_size: int = 1, skip: int = 0
) -> Iterator[Block]:
    """Blocks of whole batches. Their size depends on the schema alone, and so does the model."""
    fitting = _VALUES_PER_BLOCK // (schema.values_per_row + len(schema.crosses))
    rows = min(max(1 << fitting.bit_length(), 1024), 65_536)
    groups = regroup(batches, max(rows // batch_size, 1) * batch_size, skip)
    return parallel_map(functools.partial(make_block, schema), groups, most=-(-get_num_threads() // 4))


def read_batches(schema: Schema, files: Files, reporter: Reporter, *, labelled: bool) -> Iterator[Batch]:
    encode = functools.partial(encode_features, schema)
    pieces = files.pieces(schema.inputs(labelled=labelled), encode, schema.targets if labelled else [])
    return to_batches(schema, pieces, reporter, labelled=labelled)


def read_blocks(schema: Schema, files: Files, reporter: Reporter, *, labelled: bool) -> Iterator[Block]:
    return to_blocks(schema, read_batches(schema, files, reporter, labelled=labelled))
