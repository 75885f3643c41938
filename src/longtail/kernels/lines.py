"""Finding where delimited text can be cut between two rows."""

import numpy as np

from longtail.kernels.jit import inline, kernel
from longtail.kernels.memory import address_of, count_bits, equal_of_32_bytes

_QUOTE, _FEED, _RETURN = b'"\n\r'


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
def whole_rows(text: np.ndarray, delimiter: int) -> tuple[int, int, bool]:
    """The length of the whole rows that start ``text``, their lines, and whether it holds a quote."""
    quotes, lines = _count(text, _QUOTE, _FEED)
    newline = _FEED if lines else _RETURN
    lines = lines or _count(text, _RETURN, _RETURN)[0]
    end = len(text)
    while end > 0 and text[end - 1] != newline:
        end -= 1
    if quotes:  # A quoted field may span lines.
        last, end, quoted, may_open = end, 0, False, True
        for i in range(last):
            if text[i] == _QUOTE and (quoted or may_open):
                quoted, may_open = not quoted, True  # A doubled quote closes the field and opens it again.
            elif not quoted:
                may_open = text[i] == newline or text[i] == delimiter
                end = i + 1 if text[i] == newline else end
        lines -= _count(text[end:last], newline, newline)[0]
    return end, lines, quotes > 0
