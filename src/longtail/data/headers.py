"""What the first lines of delimited text say: its delimiter, and whether they name the columns."""

import contextlib
import csv
import re
from pathlib import Path

from longtail.data.names import folded
from longtail.data.numbers import MISSING_TEXT, NUMBER_TEXT
from longtail.data.source import Expected
from longtail.errors import DataError

_DELIMITERS = "\t,;|"


def sniff_delimiter(text: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    lines = [
        line[:4096] for line in re.split(r"[\r\n]+", text.lstrip("\r\n ").replace("'", ""), maxsplit=10)[:10]
    ]
    for sample in (lines, lines[:1]):  # A bad row among the first is reported later, by its number.
        with contextlib.suppress(csv.Error):
            return sniffer.sniff("\n".join(sample), _DELIMITERS).delimiter
    return ","  # A single column.


def default_names(path: Path, rows: list[list[str]], expected: Expected) -> list[str]:
    count = len(rows[0])
    if expected.had_header or count != len(expected.columns) - 1 or expected.label is None:
        return [f"c{i}" for i in range(count)]
    place = min(
        expected.columns.index(expected.label), count - 1
    )  # These may be new rows, with no label yet.
    if len(rows) >= 20 and all(row[place].strip() in expected.classes for row in rows if len(row) == count):
        raise DataError(
            f"{path}, row 1: expected {count + 1} fields but found {count}, and field {place + 1} looks like "
            "the label, so it is unclear which is missing. Add a header with the model's column names."
        )
    return [name for name in expected.columns if name != expected.label]


def is_header(first: list[str], later: list[list[str]], expected: Expected) -> bool:
    cells = set(map(folded, first))
    if expected.columns:
        known = cells & set(map(folded, expected.columns))
        return expected.had_header or 2 * len(known) > len(first) or _names_over_numbers(first, later)
    label = folded(expected.label or "label")
    is_numbered = first == list(map(str, range(len(first))))  # As pandas names columns that have no name.
    if label in cells and (is_numbered or not re.fullmatch(r"c?\d+", label)):
        return True
    # Otherwise names are not numbers, and are not among their column's values.
    if any(NUMBER_TEXT.match(cell) for cell in first):
        return False
    return not any(
        cell and cell == value.strip() for row in later for cell, value in zip(first, row, strict=False)
    )


def _names_over_numbers(first: list[str], later: list[list[str]]) -> bool:
    """Whether a row is surely no data: all words, where the next row has numbers."""
    are_words = not any(NUMBER_TEXT.match(cell) or MISSING_TEXT.match(cell) or not cell for cell in first)
    return are_words and any(NUMBER_TEXT.match(cell.strip()) for row in later[:1] for cell in row)
