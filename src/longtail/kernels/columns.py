"""Keys and numbers from Arrow's columns, all of a table's in one call, through Arrow's C data interface."""

import numpy as np

from longtail.kernels.floats import read_float
from longtail.kernels.jit import inline, kernel
from longtail.kernels.memory import address_of, bytes_at, copy_bytes, ints_at, offsets_at, stack_ints
from longtail.kernels.text import INTEGER, MISSING, MISSING_KEY, TEXT, hash_texts

# How a column is stored. CODED is texts in a dictionary no longer than the column, with 32-bit indices.
TEXTS, INT32, INT64, UINT64, CODED, OTHER = range(6)
_LENGTH, _NULLS, _OFFSET, _BUFFERS, _CHILDREN, _DICTIONARY = 0, 1, 2, 5, 6, 7  # Fields of ArrowArray.
_LONGEST_NUMBER = 31


@inline
def _buffer(array: int, number: int, item_size: int) -> int:
    """The address of the first element."""
    return ints_at(ints_at(array)[_BUFFERS])[number] + item_size * ints_at(array)[_OFFSET]


@inline
def _mark_nulls(array: int, keys: np.ndarray, forms: np.ndarray) -> None:
    valid, first = _buffer(array, 0, 0), ints_at(array)[_OFFSET]
    for start in range(0, len(keys) if valid and ints_at(array)[_NULLS] else 0, 32):
        count, bit, bits = min(32, len(keys) - start), first + start, 0
        for byte in range(((bit & 7) + count + 7) >> 3):
            bits |= (bytes_at(valid)[(bit >> 3) + byte] & 0xFF) << 8 * byte
        own_keys, own_forms, bits = keys[start:], forms[start:], bits >> (bit & 7)
        for i in range(count):  # With no branch, so that it runs on vectors.
            kept = -((bits >> i) & 1)
            own_keys[i] = own_keys[i] & kept | MISSING_KEY & ~kept
            own_forms[i] = own_forms[i] & kept | MISSING & ~kept


@kernel
def read_keys(
    batches: np.ndarray,
    types: np.ndarray,
    keys: np.ndarray,
    forms: np.ndarray,
    spare: tuple[np.ndarray, np.ndarray],
) -> None:
    """Fill a row of the outputs for each column of the record batches, which are given as addresses."""
    start = 0
    for batch in batches:
        end, columns = start + ints_at(batch)[_LENGTH], ints_at(ints_at(batch)[_CHILDREN])
        for column in range(len(types) if end > start else 0):
            array, kind = columns[column], types[column]
            own_keys, own_forms = keys[column, start:end], forms[column, start:end]
            if kind in (TEXTS, CODED):
                texts = ints_at(array)[_DICTIONARY] if kind == CODED else array
                count = ints_at(texts)[_LENGTH]
                hashed, found = (
                    (spare[0][:count], spare[1][:count]) if kind == CODED else (own_keys, own_forms)
                )
                hash_texts(offsets_at(_buffer(texts, 1, 4)), _buffer(texts, 2, 0), hashed, found)
                _mark_nulls(texts, hashed, found)
                codes = offsets_at(_buffer(array, 1, 4))
                for i in range(end - start if kind == CODED else 0):
                    code = min(np.uint32(codes[i]), np.uint32(count - 1))  # That of a null may be anything.
                    own_keys[i], own_forms[i] = hashed[code], found[code]
            elif kind == INT32:
                narrow = offsets_at(_buffer(array, 1, 4))
                for i in range(end - start):
                    own_keys[i], own_forms[i] = narrow[i], INTEGER
            elif kind != OTHER:
                wide = ints_at(_buffer(array, 1, 8))
                for i in range(end - start):
                    own_keys[i], own_forms[i] = wide[i], TEXT if (kind == UINT64) & (wide[i] < 0) else INTEGER
            if kind not in (TEXTS, OTHER):
                _mark_nulls(array, own_keys, own_forms)
        start = end


@kernel
def read_numbers(
    batches: np.ndarray,
    types: np.ndarray,
    keys: np.ndarray,
    forms: np.ndarray,
    numbers: np.ndarray,
    left: np.ndarray,
) -> None:
    """Write the first columns' integers and plain decimals, and NaN for the rest.

    ``left`` gets each column's count of decimals, and of other values that are not missing.
    """
    for column in range(len(numbers)):
        count = 0
        for i in range(numbers.shape[1]):
            numbers[column, i] = keys[column, i] if forms[column, i] == INTEGER else np.nan
            count += forms[column, i] == TEXT
        left[column, 0], left[column, 1] = 0, count
    copy, start = address_of(stack_ints(4)), 0  # With a byte after it that ends the number.
    for batch in batches:
        end, columns = start + ints_at(batch)[_LENGTH], ints_at(ints_at(batch)[_CHILDREN])
        for column in range(len(numbers)):
            for i in range(end - start if types[column] == TEXTS and left[column, 1] else 0):
                offsets, data = offsets_at(_buffer(columns[column], 1, 4)), _buffer(columns[column], 2, 0)
                length = offsets[i + 1] - offsets[i]
                if forms[column, start + i] == TEXT and length <= _LONGEST_NUMBER:
                    copy_bytes(copy, data + offsets[i], length)
                    bytes_at(copy)[length] = 0
                    value, after, is_exact = read_float(copy)
                    if is_exact and after == copy + length:
                        numbers[column, start + i] = value
                        left[column, 0], left[column, 1] = left[column, 0] + 1, left[column, 1] - 1
        start = end
