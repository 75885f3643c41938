"""Reading a column as numbers."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from longtail._arrow import to_arrow, to_mask
from longtail.data.keys import BadValue, Keyed, all_shown, as_text, floats, shown, whole
from longtail.kernels import columns
from longtail.kernels.text import TEXT

NUMBER_TEXT = re.compile(r"(?i)^[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)$")
# Missing among numbers. Among ids only the first two are, for there "NA" may be Namibia.
MISSING_TEXT = re.compile(r"(?i)^(nan|null|nat|na|n/a|#n/a|<na>|none|-nan|\?|-|\\N)$")
DRESSED_NUMBER = re.compile(
    r"[-+(\u2212]?[$€£¥]?-? ?(\d{1,3}([,. '\u00a0\u202f]\d{3})+|\d+)([.,]\d+)? ?[$€£¥%]?[-)]?"
    r"|[-+]?\d+([.,]\d+ [^\W\d]{1,3}| (kg|km|cm|mm|ms|min|EUR|USD|GBP))"
)
_NO_ROWS = np.empty(0, np.int64)
_LARGEST = float(np.finfo(np.float32).max)


def read_numbers(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """The column's numbers, NaN where there is none, and the rows that hold other text."""
    array = whole(column)
    if is_numeric(array.type):
        return floats(array).copy(), _NO_ROWS
    numbers, others = numbers_from_keys(Keyed(pa.Table.from_arrays([array], [""])), 1)
    return numbers[0], others.get(0, _NO_ROWS)


def numbers_from_keys(keyed: Keyed, count: int) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """``read_numbers`` for the first ``count`` columns, whose keys already settle the integers.

    Only a column that holds more than integers has an entry for its rows of other text.
    """
    numbers, left, others = np.empty((count, len(keyed.table))), np.empty((count, 2), np.int64), {}
    columns.read_numbers(keyed.batches, keyed.types, keyed.keys, keyed.forms, numbers, left)
    for i in np.flatnonzero(left.any(axis=1)).tolist():
        others[i] = _NO_ROWS
        if left[i, 1] and is_numeric(keyed.table[i].type):
            numbers[i] = floats(whole(keyed.table[i]))
        elif left[i, 1]:
            rows = np.flatnonzero((keyed.forms[i] == TEXT) & np.isnan(numbers[i]))
            numbers[i, rows], is_other = _parse(as_text(whole(keyed.table[i]).take(to_arrow(rows))))
            others[i] = rows[is_other]
    return numbers, others


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def _parse(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    import pyarrow.compute as pc  # Slow to load, and files of integers and ids never get here.

    trimmed = pc.ascii_trim(texts.view(pa.string()), " \t")
    try:
        return floats(trimmed), np.zeros(len(texts), bool)
    except pa.ArrowInvalid:
        is_number = pc.match_substring_regex(trimmed.view(pa.binary()), NUMBER_TEXT.pattern)
        is_missing = pc.match_substring_regex(trimmed.view(pa.binary()), MISSING_TEXT.pattern)
        numbers = np.full(len(texts), np.nan)
        numbers[to_mask(is_number)] = floats(trimmed.filter(is_number))
        return numbers, ~(to_mask(is_number) | to_mask(is_missing))


def check_finite(name: str, column: Any, numbers: np.ndarray, advice: str = "") -> None:
    if _is_too_large(numbers):
        rows = np.flatnonzero(np.abs(numbers) > _LARGEST)
        cause = "not finite" if np.isinf(numbers[rows[0]]) else "too large a number"
        raise BadValue(name, rows, f"{shown(column, rows[0])!r} is {cause}{advice}")


def refuse_dressed_numbers(name: str, column: Any, rows: np.ndarray) -> None:
    """As ids they would lose their size, and 1,234 can be read in two ways. ``rows`` hold no plain number."""
    texts = all_shown(whole(column).take(to_arrow(rows[:64]))) if len(rows) else []
    dressed = [i for i, text in enumerate(texts) if DRESSED_NUMBER.fullmatch(text)]
    if 2 * len(dressed) > len(texts):
        text, rows = texts[dressed[0]], rows[dressed[0] :]
        cause = f"{text!r} looks like a number with separators, a unit or an unusual sign"
        advice = "Name the file's --decimal mark, or write" if re.fullmatch(r"[-\d,.]+", text) else "Write"
        raise BadValue(
            name, rows, f"{cause}. {advice} it as in -1234.5; if it is an id, pass --categorical {name}"
        )


def strict_numbers(name: str, column: Any, advice: str = "") -> np.ndarray:
    """Finite numbers, or NaN for missing values. Anything else is refused."""
    return strict_number_rows(pa.Table.from_arrays([column], [name]), lambda _: advice)[0]


def strict_number_rows(table: pa.Table, advice_for: Callable[[str], str]) -> np.ndarray:
    """``strict_numbers`` of each column."""
    numbers, names, texts = np.empty((table.num_columns, len(table))), table.column_names, []
    for i, column in enumerate(table.columns):
        if is_numeric(column.type):
            numbers[i] = floats(whole(column))
        else:
            texts.append(i)
    if texts:
        numbers[texts], others = numbers_from_keys(Keyed(table.select(texts)), len(texts))
        for i, rows in ((texts[place], rows) for place, rows in others.items() if len(rows)):
            refuse_dressed_numbers(names[i], table[i], rows)
            raise BadValue(
                names[i], rows, f"{shown(table[i], rows[0])!r} is not a number{advice_for(names[i])}"
            )
    for i in range(len(names)) if _is_too_large(numbers.ravel()) else ():
        check_finite(names[i], table[i], numbers[i], advice_for(names[i]))
    return numbers


def _is_too_large(numbers: np.ndarray) -> bool:
    return max(np.fmax.reduce(numbers, initial=0), -np.fmin.reduce(numbers, initial=0)) > _LARGEST
