"""Parquet files."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from longtail.data.names import Names
from longtail.data.source import Chunk
from longtail.errors import DataError
from longtail.kernels.threads import get_num_threads

_VALUES_PER_CHUNK = 1 << 19


class Parquet:
    has_header = True
    first_line = 0

    def __init__(self, path: Path) -> None:
        self.path = path
        with pq.ParquetFile(path) as file:
            self._schema = file.schema_arrow
        # pandas stores an unnamed index as a column. Like a CSV's unnamed column, it is no feature.
        self.names = Names(
            ["" if name.startswith("__index_level_") else name for name in self._schema.names], path
        )
        self.lists = frozenset(field.name for field in self._schema if _is_flat_list(field.type))

    def chunks(self, columns: dict[str, int]) -> Iterator[Callable[[], Chunk]]:
        fields = [self._schema.field(position) for position in columns.values()]
        for field in fields:
            if pa.types.is_nested(field.type) and field.name not in self.lists:
                raise DataError(
                    f"{self.path}, column {field.name!r}: its values are of type {field.type}, and only "
                    "numbers, ids, strings and lists of ids can be read. "
                    f"Leave it out with --ignore {field.name}."
                )
        stored, done = [field.name for field in fields], 0
        # A buffer size makes Arrow read page by page, not a whole row group at a time.
        with pq.ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False) as file:
            values = len(stored) + (_elements_per_row(file.metadata) if self.lists & set(stored) else 0)
            rows = min(max(_VALUES_PER_CHUNK // values, 256), 65_536)
            for batch in file.iter_batches(rows, columns=stored, use_threads=get_num_threads() > 2):
                done += len(batch)
                table = pa.table([batch[name] for name in stored], names=list(columns))
                yield functools.partial(Chunk, table, done / file.metadata.num_rows)


def _is_flat_list(kind: pa.DataType) -> bool:
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(
        kind
    )
    return is_list and not pa.types.is_nested(kind.value_type)


def _elements_per_row(metadata: pq.FileMetaData) -> int:
    """Beyond one for each column, in the first row group."""
    if not metadata.num_row_groups:
        return 0
    group = metadata.row_group(0)
    values = sum(group.column(i).num_values for i in range(group.num_columns))
    return max(values // max(group.num_rows, 1) - group.num_columns, 0)
