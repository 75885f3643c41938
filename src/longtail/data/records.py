"""Rows of named Python values, as JSON gives them, to columns."""

import base64
import contextlib
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from longtail._arrow import to_arrow
from longtail.data.keys import BadValue
from longtail.data.names import Names, folded
from longtail.data.numbers import NUMBER_TEXT
from longtail.data.source import KEPT, LIST, NUMBER, SPARSE, Expected, Source

_DEEPEST = 32
_SEQUENCES = (list, tuple, np.ndarray)
_PLAIN = {str, bytes, type(None)}
_TEXTS, _PAIRS = pa.list_(pa.binary()), pa.map_(pa.binary(), pa.float64())


class Fields:
    """The names that some files have shown so far, where each row names its own."""

    def __init__(self) -> None:
        self.types: dict[str, Any] = {}  # Each one's latest type, in the terms of its format.
        self.nested: dict[str, str] = {}
        self.is_settled = False


class Records(Source):
    """A format whose rows may bring new names at any point."""

    def __init__(self, name: str, expected: Expected, fields: Fields) -> None:
        self.name, self._expected, self._fields = name, expected, fields
        self.nested = fields.nested
        self.list_names()

    def list_names(self) -> None:
        self.names = Names(list(self._fields.types), self.name)

    def survey(self) -> Iterator[int]:
        """Read on and note the fields, and say how many bytes each step took."""
        raise NotImplementedError

    def kind_of(self, name: str) -> str:
        return self._expected.kind_of(name) or self.nested.get(name, "")

    def note_lists(self, name: str) -> None:
        """Where the model has single values, the rows that hold lists are the bad ones."""
        if not self._fields.is_settled and (self._expected.is_new or not self._expected.kind_of(name)):
            self._fields.nested[name] = LIST

    def check_new(self, name: str, row: int) -> None:
        if self._fields.is_settled and self._expected.is_new:
            cause = "it first appears here, after the rows that gave the columns"
            advice = f"Declare it with --categorical, --numeric or --list, or pass --ignore {name}"
            raise BadValue(name, row, f"{cause}. {advice}")


def flattened(rows: list[dict[str, Any]], kind_of: Callable[[str], str]) -> list[dict[str, Any]]:
    """A record's fields become columns, as in ``user.age``."""

    def items(record: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
        for name, value in record.items():
            if (
                type(value) is not dict
                or list(value) == ["b64"]
                or depth > _DEEPEST
                or kind_of(prefix + name) == SPARSE
            ):
                yield prefix + name, value
            else:
                yield from items(value, f"{prefix}{name}.", depth + 1) if value else [(prefix + name, None)]

    return [dict(items(row, "", 1)) if dict in map(type, row.values()) else row for row in rows]


def records_above(name: str) -> Iterator[str]:
    """``a`` and ``a.b`` for ``a.b.c``. Where one of them is null, that field is missing."""
    return (name[:end] for end, letter in enumerate(name) if letter == ".")


def respelled(rows: list[dict[str, Any]], names: Iterable[str]) -> list[dict[str, Any]]:
    """Rows whose keys are spelled as ``names`` are, where they differ only in case or spaces."""
    known = {folded(name): name for name in names}
    others = set().union(*rows).difference(names)
    changes = {key: known[folded(key)] for key in others if folded(key) in known}
    if not changes:
        return rows
    return [{key if changes.get(key, key) in row else changes[key]: row[key] for key in row} for row in rows]


def columns_of(
    columns: Mapping[str, Sequence[Any]], kinds: Mapping[str, str]
) -> tuple[pa.Table, list[BadValue]]:
    """``column_of`` for each. Single values are converted together, which matters if the rows are few."""
    faults: list[BadValue] = []
    arrays, texts = {}, [name for name in columns if kinds[name] not in (LIST, SPARSE, KEPT, NUMBER)]
    if texts:
        together, rows = list(itertools.chain(*(columns[name] for name in texts))), len(columns[texts[0]])
        flat = column_of("", together, "", faults)
        arrays = {} if faults else {name: flat.slice(i * rows, rows) for i, name in enumerate(texts)}
        faults.clear()
    found = [
        arrays[name] if name in arrays else column_of(name, own, kinds[name], faults)
        for name, own in columns.items()
    ]
    return pa.Table.from_arrays(found, list(columns)), faults


def column_of(name: str, values: Sequence[Any], kind: str, faults: list[BadValue]) -> pa.Array:
    """Single values become the text that a CSV file would hold. Unfit ones are added to ``faults``."""
    types = set(map(type, values))
    if kind == KEPT:
        return _as_written(values, types - {type(None)})
    convert, form = _text, pa.binary()
    if kind in (LIST, SPARSE) and not types <= _PLAIN:
        convert, form = (_texts, _TEXTS) if kind == LIST else (_pairs, _PAIRS)
    try:
        if types <= _PLAIN:
            return pa.array(values, form)
        if kind == NUMBER and types <= {int, float, type(None)}:
            return to_arrow(np.array(values, np.float64))
        if convert is _text and types <= {str, int, float, bool, type(None)}:
            return pa.array([None if each is None else str(each) for each in values], form)
        return pa.array(list(map(convert, values)), form)
    except (ValueError, TypeError, OverflowError):
        return _sifted(name, values, convert, form, faults)


def _as_written(values: Sequence[Any], types: set[type]) -> pa.Array:
    """Values of one plain type keep it, and others are kept as JSON."""
    if len(types) <= 1 and types <= {str, int, float, bool}:
        for kind in (None, pa.uint64()):
            with contextlib.suppress(pa.ArrowException, OverflowError, UnicodeError):
                return pa.array(values, kind)
    return pa.array([None if each is None else json.dumps(each) for each in values], pa.json_())


def _sifted(name: str, values: Sequence[Any], convert: Any, form: Any, faults: list[BadValue]) -> pa.Array:
    converted, causes = [], {}
    for row, value in enumerate(values):
        try:
            pa.scalar(own := convert(value), form)
            converted.append(own)
        except (ValueError, TypeError, OverflowError) as error:
            converted.append(None)
            causes[row] = "the text is not valid Unicode" if isinstance(error, UnicodeError) else str(error)
    if causes:
        faults.append(BadValue(name, np.array(list(causes)), next(iter(causes.values()))))
    return pa.array(converted, form)


def _text(value: Any) -> Any:
    if isinstance(value, _SEQUENCES):  # TensorFlow's clients send [5] for 5.
        if len(value) > 1 or (len(value) and isinstance(value[0], _SEQUENCES)):
            raise ValueError("it holds a list, where a single value is needed")
        return _text(value[0]) if len(value) else None
    if isinstance(value, dict):
        if list(value) != ["b64"]:
            raise ValueError("it holds an object, where a single value is needed")
        return base64.b64decode(value["b64"], validate=True)
    return value if type(value) in _PLAIN else str(value)


def _texts(value: Any) -> Any:
    if not isinstance(value, _SEQUENCES):
        if isinstance(value, str) and value:
            raise ValueError(f"expected a list, as in other rows, but found {value[:40]!r}")
        value = [value]
    for each in value:
        if isinstance(each, _SEQUENCES) or (isinstance(each, float) and each % 1 > 0):
            raise ValueError(f"a list holds {str(each)[:40]}, and only lists of ids can be read")
    return list(map(_text, value))


def _pairs(value: Any) -> Any:
    if not isinstance(value, dict):
        return [(each, 1.0) for each in _texts(value) if each]
    for name, number in value.items():
        if isinstance(number, (*_SEQUENCES, dict)) or (
            isinstance(number, str) and not NUMBER_TEXT.match(number)
        ):
            raise ValueError(f"the value of {str(name)[:40]!r} is not a number")
    return [(_text(name), math.nan if number is None else float(number)) for name, number in value.items()]
