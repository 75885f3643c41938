"""What the first lines of delimited text say: where its table starts, its delimiter, and its names."""

import collections
import re

from longtail.data.names import folded, is_index
from longtail.data.numbers import MISSING_TEXT, NUMBER_TEXT
from longtail.data.source import Expected
from longtail.errors import DataError

_DELIMITERS = "\t,;|"
_MOST_TITLE_LINES = 50


def find_table(lines: list[str], expected: Expected) -> tuple[int, str]:
    """How many lines stand above the table, and its delimiter."""
    dialect = expected.dialect
    start = dialect.skip_lines or 0
    searched = lines[start : start + (_MOST_TITLE_LINES if dialect.skip_lines is None else 1)]
    header = _named_header(searched, expected)
    start += header or 0
    sample = [line.rstrip("\r\n")[:4096] for line in lines[start : start + 40] if line.strip()][:20]
    shown = "".join(sample) if header is None else lines[start]
    return start, dialect.delimiter or _delimiter_of(sample, [each for each in _DELIMITERS if each in shown])


def _named_header(lines: list[str], expected: Expected) -> int | None:
    """The first line that names the label or most of the known columns, unless it looks like data."""
    between = re.compile(f"[{re.escape(expected.dialect.delimiter or _DELIMITERS)}]")
    known, label, longest = set(map(folded, expected.columns)), folded(expected.label or "label"), 0
    for number, line in enumerate(lines):
        cells = [cell for cell in (folded(each.replace('"', "")) for each in between.split(line)) if cell]
        if known:
            is_named = 2 * len(known.intersection(cells)) > min(len(known), len(cells)) > 0
        else:
            is_named = label in cells and not re.fullmatch(r"c?\d+", label)
        is_like_next = [len(between.findall(line))] == [
            len(between.findall(each)) for each in lines[number + 1 : number + 2]
        ]
        is_wordy = not any(map(NUMBER_TEXT.match, cells))
        if is_named and (len(cells) > longest or (is_wordy and is_like_next) or not number):
            return number
        longest = max(longest, len(cells))
    return None


def _delimiter_of(lines: list[str], candidates: list[str]) -> str:
    if len(candidates) < 2:
        return [*candidates, ","][0]
    import clevercsv  # It takes a fifth of a second to load.

    found = clevercsv.Detector().detect("\n".join(lines), delimiters=candidates)
    return (found and found.delimiter) or candidates[0]


def names_of(
    name: str, first: list[str], later: list[list[str]], is_named: bool, expected: Expected
) -> list[str]:
    given, widths = expected.dialect.columns, collections.Counter(map(len, later or [first]))
    width = widths.most_common(1)[0][0]
    if given:
        if len(given) != width:
            raise DataError(f"{name}: --columns has {len(given)} names, and the rows have {width} fields.")
        return list(given)
    if width > len(first) and widths[width] > 2 * widths[len(first)]:
        counts = (
            f"the header has {len(first)} names" if is_named else f"the first row has {len(first)} fields"
        )
        raise DataError(
            f"{name}: {counts}, but the rows below have {width} fields. Name every field with --columns; or "
            "if that line is a title, pass --skip-lines; or if the delimiter is wrong, --delimiter."
        )
    names = ["" if is_index(cell) else cell for cell in first]
    return names if is_named else _default_names(name, [first, *later], expected)


def _default_names(name: str, rows: list[list[str]], expected: Expected) -> list[str]:
    count = len(rows[0])
    if not expected.had_header and count == len(expected.columns):
        return list(expected.columns)
    if expected.had_header or count != len(expected.columns) - 1 or expected.label is None:
        return [f"c{i}" for i in range(count)]
    place = min(expected.columns.index(expected.label), count - 1)  # New rows may have no label yet.
    if len(rows) >= 20 and all(row[place].strip() in expected.classes for row in rows if len(row) == count):
        raise DataError(
            f"{name}, row 1: expected {count + 1} fields but found {count}, and field {place + 1} looks like "
            "the label, so it is unclear which is missing. Name the fields with --columns."
        )
    return [each for each in expected.columns if each != expected.label]


def is_header(first: list[str], later: list[list[str]], expected: Expected) -> bool:
    cells, given = set(map(folded, first)), expected.dialect.columns
    if given or expected.columns:
        known = cells & set(map(folded, given or expected.columns))
        is_usual = expected.had_header and not given
        return is_usual or 2 * len(known) > len(first) or _names_over_numbers(first, later)
    label = folded(expected.label or "label")
    is_numbered = first == list(map(str, range(len(first))))  # As pandas names columns that have no name.
    if label in cells and (is_numbered or not re.fullmatch(r"c?\d+", label)):
        return True
    # Otherwise names are not numbers, and are not among their column's values.
    if any(NUMBER_TEXT.match(cell.replace(",", ".")) for cell in first):
        return False
    return not any(
        cell and cell == value.strip() for row in later for cell, value in zip(first, row, strict=False)
    )


def _names_over_numbers(first: list[str], later: list[list[str]]) -> bool:
    """Whether a row is surely no data: all words, where the next row has numbers."""
    are_words = not any(NUMBER_TEXT.match(cell) or MISSING_TEXT.match(cell) or not cell for cell in first)
    return are_words and any(NUMBER_TEXT.match(cell.strip()) for row in later[:1] for cell in row)
