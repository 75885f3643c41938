"""Rows in memory, as an Arrow table: from pandas, Polars, NumPy, SciPy, or Python's dicts and lists."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from longtail._arrow import to_arrow
from longtail.data.keys import BadValue
from longtail.data.records import column_of, flattened, records_above
from longtail.data.source import CATCH_ALL, LIST, SPARSE
from longtail.errors import DataError

KindOf = Callable[[str], str]


def has_names(rows: Any) -> bool:
    if isinstance(rows, list | tuple):
        return bool(rows) and isinstance(rows[0], Mapping)
    if _is_pandas(rows):
        return any(isinstance(name, str) for name in rows.columns)
    is_columns = isinstance(rows, Mapping) and not hasattr(rows, "tocsr")  # One of SciPy's is a dict.
    return is_columns or (hasattr(rows, "__arrow_c_stream__") and not hasattr(rows, "dtype"))


def named_table(rows: Any, kind_of: KindOf, is_used: Callable[[str], bool]) -> pa.Table:
    """Columns that are not used are not converted, and come out empty."""
    if isinstance(rows, list | tuple):
        records = flattened(list(map(dict, rows)), kind_of)
        names = list(dict.fromkeys(key for row in records for key in row))
        above = {each for name in names for each in records_above(name)}
        rows = {name: [row.get(name) for row in records] for name in names}
        rows = {
            name: own
            for name, own in rows.items()
            if name not in above or any(each is not None for each in own)
        }
    if not (_is_pandas(rows) or isinstance(rows, Mapping)):
        try:
            return pa.table(rows)
        except pa.ArrowException as error:
            raise DataError(f"X is no table of types that Arrow knows: {error}") from None
    names, columns = [str(name) for name in rows], [values for _, values in rows.items()]
    for name, own in zip(names, columns, strict=True):
        if isinstance(own, str) or not hasattr(own, "__len__"):
            raise DataError(f"X, column {name!r}: it must hold a value for each row. For one row, pass [X].")
    if len(lengths := set(map(len, columns))) > 1:
        raise DataError(f"X has columns of different lengths, from {min(lengths)} to {max(lengths)}.")
    pairs = zip(names, columns, strict=True)
    return pa.table(
        [array_of(name, own, kind_of(name)) if is_used(name) else pa.nulls(len(own)) for name, own in pairs],
        names=names,
    )


def sparse_table(matrix: Any) -> pa.Table:
    """A SciPy matrix is one sparse column, whose names are the matrix's column numbers."""
    rows, parts, start = matrix.tocsr(), [], 0
    while start < rows.shape[0]:  # A map's offsets have 32 bits.
        end = max(int(np.searchsorted(rows.indptr, int(rows.indptr[start]) + 2**30, "right")) - 1, start + 1)
        span, offsets = (
            slice(rows.indptr[start], rows.indptr[end]),
            rows.indptr[start : end + 1] - rows.indptr[start],
        )
        values = rows.data[span] if rows.dtype.kind == "f" else rows.data[span].astype(np.float32)
        parts.append(
            pa.MapArray.from_arrays(*map(to_arrow, (offsets.astype(np.int32), rows.indices[span], values)))
        )
        start = end
    return pa.table({CATCH_ALL: pa.chunked_array(parts)})


def array_of(name: str, values: Any, kind: str = "") -> pa.Array | pa.ChunkedArray:
    """Arrow converts a column of one type. Others are read value by value."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "sparse"):
        values = values.sparse.to_dense()
    kinds = getattr(getattr(values, "dtype", None), "categories", values)
    if str(getattr(kinds, "dtype", "")).startswith(("interval", "period")):  # As pandas would write them.
        values = values.astype(str).where(values.notna())
    is_objects = getattr(values, "dtype", object) in (object, np.dtype(object))
    if not is_objects or kind != SPARSE:
        try:
            is_fixed_text = isinstance(values, np.ndarray) and values.dtype.kind in "UST"
            return pa.array(values.tolist() if is_fixed_text else values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
            pass
    values = list(values)
    if pandas := sys.modules.get("pandas"):
        values = [None if each is pandas.NA or each is pandas.NaT else each for each in values]
    kind = kind or LIST * any(
        isinstance(each, Sequence | np.ndarray) and not isinstance(each, str | bytes) for each in values
    )
    faults: list[BadValue] = []
    array = column_of(name, values, kind, faults)
    for fault in faults:
        raise DataError(f"X, row {fault.rows[0] + 1}, column {name!r}: {fault}.")
    return array


def _is_pandas(rows: Any) -> bool:
    return "pandas" in sys.modules and isinstance(rows, sys.modules["pandas"].DataFrame)
