"""Inferring a schema from the first rows."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from longtail._arrow import to_arrow
from longtail.data.keys import BadValue, all_shown, as_text, column_keys, whole
from longtail.data.lists import elements, read_lists
from longtail.data.numbers import (
    DRESSED_NUMBER,
    MISSING_TEXT,
    NUMBER_TEXT,
    read_numbers,
    refuse_dressed_numbers,
)
from longtail.data.schema import BOTH, ID, NUMBER, TIME_PARTS, Column, Scale
from longtail.data.times import DAY, infer_time, read_times

_TRIED_FIRST = 256  # Rows that tell most id columns at a glance.
_NUMBERS_AMONG_VALUES = 0.8  # With a smaller share of numbers among its distinct values, a column holds ids.
_NO_ID = re.compile(
    r"^[-+]?\d*\.\d*[1-9]\d*(e[-+]?\d+)?$|^\[[^\]]*$|^[^\[]*\]$"
)  # A fraction, or an inner list's end.


def sample_column(tables: Sequence[pa.Table], name: str, rows: int) -> pa.Array:
    parts = [whole(table[name]) for table in tables]
    if len({part.type for part in parts}) > 1:
        parts = [as_text(part) for part in parts]
    return pa.concat_arrays(parts).slice(0, rows)


def measure_lists(column: Column, tables: Sequence[pa.Table], rows: int) -> Column:
    if not pa.types.is_nested((first := tables[0][column.name]).type):
        texts = _distinct_texts(elements(column, first[:_TRIED_FIRST])[0][:_TRIED_FIRST])
        if 2 * len(odd := list(filter(_NO_ID.search, texts))) > len(texts):
            cause = f"a list holds {odd[0]}, and only lists of ids can be read"
            raise BadValue(column.name, 0, f"{cause}. Leave the column out with --ignore {column.name}")
    lengths = np.concatenate([read_lists(column, table[column.name]).lengths for table in tables])[:rows]
    return dataclasses.replace(column, length=max(round(lengths.mean()), 1))


def infer_times(name: str, values: pa.Array, is_declared: bool, order: str | None) -> list[Column]:
    """The features that a column of times gives, or none if it is no such column."""
    if (time := infer_time(name, values, is_declared)) is None:
        return []
    time.order = order or time.order
    try:
        minutes = read_times(name, values, time)
    except BadValue as fault:
        if not fault.may_be_skipped or len(fault.rows) == len(values):
            raise
        minutes = read_times(name, values.take(to_arrow(np.delete(np.arange(len(values)), fault.rows))), time)
    days = dataclasses.replace(infer_column(name, to_arrow(minutes / DAY), NUMBER), time=time)
    return [days, *(Column(f"{name}:{part}", ID, part_of=name) for part in TIME_PARTS)]


def infer_column(name: str, values: pa.Array, kind: str | None = None) -> Column:
    """Describe a feature. ``kind`` is what the user declared it to be, if anything."""
    if kind is None:
        first = _distinct_texts(values.slice(0, _TRIED_FIRST))
        # Hexadecimal ids can look like numbers too, but few do.
        kind = ID if 2 * sum(bool(NUMBER_TEXT.match(text)) for text in first) < len(first) else None
        if kind == ID and any(map(DRESSED_NUMBER.fullmatch, first[:16])):
            refuse_dressed_numbers(name, values, read_numbers(values.slice(0, _TRIED_FIRST))[1])
    if kind == ID:
        return Column(name, ID)
    numbers, others = read_numbers(values)
    present = np.sort(numbers[np.isfinite(numbers)])
    is_whole = bool((np.floor(present) == present).all())
    if kind is None:
        is_huge = len(present) > 0 and max(-present[0], present[-1]) >= 2**53
        if len(others) and _is_mostly_text(values, numbers, others):
            refuse_dressed_numbers(name, values, others)
            return Column(name, ID)
        if is_huge and is_whole and not np.isinf(numbers).any():
            return Column(name, ID)
        kind = BOTH if is_whole or len(others) else NUMBER
    if len(present) and present[0] < present[-1]:
        return Column(name, kind, _edges(present), _scales(present), not is_whole)
    # The sample says nothing of the values to come, so bins and scale are logarithmic, to suit any.
    usual = float(_signed_log(present[0])) if len(present) else 0.0
    edges = np.concatenate([-(2.0 ** np.arange(12, -4, -1)), [0], 2.0 ** np.arange(-10, 33)])
    return Column(name, kind, edges.tolist(), [Scale(True, usual - 10, usual + 10, usual, 2.0)], not is_whole)


def _distinct_texts(values: pa.Array) -> list[str]:
    texts = dict.fromkeys(all_shown(values))
    return [text for text in texts if text and not MISSING_TEXT.match(text)]


def _is_mostly_text(values: pa.Array, numbers: np.ndarray, others: np.ndarray) -> bool:
    distinct_texts = len(np.unique(column_keys(values)[0][0, others]))
    distinct_numbers = len(np.unique(numbers[~np.isnan(numbers)]))
    return distinct_numbers < _NUMBERS_AMONG_VALUES * (distinct_numbers + distinct_texts)


def _edges(present: np.ndarray) -> list[float]:
    """Quantiles of the sorted sample, more of them in a larger one, and finer towards both tails."""
    count = int(np.clip(len(present) ** (1 / 3), 2, 32))
    tails = 1 / (count * 2.0 ** np.arange(1, 5))
    tails = tails[tails * len(present) >= 20]
    levels = np.concatenate([np.arange(1, count) / count, tails, 1 - tails])
    picked = present[(levels * len(present)).astype(int)]
    # A value that fills several quantiles, as 0 often does, gets a bin to itself.
    values, repeats = np.unique(picked, return_counts=True)
    after = np.searchsorted(present, values[repeats > 1], side="right")
    edges = np.union1d(values, present[after[after < len(present)]])
    return edges[edges > present[0]].tolist()


def _scales(present: np.ndarray) -> list[Scale]:
    plain = _scale(present, log=False)
    scores = (present - plain.mean) / present.std()
    is_skewed = abs(np.mean(scores * scores * scores)) > 1.5
    return [plain, _scale(_signed_log(present), log=True)] if is_skewed else [plain]


def _signed_log(numbers: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(numbers)), numbers)


def _scale(values: np.ndarray, *, log: bool) -> Scale:
    """Later values may lie beyond the sample's by as much again; wilder ones are clipped."""
    low, high, mean = float(values[0]), float(values[-1]), float(values.mean())
    std = max(
        float(values.std()), (high - low) / 8
    )  # Or a rare large value would swamp the row's other terms.
    return Scale(log, low - (high - low), high + (high - low), mean, std or 1.0)
