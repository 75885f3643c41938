"""JSON Lines. Arrow parses a chunk whose fields and types are those seen so far, and Python any other."""

import collections
import contextlib
import functools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json as pjson

from longtail.data.inputs import Input
from longtail.data.keys import BadValue
from longtail.data.records import Fields, Records, columns_of, flattened, records_above, respelled
from longtail.data.source import KEPT, LIST, SPARSE, Chunk, Expected, Job
from longtail.data.text import Lines, jobs_for
from longtail.kernels.lines import lines_starting_with

_KEPT_TYPES = [pa.string(), pa.int64(), pa.uint64(), pa.bool_()]


class JsonLines(Records):
    first_line = 1

    def __init__(self, source: Input, expected: Expected, fields: Fields) -> None:
        super().__init__(source.name, expected, fields)
        self._input = source

    def survey(self) -> Iterator[int]:
        def note_fields(lines: Lines) -> Chunk:
            sizes.append(len(lines.text))
            return self._chunk({}, lines)

        sizes: list[int] = []
        for job in jobs_for(self._input, note_fields, to_the_end=False):
            chunk = job()
            if chunk.faults and not self._fields.types:
                raise chunk.faults[0]
            yield sizes.pop()

    def chunks(self, columns: dict[str, int]) -> Iterator[Job]:
        stored = {name: self.names.all[position] for name, position in columns.items()}
        return jobs_for(self._input, functools.partial(self._chunk, stored))

    def _chunk(self, stored: dict[str, str], lines: Lines) -> Chunk:
        # Arrow would turn a whole number among fractions into one of them.
        is_exact = all(
            self._fields.types.get(own) in _KEPT_TYPES for name, own in stored.items() if name[0] == KEPT
        )
        if is_exact and (table := self._parse_fast(lines)) is not None:
            table = table.select(list(stored.values())).rename_columns(list(stored))
            return Chunk(table, lines.share, lines.number)
        rows, numbers, faults = _objects(lines.text.tobytes())
        names = list(self._fields.types)
        flat = flattened(rows, self.kind_of)
        is_flat, rows = all(a is b for a, b in zip(rows, flat, strict=True)), respelled(flat, names)
        try:
            self._note_fields(rows, is_flat)
        except BadValue as error:
            faults.append(error)
        columns = {name: [row.get(own) for row in rows] for name, own in stored.items()}
        kinds = {name: KEPT if name[0] == KEPT else self.kind_of(own) for name, own in stored.items()}
        table, unfit = columns_of(columns or {"": [None] * len(rows)}, kinds or {"": ""})
        return Chunk(table, lines.share, lines.number, lambda: numbers, faults + unfit)

    def _parse_fast(self, lines: Lines) -> pa.Table | None:
        types = dict(self._fields.types)
        if not types or None in types.values() or lines_starting_with(lines.text, ord("{")) != lines.number:
            return None
        reading = pjson.ReadOptions(use_threads=False, block_size=len(lines.text) + 1)
        parsing = pjson.ParseOptions(pa.schema(types), unexpected_field_behavior="error")
        with contextlib.suppress(pa.ArrowException):
            table = pjson.read_json(pa.BufferReader(lines.text), reading, parsing)
            return table if len(table) == lines.number else None
        return None

    def _note_fields(self, rows: list[dict[str, Any]], is_flat: bool) -> None:
        types, values = self._fields.types, collections.defaultdict(list)
        for row in rows:
            for name, value in row.items():
                values[name].append(value)
        known = [*types, *values, *self._expected.columns]
        records = {above for name in known for above in records_above(name)}
        for name, own in values.items():
            if name in records and not any(each is not None for each in own):
                types |= {each: None for each in known if each.startswith(f"{name}.") and each not in records}
                continue
            if name not in types:
                self.check_new(name, next(i for i, row in enumerate(rows) if name in row))
            if list in map(type, own):
                self.note_lists(name)
            found = self._type_of(name, own) if is_flat or set(map(type, own)) == {type(None)} else None
            types[name] = types.get(name, found) if found == pa.null() else found
        for name in () if self._fields.is_settled else records:
            if types.get(name) == pa.null():
                del types[name]

    def _type_of(self, name: str, values: list[Any]) -> pa.DataType | None:
        """One that Arrow reads as ``column_of`` would, or None."""
        for given in (None, pa.uint64()):
            with contextlib.suppress(pa.ArrowException, OverflowError, UnicodeError):
                kind = pa.array(values, given).type
                if not pa.types.is_nested(kind):
                    return kind
                is_list = pa.types.is_list(kind) and not pa.types.is_nested(kind.value_type)
                return kind if is_list and self.kind_of(name) in (LIST, SPARSE) else None
        return None


def _objects(text: bytes) -> tuple[list[dict[str, Any]], list[int], list[BadValue]]:
    """Each row, which is empty if it is bad; its line; and what was bad."""
    rows: list[dict[str, Any]] = []
    numbers, causes = [], {}
    for number, line in enumerate(text.splitlines()):
        if not line.strip():
            continue
        try:
            row, cause = json.loads(line.decode()), "it is not an object"
        except (ValueError, RecursionError) as error:
            row, cause = None, getattr(error, "msg", "it is too long or too deep")
        if type(row) is not dict:
            row, causes[len(rows)] = {}, cause
        rows.append(row)
        numbers.append(number)
    if not causes:
        return rows, numbers, []
    cause = f"expected one JSON object a line ({next(iter(causes.values()))})"
    return rows, numbers, [BadValue(None, np.array(list(causes)), cause)]
