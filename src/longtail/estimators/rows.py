"""From ``X``, ``y`` and ``sample_weight`` to what the trainer reads."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
from sklearn.utils import check_array, column_or_1d

from longtail.data.frames import array_of, has_names, named_table, sparse_table
from longtail.data.keys import as_text, column_keys
from longtail.data.names import Names, folded
from longtail.data.records import records_above
from longtail.data.source import Expected
from longtail.errors import DataError


def paths_in(rows: Any) -> list[Path] | None:
    """A path, or a list of ``Path`` objects. A list of strings is more likely a column."""
    if isinstance(rows, str | os.PathLike):
        return [Path(rows)]
    is_paths = isinstance(rows, list | tuple) and rows and all(isinstance(each, os.PathLike) for each in rows)
    return list(map(Path, rows)) if is_paths else None


def table_of(
    rows: Any, expected: Expected, ignored: Sequence[str], known: Sequence[str] | None, owner: str
) -> tuple[pa.Table, int]:
    """The rows, and their width. Columns without names take the ``known`` ones, or c0, c1, ..."""
    named = {part for name in expected.columns for part in (name, *records_above(name))}
    needed, unused = set(map(folded, named)), set(map(folded, ignored))

    def is_used(name: str) -> bool:
        return folded(name) not in unused and (expected.is_new or folded(name) in needed)

    if has_names(rows):
        table = named_table(rows, expected.kind_of, is_used)
        return table, table.num_columns
    if scipy.sparse.issparse(rows):
        matrix = check_array(rows, accept_sparse="csr", dtype=None, ensure_all_finite=False)
        return sparse_table(matrix), matrix.shape[1]
    if hasattr(rows, "columns") and set(rows.columns) == set(range(rows.shape[1])):  # Numbers are names too.
        rows = rows.sort_index(axis=1)
    is_objects = isinstance(rows, list | tuple) or hasattr(rows, "iloc")  # NumPy would round large ids.
    matrix = check_array(np.array(rows, object) if is_objects else rows, dtype=None, ensure_all_finite=False)
    names = known or [f"c{i}" for i in range(matrix.shape[1])]
    if len(names) != matrix.shape[1]:
        raise DataError(
            f"X has {matrix.shape[1]} features, but {owner} is expecting {len(names)} features as input."
        )
    return named_table(dict(zip(names, matrix.T, strict=True)), expected.kind_of, is_used), len(names)


def vector_of(values: Any, name: str, rows: int | None = None) -> np.ndarray:
    vector = column_or_1d(np.asarray(values), warn=True)
    if rows is not None and len(vector) != rows:
        raise DataError(f"X has {rows:,} rows, and {name} has {len(vector):,}.")
    return vector


def free_name(table: pa.Table, wanted: Any, default: str, values: np.ndarray) -> str:
    """A name for these values that no other column has. One that holds them already is no feature."""
    name, names = wanted if isinstance(wanted, str) and wanted else default, Names(table.column_names, "X")
    while (place := names.find(name)) is not None and not _are_alike(table[place], array_of(name, values)):
        name += "_"
    return name if place is None else names.all[place]


def _are_alike(first: pa.ChunkedArray, second: pa.Array) -> bool:
    if pa.types.is_nested(first.type):
        return False
    return np.array_equal(column_keys(as_text(first))[0], column_keys(as_text(second))[0])


def with_column(table: pa.Table, name: str, values: np.ndarray) -> pa.Table:
    place = Names(table.column_names, "X").find(name)
    return (table if place is None else table.remove_column(place)).append_column(
        name, array_of(name, values)
    )
