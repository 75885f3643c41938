"""Ids and their vectors as Parquet, for other programs."""

import os
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from longtail._files import replacing
from longtail.checkpoint.columns import to_column
from longtail.table import Table
from longtail.table.locks import holding

_FLOATS_PER_GROUP = 1 << 22


def write_vectors(tables: Sequence[tuple[dict[str, str], Table]], path: str | os.PathLike[str]) -> None:
    """Each table comes with the text columns that tell it from the others."""
    dims, names = {table.dim for _, table in tables}, list(tables[0][0])
    vector = pa.list_(pa.float32(), dims.pop() if len(dims) == 1 else -1)
    schema = pa.schema([*((name, pa.string()) for name in names), ("id", pa.int64()), ("vector", vector)])
    with (
        holding([table.locks for _, table in tables], rows=False),
        replacing(Path(path)) as file,
        pq.ParquetWriter(file, schema, use_dictionary=names) as writer,
    ):
        for labels, table in tables:
            for ids, rows in table.items(_FLOATS_PER_GROUP // (table.dim + 2)):
                texts = [pa.repeat(text, len(ids)) for text in labels.values()]
                writer.write_table(
                    pa.table([*texts, to_column(ids), to_column(rows).cast(vector)], schema=schema)
                )
