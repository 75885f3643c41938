"""Numbers with a decimal comma, or with separators between their thousands.

``1,234`` and ``1.234`` can be read in two ways, so they follow the other numbers of their column or file.
"""

import re
from collections.abc import Mapping, Sequence

import pyarrow as pa

from longtail.data.keys import whole
from longtail.data.numbers import MISSING_TEXT
from longtail.data.source import WITH_COMMAS

_SPACES = " '\u00a0\u202f\u2019"
_THOUSANDS = {",": f".{_SPACES}", ".": f",{_SPACES}"}
_FORMS = {
    mark: rf"^ *[-+]?(\d+|[1-9]\d{{0,2}}([{between}]\d{{3}})+)([{mark}]\d+)?([eE][-+]?\d+)? *$"
    for mark, between in _THOUSANDS.items()
}
_LEAST_SHARE = 0.8  # Of a column's values that must be numbers.
_TRIED_FIRST = 64


def mark_of(columns: Mapping[str, Sequence[str]], *, always: bool) -> tuple[str | None, str | None]:
    """The decimal mark, if these first cells show one and not the other; and a number like 1.234, in words.

    Unless ``always``, cells without a comma are not looked at.
    """
    marks, unclear = set(), None
    for name, cells in (
        columns.items() if always or any("," in "".join(own) for own in columns.values()) else ()
    ):
        if _are_numbers(fits := _fits(cells)):
            shown = {own[0] for own in fits if len(own) == 1}
            marks |= shown
            pointed = (
                cell.strip() for cell in cells if "." in cell and len(_fits([cell])[0]) == 2 and not shown
            )
            unclear = unclear or next((f"{cell} (column {name!r})" for cell in pointed), None)
    return marks.pop() if len(marks) == 1 else None, unclear


def _fits(cells: Sequence[str]) -> list[list[str]]:
    """For each cell that is not missing, the marks with which it is a number."""
    present = (cell for cell in cells if cell.strip() and not MISSING_TEXT.match(cell.strip()))
    return [[mark for mark, form in _FORMS.items() if re.match(form, cell)] for cell in present]


def _are_numbers(fits: list[list[str]]) -> bool:
    return sum(map(bool, fits)) >= _LEAST_SHARE * len(fits)


def with_points(table: pa.Table, names: Sequence[str], mark: str | None) -> pa.Table:
    """Respell the numbers in these columns as in -1234.5. ``mark`` is the file's, if that is known.

    A column may yet turn out to hold ids, so it is also kept as it was written.
    """
    for name in names:
        texts = whole(table[name])
        letters = bytes(texts.buffers()[2] or b"")
        if b"," not in letters and not (mark == "," and re.search(rb"[. '\xa0\xaf\x99]\d{3}", letters)):
            continue
        first = _fits([(cell or b"").decode() for cell in texts[:_TRIED_FIRST].to_pylist()])
        if 2 * sum(map(bool, first)) >= len(first):
            respelled = _respelled(texts.view(pa.string()), mark).view(pa.binary())
            table = table.set_column(table.schema.get_field_index(name), name, respelled)
            table = table.append_column(WITH_COMMAS + name, texts)
    return table


def _respelled(texts: pa.Array, mark: str | None) -> pa.Array:
    import pyarrow.compute as pc  # Slow to load.

    comma, point = (pc.match_substring_regex(texts, form) for form in _FORMS.values())
    if len(others := texts.filter(pc.invert(pc.or_(comma, point)))):
        others = pc.utf8_trim_whitespace(others)
        missing = pc.match_substring_regex(others, f"{MISSING_TEXT.pattern}|^$").true_count
        if len(others) - missing > (1 - _LEAST_SHARE) * (len(texts) - missing):
            return texts
    alone = {",": pc.and_not(comma, point), ".": pc.and_not(point, comma)}
    shown = [each for each, rows in alone.items() if rows.true_count]
    mark = shown[0] if len(shown) == 1 else None if shown else mark
    for own, fitting in ((",", comma), (".", point)):
        if (rows := fitting if own == mark else alone[own]).true_count:
            plain = texts
            for letter in _THOUSANDS[own]:
                plain = pc.replace_substring(plain, letter, "")
            texts = pc.if_else(rows, pc.replace_substring(plain, ",", "."), texts)
    return texts
