"""The body of a predict request, in TensorFlow Serving's row or column format, as a table."""

import json
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from longtail.data.files import MOST_COLUMNS
from longtail.data.keys import BadValue
from longtail.data.names import folded
from longtail.data.records import columns_of, flattened, records_above, respelled
from longtail.data.schema import BOTH, ID, LIST, NUMBER, SPARSE, TIME, Schema

MOST_VALUES = 4_000_000  # Rows times the model's columns.
SIGNATURE = "serving_default"
_EXAMPLES = {
    ID: "a",
    BOTH: 1,
    NUMBER: 0.5,
    TIME: "2030-01-31T12:00:00Z",
    LIST: ["a", "b"],
    SPARSE: {"a": 0.5},
}


class Refusal(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Query(NamedTuple):
    form: str  # "instances" or "inputs"
    content: Any

    def place(self, fault: BadValue) -> str:
        row, field = int(fault.rows[0]), fault.column
        return (
            f"instances[{row}], field {field!r}" if self.form == "instances" else f"inputs[{field!r}][{row}]"
        )


def example_row(schema: Schema) -> dict[str, Any]:
    return {name: _EXAMPLES[kind] for name, kind in schema.kinds.items()}


def parse(body: bytes) -> Query:
    try:
        # Unlike faster parsers, this takes the NaN that the protocol allows. Ids are keyed from their text.
        request = json.loads(body, parse_int=str)
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise Refusal(400, f"The body is not valid JSON: {cause}.") from None
    forms = [form for form in ("instances", "inputs") if isinstance(request, dict) and form in request]
    if len(forms) != 1:
        raise Refusal(400, "The body must be an object with either 'instances' or 'inputs'.")
    if request.get("signature_name") not in (None, "", SIGNATURE):
        raise Refusal(400, f"The only 'signature_name' is {SIGNATURE!r}.")
    return Query(forms[0], request[forms[0]])


def table_of(query: Query, schema: Schema, most_rows: int) -> pa.Table:
    """A field that some rows lack is missing in those. One that all lack is an error."""
    kinds, (form, content) = schema.kinds, query
    if form == "inputs" and isinstance(content, dict):
        found = _by_column(content, kinds)
    else:
        if not isinstance(content, list):
            raise Refusal(
                400, f"{form!r} must be {'a list of rows' if form == 'instances' else 'an object'}."
            )
        _check_rows(len(content), len(kinds), most_rows)
        found = _by_row(query, kinds)
    if absent := [name for name in kinds if name not in found and not schema.may_lack(name)]:
        more = f", nor {len(absent) - 1} more" * (len(absent) > 1)
        raise Refusal(400, f"{form!r} has no field {absent[0]!r}{more}. For a missing value, send null.")
    first, rows = next(iter(found)), len(next(iter(found.values())))
    for name in (name for name, values in found.items() if len(values) != rows):
        raise Refusal(
            400, f"inputs[{name!r}] has {len(found[name])} values, and inputs[{first!r}] has {rows}."
        )
    _check_rows(rows, len(kinds), most_rows)
    table, faults = columns_of({name: found.get(name) or [None] * rows for name in kinds}, kinds)
    for fault in faults:
        raise fault
    return table


def _by_column(inputs: dict[str, Any], kinds: dict[str, str]) -> Mapping[str, Sequence[Any]]:
    (inputs,) = respelled(flattened([inputs], lambda name: ""), kinds)
    found = {name: inputs[name] for name in kinds if name in inputs}
    for name in (name for name, values in found.items() if not isinstance(values, list)):
        raise Refusal(400, f"inputs[{name!r}] must be a list, with a value for each row.")
    return found


def _by_row(query: Query, kinds: dict[str, str]) -> Mapping[str, Sequence[Any]]:
    rows, (first, *others) = query.content, kinds
    is_named = bool(others) or (isinstance(rows[0], dict) and folded(first) in map(folded, rows[0]))
    if not is_named and (
        kinds[first] == SPARSE or not isinstance(rows[0], dict)
    ):  # A sole input needs no name.
        return {first: rows}
    for number in (number for number, row in enumerate(rows) if not isinstance(row, dict)):
        raise Refusal(400, f"{query.form}[{number}] must be an object, with a field for each column.")
    try:
        values = map(operator.itemgetter(first, *kinds), rows)  # With two names or more, it gives tuples.
        return dict(zip([first, *kinds], zip(*values, strict=True), strict=True))
    except KeyError:
        rows = respelled(flattened(rows, lambda name: kinds.get(name, "")), kinds)
    present = set().union(*rows)
    if len(present) > 10 * MOST_COLUMNS:
        raise Refusal(413, f"The rows have {len(present):,} fields, and the limit is {10 * MOST_COLUMNS:,}.")
    return {
        name: [row.get(name) for row in rows] for name in kinds if name in present or _is_in_null(name, rows)
    }


def _is_in_null(name: str, rows: list[dict[str, Any]]) -> bool:
    return any(row.get(above, ...) is None for above in records_above(name) for row in rows)


def _check_rows(rows: int, columns: int, most_rows: int) -> None:
    if not rows:
        raise Refusal(400, "The request has no rows.")
    if rows > most_rows:
        raise Refusal(413, f"The request has {rows:,} rows, and the limit is {most_rows:,} (--max-rows).")
    if rows * columns > MOST_VALUES:
        raise Refusal(413, f"The request has {rows * columns:,} values, and the limit is {MOST_VALUES:,}.")
