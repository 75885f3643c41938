"""Reading a column of lists: Parquet's own, or text joined by a separator."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from longtail._arrow import to_numpy
from longtail.data.keys import BadValue, as_text, column_keys, shown, whole
from longtail.data.ragged import Ragged
from longtail.data.schema import Column
from longtail.kernels.text import MISSING, TEXT

LONGEST_LIST = 250_000
_APART = "\x1f"  # ASCII's unit separator, for elements that hold the column's own.


def elements(column: Column, values: Any) -> tuple[pa.Array, np.ndarray]:
    """All the lists' elements, and each list's length. A null list is empty."""
    import pyarrow.compute as pc  # Slow to load.

    lists = whole(values)
    if not pa.types.is_nested(lists.type):
        lists = _split(column, as_text(lists))
    lengths = pc.list_value_length(lists).cast(pa.int64())
    return whole(lists.flatten()), to_numpy(pc.fill_null(lengths, 0), np.int64)


def read_lists(column: Column, values: Any) -> Ragged:
    """Each list's keys, without missing elements. A history keeps only its last ones."""
    flat, lengths = elements(column, values)
    check_lengths(column.name, lengths)
    lists = Ragged.from_lengths(np.empty(0), lengths)
    with faults_by_row(column.name, lists.offsets):
        (lists.values,), (forms,) = column_keys(flat)
        if pa.types.is_floating(flat.type) and len(places := np.flatnonzero(forms == TEXT)):
            cause = f"a list holds {shown(flat, places[0])}, and only lists of ids can be read"
            raise BadValue("", places[0], f"{cause}. Leave the column out with --ignore {column.name}")
    if (forms == MISSING).any():
        lists = lists.keeping(forms != MISSING)
    return lists.last(column.longest) if column.item else lists


def check_lengths(name: str, lengths: np.ndarray) -> None:
    if len(rows := np.flatnonzero(lengths > LONGEST_LIST)):
        raise BadValue(name, rows, f"it holds {lengths[rows[0]]:,} values, and the limit is {LONGEST_LIST:,}")


@contextlib.contextmanager
def faults_by_row(name: str, offsets: np.ndarray) -> Iterator[None]:
    """Around work on all the rows' elements."""
    try:
        yield
    except BadValue as fault:
        raise fault.moved(name, np.unique(np.searchsorted(offsets, fault.rows, "right") - 1)) from None


def _split(column: Column, texts: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    if column.separator is None:
        for row in np.flatnonzero(column_keys(texts)[1][0] != MISSING)[:1]:
            advice = f"Say what joins its elements, as in --list '{column.name}=|' or {column.name}=space"
            raise BadValue(
                column.name, row, f"expected a list, but found {shown(texts, row)[:40]!r}. {advice}"
            )
    separator = column.separator or " "
    is_bracketed = (
        pc.match_substring_regex(texts, r"(?s)^\s*\[.*\]\s*$") if separator.strip() in ("", ",") else None
    )
    if is_bracketed is not None and pc.any(is_bracketed).as_py():
        plain = pc.replace_substring_regex(texts, r"\s+" if separator == " " else ",", _APART)
        return pc.split_pattern(pc.if_else(is_bracketed, _unbracketed(texts, separator), plain), _APART)
    lists = (
        pc.ascii_split_whitespace(texts.view(pa.string()))
        if separator == " "
        else pc.split_pattern(texts, separator)
    )
    if pc.max(pc.list_value_length(lists)).as_py() == 1:
        _refuse_another_separator(column, texts)
    return lists


def _unbracketed(texts: pa.Array, separator: str) -> pa.Array:
    """pandas and NumPy write a list as ``['a b', 'c']``, ``[1. 2.]`` or ``[np.int64(1)]``."""
    import pyarrow.compute as pc

    inner = pc.replace_substring_regex(texts, r"""^\s*\[|\]\s*$|np\.\w+\(('[^']*'|"[^"]*"|[^()]*)\)""", r"\1")
    bare = r"[^\s,]+" if separator == " " else "[^,]+"
    element = rf"""\s*(?:'([^']*)'|"([^"]*)"|(?:None|(-?\d+)\.)(?:[\s,]|$)|({bare}))\s*,?"""
    return pc.replace_substring_regex(inner, element, r"\1\2\3\4" + _APART)


def _refuse_another_separator(column: Column, texts: pa.Array) -> None:
    """No row has the column's separator. If most have another, whole lists would pass for single ids."""
    import pyarrow.compute as pc

    for other in "|,;^":
        has_it = pc.fill_null(pc.match_substring(texts, other), False)
        if pc.sum(has_it).as_py() > max(len(texts) // 2, 4):
            row = pc.index(has_it, True).as_py()
            cause = f"{shown(texts, row)[:40]!r} is not joined by {column.separator!r}"
            raise BadValue(column.name, row, f"{cause}. Pass --list '{column.name}={other}'")
