"""Finding where delimited text can be cut between two rows."""

import numpy as np

from longtail.kernels.jit import inline, kernel
from longtail.kernels.memory import address_of, count_bits, equal_of_32_bytes

_QUOTE, _FEED, _RETURN, _TAB = b'"\n\r\t'
PADDING = 64  # Bytes after a chunk of text that kernels may read.
_SEPARATORS_BY_CHANCE = 24  # Prose may hold this many commas, and just so many for each line.


@inline
def _count(text: np.ndarray, first: int, second: int) -> tuple[int, int]:
    firsts = seconds = 0
    whole = len(text) - len(text) % 32
    for at in range(address_of(text), address_of(text) + whole, 32):
        firsts += count_bits(equal_of_32_bytes(at, first))
        seconds += count_bits(equal_of_32_bytes(at, second))
    for byte in text[whole:]:
        firsts, seconds = firsts + (byte == first), seconds + (byte == second)
    return firsts, seconds


@kernel
def count_of(text: np.ndarray, byte: int) -> int:
    return _count(text, byte, byte)[0]


@kernel
def lines_starting_with(text: np.ndarray, byte: int) -> int:
    count = int(text[0] == byte)
    for i in range(len(text) - 1):
        count += (text[i] == _FEED) & (text[i + 1] == byte)
    return count


@inline
def _holds_rows(field: np.ndarray, delimiter: int, newline: int, columns: int) -> bool:
    """Whether a quoted field is really several rows, caught between two quotes that were meant as letters."""
    count, breaks = _count(field, delimiter, newline)
    least = 1 if delimiter == _TAB else _SEPARATORS_BY_CHANCE
    return breaks > 0 and count == breaks * (columns - 1) and count >= least


@kernel
def whole_rows(text: np.ndarray, delimiter: int, columns: int, quoting: bool) -> tuple[int, int, bool, bool]:
    """The length of the whole rows that start ``text``, and their lines.

    Also whether there are quotes to heed, and whether the next row has one that swallows other rows.
    """
    quotes, lines = _count(text, _QUOTE, _FEED)
    newline = _FEED if lines else _RETURN
    lines = lines or _count(text, _RETURN, _RETURN)[0]
    end, swallows = len(text), False
    while end > 0 and text[end - 1] != newline:
        end -= 1
    if quotes and quoting:  # A quoted field may span lines.
        last, end, start, quoted, may_open, spans = end, 0, 0, False, True, False
        for i in range(last):
            if text[i] == _QUOTE and (quoted or may_open):
                quoted, may_open = not quoted, True  # A doubled quote closes the field and opens it again.
            elif quoted:
                spans |= text[i] == newline
            else:
                may_open = text[i] == newline or text[i] == delimiter
                if may_open and spans and _holds_rows(text[start:i], delimiter, newline, columns):
                    swallows = True
                    break
                start, spans = (i + 1, False) if may_open else (start, spans)
                end = i + 1 if text[i] == newline else end
        lines -= _count(text[end:last], newline, newline)[0]
    return end, lines, quotes > 0 and quoting, swallows
