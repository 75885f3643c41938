"""Splitting libsvm, libffm and Vowpal Wabbit text into tokens, and dealing those into Arrow's columns.

A token is a span of the text, a column and a value. Each row starts with one for its label, whose value
is its weight, and one for its tag.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from longtail.kernels.floats import read_float
from longtail.kernels.jit import inline, kernel
from longtail.kernels.memory import (
    address_of,
    at_most_of_32_bytes,
    bytes_at,
    copy_bytes,
    equal_of_32_bytes,
    floats_at,
    ints_at,
    offsets_at,
    read_like,
)
from longtail.kernels.text import key_of

LIBSVM, LIBFFM, VW = range(3)
LABEL, TAG, REST = range(3)  # The first columns. One for each namespace follows.
_PREFIX = -1  # In place of a column: a namespace that has none, which the next names in REST are to carry.
_START, _LENGTH, _COLUMN, _VALUE = range(4)  # A start below 0 is a nameless feature's place, from -1 down.
WIDTH = 4
LINE, FAULT = range(2)  # Of a row: its line, and 1 more than where a word that does not fit starts, or 0.
SLACK = 16  # Bytes that may be written past the end of a column's text.
_LONGEST_PREFIX = 64
_SPACE, _FEED, _COLON, _BAR, _HASH, _QUOTE, _CARET, _ZERO = b" \n:|#'^0"
_QID = np.uint32(int.from_bytes(b"qid:", "little"))
_NAN = np.uint32(int.from_bytes(b"nan", "little"))

# For all columns in turn: where each name ends, after where the first starts; the values, after a spare
# one; the names' letters; and [column, row], the row's first token.
Buffers = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@inline
def _name_end(at: int) -> int:
    while True:
        ends = at_most_of_32_bytes(at, _SPACE) | equal_of_32_bytes(at, _COLON) | equal_of_32_bytes(at, _BAR)
        if ends:
            return at + trailing_zeros(ends)
        at += 32


@inline
def _ends_word(at: int) -> Any:
    return bytes_at(at)[0] <= _SPACE or bytes_at(at)[0] == _BAR


@inline
def _word_end(at: int) -> int:
    at = _name_end(at)
    while bytes_at(at)[0] == _COLON:
        at = _name_end(at + 1)
    return at


@inline
def _ends_line(at: int) -> Any:
    return bytes_at(at)[0] == _FEED


@inline
def _past_blanks(at: int) -> int:
    while bytes_at(at)[0] <= _SPACE and not _ends_line(at):
        at += 1
    return at


@inline
def _value(at: int) -> tuple[Any, float, int]:
    """Whether the word here is a number or NaN, which counts as 0; its value; and its end."""
    if bytes_at(at)[0] == _ZERO + 1 and _ends_word(at + 1):
        return True, 1.0, at + 1
    value, end, _ = read_float(at)
    if end > at and _ends_word(end):
        return abs(value) < 3e38, value, end
    end = _word_end(at)
    return end == at + 3 and (read_like(at, _NAN) | 0x202020) & 0xFFFFFF == _NAN, 0.0, end


@inline
def _emit(out: int, text: int, start: int, end: int, column: int, value: float) -> int:
    """Write a token, and return the address for the next."""
    offsets_at(out)[_START], offsets_at(out)[_LENGTH] = start - text, end - start
    offsets_at(out)[_COLUMN], floats_at(out)[_VALUE] = column, value
    return out + 4 * WIDTH


@inline
def _column_of(spaces: np.ndarray, start: int, end: int, last: int) -> int:
    """The search starts after the last column, as most rows have them in order."""
    key, at = key_of(start, end)[0], max(last - REST, 0)
    for _ in range(len(spaces)):
        at = at if at < len(spaces) else 0
        if spaces[at] == key:
            return REST + 1 + at
        at += 1
    return REST


@inline
def _libsvm_row(at: int, out: int, text: int, syntax: int, spaces: np.ndarray) -> tuple[int, int, int]:
    """Return where reading stopped, the address for the next token, and that of a bad word or 0."""
    end = _name_end(at)
    end, tag, column = at if bytes_at(end)[0] == _COLON else end, out + 4 * WIDTH, REST
    out = _emit(_emit(out, text, at, end, LABEL, 1), text, at, at, TAG, 1)
    if end > at and not _value(at)[0]:
        return at, out, at
    at = _past_blanks(end)
    if read_like(at, _QID) == _QID:
        _emit(tag, text, at + 4, _word_end(at), TAG, 1)
        at = _past_blanks(_word_end(at))
    while not _ends_line(at) and bytes_at(at)[0] != _HASH:
        start, end = at, _name_end(at)
        if syntax == LIBFFM and bytes_at(end)[0] == _COLON:
            column = _column_of(spaces, at, end, column)
            start, end = at if column == REST else end + 1, _name_end(end + 1)
        if bytes_at(end)[0] != _COLON or end == start:
            return at, out, at
        is_number, value, after = _value(end + 1)
        if not is_number:
            return at, out, at
        out = _emit(out, text, start, end, column, value) if value else out
        at = _past_blanks(after + (bytes_at(after)[0] == _SPACE))
    return at, out, 0


@inline
def _vw_start(at: int, out: int, text: int) -> tuple[int, int, int]:
    """What stands before the first bar. A last word that touches it, or starts with a quote, is the tag."""
    label, tag, words, first = out, out + 4 * WIDTH, 0, at
    out = _emit(_emit(out, text, at, at, LABEL, 1), text, at, at, TAG, 1)
    while bytes_at(at)[0] != _BAR:
        if _ends_line(at):
            return at, out, first
        is_number, value, end = _value(at)
        if bytes_at(end)[0] == _BAR or bytes_at(at)[0] == _QUOTE:
            _emit(tag, text, at + (bytes_at(at)[0] == _QUOTE), end, TAG, 1)
        elif not is_number or (words > 1 and value != 0):  # A third number would be added to the score.
            return at, out, at
        elif words == 0:
            _emit(label, text, at, end, LABEL, 1)
        elif words == 1:
            floats_at(label)[_VALUE] = value
        at, words = _past_blanks(end), words + 1
    return at, out, 0


@inline
def _vw_row(at: int, out: int, text: int, spaces: np.ndarray) -> tuple[int, int, int]:
    at, out, fault = _vw_start(at, out, text)
    column = REST
    while bytes_at(at)[0] == _BAR and not fault:
        end, scale, nameless = _name_end(at + 1), 1.0, 0
        column = _column_of(spaces, at + 1, end, column) if end > at + 1 else REST
        if column == REST:
            if end - at > _LONGEST_PREFIX + 1:
                return at, out, at
            out = _emit(out, text, at + 1, end, _PREFIX, 0)
        if bytes_at(end)[0] == _COLON:
            is_number, scale, end = _value(end + 1)
            if not is_number:
                return at, out, at
        at = _past_blanks(end)
        while not _ends_word(at):
            start = at
            end = after = _name_end(at)
            value = 1.0
            if bytes_at(end)[0] == _COLON:
                is_number, value, after = _value(end + 1)
                if not is_number:
                    if bytes_at(end)[1] <= _ZERO + 9 or after == end + 1:
                        return at, out, at
                    end, value = after, 1.0  # As in city:Paris.
                elif end == start:
                    nameless += 1
                    start, end = text - nameless, text - nameless + _digits(nameless - 1)
            out = _emit(out, text, start, end, column, value * scale) if value else out
            at = _past_blanks(after + (bytes_at(after)[0] == _SPACE))
    return at, out, fault


@inline
def _digits(number: int) -> int:
    count = 1
    while number >= 10:
        number, count = number // 10, count + 1
    return count


@kernel
def split(
    text: np.ndarray, syntax: int, spaces: np.ndarray, tokens: np.ndarray, rows: np.ndarray, sizes: np.ndarray
) -> tuple[int, int]:
    """Return how many tokens and rows there are, and add each column's tokens and bytes to ``sizes``."""
    at, out = address_of(text), address_of(tokens)
    first, line, row = at, 0, 0
    while at < first + len(text):
        at = _past_blanks(at)
        if not _ends_line(at) and (syntax == VW or bytes_at(at)[0] != _HASH):
            if syntax == VW:
                at, out, fault = _vw_row(at, out, first, spaces)
            else:
                at, out, fault = _libsvm_row(at, out, first, syntax, spaces)
            rows[row, LINE], rows[row, FAULT] = line, fault - first + 1 if fault else 0
            row += 1
        while not _ends_line(at):
            at += 1
        at, line = at + 1, line + 1
    count, prefix = (out - address_of(tokens)) // (4 * WIDTH), 0
    for i in range(count):
        column, length = tokens[i, _COLUMN], tokens[i, _LENGTH]
        if column == _PREFIX:
            prefix = length + (length > 0)
        else:
            sizes[column, 0] += 1
            sizes[column, 1] += length + (prefix if column == REST else 0)
    return count, row


@kernel
def deal(text: np.ndarray, tokens: np.ndarray, cursors: np.ndarray, out: Buffers) -> None:
    """``cursors`` say where each column's tokens and bytes are to start."""
    (ends, values, letters, offsets), row, prefix, prefix_length = out, 0, 0, 0
    for column in range(len(cursors)):
        ends[cursors[column, 0]], offsets[column, -1] = cursors[column, 1], cursors[column, 0]
    for i in range(len(tokens)):
        start, length, column = tokens[i, _START], tokens[i, _LENGTH], tokens[i, _COLUMN]
        if column == _PREFIX:
            prefix, prefix_length = address_of(text) + start, length
            continue
        if column == LABEL:
            for each in range(len(cursors)):
                offsets[each, row] = cursors[each, 0] - offsets[each, -1]
            row += 1
        cursor = ints_at(address_of(cursors) + 16 * column)
        place, target, source = cursor[0] + 1, address_of(letters) + cursor[1], address_of(text) + start
        if prefix_length and column == REST:
            copy_bytes(target, prefix, prefix_length)
            bytes_at(target)[prefix_length] = _CARET
            target += prefix_length + 1
        if start < 0:
            number = -1 - start
            for digit in range(length):
                bytes_at(target)[length - 1 - digit], number = _ZERO + number % 10, number // 10
        elif length <= SLACK:
            copy_bytes(target, source, SLACK)
        else:
            copy_bytes(target, source, length)
        cursor[0], cursor[1] = place, target + length - address_of(letters)
        offsets_at(address_of(ends))[place] = target + length - address_of(letters)
        floats_at(address_of(values))[place] = floats_at(address_of(tokens) + 4 * WIDTH * i)[_VALUE]
    for column in range(len(cursors)):
        offsets[column, -1] = cursors[column, 0] - offsets[column, -1]
