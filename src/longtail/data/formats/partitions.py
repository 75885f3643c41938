"""Columns that are stored in the names of folders, as in ``country=FR/part-0.parquet``."""

import functools
import urllib.parse
from collections.abc import Iterator, Sequence

import pyarrow as pa

from longtail.data.names import Names
from longtail.data.source import Chunk, Job, Source

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partitioned(source: Source, folders: Sequence[str]) -> Source:
    pairs = (map(urllib.parse.unquote, folder.split("=", 1)) for folder in folders if "=" in folder[1:])
    values = {name: value for name, value in pairs if source.names.find(name) is None}
    return _Partitioned(source, values) if values and source.has_header else source


class _Partitioned(Source):
    def __init__(self, inner: Source, values: dict[str, str]) -> None:
        self._inner, self._values = inner, list(values.values())
        self.name, self.names = inner.name, Names([*inner.names.all, *values], inner.name)
        self.nested, self.first_line = inner.nested, inner.first_line
        self.weight, self.tag, self.decimal = inner.weight, inner.tag, inner.decimal
        self._stored = len(inner.names.all)

    def chunks(self, columns: dict[str, int]) -> Iterator[Job]:
        stored = {name: position for name, position in columns.items() if position < self._stored}
        for job in self._inner.chunks(stored or {"": 0}):
            yield functools.partial(self._completed, job, columns)

    def _completed(self, job: Job, columns: dict[str, int]) -> Chunk:
        chunk = job()
        for name, position in columns.items():
            if position >= self._stored:
                value = self._values[position - self._stored]
                same = pa.repeat(pa.scalar(None if value == _NULL else value, pa.binary()), len(chunk.table))
                chunk.table = chunk.table.append_column(name, same)
        return chunk
