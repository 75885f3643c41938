"""Inferring a schema from the first rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from longtail.data.keys import as_text, column_keys, whole
from longtail.data.numbers import MISSING_TEXT, NUMBER_TEXT, read_numbers
from longtail.data.schema import BOTH, ID, NUMBER, Column, Scale

_TRIED_FIRST = 256  # Rows that tell most id columns at a glance.
_NUMBERS_AMONG_VALUES = 0.8  # With a smaller share of numbers among its distinct values, a column holds ids.


def sample_column(tables: Sequence[pa.Table], name: str, rows: int) -> pa.Array:
    parts = [whole(table[name]) for table in tables]
    if len({part.type for part in parts}) > 1:
        parts = [as_text(part) for part in parts]
    return pa.concat_arrays(parts).slice(0, rows)


def infer_column(name: str, values: pa.Array, kind: str | None = None) -> Column:
    """Describe a feature. ``kind`` is what the user declared it to be, if anything."""
    if kind == ID or (kind is None and _is_plainly_text(values.slice(0, _TRIED_FIRST))):
        return Column(name, ID)
    numbers, others = read_numbers(values)
    present = np.sort(numbers[np.isfinite(numbers)])
    if kind is None:
        is_whole = bool((np.floor(present) == present).all())
        is_huge = len(present) > 0 and max(-present[0], present[-1]) >= 2**53
        if len(others) and _is_mostly_text(values, numbers, others):
            return Column(name, ID)
        if is_huge and is_whole and not np.isinf(numbers).any():
            return Column(name, ID)
        kind = BOTH if is_whole or len(others) else NUMBER
    return Column(name, kind, _edges(present), _scales(present))


def _is_plainly_text(values: pa.Array) -> bool:
    """Hexadecimal ids can look like numbers too, but few do."""
    texts = {(value or b"").decode(errors="replace").strip() for value in as_text(values).to_pylist()}
    looks = [bool(NUMBER_TEXT.match(text)) for text in texts if text and not MISSING_TEXT.match(text)]
    return 2 * sum(looks) < len(looks)


def _is_mostly_text(values: pa.Array, numbers: np.ndarray, others: np.ndarray) -> bool:
    distinct_texts = len(np.unique(column_keys(values)[0][0, others]))
    distinct_numbers = len(np.unique(numbers[~np.isnan(numbers)]))
    return distinct_numbers < _NUMBERS_AMONG_VALUES * (distinct_numbers + distinct_texts)


def _edges(present: np.ndarray) -> list[float]:
    """Quantiles of the sorted sample, more of them in a larger one, and finer towards both tails."""
    if not len(present):
        return [0.0, *(2.0 ** np.arange(31)).tolist()]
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
    if not len(present) or present[0] == present[-1]:
        return []
    plain = _scale(present, log=False)
    scores = (present - plain.mean) / plain.std
    is_skewed = abs(np.mean(scores * scores * scores)) > 1.5
    logs = np.copysign(np.log1p(np.abs(present)), present)
    return [plain, _scale(logs, log=True)] if is_skewed else [plain]


def _scale(values: np.ndarray, *, log: bool) -> Scale:
    """Later values may lie beyond the sample's by as much again; wilder ones are clipped."""
    low, high = float(values[0]), float(values[-1])
    return Scale(
        log, low - (high - low), high + (high - low), float(values.mean()), float(values.std()) or 1.0
    )
