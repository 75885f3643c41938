"""Parquet and Arrow files, and tables in memory."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from longtail._arrow import to_arrow
from longtail.data.inputs import Input
from longtail.data.keys import floats, whole
from longtail.data.names import Names, is_index
from longtail.data.source import KEPT, LIST, SPARSE, Chunk, Expected, Job, Source
from longtail.data.times import UNITS
from longtail.errors import DataError
from longtail.kernels.threads import get_num_threads

_VALUES_PER_CHUNK = 1 << 20
_PLAIN_TYPES = {pa.string_view().id: pa.string(), pa.binary_view().id: pa.binary()}
_LARGEST_DICTIONARY = 200_000  # Bytes.


class Columnar(Source):
    """A record's fields become columns, as in ``user.age``."""

    def __init__(self, name: str, schema: pa.Schema, expected: Expected) -> None:
        self.name = name
        self._leaves = [leaf for field in schema for leaf in _leaves((field.name,), field.type, expected)]
        names = ["" if is_index(path[0]) else ".".join(path) for path, _ in self._leaves]
        self.names = Names(names, name)
        kinds = zip(names, (_kind_of(kind) for _, kind in self._leaves), strict=True)
        self.nested = {name: kind for name, kind in kinds if kind}

    def chunks(self, columns: dict[str, int]) -> Iterator[Job]:
        for name, position in columns.items():
            own, kind = self.names.all[position], self._leaves[position][1]
            if not _is_single(kind) and own not in self.nested and not name.startswith(KEPT):
                raise DataError(
                    f"{self.name}, column {own!r}: its values are of type {kind}, and only numbers, times, "
                    f"ids, lists of ids and maps to numbers can be read. Leave it out with --ignore {own}."
                )
        paths = {name: self._leaves[position][0] for name, position in columns.items()}
        yield from self._jobs(list(dict.fromkeys(path[0] for path in paths.values())), paths)

    def _jobs(self, stored: list[str], paths: dict[str, tuple[str, ...]]) -> Iterator[Job]:
        raise NotImplementedError


def _leaves(path: tuple[str, ...], kind: pa.DataType, expected: Expected) -> Iterator[tuple[Any, Any]]:
    if pa.types.is_struct(kind) and expected.kind_of(".".join(path)) != SPARSE:
        for field in kind:
            yield from _leaves((*path, field.name), field.type, expected)
    else:
        yield path, kind


def _is_single(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_single(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return isinstance(kind, pa.UuidType | pa.JsonType)
    return not (pa.types.is_nested(kind) or pa.types.is_interval(kind) or pa.types.is_run_end_encoded(kind))


def _kind_of(kind: pa.DataType) -> str | None:
    if pa.types.is_struct(kind):
        return SPARSE
    if not isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType):
        return None
    inner = kind.field(0).type
    if pa.types.is_struct(inner) and [field.name for field in inner] == ["key", "value"]:
        is_number = pa.types.is_floating(inner[1].type) or pa.types.is_integer(inner[1].type)
        return SPARSE if is_number and not pa.types.is_nested(inner[0].type) else None
    return LIST if _is_single(inner) else None


def _chunk(batch: Any, paths: dict[str, tuple[str, ...]], share: float) -> Chunk:
    arrays = []
    for name, (top, *inner) in paths.items():
        arrays.append(batch[top])
        for part in inner:
            arrays[-1] = arrays[-1].flatten()[arrays[-1].type.get_field_index(part)]
        if pa.types.is_duration(own := arrays[-1].type) and name[0] != KEPT:  # As seconds, whatever its unit.
            arrays[-1] = to_arrow(floats(whole(arrays[-1]).view(pa.int64())) / 1000 ** UNITS.index(own.unit))
        if (kind := _without_views(arrays[-1].type)) is not None:
            arrays[-1] = arrays[-1].cast(kind)
    return Chunk(pa.table(arrays, names=list(paths)), share)


def _without_views(kind: pa.DataType) -> pa.DataType | None:
    """Polars stores text as views, which few of Arrow's functions take. None if the type has none."""
    if pa.types.is_dictionary(kind):
        return (inner := _without_views(kind.value_type)) and pa.dictionary(kind.index_type, inner)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return (inner := _without_views(kind.value_type)) and pa.large_list(inner)
    if pa.types.is_struct(kind) and any(inners := [_without_views(field.type) for field in kind]):
        return pa.struct(
            [field.with_type(inner or field.type) for field, inner in zip(kind, inners, strict=True)]
        )
    return _PLAIN_TYPES.get(kind.id)


def _rows_per_chunk(values_per_row: int) -> int:
    return min(max(_VALUES_PER_CHUNK // max(values_per_row, 1), 256), 65_536)


def _slices(batch: Any, stored: list[str], paths: Any, before: float, after: float) -> Iterator[Job]:
    batch = batch.select(stored)
    rows = _rows_per_chunk(max(len(stored), batch.get_total_buffer_size() // (8 * len(batch) + 1)))
    for start in range(0, len(batch), rows):
        share = before + (after - before) * min(start + rows, len(batch)) / len(batch)
        yield functools.partial(_chunk, batch.slice(start, rows), paths, share)


class Frame(Columnar):
    def __init__(self, name: str, table: pa.Table, expected: Expected) -> None:
        super().__init__(name, table.schema, expected)
        self._table = table

    def _jobs(self, stored: list[str], paths: dict[str, tuple[str, ...]]) -> Iterator[Job]:
        return _slices(self._table, stored, paths, 0, 1)


class Arrow(Columnar):
    """The file format, which Feather is too, and the stream format."""

    def __init__(self, source: Input, expected: Expected) -> None:
        self._input, self._is_file = source, source.start(6) == b"ARROW1"
        with self._batches(to_the_end=False) as (schema, _):
            super().__init__(source.name, schema, expected)

    @contextlib.contextmanager
    def _batches(self, *, to_the_end: bool) -> Iterator[tuple[pa.Schema, Iterator[tuple[Any, float]]]]:
        if self._is_file:
            with pa.OSFile(str(self._input.on_disk())) as raw, pa.ipc.open_file(raw) as file:
                count = file.num_record_batches
                yield file.schema, ((file.get_batch(i), (i + 1) / count) for i in range(count))
        else:
            with self._input.open(to_the_end=to_the_end) as (raw, share), pa.ipc.open_stream(raw) as stream:
                yield stream.schema, ((batch, share()) for batch in stream)

    def _jobs(self, stored: list[str], paths: dict[str, tuple[str, ...]]) -> Iterator[Job]:
        with self._batches(to_the_end=True) as (_, batches):
            before = 0.0
            for batch, after in batches:
                batch.select(stored).validate(full=True)  # Nothing else checks its offsets.
                yield from _slices(batch, stored, paths, before, after)
                before = after


class Parquet(Columnar):
    def __init__(self, source: Input, expected: Expected) -> None:
        import pyarrow.parquet as pq  # Slow to load.

        # A buffer size makes Arrow read page by page, not a whole row group at a time.
        self._open = functools.partial(
            pq.ParquetFile, source.on_disk(), buffer_size=1 << 16, pre_buffer=False
        )
        with self._open() as file:
            super().__init__(source.name, file.schema_arrow, expected)

    def _jobs(self, stored: list[str], paths: dict[str, tuple[str, ...]]) -> Iterator[Job]:
        done = 0
        with self._open() as file:
            metadata = file.metadata
        with self._open(metadata=metadata, read_dictionary=_few_valued(metadata)) as file:
            has_lists = any(".".join(path) in self.nested for path in paths.values())
            rows = _rows_per_chunk(len(paths) + (_elements_per_row(file.metadata) if has_lists else 0))
            for batch in file.iter_batches(rows, columns=stored, use_threads=get_num_threads() > 2):
                done += len(batch)
                yield functools.partial(_chunk, batch, paths, done / file.metadata.num_rows)


def _few_valued(metadata: Any) -> list[str]:
    """Columns of text that the first row group stores by a small dictionary, which is then all to hash."""
    group = metadata.num_row_groups and metadata.row_group(0)
    return (
        [
            each.path_in_schema
            for each in map(group.column, range(group.num_columns))
            if each.physical_type == "BYTE_ARRAY"
            and each.has_dictionary_page
            and "." not in each.path_in_schema
            and each.data_page_offset - each.dictionary_page_offset < _LARGEST_DICTIONARY
            and each.total_uncompressed_size < 3 * each.num_values
        ]
        if group
        else []
    )


def _elements_per_row(metadata: Any) -> int:
    """Beyond one for each column, in the first row group."""
    if not metadata.num_row_groups:
        return 0
    group = metadata.row_group(0)
    values = sum(group.column(i).num_values for i in range(group.num_columns))
    return max(values // max(group.num_rows, 1) - group.num_columns, 0)
