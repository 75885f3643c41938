"""Running a trained model over files. It never changes the model."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from longtail.data.files import Files
from longtail.data.schema import Schema
from longtail.data.source import Dialect
from longtail.errors import DataError
from longtail.models.linear import Linear
from longtail.training.metrics import Metrics, Tally
from longtail.training.reading import read_blocks
from longtail.training.reporter import Reporter


def predict(model: Linear, files: Files, reporter: Reporter) -> Iterator[np.ndarray]:
    """One prediction for each row, in order."""
    rows = 0
    files.check_columns(model.schema.inputs(labelled=False))
    for block in read_blocks(model.schema, files, reporter, labelled=False):
        rows += len(block)
        reporter.progress("Predicting", block.share, rows)
        yield model.predictions(model.scores(block))
    if not rows:
        raise no_rows(files)


def evaluate(model: Linear, paths: Sequence[Path], dialect: Dialect, reporter: Reporter) -> Metrics:
    schema, files = open_labelled(model.schema, paths, dialect)
    tally = Tally(Linear(schema, model.tables))
    for block in read_blocks(schema, files, reporter, labelled=True):
        tally.add(block, model.scores(block))
        reporter.progress("Evaluating", block.share, tally.rows, tally.loss)
    if not tally.rows:
        raise no_rows(files)
    return tally.metrics()


def open_labelled(schema: Schema, paths: Sequence[Path], dialect: Dialect) -> tuple[Schema, Files]:
    """Test files, and a schema for them: rows are weighted only if the files have the weight column."""
    schema, files = copy.deepcopy(schema), Files(paths, schema.expected(dialect))
    if schema.weight and files.first.names.find(schema.weight) is None:
        schema.weight, schema.weight_mean = None, 1.0
    files.check_columns(schema.inputs(labelled=True))
    return schema, files


def no_rows(files: Files) -> DataError:
    return DataError(f"{files.name}: there are no rows; the file is empty but for its header.")
