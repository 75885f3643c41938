"""Running a trained model over rows. It never changes the model."""

import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from longtail.data.batches import Batch, encode_features
from longtail.data.files import Files, Given
from longtail.data.pieces import Piece
from longtail.data.schema import Schema
from longtail.data.source import KEPT, Dialect
from longtail.errors import DataError
from longtail.models.base import Model
from longtail.models.features import make_block
from longtail.training.groups import Groups
from longtail.training.metrics import Metrics, Tally
from longtail.training.reading import encoded
from longtail.training.reporter import Reporter


class Predicted(NamedTuple):
    values: np.ndarray  # NaN for a row that was skipped.
    kept: pa.Table


class Evaluation(NamedTuple):
    metrics: Metrics
    tally: Tally
    groups: Groups | None


def scored(model: Model, table: pa.Table) -> Batch:
    """Any thread may run this. A row's score does not depend on the others."""
    batch = encode_features(model.schema, table)
    if len(batch):
        batch.scores = model.scores(make_block(model.schema, [batch]))
    return batch


def predict(model: Model, files: Files, reporter: Reporter, keep: Sequence[str] = ()) -> Iterator[Predicted]:
    """One prediction for each row, in order."""
    rows, kept = 0, [KEPT + name for name in keep]
    for piece, batch in _scored_pieces(model, files, reporter, kept, labelled=False):
        values = np.full(len(piece.chunk.table), np.nan)
        values[slice(None) if piece.good is None else piece.good] = model.predictions(batch.scores)
        rows += len(values)
        reporter.progress("Predicting", piece.share, rows)
        yield Predicted(values, piece.chunk.table.rename_columns(list(keep)))
    if not rows:
        raise no_rows(files)


def evaluate(
    model: Model, given: Given, dialect: Dialect, reporter: Reporter, group: str | None = None
) -> Evaluation:
    schema, files = open_labelled(model.schema, given, dialect, [group] if group else [])
    model = copy.copy(model)
    model.schema = schema
    tally, groups = Tally(model), Groups(group, schema) if group else None
    kept = [KEPT + group] if group else []
    for piece, batch in _scored_pieces(model, files, reporter, kept, labelled=True):
        tally.add(batch, batch.scores)
        if groups:
            groups.add(piece.table[kept[0]], batch)
        reporter.progress("Evaluating", piece.share, tally.rows, tally.loss)
    if not tally.rows:
        raise no_rows(files)
    skipped = {"skipped": files.skipped} if dialect.skip_bad_rows else {}
    return Evaluation(tally.metrics() | skipped | (groups.metrics() if groups else {}), tally, groups)


def _scored_pieces(
    model: Model, files: Files, reporter: Reporter, kept: list[str], *, labelled: bool
) -> Iterator[tuple[Piece, Batch]]:
    schema = model.schema
    files.check_columns(schema, labelled=labelled, kept=kept)
    columns, keep = [*schema.inputs(labelled=labelled), *kept], [*schema.targets * labelled, *kept]
    pieces = files.pieces(columns, lambda table: scored(model, table), keep)
    return encoded(schema, files, pieces, reporter, labelled=labelled)


def open_labelled(
    schema: Schema, given: Given, dialect: Dialect, more: Sequence[str] = ()
) -> tuple[Schema, Files]:
    """Test files, and a schema for them: rows are weighted only if the files have the weight column."""
    schema, files = copy.deepcopy(schema), Files(given, schema.expected(dialect, [schema.label, *more]))
    if schema.weight and files.first.names.find(schema.weight) is None:
        schema.weight, schema.weight_mean = None, 1.0
    files.check_columns(schema, labelled=True)
    return schema, files


def no_rows(files: Files) -> DataError:
    return DataError(f"{files.name}: there are no rows; the file is empty but for its header.")
