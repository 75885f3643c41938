"""One run of ``longtail train``: what it starts from, how it goes through the data, and what it publishes."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from longtail import checkpoint
from longtail.checkpoint import folder as folders
from longtail.data.batches import Batch
from longtail.data.files import Files
from longtail.data.listing import fingerprint
from longtail.data.names import Names
from longtail.data.schema import Schema
from longtail.data.source import Dialect, Expected
from longtail.errors import DataError, LongtailError
from longtail.models.features import make_block
from longtail.table.budget import Budget
from longtail.training import loops, scoring, structure, upkeep
from longtail.training.building import new_model, set_rates
from longtail.training.intake import Intake, is_small
from longtail.training.metrics import Tally
from longtail.training.ordering import LabelOrder
from longtail.training.progress import Keeper, Progress, unfinished_input
from longtail.training.reading import read_batches
from longtail.training.reporter import Reporter
from longtail.training.settings import CHANGEABLE, Settings
from longtail.training.strongest import note_spellings
from longtail.training.trained import UNFINISHED, Trained
from longtail.training.tuning import Split, prepare_stream, tune


class Request(NamedTuple):
    paths: Sequence[Path]
    out: Path
    settings: Settings
    valid: Sequence[Path] = ()
    resume: bool = False
    overwrite: bool = False
    save_every: float = 60.0
    dialect: Dialect = Dialect()
    publish_every: float | None = None
    budget: Budget | None = None
    embeddings: Sequence[Sequence[str]] = ()  # Pairs of a column and a saved table.


def train(request: Request, reporter: Reporter) -> dict[str, Any]:
    """Train, publish the model in ``request.out``, and return its metrics."""
    out, started = request.out, time.monotonic()
    if out.exists() and not out.is_dir():
        raise LongtailError(f"{out} is a file, and --out must name a folder.")
    if math.isnan(request.save_every + (request.publish_every or 0)):
        raise LongtailError("--save-every and --publish-every take a number of seconds, got nan.")
    with contextlib.ExitStack() as stack:
        if not out.exists():
            stack.callback(folders.tidy, out)
        stack.enter_context(folders.writing(out, wait=False))
        result = _train(request, reporter, stack)
    return result | {"seconds": round(time.monotonic() - started, 2)}


def _train(request: Request, reporter: Reporter, stack: contextlib.ExitStack) -> dict[str, Any]:
    trained, progress, files = _starting_point(request, reporter)
    settings = trained.settings if trained else request.settings
    schema = trained.model.schema if trained else structure.outline(settings, files)
    may_shuffle = progress.plan is not None if progress else settings.epochs != 1
    data = stack.enter_context(contextlib.closing(Intake(files, schema, may_shuffle)))
    batches = data.start(reporter, infer=trained is None)
    trained = trained or Trained(new_model(schema, settings, request.budget), settings)
    reporter.schema(schema)
    upkeep.check_policies(trained.model, settings, request.budget, reporter, data.is_small)
    model, valid = trained.model, _validation_rows(schema, request, keep=data.is_small)
    if progress is None:
        order = LabelOrder(schema.classes is not None, schema.label_mean if model.step else None)
        progress = Progress(trained, folders.version_of(request.out), Tally(model), order)

    keeper = Keeper(request.out, files.paths, request.save_every, request.publish_every)
    given_rows = upkeep.first_embeddings(model, () if model.step else request.embeddings, request.budget)
    if data.is_small:
        rows = list(batches)
        block = make_block(schema, rows)
        _require_both_classes(trained, files, float(block.labels.mean()), is_new=not model.step)
        upkeep.assign_all(given_rows)
        plan = progress.plan = progress.plan or tune(
            model, block, _together(schema, rows, valid), settings, reporter
        )
        upkeep.assign_all(given_rows)  # Again, as FTRL's slots must fit the rates.
        stack.enter_context(keeper.catching_signals())
        loops.fit_in_memory(progress, plan, block, keeper, reporter)
        held_out = "held-out rows" if plan.held_out else "each row before it was learned"
        if any(table.eviction for table in model.tables.values()):
            held_out += ", before eviction (--valid measures after it)"
        result = {"measured_on": held_out, **(plan.held_out or progress.tally.metrics()), "rows": len(block)}
    else:
        if not model.step:
            prepare_stream(model, make_block(schema, data.first_rows), settings)
        upkeep.assign_all(given_rows)
        given_rows.clear()
        stack.enter_context(keeper.catching_signals())
        loops.stream(progress, files, batches, keeper, reporter)
        order = progress.order
        _require_both_classes(trained, files, order.positives / order.rows, is_new=order.known_rate is None)
        result = {"measured_on": "each row before it was learned", **progress.tally.metrics()}
    if not progress.tally.weight:
        raise DataError(
            f"{files.name}, column {schema.weight!r}: every weight is 0, so nothing can be learned."
        )
    upkeep.evict(model)
    if request.valid:
        measured = scoring.evaluate(model, request.valid, request.dialect, reporter)
        result |= {"measured_on": "the validation rows", **measured, "rows": result["rows"]}

    if any(table.admission or table.eviction for table in model.tables.values()):
        result["keys"] = sum(map(len, model.tables.values()))
    trained.last_run = result = {"rows": result["rows"], "epochs": progress.epoch, **result}
    note_spellings(trained, data.sample, data.sample_rows)
    checkpoint.save(trained.to_state(), request.out, incremental=request.publish_every is not None)
    folders.delete(request.out / UNFINISHED)
    return result | ({"positive": ", ".join(schema.classes.positive)} if schema.classes else {})


def _starting_point(request: Request, reporter: Reporter) -> tuple[Trained | None, Progress | None, Files]:
    """The model to go on from, if any; how far it has come through this input, if at all; and the input."""
    out, given = request.out, request.settings
    if not request.resume:
        if not request.overwrite and (folders.is_published(out) or folders.is_published(out / UNFINISHED)):
            held = "a model" if folders.is_published(out) else "an unfinished run"
            raise LongtailError(
                f"{out} already holds {held}. Pass --resume to go on from it, or --overwrite to replace it."
            )
        given.check_model()
        given.policies()
        return None, None, Files(request.paths, Expected(given.label, dialect=request.dialect))
    unfinished, progress = unfinished_input(out), None
    is_same_input = unfinished is not None and unfinished == fingerprint(request.paths)
    if request.overwrite and not is_same_input:  # An interrupted --overwrite may be run again with --resume.
        raise LongtailError(
            "--resume goes on from the saved model and --overwrite discards it. Pass only one."
        )
    if unfinished is None and not folders.is_published(out):
        raise LongtailError(f"{out} holds no model to resume. Leave out --resume to start one.")
    if is_same_input:
        progress = Progress.load(out, given.model, request.budget)
        trained = progress.trained
        reporter.note(f"Resuming the unfinished run after {progress.row} rows of epoch {progress.epoch + 1}.")
    elif folders.is_published(out):
        if checkpoint.is_export(folders.read_manifest(out)):
            raise LongtailError(
                f"{out} holds an export, which cannot learn. Resume the model that it came from."
            )
        trained = Trained.load(out, given.model, request.budget)
        if unfinished:
            reporter.note(
                "The unfinished run was on other input. Starting at the first row, from the published model."
            )
    else:
        trained = Progress.load(out, given.model, request.budget).trained
        reporter.note(
            "The unfinished run was on other input. Starting at the first row, from what it had learned."
        )
    if request.embeddings and not is_same_input:
        raise LongtailError("--embeddings starts a new model, and would undo what the saved one has learned.")
    _change_settings(trained, given)
    if progress and progress.plan:
        progress.plan.follow(given)
    files = Files(request.paths, trained.model.schema.expected(request.dialect))
    known = Names(trained.model.schema.names, out)
    if new := [name for name in files.first.names.all if name and known.find(name) is None]:
        reporter.note(f"The saved model has no use for new columns: {', '.join(new)}.")
    return trained, progress, files


def _change_settings(trained: Trained, given: Settings) -> None:
    structure.check_unchanged(given, trained.settings, trained.model.schema)
    structure.add_classes(trained.model.schema, given.positive, given.negative)
    structure.add_separators(trained.model.schema, given.lists)
    given = dataclasses.replace(given, model=trained.settings.model, history=trained.settings.history)
    given.check_model()
    set_rates(trained.model, given)
    changes = {name: value for name, value in given.given().items() if name in CHANGEABLE}
    trained.settings = dataclasses.replace(trained.settings, **changes)
    upkeep.set_policies(trained.model, trained.settings)


def _validation_rows(schema: Schema, request: Request, *, keep: bool) -> list[Batch]:
    """The first rows, to tune on. All are read now, so that a bad one does not waste a whole run."""
    kept: list[Batch] = []
    if request.valid:
        schema, files = scoring.open_labelled(schema, request.valid, request.dialect)
        rows = 0
        for batch in read_batches(schema, files, Reporter(), labelled=True):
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
