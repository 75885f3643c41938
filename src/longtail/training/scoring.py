"""Running a trained model over files. It never changes the model."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from longtail.data.files import Files
from longtail.data.pipeline import parallel_map
from longtail.data.schema import Schema
from longtail.data.source import Dialect
from longtail.errors import DataError
from longtail.models.base import Model
from longtail.models.features import Block
from longtail.training.metrics import Metrics, Tally
from longtail.training.reading import read_blocks
from longtail.training.reporter import Reporter


def predict(model: Model, files: Files, reporter: Reporter) -> Iterator[np.ndarray]:
    """One prediction for each row, in order."""
    rows = 0
    files.check_columns(model.schema, labelled=False)
    for block, scores in _scored(model, read_blocks(model.schema, files, reporter, labelled=False)):
        rows += len(block)
        reporter.progress("Predicting", block.share, rows)
        yield model.predictions(scores)
    if not rows:
        raise no_rows(files)


def evaluate(model: Model, paths: Sequence[Path], dialect: Dialect, reporter: Reporter) -> Metrics:
    schema, files = open_labelled(model.schema, paths, dialect)
    model = copy.copy(model)
    model.schema = schema
    tally = Tally(model)
    for block, scores in _scored(model, read_blocks(schema, files, reporter, labelled=True)):
        tally.add(block, scores)
        reporter.progress("Evaluating", block.share, tally.rows, tally.loss)
    if not tally.rows:
        raise no_rows(files)
    return tally.metrics()


def _scored(model: Model, blocks: Iterator[Block]) -> Iterator[tuple[Block, np.ndarray]]:
    """Nothing is written, so one block's lookups can overlap with another's dense part."""
    return parallel_map(lambda block: (block, model.scores(block)), blocks, most=2)


def open_labelled(schema: Schema, paths: Sequence[Path], dialect: Dialect) -> tuple[Schema, Files]:
    """Test files, and a schema for them: rows are weighted only if the files have the weight column."""
    schema, files = copy.deepcopy(schema), Files(paths, schema.expected(dialect))
    if schema.weight and files.first.names.find(schema.weight) is None:
        schema.weight, schema.weight_mean = None, 1.0
    files.check_columns(schema, labelled=True)
    return schema, files


def no_rows(files: Files) -> DataError:
    return DataError(f"{files.name}: there are no rows; the file is empty but for its header.")
