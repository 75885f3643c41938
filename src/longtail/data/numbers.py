"""Reading a column as numbers."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from longtail._arrow import to_arrow, to_mask
from longtail.data.keys import BadValue, as_text, floats, keys_and_forms, shown, whole
from longtail.kernels.text import TEXT, integers_as_numbers

NUMBER_TEXT = re.compile(r"(?i)^[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)$")
# Missing among numbers. Among ids only the first two are, for there "NA" may be Namibia.
MISSING_TEXT = re.compile(r"(?i)^(nan|null|na|n/a|#n/a|<na>|none|-nan|\?|-|\\N)$")
_LARGEST = float(np.finfo(np.float32).max)


def read_numbers(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """The column's numbers, NaN where there is none, and the rows that hold other text."""
    array = whole(column)
    if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
        return floats(array).copy(), np.empty(0, np.int64)
    numbers, others = numbers_from_keys([array], *keys_and_forms({"": array}, len(array)))
    return numbers[0], others[0]


def numbers_from_keys(
    columns: list[Any], keys: np.ndarray, forms: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """``read_numbers`` for several columns whose keys are known, which settles the integers."""
    numbers, texts = np.empty((len(columns), keys.shape[1])), np.empty(len(columns), np.int64)
    integers_as_numbers(keys, forms, numbers, texts)
    others = [np.empty(0, np.int64)] * len(columns)
    for i in np.flatnonzero(texts):
        rows = np.flatnonzero(forms[i] == TEXT)
        numbers[i, rows], is_other = _parse(as_text(whole(columns[i]).take(to_arrow(rows))))
        others[i] = rows[is_other]
    return numbers, others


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
    if max(np.fmax.reduce(numbers, initial=0), -np.fmin.reduce(numbers, initial=0)) > _LARGEST:
        row = int((np.abs(numbers) > _LARGEST).argmax())
        cause = "not finite" if np.isinf(numbers[row]) else "too large a number"
        raise BadValue(name, row, f"{shown(column, row)!r} is {cause}{advice}")


def strict_numbers(name: str, column: Any, advice: str = "") -> np.ndarray:
    """Finite numbers, or NaN for missing values. Anything else is refused."""
    numbers, others = read_numbers(column)
    if len(others):
        raise BadValue(name, others[0], f"{shown(column, others[0])!r} is not a number{advice}")
    check_finite(name, column, numbers, advice)
    return numbers
