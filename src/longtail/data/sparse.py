"""Reading a sparse column: in each row, some names with a value each."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from longtail._arrow import to_arrow, to_mask, to_numpy
from longtail.data.keys import BadValue, as_text, column_keys, floats, shown, whole
from longtail.data.lists import check_lengths, faults_by_row
from longtail.data.numbers import check_finite, strict_numbers
from longtail.data.ragged import Ragged
from longtail.data.records import column_of
from longtail.data.schema import Column
from longtail.data.source import SPARSE
from longtail.kernels.text import MISSING
from longtail.table.distinct import distinct

_USUAL = 1e38
_MOST_UNITS = 20_000  # Names whose own unit a model keeps.
_LARGER, _SMALLER, _LEAST_SEEN = 4, 16, 20  # How far off, and if smaller in how many rows, to get one.


def pairs(name: str, column: Any) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """All the rows' names, their values, and where each row's start. A name alone has the value 1."""
    rows = whole(column)
    if pa.types.is_struct(rows.type):
        faults: list[BadValue] = []
        rows = column_of(name, rows.to_pylist(), SPARSE, faults)
        for fault in faults:
            raise fault
    is_text = not pa.types.is_nested(rows.type)
    if is_text:
        import pyarrow.compute as pc  # Slow to load.

        rows = pc.ascii_split_whitespace(as_text(rows).view(pa.string()))
    if isinstance(rows, pa.FixedSizeListArray):
        rows = rows.cast(pa.list_(rows.type.value_type))
    offsets = to_numpy(rows.offsets, np.int64 if isinstance(rows, pa.LargeListArray) else np.int32)
    flat, offsets = rows.values[offsets[0] : offsets[-1]], offsets - np.int64(offsets[0])
    check_lengths(name, np.diff(offsets))
    with faults_by_row(name, offsets):
        names, values = _split_words(flat) if is_text else _names_and_values(name, whole(flat))
        if not -_USUAL < values.min(initial=0) <= values.max(initial=0) < _USUAL:  # Also if one is NaN.
            check_finite(name, to_arrow(values), values)
            values = np.nan_to_num(values)
    if rows.null_count:  # Arrow lets a null row have elements.
        values = np.where(np.repeat(to_mask(rows.is_null()), np.diff(offsets)), 0, values)
    return names, values.astype(np.float32, copy=False), offsets


def _names_and_values(name: str, flat: pa.Array) -> tuple[pa.Array, np.ndarray]:
    if pa.types.is_struct(flat.type):
        names, values = flat.field(0), flat.field(1)
        is_plain = values.type == pa.float32() and not values.null_count
        return names, to_numpy(values, np.float32) if is_plain else floats(values)
    if pa.types.is_floating(flat.type) and len(rows := np.flatnonzero(floats(flat) % 1 > 0)):
        raise BadValue(name, rows, f"a list holds {shown(flat, rows[0])}, where names are needed")
    return flat, (column_keys(flat)[1][0] != MISSING).astype(np.float32)


def _split_words(words: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """As in ``3:0.5 blue``."""
    import pyarrow.compute as pc

    parts = pc.extract_regex(words, r"^(?P<name>[^:]*)(?P<colon>:?)(?P<value>.*)$")
    names, colons, texts = parts.flatten()
    has_value = to_mask(pc.equal(colons, ":"))
    if len(rows := np.flatnonzero(has_value & to_mask(pc.equal(texts, "")))):
        raise BadValue("", rows, f"{shown(words, rows[0])!r} is not a name or a name:value")
    return names, np.where(has_value, strict_numbers("", texts), column_keys(names)[1][0] != MISSING)


def read_sparse(name: str, column: Any) -> Ragged:
    """Each row's keys and their values, without those that are 0 or missing."""
    names, values, offsets = pairs(name, column)
    with faults_by_row(name, offsets):
        rows = Ragged(column_keys(names)[0][0], offsets, values)
    return rows if (is_present := values != 0).all() else rows.keeping(is_present)


def measure_sparse(column: Column, parts: Sequence[Ragged], rows: int) -> Column:
    """Find the units that bring values near 1: the column's, and those of names that are far from it."""
    sample = Ragged.joined(parts, np.int64)[:rows]
    if sample.weights is None or not len(sample.values):
        return column
    sizes, (keys, numbers) = np.abs(sample.weights).astype(np.float64), distinct(sample.values)
    unit, counts = float(np.median(sizes)), np.bincount(numbers)
    own = np.sqrt(np.bincount(numbers, sizes * sizes) / counts)
    odd = np.flatnonzero((own > _LARGER * unit) | ((own * _SMALLER < unit) & (counts >= _LEAST_SEEN)))
    odd = odd[np.argsort(-counts[odd], kind="stable")[:_MOST_UNITS]]
    units = [[int(keys[i]), float(f"{own[i]:.3g}")] for i in odd[np.argsort(keys[odd])]]
    length = max(round(len(sizes) / (len(sample.offsets) - 1)), 1)
    return dataclasses.replace(column, length=length, unit=unit, units=units)
