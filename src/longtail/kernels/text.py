"""From text to 64-bit keys. Saved models depend on these values, which ``docs/data.md`` defines."""

from typing import Any

import numpy as np

from longtail.kernels.hashing import GOLDEN, mix
from longtail.kernels.jit import inline, kernel
from longtail.kernels.memory import address_of, bytes_at, equal_of_32_bytes, read_like

MISSING_KEY = -0x5B1E_7A93_C4D0_F269  # Arbitrary: no likelier to be an id than any string's hash.
MISSING, INTEGER, TEXT, _UNDECIDED = range(4)  # What a value turned out to be.

_U = np.uint64
_ONES = 0x0101010101010101
_ZEROS, _HIGH_BITS, _LOWER_CASE = _U(ord("0") * _ONES), _U(0x80 * _ONES), _U(0x20 * _ONES)
_PAST_NINE, _LOW_BITS = _U((0x80 - 10) * _ONES), _U(0x7F * _ONES)
_NAN, _NULL, _TRUE, _FALSE = (
    _U(int.from_bytes(word, "little")) for word in (b"nan", b"null", b"true", b"false")
)
_SPACE, _TAB, _MINUS, _POINT, _ZERO = b" \t-.0"


@inline
def _first_bytes(word: np.uint64, count: int) -> np.uint64:
    return word & ~(_U(2**64 - 256) << _U(8 * count - 8 & 63))


@inline
def _word(start: int, end: int) -> np.uint64:
    """Up to eight bytes, the first of them lowest."""
    if end - start >= 8:
        return read_like(start, _U(0))
    word = _U(0)
    for i in range(end - start):
        word |= _U(bytes_at(start)[i]) << _U(8 * i)
    return word


@inline
def _hash_word(word: np.uint64, length: int) -> np.int64:
    return mix(_U(length) * GOLDEN ^ word)


@inline
def _integer(start: int, end: int) -> tuple[Any, np.uint64, Any]:
    """Whether this is a canonical integer of 64 bits, its bits, and whether int64 holds it."""
    negative = bytes_at(start)[0] == _MINUS
    first = at = start + negative
    value = _U(0)
    while at < end and _ZERO <= bytes_at(at)[0] <= _ZERO + 9:
        digit = _U(bytes_at(at)[0] - _ZERO)
        if value > (_U(2**64 - 1) - digit) // _U(10):
            return False, value, False
        value, at = value * _U(10) + digit, at + 1
    canonical = at > first and (bytes_at(first)[0] != _ZERO or at - first == 1)
    if at + 1 < end and bytes_at(at)[0] == _POINT and value < _U(2**53):  # 123.0, as pandas writes 123.
        at += 1
        while at < end and bytes_at(at)[0] == _ZERO:
            at += 1
    elif negative and value == _U(0):
        canonical = False
    if negative:
        return canonical and at == end and value <= _U(2**63), _U(0) - value, True
    return canonical and at == end, value, value < _U(2**63)


@inline
def key_of(start: int, end: int) -> tuple[int | np.int64, int]:
    while start < end and bytes_at(start)[0] in (_SPACE, _TAB):
        start += 1
    while start < end and bytes_at(end)[-1] in (_SPACE, _TAB):
        end -= 1
    length = end - start
    if length == 0:
        return MISSING_KEY, MISSING
    is_integer, value, signed = _integer(start, end)
    if is_integer:
        return np.int64(value), INTEGER if signed else TEXT  # As a number it would come out negative.
    word = _word(start, end)
    if length <= 5:
        lower = _first_bytes(word | _LOWER_CASE, length)
        if lower in (_NAN, _NULL):
            return MISSING_KEY, MISSING
        if lower in (_TRUE, _FALSE):
            word = lower
    key = _hash_word(word, length)
    for at in range(start + 8, end, 8):
        key = mix(_U(key) ^ _word(at, end))
    return key, TEXT


@inline
def _short_key(word: np.uint64, length: int) -> tuple[int | np.int64, int]:
    """What ``key_of`` gives for the commonest values, with no branch, so that it runs on vectors."""
    digits = (word ^ _ZEROS) << _U(64 - 8 * length & 63)
    is_integer = ((((digits & _LOW_BITS) + _PAST_NINE) | digits) & _HIGH_BITS == _U(0)) & (
        (word & _U(0xFF) != _U(_ZERO)) | (length == 1)
    )
    value = (digits * _U(10) + (digits >> _U(8))) & _U(0x00FF00FF00FF00FF)
    value = (value * _U(100) + (value >> _U(16))) & _U(0x0000FFFF0000FFFF)
    value = (value * _U(10_000) + (value >> _U(32))) & _U(0xFFFFFFFF)
    # Blanks, signs and points all sort below "0", and the special words have five letters at most.
    is_plain = (_first_bytes(~((word | _HIGH_BITS) - _ZEROS) & _HIGH_BITS, length) == _U(0)) & (length > 5)
    hashed = _hash_word(_first_bytes(word, length), length)
    key, form = (np.int64(value), INTEGER) if is_integer else (hashed, TEXT if is_plain else _UNDECIDED)
    return MISSING_KEY if length == 0 else key, MISSING if length == 0 else _UNDECIDED if length > 8 else form


@inline
def hash_texts(offsets: Any, data: int, keys: np.ndarray, forms: np.ndarray) -> None:
    safe = count = len(keys)  # Eight bytes can be read from the start of each value before `safe`.
    while safe > 0 and offsets[safe - 1] + 8 > offsets[count]:
        safe -= 1
        forms[safe] = _UNDECIDED
    for i in range(safe):
        keys[i] = read_like(data + offsets[i], np.int64(0))
    for i in range(safe):
        keys[i], forms[i] = _short_key(_U(keys[i]), offsets[i + 1] - offsets[i])
    for start in range(0, count, 32):
        if start + 32 > count or equal_of_32_bytes(address_of(forms) + start, _UNDECIDED):
            for i in range(start, min(start + 32, count)):
                if forms[i] == _UNDECIDED:
                    keys[i], forms[i] = key_of(data + offsets[i], data + offsets[i + 1])


@kernel
def cross(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = mix(_U(mix(_U(first[i]) + GOLDEN)) ^ _U(second[i]))
