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

Words = tuple[int, int, int]  # Where the next starts; a block of 64 bytes; and the ends of words left in it.
# For all columns in turn: where each name ends, after where the first starts; the values, after a spare
# one; the names' letters; and [column, row], the row's first token.
Buffers = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@inline
def _ends_of_32(at: int) -> int:
    return at_most_of_32_bytes(at, _SPACE) | equal_of_32_bytes(at, _BAR)


@inline
def _next_word(words: Words) -> tuple[int, int, Words]:
    """The next word's start and end. It is empty between two blanks.

    Ends come from a bit mask, so that no word has to wait for the bytes of the one before.
    """
    start, block, ends = words
    while not ends:
        block += 64
        ends = _ends_of_32(block) | _ends_of_32(block + 32) << 32
    end = block + trailing_zeros(ends)
    return start, end, (end + 1, block, ends & (ends - 1))


@inline
def _colon(start: int, end: int) -> int:
    """The first one, or else the end."""
    colons = equal_of_32_bytes(start, _COLON)
    while not colons and start + 32 < end:
        start += 32
        colons = equal_of_32_bytes(start, _COLON)
    return min(start + trailing_zeros(colons | 1 << 32), end)


@inline
def _value(start: int, end: int) -> tuple[Any, float]:
    """Whether this is a number or NaN, which counts as 0; and its value."""
    if end == start + 1 and bytes_at(start)[0] == _ZERO + 1:
        return True, 1.0
    value, after, _ = read_float(start)
    if start < after == end:
        return abs(value) < 3e38, value
    return end == start + 3 and (read_like(start, _NAN) | 0x202020) & 0xFFFFFF == _NAN, 0.0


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
    label, tag, column, words, end = out, out + 4 * WIDTH, REST, (at, at - 64, 0), at
    out = _emit(_emit(out, text, at, at, LABEL, 1), text, at, at, TAG, 1)
    while bytes_at(end)[0] != _FEED:
        word, end, words = _next_word(words)
        start, colon = word, _colon(word, end)
        if bytes_at(word)[0] == _HASH:
            break
        if bytes_at(end)[0] == _BAR:
            return end, out, word
        if colon == end:
            if word == at and _value(word, end)[0]:
                _emit(label, text, word, end, LABEL, 1)
            elif word < end:
                return end, out, word
        elif read_like(word, _QID) == _QID:
            _emit(tag, text, colon + 1, end, TAG, 1)
        else:
            if syntax == LIBFFM:
                column = _column_of(spaces, word, colon, column)
                start, colon = word if column == REST else colon + 1, _colon(colon + 1, end)
            is_number, value = _value(min(colon + 1, end), end)
            if not is_number or colon == start:
                return end, out, word
            out = _emit(out, text, start, colon, column, value) if value else out
    return end, out, 0


@inline
def _vw_start(at: int, out: int, text: int) -> tuple[int, int, int]:
    """What stands before the first bar. A last word that touches it, or starts with a quote, is the tag."""
    label, tag, numbers, words = out, out + 4 * WIDTH, 0, (at, at - 64, 0)
    out = _emit(_emit(out, text, at, at, LABEL, 1), text, at, at, TAG, 1)
    while True:
        start, end, words = _next_word(words)
        if bytes_at(end)[0] == _FEED:
            return end, out, at
        if start < end and (bytes_at(end)[0] == _BAR or bytes_at(start)[0] == _QUOTE):
            _emit(tag, text, start + (bytes_at(start)[0] == _QUOTE), end, TAG, 1)
        elif start < end:
            is_number, value = _value(start, end)
            if not is_number or (numbers > 1 and value != 0):  # A third would be added to the score.
                return end, out, start
            if numbers == 0:
                _emit(label, text, start, end, LABEL, 1)
            elif numbers == 1:
                floats_at(label)[_VALUE] = value
            numbers += 1
        if bytes_at(end)[0] == _BAR:
            return end, out, 0


@inline
def _vw_row(at: int, out: int, text: int, spaces: np.ndarray) -> tuple[int, int, int]:
    end, out, fault = _vw_start(at, out, text)
    column, words = REST, (end + 1, end + 1 - 64, 0)
    while bytes_at(end)[0] == _BAR and not fault:
        start, end, words = _next_word(words)
        colon, nameless = _colon(start, end), 0
        column = _column_of(spaces, start, colon, column) if colon > start else REST
        is_number, scale = _value(colon + 1, end) if colon < end else (True, 1.0)
        if not is_number or (column == REST and colon - start > _LONGEST_PREFIX):
            return end, out, start
        out = _emit(out, text, start, colon, _PREFIX, 0) if column == REST else out
        while bytes_at(end)[0] != _BAR and bytes_at(end)[0] != _FEED:
            start, end, words = _next_word(words)
            colon, value = _colon(start, end), scale
            if colon < end:
                is_number, value = _value(colon + 1, end)
                if not is_number and (colon + 1 == end or bytes_at(colon)[1] <= _ZERO + 9):
                    return end, out, start
                colon, value = (colon, value * scale) if is_number else (end, scale)  # As in city:Paris.
                if colon == start:
                    nameless += 1
                    start, colon = text - nameless, text - nameless + _digits(nameless - 1)
            out = _emit(out, text, start, colon, column, value) if value and start < colon else out
    return end, out, fault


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
        while bytes_at(at)[0] <= _SPACE and bytes_at(at)[0] != _FEED:
            at += 1
        if bytes_at(at)[0] != _FEED and (syntax == VW or bytes_at(at)[0] != _HASH):
            if syntax == VW:
                at, out, fault = _vw_row(at, out, first, spaces)
            else:
                at, out, fault = _libsvm_row(at, out, first, syntax, spaces)
            rows[row, LINE], rows[row, FAULT] = line, fault - first + 1 if fault else 0
            row += 1
        while bytes_at(at)[0] != _FEED:
            at += 1
        at, line = at + 1, line + 1
    count = (out - address_of(tokens)) // (4 * WIDTH)
    _add_sizes(tokens[:count], sizes)
    return count, row


@inline
def _add_sizes(tokens: np.ndarray, sizes: np.ndarray) -> None:
    i = prefix = 0
    while i < len(tokens):  # By runs of one column, whose sums can stay in registers.
        first, column, letters = i, tokens[i, _COLUMN], 0
        while i < len(tokens) and tokens[i, _COLUMN] == column:
            i, letters = i + 1, letters + tokens[i, _LENGTH]
        if column == _PREFIX:
            prefix = tokens[i - 1, _LENGTH] + (tokens[i - 1, _LENGTH] > 0)
        else:
            sizes[column, 0] += i - first
            sizes[column, 1] += letters + ((i - first) * prefix if column == REST else 0)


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
