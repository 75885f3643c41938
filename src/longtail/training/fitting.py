"""Fitting a new or a trained model to some input, wherever the result is to be kept."""

import collections
import contextlib
import copy
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from longtail._devices import gpu_named
from longtail.data.batches import Batch
from longtail.data.files import Files, Given
from longtail.data.schema import Schema
from longtail.data.source import Dialect
from longtail.errors import DataError
from longtail.models.features import make_block
from longtail.table.budget import Budget
from longtail.training import loops, scoring, structure, upkeep
from longtail.training.building import new_model, set_rates
from longtail.training.intake import Intake, is_small
from longtail.training.metrics import Tally
from longtail.training.ordering import LabelOrder
from longtail.training.progress import Keeper, Progress
from longtail.training.reading import read_batches
from longtail.training.reporter import Reporter
from longtail.training.settings import CHANGEABLE, Settings
from longtail.training.strongest import note_spellings
from longtail.training.team import ALONE, Team
from longtail.training.trained import Trained
from longtail.training.tuning import Split, prepare_stream, tune


class Job(NamedTuple):
    files: Files
    settings: Settings  # For a new model.
    valid: Given = ()
    dialect: Dialect = Dialect()
    budget: Budget | None = None
    embeddings: Sequence[Sequence[str]] = ()  # Pairs of a column and a saved table.
    is_part: bool = False  # One pass in order, over rows that need not be like the whole.
    device: Any = None
    team: Team = ALONE


def fit(
    job: Job, trained: Trained | None, progress: Progress | None, keeper: Keeper, reporter: Reporter
) -> Trained:
    """Go on from ``trained`` and from ``progress``, if any. The result's ``last_run`` has the metrics."""
    gpu = gpu_named(job.device)
    files, settings = job.files, trained.settings if trained else job.settings
    schema = trained.model.schema if trained else structure.outline(settings, files)
    may_shuffle = progress.plan is not None if progress else settings.epochs != 1 and not job.is_part
    epochs = 1 if job.is_part else settings.epochs or 1
    if epochs > 1 or job.is_part:
        files.keep_pipes()
    if (
        trained and job.is_part
    ):  # No checkpoint stands behind this model, so a late bad row must not change it.
        collections.deque(read_batches(copy.deepcopy(schema), files, Reporter()), maxlen=0)
    files.helpers = job.team.helpers
    with contextlib.closing(Intake(files, schema, may_shuffle)) as data:
        batches = data.start(reporter, None if trained else settings)
        trained = trained or Trained(new_model(schema, settings, job.budget, job.team.shards), settings)
        trained.model.gpu = gpu
        job.team.enlist(trained.model)
        reporter.schema(schema)
        upkeep.check_policies(trained.model, settings, job.budget, reporter, data.is_small)
        model, valid = trained.model, _validation_rows(schema, job, keep=data.is_small)
        if progress is None:
            order = LabelOrder(schema.classes is not None, schema.label_mean if model.step else None)
            progress = Progress(trained, keeper.base, Tally(model), order)
        given_rows = upkeep.first_embeddings(model, () if model.step else job.embeddings, job.budget)
        if data.is_small:
            rows = list(batches)
            block = make_block(schema, rows)
            _require_both_classes(trained, files, float(block.labels.mean()), is_new=not model.step)
            upkeep.assign_all(given_rows)
            plan = progress.plan = progress.plan or tune(
                model, block, _together(schema, rows, valid), settings, reporter
            )
            upkeep.assign_all(given_rows)  # Again, as FTRL's slots must fit the rates.
            keeper.catch_signals()
            loops.fit_in_memory(progress, plan, block, keeper, reporter)
            held_out = "held-out rows" if plan.held_out else "each row before it was learned"
            if any(table.eviction for table in model.tables.values()):
                held_out += ", before eviction (--valid measures after it)"
            result = {
                "measured_on": held_out,
                **(plan.held_out or progress.tally.metrics()),
                "rows": len(block),
            }
        else:
            if not model.step:
                prepare_stream(model, make_block(schema, data.first_rows), settings)
            upkeep.assign_all(given_rows)
            given_rows.clear()
            keeper.catch_signals()
            loops.stream(progress, files, batches, keeper, reporter, epochs, checks_order=not job.is_part)
            order, is_new = progress.order, progress.order.known_rate is None and not job.is_part
            _require_both_classes(trained, files, order.positives / order.rows, is_new=is_new)
            result = {"measured_on": "each row before it was learned", **progress.tally.metrics()}
    if not progress.tally.weight and not job.is_part:
        raise DataError(
            f"{files.name}, column {schema.weight!r}: every weight is zero, so nothing can be learned."
        )
    upkeep.evict(model)
    trained.last_run = _summary(job, progress, result, reporter)
    note_spellings(trained, data.sample, data.sample_rows)
    return trained


def change_settings(trained: Trained, given: Settings) -> None:
    """Apply those given for going on from a trained model."""
    structure.check_unchanged(given, trained.settings, trained.model.schema)
    structure.add_spellings(trained.model.schema, given)
    given = dataclasses.replace(given, model=trained.settings.model, history=trained.settings.history)
    given.check_model()
    set_rates(trained.model, given)
    changes = {name: value for name, value in given.given().items() if name in CHANGEABLE}
    trained.settings = dataclasses.replace(trained.settings, **changes)
    upkeep.set_policies(trained.model, trained.settings)


def _summary(job: Job, progress: Progress, result: dict[str, Any], reporter: Reporter) -> dict[str, Any]:
    model, rows = progress.trained.model, result["rows"]
    if job.valid:
        measured = scoring.evaluate(model, job.valid, job.dialect, reporter).metrics
        result |= {"measured_on": "the validation rows", **measured, "rows": rows}
    if job.dialect.skip_bad_rows:
        result["skipped"] = job.files.skipped
    if any(table.admission or table.eviction for table in model.tables.values()):
        result["keys"] = sum(map(len, model.tables.values()))
    return {"rows": rows, "epochs": progress.epoch, **result}


def _validation_rows(schema: Schema, job: Job, *, keep: bool) -> list[Batch]:
    """The first rows, to tune on. All are read now, so that a bad one does not waste a whole run."""
    kept: list[Batch] = []
    if job.valid:
        schema, files = scoring.open_labelled(schema, job.valid, job.dialect)
        for each in (each for each in files.inputs if each.is_pipe):
            raise DataError(
                f"--valid is read twice, and {each.name} can be read only once. Save it to a file."
            )
        rows = 0
        for batch in read_batches(schema, files, Reporter()):
            kept += [batch] * (keep and is_small(rows, schema))
            rows += len(batch)
        if not rows:
            raise scoring.no_rows(files)
    return kept


def _together(schema: Schema, rows: list[Batch], valid: list[Batch]) -> Split | None:
    """Training and validation rows as blocks that number their keys alike."""
    if not valid:
        return None
    both, count = make_block(schema, rows + valid), sum(map(len, rows))
    return both.take(np.arange(count)), both.take(np.arange(count, len(both)))


def _require_both_classes(trained: Trained, files: Files, rate: float, *, is_new: bool) -> None:
    schema = trained.model.schema
    if is_new and schema.classes and rate in (0, 1):
        only = (schema.classes.positive if rate else schema.classes.negative)[0]
        raise DataError(
            f"{files.name}, column {schema.label!r}: every label is {only!r}, and a model needs both classes."
        )
