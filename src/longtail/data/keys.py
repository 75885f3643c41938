"""One value, one key, whichever format or type the value arrives in."""

from typing import Any

import numpy as np
import pyarrow as pa

from longtail._arrow import bytes_to_arrow, exported, to_mask, to_numpy
from longtail.kernels import columns
from longtail.kernels.text import INTEGER, MISSING, MISSING_KEY, TEXT

_TYPES = {pa.binary().id: columns.TEXTS, pa.string().id: columns.TEXTS, pa.int32().id: columns.INT32}
_TYPES |= {pa.int64().id: columns.INT64, pa.uint64().id: columns.UINT64}


class BadValue(ValueError):
    """Values, or with no column whole rows, that cannot be used. Whoever knows the file adds where they are.

    The cause is that of the first. Only an array of rows may be skipped: a single row stands for them all.
    """

    def __init__(self, column: str | None, rows: int | np.integer | np.ndarray, cause: str) -> None:
        super().__init__(cause)
        self.column, self.rows, self.may_be_skipped = column, np.atleast_1d(rows), np.ndim(rows) > 0

    def __reduce__(self) -> tuple[Any, ...]:
        return BadValue, (self.column, self.rows if self.may_be_skipped else self.rows[0], str(self))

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
    if isinstance(kind, pa.UuidType):
        return pa.array([each and str(each) for each in column.to_pylist()], pa.binary())
    if isinstance(kind, pa.BaseExtensionType):
        return as_text(column.storage)
    if pa.types.is_timestamp(kind):
        import pyarrow.compute as pc

        column = pc.replace_substring_regex(column.cast(pa.string()), r"\.0+($|[^0-9])", r"\1")
    elif pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        column = column.cast(pa.string())
    return column.cast(pa.binary())


def all_shown(column: pa.Array | pa.ChunkedArray) -> list[str]:
    """The values as text for people."""
    return [(value or b"").decode(errors="replace").strip() for value in as_text(column).to_pylist()]


def shown(column: pa.Array | pa.ChunkedArray, row: int | np.integer) -> str:
    return all_shown(column[row : row + 1])[0]


class Keyed:
    """For each of a table's values, its key and whether it is ``MISSING``, an ``INTEGER`` or ``TEXT``."""

    def __init__(self, table: pa.Table) -> None:
        shape, self.table = (table.num_columns, table.num_rows), table
        self.keys, self.forms = np.empty(shape, np.int64), np.empty(shape, np.uint8)
        self.types = np.array([_TYPES.get(kind.id, columns.OTHER) for kind in table.schema.types], np.int64)
        if len(others := np.flatnonzero(self.types == columns.OTHER)):
            arrays = table.columns
            for i in others.tolist():
                arrays[i], self.types[i] = self._readable(i, arrays[i])
            table = pa.Table.from_arrays(arrays, table.column_names)
        self.batches, self._alive = exported(table)
        spare = np.empty(len(table), np.int64), np.empty(len(table), np.uint8)
        columns.read_keys(self.batches, self.types, self.keys, self.forms, spare)

    def _readable(self, i: int, column: pa.ChunkedArray) -> tuple[Any, int]:
        """As a type that the kernel reads. Floats get their keys here."""
        kind = column.type
        is_coded = pa.types.is_dictionary(kind) and _TYPES.get(kind.value_type.id) == columns.TEXTS
        if is_coded and all(0 < len(each.dictionary) <= len(column) for each in column.chunks):
            is_usual = kind.index_type == pa.int32()
            return column if is_usual else column.cast(
                pa.dictionary(pa.int32(), kind.value_type)
            ), columns.CODED
        array = whole(column)
        if pa.types.is_floating(array.type):
            _float_keys(self.table.column_names[i], array, self.keys[i], self.forms[i])
            return array, columns.OTHER
        if array.type.id not in _TYPES:
            array = array.cast(pa.int64()) if pa.types.is_integer(array.type) else as_text(array)
        return array, _TYPES[array.type.id]


def column_keys(column: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The keys and forms of a table of one column."""
    keyed = Keyed(pa.Table.from_arrays([column], ["values"]))
    return keyed.keys, keyed.forms


def floats(array: pa.Array) -> np.ndarray:
    """A numeric array as float64, with NaN for null."""
    values = to_numpy(
        array if array.type == pa.float64() else array.cast(pa.float64(), safe=False), np.float64
    )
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
