"""One value, one key, whichever format or type the value arrives in."""

from typing import Any

import numpy as np
import pyarrow as pa

from longtail._arrow import bytes_to_arrow, exported, to_mask, to_numpy
from longtail.kernels import text
from longtail.kernels.text import INTEGER, MISSING, MISSING_KEY, TEXT


class BadValue(ValueError):
    """Values, or with no column whole rows, that cannot be used. Whoever knows the file adds where they are.

    The cause is that of the first. Only an array of rows may be skipped: a single row stands for them all.
    """

    def __init__(self, column: str | None, rows: int | np.integer | np.ndarray, cause: str) -> None:
        super().__init__(cause)
        self.column, self.rows, self.may_be_skipped = column, np.atleast_1d(rows), np.ndim(rows) > 0

    def moved(self, column: str | None, rows: np.ndarray) -> "BadValue":
        return BadValue(column, rows if self.may_be_skipped else rows[0], str(self))


def hash_ids(values: Any) -> np.ndarray:
    """The int64 key of each value, as ``longtail train`` makes it, in the shape of ``values``.

    Integers, and text that spells one, are their own key. Other text gets a stable 64-bit hash.

    >>> keys = hash_ids(["123", "007", "shoes", None, ""])
    >>> int(keys[0]), bool(keys[1] == 7), bool(keys[3] == keys[4])
    (123, False, True)
    """
    if isinstance(values, pa.Array | pa.ChunkedArray):
        column, shape = values, (len(values),)
    else:
        array = np.asarray(values, None if hasattr(values, "dtype") else object)
        flat, shape = array.ravel(), array.shape
        try:
            column = pa.array(flat.tolist() if flat.dtype.kind in "UST" else flat, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # Mixed types.
            column = pa.chunked_array([as_text(pa.array([_plain(value)])) for value in flat], pa.binary())
    if pa.types.is_nested(column.type):
        raise TypeError(f"hash_ids takes strings, bytes and numbers, got {column.type}.")
    return column_keys(column)[0].reshape(shape)


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The column as one array, without dictionary encoding."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def as_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Each value as the bytes that a CSV file would hold for it."""
    column = whole(column)
    kind = column.type
    if kind == pa.binary():
        return column
    if pa.types.is_timestamp(kind):
        import pyarrow.compute as pc

        column = pc.replace_substring_regex(column.cast(pa.string()), r"\.0+($|[^0-9])", r"\1")
    elif pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        column = column.cast(pa.string())
    return column.cast(pa.binary())


def shown(column: pa.Array | pa.ChunkedArray, row: int | np.integer) -> str:
    """A value as text for people."""
    return (as_text(column[row : row + 1])[0].as_py() or b"").decode(errors="replace").strip()


def keys_and_forms(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """For each column, each value's key and whether it is ``MISSING``, an ``INTEGER`` or ``TEXT``."""
    shape = table.num_columns, table.num_rows
    keys, forms, kinds = np.empty(shape, np.int64), np.empty(shape, np.uint8), table.schema.types
    places = list(range(len(kinds)))
    if set(kinds) != {
        pa.binary()
    }:  # Delimited files skip this, and with it all work in Python for each column.
        texts = {}
        for i, (name, array) in enumerate(zip(table.column_names, map(whole, table.columns), strict=True)):
            if pa.types.is_integer(array.type):
                _integer_keys(array, keys[i], forms[i])
            elif pa.types.is_floating(array.type):
                _float_keys(name, array, keys[i], forms[i])
            else:
                texts[i] = as_text(array)
        places, table = list(texts), pa.table(list(texts.values()), names=list(map(str, texts)))
    if places:
        batches, _alive = exported(table)
        text.hash_columns(batches, np.array(places), keys, forms)
    return keys, forms


def column_keys(column: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """``keys_and_forms`` for a table of one column."""
    return keys_and_forms(pa.table([column], names=["values"]))


def _integer_keys(array: pa.Array, keys: np.ndarray, forms: np.ndarray) -> None:
    keys[:] = to_numpy(array if array.type.bit_width == 64 else array.cast(pa.int64()), np.int64)
    forms[:] = np.where(keys < 0, TEXT, INTEGER) if array.type == pa.uint64() else INTEGER
    if array.null_count:
        nulls = to_mask(array.is_null())
        keys[nulls], forms[nulls] = MISSING_KEY, MISSING


def floats(array: pa.Array) -> np.ndarray:
    """A numeric array as float64, with NaN for null."""
    values = to_numpy(array.cast(pa.float64(), safe=False), np.float64)
    return np.where(to_mask(array.is_null()), np.nan, values) if array.null_count else values


def _float_keys(name: str, array: pa.Array, keys: np.ndarray, forms: np.ndarray) -> None:
    values = floats(array)
    is_whole = (np.floor(values) == values) & np.isfinite(values)
    if (lossy := is_whole & (np.abs(values) >= 2**53)).any():
        cause = f"{values[lossy][0]:g} is too large for a float to hold an id exactly"
        raise BadValue(name, lossy.argmax(), f"{cause}. Store ids as integers, or pass --numeric {name}")
    keys[:], forms[:] = np.where(is_whole, values, 0), INTEGER
    missing = np.isnan(values)
    keys[missing], forms[missing] = MISSING_KEY, MISSING
    if len(rest := np.flatnonzero(~(is_whole | missing))):
        # Spelled as Python and pandas write them (1e-05), which is not how Arrow does.
        distinct, places = np.unique(values[rest].astype(f"f{array.type.byte_width}"), return_inverse=True)
        keys[rest], forms[rest] = column_keys(bytes_to_arrow(distinct.astype("S32")))[0][0, places], TEXT
