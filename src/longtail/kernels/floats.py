"""Reading decimal numbers from text."""

from typing import Any

import numpy as np

from longtail.kernels.jit import inline
from longtail.kernels.memory import bytes_at

_POWERS = np.array([float(10**power) for power in range(23)])  # All that float64 holds exactly.
_PLUS, _MINUS, _POINT, _ZERO, _E = b"+-.0e"


@inline
def _digit(at: int) -> int:
    """Above 9 if it is none."""
    return (bytes_at(at)[0] - _ZERO) & 0xFF


@inline
def read_float(start: int) -> tuple[float, int, Any]:
    """The number here, its end, and whether it is rounded correctly. If not, it is still right as float32.

    Without a number, the end is the start. Some byte that is no part of one must follow.
    """
    is_negative = bytes_at(start)[0] == _MINUS
    first = at = start + (is_negative or bytes_at(start)[0] == _PLUS)
    digits, power, has_point = 0, 0, False
    while _digit(at) < 10:
        digits, power = (10 * digits + _digit(at), power) if digits < 10**17 else (digits, power + 1)
        at += 1
    if bytes_at(at)[0] == _POINT:
        at, has_point = at + 1, True
        while _digit(at) < 10:
            digits, power = (10 * digits + _digit(at), power - 1) if digits < 10**17 else (digits, power)
            at += 1
    if at == first + has_point:
        return 0.0, start, False
    if bytes_at(at)[0] | 0x20 == _E:
        is_small = bytes_at(at)[1] == _MINUS
        after, exponent = at + 1 + (is_small or bytes_at(at)[1] == _PLUS), 0
        while _digit(after) < 10:
            exponent, after = min(10 * exponent + _digit(after), 9999), after + 1
            at = after
        power += -exponent if is_small else exponent
    value, is_exact = float(digits), digits < 2**53 and abs(power) < len(_POWERS)
    while abs(power) >= len(_POWERS):
        value, power = (value * 1e22, power - 22) if power > 0 else (value / 1e22, power + 22)
    value = value / _POWERS[-power] if power < 0 else value * _POWERS[power]
    return -value if is_negative else value, at, is_exact
