"""From the user's settings and the first rows to a schema, and whether new settings fit an old one."""

import numpy as np
import pyarrow as pa

from longtail.data.files import Files
from longtail.data.inference import infer_column, measure_lists, sample_column
from longtail.data.labels import Classes
from longtail.data.names import Names, folded
from longtail.data.schema import ID, LIST, NUMBER, Column, Schema
from longtail.errors import DataError, LongtailError
from longtail.training.settings import DIM, HIDDEN, HISTORY_LENGTH, Settings, flag


def outline(settings: Settings, files: Files) -> Schema:
    """The schema as far as names settle it. A column that the user did not declare has no kind yet."""
    names = files.first.names
    default = "label" if files.first.has_header else "c0"
    if settings.label is None and names.find(default) is None:
        raise DataError(
            f"{files.first.path}: no column is named 'label', so pass --label, or delete any title above "
            f"the header. Its columns are {names}."
        )
    label = names.spelled(settings.label or default, "for --label")
    weight = names.spelled(settings.weight, "for --weight") if settings.weight else None
    roles = {label: "label"}
    for role in ("weight", "ignore", "categorical", "numeric"):
        for name in _named(names, settings, role):
            if roles.setdefault(name, role) != role:
                raise LongtailError(f"Column {name!r} cannot be both {flag(roles[name])} and {flag(role)}.")
    kinds = {None: "", "categorical": ID, "numeric": NUMBER}
    # A column with no name is a row index or follows a trailing separator.
    columns = [
        Column(name, kinds[roles.get(name)]) for name in names.all if name and roles.get(name) in kinds
    ]
    columns.sort(key=lambda column: folded(column.name))  # So that their order cannot change the model.
    if not columns:
        raise DataError(f"{files.first.path}: there is no column to learn from, beside the label {label!r}.")
    crosses = _crosses(names, settings)
    for name in (name for crossed in crosses for name in crossed if roles.get(name) not in kinds):
        raise LongtailError(f"Column {name!r} cannot be both {flag(roles[name])} and in a --cross.")
    classes = None if settings.task == "regression" else Classes()
    schema = Schema(names.all, files.first.has_header, label, classes, weight, columns, crosses)
    add_classes(schema, settings.positive, settings.negative)
    _mark_lists(schema, settings, files.first.lists)
    return schema


def _mark_lists(schema: Schema, settings: Settings, stored_as_lists: frozenset[str]) -> None:
    names, columns = Names(schema.names, "The input"), {column.name: column for column in schema.columns}
    histories = _histories(names, settings)
    joined = [names.spelled(name, "for --list") for name, _ in settings.lists or ()]
    for name in [*joined, *histories, *sorted(stored_as_lists & set(columns))]:
        if (
            name not in columns
            or columns[name].kind == NUMBER
            or any(name in each for each in schema.crosses)
        ):
            raise LongtailError(
                f"Column {name!r} holds lists of ids, so it cannot be the label, the weight, ignored, "
                "--numeric or in a --cross."
            )
        columns[name].kind = LIST
    for name, item in histories.items():
        if item not in columns or columns[item].kind in (LIST, NUMBER):
            raise LongtailError(f"--history {name}:{item} needs {item!r} to be a feature with one id a row.")
        columns[item].kind = ID
        columns[name].item, columns[name].longest = item, settings.history_length or HISTORY_LENGTH
    add_separators(schema, settings.lists)


def add_separators(schema: Schema, lists: list[list[str]] | None) -> None:
    """What joins a list is a matter of the file, and no part of the model."""
    names, columns = Names(schema.names, "The model"), {each.name: each for each in schema.of_kind(LIST)}
    for name, separator in lists or ():
        if (column := columns.get(names.spelled(name, "for --list"))) is None:
            raise LongtailError(f"--list names {name!r}, which the saved model does not read as a list.")
        column.separator = separator


def complete(schema: Schema, sample: list[pa.Table], rows: int) -> None:
    """Infer the rest of an outline from its first ``rows`` rows."""
    schema.columns = [
        measure_lists(column, sample, rows)
        if column.kind == LIST
        else infer_column(column.name, sample_column(sample, column.name, rows), column.kind or None)
        for column in schema.columns
    ]
    if schema.classes:
        schema.classes.complete(sample_column(sample, schema.label, rows))


def measure_targets(schema: Schema, labels: np.ndarray, weights: np.ndarray) -> None:
    schema.weight_mean = float(weights.mean(dtype=np.float64)) or 1.0
    shares = weights.astype(np.float64) / schema.weight_mean
    if schema.classes:
        schema.label_mean = float(((labels * shares).sum() + 0.5) / (shares.sum() + 1))
    else:
        shares = shares if shares.any() else np.ones(len(shares))
        schema.label_mean = float(np.average(labels, weights=shares))
        schema.label_std = float(np.average((labels - schema.label_mean) ** 2, weights=shares) ** 0.5) or 1.0


def add_classes(schema: Schema, positive: list[str] | None, negative: list[str] | None) -> None:
    if schema.classes:
        schema.classes.extend(positive or [], negative or [])
    elif positive or negative:
        raise LongtailError("--positive and --negative name classes, which --task regression does not have.")


def check_unchanged(given: Settings, saved: Settings, schema: Schema) -> None:
    """Refuse settings that would change the structure of a model that is being resumed."""
    names = Names(schema.names, "The saved model")
    kinds = {column.name: column.kind for column in schema.columns}
    current = {
        "task": saved.task or "binary",
        "optimizer": saved.optimizer_name,
        "label": schema.label,
        "weight": schema.weight or "",
        "dim": saved.dim or DIM,
        "hidden": saved.hidden or HIDDEN,
        "dtype": saved.dtype or "float32",
        "history_length": saved.history_length or HISTORY_LENGTH,
    }
    for name, value in current.items():
        if folded(_typed(getattr(given, name) or value)) != folded(_typed(value)):
            raise _changed(name, _typed(getattr(given, name)), _typed(value))
    histories = schema.histories
    if given.history is not None and _histories(names, given) != histories:
        raise _changed(
            "history", *(" ".join(map(":".join, each)) for each in (given.history, histories.items()))
        )
    ignored = sorted(set(_named(names, saved, "ignore")))
    if given.ignore is not None and sorted(set(_named(names, given, "ignore"))) != ignored:
        raise _changed("ignore", ",".join(given.ignore), ",".join(ignored))
    for role, kind in (("categorical", ID), ("numeric", NUMBER)):
        for name in (name for name in _named(names, given, role) if kinds.get(name) not in (kind, LIST)):
            raise _changed(role, name, f"{name} as {kinds.get(name, 'no feature')}")
    if given.cross is not None and _crosses(names, given) != schema.crosses:
        raise _changed(
            "cross", *(" ".join(map(",".join, crosses)) for crosses in (given.cross, schema.crosses))
        )


def _typed(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _changed(name: str, new: str, old: str) -> LongtailError:
    return LongtailError(
        f"{flag(name)} {new} would change the structure of the saved model, which has {old or 'none'}. "
        "Leave it out to --resume, or start afresh with --overwrite or another --out."
    )


def _named(names: Names, settings: Settings, role: str) -> list[str]:
    value = getattr(settings, role) or []
    return [
        names.spelled(name, f"for {flag(role)}") for name in ([value] if isinstance(value, str) else value)
    ]


def _crosses(names: Names, settings: Settings) -> list[list[str]]:
    """Sorted, for a,b and b,a are one cross."""
    crosses = {
        tuple(sorted(names.spelled(name, "for --cross") for name in each)) for each in settings.cross or ()
    }
    return sorted(map(list, crosses))


def _histories(names: Names, settings: Settings) -> dict[str, str]:
    """Each history's item column."""
    found: dict[str, str] = {}
    for pair in settings.history or ():
        history, item = (names.spelled(name, "for --history") for name in pair)
        if found.setdefault(history, item) != item:
            raise LongtailError(f"--history names {history!r} twice, with different items.")
    return found
