"""From the user's settings and the first rows to a schema, and whether new settings fit an old one."""

import numpy as np
import pyarrow as pa

from longtail.data.files import Files
from longtail.data.inference import infer_column, infer_times, measure_lists, sample_column
from longtail.data.labels import Classes
from longtail.data.names import Names, folded
from longtail.data.schema import ID, LIST, NUMBER, SPARSE, TIME, TIME_PARTS, Column, Schema
from longtail.data.source import HELD, Dialect, Expected, Source
from longtail.data.sparse import measure_sparse, read_sparse
from longtail.errors import DataError, LongtailError
from longtail.training.settings import DIM, HIDDEN, HISTORY_LENGTH, Settings, flag

_KINDS = {"categorical": ID, "numeric": NUMBER, "time": TIME, "sparse": SPARSE}


def expected(settings: Settings, dialect: Dialect) -> Expected:
    """What the settings say of a new model's files."""
    named = [settings.weight, *(settings.ignore or ()), *(item for _, item in settings.history or ())]
    kinds = {name: "" for name in named if name}
    kinds |= {name: kind for role, kind in _KINDS.items() for name in getattr(settings, role) or ()}
    kinds |= {name: LIST for name, _ in [*(settings.lists or ()), *(settings.history or ())]}
    return Expected(settings.label, dialect=dialect, kinds={folded(name): kinds[name] for name in kinds})


def outline(settings: Settings, files: Files) -> Schema:
    """The schema as far as names settle it. A column that the user did not declare has no kind yet."""
    source, names = files.first, files.first.names
    default = "label" if source.has_header else "c0"
    if settings.label is None and names.find(default) is None:
        raise DataError(
            f"{source.name}: no column is named 'label', so pass --label; or, if a title stands above the "
            f"header, --skip-lines. Its columns are {names}."
        )
    label = names.spelled(settings.label or default, "for --label")
    roles = {label: "label"}
    for role in ("weight", "ignore", *_KINDS):
        for name in _named(names, settings, role):
            if roles.setdefault(name, role) != role:
                raise LongtailError(f"Column {name!r} cannot be both {flag(roles[name])} and {flag(role)}.")
    roles = {name: role for name, role in ((source.weight, "weight"), (source.tag, "ignore")) if name} | roles
    weight = next((name for name, role in roles.items() if role == "weight"), None)
    crosses = _crosses(names, settings)
    for name in (name for crossed in crosses for name in crossed):
        if names.find(name) is None:
            name = name.rpartition(":")[0]
            roles.setdefault(name, "time")
        if roles.get(name) not in (None, *_KINDS):
            raise LongtailError(f"Column {name!r} cannot be both {flag(roles[name])} and in a --cross.")
    # A column with no name is a row index or follows a trailing separator.
    features = [name for name in names.all if name and roles.get(name) in (None, *_KINDS)]
    columns = [Column(name, _KINDS.get(roles.get(name, ""), "")) for name in features]
    columns.sort(key=lambda column: folded(column.name))  # So that their order cannot change the model.
    if not columns:
        raise DataError(f"{source.name}: there is no column to learn from, beside the label {label!r}.")
    classes = None if settings.task == "regression" else Classes()
    schema = Schema(
        names.all, source.has_header, label, classes, weight, columns, crosses, decimal=source.decimal
    )
    _mark_lists(schema, settings, source)
    return schema


def _mark_lists(schema: Schema, settings: Settings, source: Source) -> None:
    names, columns = Names(schema.names, "The input"), {column.name: column for column in schema.columns}
    histories = _histories(names, settings)
    kinds = {name: kind for name, kind in source.nested.items() if name in columns}
    kinds |= dict.fromkeys(
        [*(names.spelled(name, "for --list") for name, _ in settings.lists or ()), *histories], LIST
    )
    for name, kind in (kinds | {column.name: SPARSE for column in schema.of_kind(SPARSE)}).items():
        if (
            name not in columns
            or columns[name].kind in (NUMBER, TIME)
            or any(name in each for each in schema.crosses)
        ):
            raise LongtailError(
                f"Column {name!r} holds {HELD[kind]}, so it cannot be the label, the weight, ignored, "
                "--numeric, --time or in a --cross."
            )
        columns[name].kind = kind
    for name, item in histories.items():
        if item not in columns or columns[item].kind not in ("", ID):
            raise LongtailError(f"--history {name}:{item} needs {item!r} to be a feature with one id a row.")
        columns[item].kind = ID
        columns[name].item, columns[name].longest = item, settings.history_length or HISTORY_LENGTH
    add_spellings(schema, settings)


def add_spellings(schema: Schema, settings: Settings) -> None:
    """How lists, dates and classes are written is a matter of the file, and no part of the model."""
    _add_classes(schema, settings.positive, settings.negative)
    for time in (column.time for column in schema.columns if column.time):
        time.order = settings.dates or time.order
    names, columns = Names(schema.names, "The model"), {each.name: each for each in schema.of_kind(LIST)}
    for name, separator in settings.lists or ():
        if (column := columns.get(names.spelled(name, "for --list"))) is None:
            raise LongtailError(f"--list names {name!r}, which the saved model does not read as a list.")
        column.separator = separator


def complete(schema: Schema, sample: list[pa.Table], rows: int, settings: Settings) -> None:
    """Infer the rest of an outline from its first ``rows`` rows."""

    def inferred(column: Column) -> list[Column]:
        if column.kind == LIST:
            return [measure_lists(column, sample, rows)]
        if column.kind == SPARSE:
            return [
                measure_sparse(column, [read_sparse(column.name, each[column.name]) for each in sample], rows)
            ]
        values = sample_column(sample, column.name, rows)
        may_be_time = column.kind in ("", TIME)
        times = infer_times(column.name, values, column.kind == TIME, settings.dates) if may_be_time else []
        for name in (part.name for part in times[1:] if part.name in schema.names):
            raise LongtailError(f"Column {name!r} has the name of a part of {column.name!r}. Rename it.")
        return times or [infer_column(column.name, values, column.kind or None)]

    schema.columns = [each for column in schema.columns for each in inferred(column)]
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


def _add_classes(schema: Schema, positive: list[str] | None, negative: list[str] | None) -> None:
    if schema.classes:
        schema.classes.extend(positive or [], negative or [])
    elif positive or negative:
        raise LongtailError("--positive and --negative name classes, which --task regression does not have.")


def check_unchanged(given: Settings, saved: Settings, schema: Schema) -> None:
    """Refuse settings that would change the structure of a model that is being resumed."""
    names = Names(schema.names, "The saved model")
    kinds = schema.kinds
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
    for role, kind in _KINDS.items():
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

    def spelled(name: str) -> str:
        column, _, part = name.rpartition(":")
        if names.find(name) is None and column and folded(part) in TIME_PARTS:
            return f"{names.spelled(column, 'for --cross')}:{folded(part)}"
        return names.spelled(name, "for --cross")

    return sorted(map(list, {tuple(sorted(map(spelled, each))) for each in settings.cross or ()}))


def _histories(names: Names, settings: Settings) -> dict[str, str]:
    """Each history's item column."""
    found: dict[str, str] = {}
    for pair in settings.history or ():
        history, item = (names.spelled(name, "for --history") for name in pair)
        if found.setdefault(history, item) != item:
            raise LongtailError(f"--history names {history!r} twice, with different items.")
    return found
